#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token {
    Char(char),
    Any,
    Star,
}

pub fn scan(source: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' if tokens.last() == Some(&Token::Star) => continue,
            '*' => Token::Star,
            '?' => Token::Any,
            '\\' => Token::Char(chars.next().unwrap_or('\\')),
            c => Token::Char(c),
        });
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::{scan, Token::*};

    #[test]
    fn stars_collapse() {
        assert_eq!(scan("a**?"), [Char('a'), Star, Any]);
    }
}
