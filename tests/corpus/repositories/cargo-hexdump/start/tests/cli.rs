mod util;
use util::hx;

#[test]
fn empty_input() {
    assert_eq!(hx(&[], b""), "");
}

#[test]
fn full_rows() {
    assert_eq!(hx(&["2"], b"ab\0c"), "0000  61 62 |ab|\n0002  00 63 |.c|\n");
}
