//! Shell-style wildcards for strings.
//!
//! ```
//! assert!(wildcard::Pattern::new("*.rs").matches("lib.rs"));
//! ```

mod matcher;
mod token;

#[derive(Debug, Clone)]
pub struct Pattern {
    source: String,
    tokens: Vec<token::Token>,
}

impl Pattern {
    pub fn new(source: &str) -> Self {
        Pattern { source: source.to_owned(), tokens: token::scan(source) }
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether the whole of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        let chars: Vec<char> = text.chars().collect();
        matcher::run(&self.tokens, &chars)
    }
}
