use wildcard::Pattern;

#[track_caller]
pub fn expect(pattern: &str, text: &str, wanted: bool) {
    assert_eq!(Pattern::new(pattern).matches(text), wanted, "{pattern:?} against {text:?}");
}
