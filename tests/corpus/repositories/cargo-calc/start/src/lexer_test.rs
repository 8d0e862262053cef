use super::*;

#[test]
fn numbers_and_operators() {
    assert_eq!(lex("12 +3"), Ok(vec![Tok::Num(12), Tok::Op('+'), Tok::Num(3)]));
}

#[test]
fn letters_are_refused() {
    assert!(lex("2x").is_err());
}
