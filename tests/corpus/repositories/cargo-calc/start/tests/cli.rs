use std::process::{Command, Output};

fn calc(line: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_calc")).args(line.split(' ')).output().unwrap()
}

#[test]
fn prints_the_value() {
    assert_eq!(calc("6 * 7").stdout, b"42\n");
}

#[test]
fn fails_on_nonsense() {
    assert_eq!(calc("6 *").status.code(), Some(1));
}

#[test]
fn long_chain() {
    assert_eq!(calc("20 - 5 - 4 - 1").stdout, b"10\n");
}
