mod util;
use util::hx;

#[test]
fn last_row_lines_up() {
    assert_eq!(hx(&["3"], b"abcd"), "0000  61 62 63 |abc|\n0003  64       |d|\n");
    assert_eq!(hx(&["3"], b"abcde"), "0000  61 62 63 |abc|\n0003  64 65    |de|\n");
}

#[test]
fn only_row_at_the_default_width() {
    assert_eq!(hx(&[], b"\n"), format!("0000  0a {}|.|\n", " ".repeat(21)));
}

#[test]
fn wide_rows() {
    assert_eq!(hx(&["32"], b"hi"), format!("0000  68 69 {}|hi|\n", " ".repeat(90)));
}
