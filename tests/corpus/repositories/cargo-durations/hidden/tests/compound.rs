mod common;

#[test]
fn two_units() {
    common::check("1h30m", 5400);
    common::check("2m 5s", 125);
}

#[test]
fn every_unit() {
    assert_eq!(durations::parse("1d1h1m1s").unwrap().as_secs(), 90_061);
}
