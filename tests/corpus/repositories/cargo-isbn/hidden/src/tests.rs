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

#[test]
fn x_stands_for_ten() {
    for text in ["080442957X", "0-439-42089-X", "097522980x", "1 55404 295 X"] {
        assert_eq!(check(text), Isbn10, "{text}");
    }
}

#[test]
fn x_is_still_summed() {
    assert_eq!(check("030640615X"), BadChecksum);
    assert_eq!(check("0804429570"), BadChecksum);
}

#[test]
fn x_only_ends_a_short_number() {
    for text in ["X804429570", "08044295X7", "080442957Y", "080442957A", "978030640615X"] {
        assert_eq!(check(text), BadCharacter, "{text}");
    }
}
