pub fn check(text: &str, seconds: u64) {
    assert_eq!(durations::parse(text).unwrap().as_secs(), seconds, "{text}");
}
