mod common;

use common::expect;

#[test]
fn literals() {
    expect("", "", true);
    expect("abc", "abc", true);
    expect("abc", "abcd", false);
}

#[test]
fn question_mark_is_one_character() {
    expect("caf?", "café", true);
    expect("caf?", "caf", false);
}

#[test]
fn table() {
    for line in include_str!("data/patterns.txt").lines().filter(|line| !line.starts_with('#')) {
        let fields: Vec<&str> = line.split_whitespace().collect();
        expect(fields[0], fields[1], fields[2] == "yes");
    }
}
