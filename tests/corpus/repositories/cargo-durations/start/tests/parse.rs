mod common;

use durations::{parse, Error};

#[test]
fn one_unit() {
    common::check("45s", 45);
    common::check("2d", 172_800);
}

#[test]
fn bad_input() {
    assert_eq!(parse(" "), Err(Error::Empty));
    assert_eq!(parse("12"), Err(Error::MissingUnit));
    assert_eq!(parse("h"), Err(Error::MissingNumber));
}
