//! Checks book numbers.

mod ten;
mod thirteen;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Isbn10,
    Isbn13,
    BadLength,
    BadCharacter,
    BadChecksum,
}

/// Dashes and spaces are ignored.
///
/// ```
/// assert_eq!(isbn::check("0-306-40615-2"), isbn::Verdict::Isbn10);
/// ```
pub fn check(text: &str) -> Verdict {
    let chars: Vec<char> = text.chars().filter(|c| !matches!(c, '-' | ' ')).collect();
    match chars.len() {
        10 => ten::check(&chars),
        13 => thirteen::check(&chars),
        _ => Verdict::BadLength,
    }
}

#[cfg(test)]
mod tests;
