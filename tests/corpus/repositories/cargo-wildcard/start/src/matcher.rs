use crate::token::Token;

fn accepts(token: Token, c: char) -> bool {
    token == Token::Any || token == Token::Char(c)
}

pub fn run(tokens: &[Token], text: &[char]) -> bool {
    match tokens {
        [] => text.is_empty(),
        [Token::Star] => true,
        [Token::Star, rest @ ..] => (0..text.len())
            .find(|&at| accepts(rest[0], text[at]))
            .is_some_and(|at| run(rest, &text[at..])),
        [first, rest @ ..] => !text.is_empty() && accepts(*first, text[0]) && run(rest, &text[1..]),
    }
}
