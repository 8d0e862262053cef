#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub u32, pub u32);

/// Joins spans that touch or overlap.
///
/// ```
/// use spans::{merge, Span};
/// assert_eq!(merge(vec![Span(1, 3), Span(2, 5)]), [Span(1, 5)]);
/// ```
pub fn merge(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort();
    let mut merged: Vec<Span> = Vec::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.0 <= last.1 => last.1 = span.1,
            _ => merged.push(span),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apart() {
        assert_eq!(merge(vec![Span(5, 6), Span(1, 2)]), [Span(1, 2), Span(5, 6)]);
    }

    #[test]
    fn touching() {
        assert_eq!(merge(vec![Span(1, 2), Span(2, 3)]), [Span(1, 3)]);
    }

    #[test]
    fn nested() {
        assert_eq!(merge(vec![Span(9, 17), Span(12, 13)]), [Span(9, 17)]);
    }
}
