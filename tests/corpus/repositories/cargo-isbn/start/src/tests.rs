use crate::{check, Verdict::*};

#[test]
fn both_lengths() {
    assert_eq!(check("0 306 40615 2"), Isbn10);
    assert_eq!(check("978-0-306-40615-7"), Isbn13);
}

#[test]
fn mistakes() {
    assert_eq!(check("12345"), BadLength);
    assert_eq!(check("03064O6152"), BadCharacter);
    assert_eq!(check("0306406153"), BadChecksum);
}
