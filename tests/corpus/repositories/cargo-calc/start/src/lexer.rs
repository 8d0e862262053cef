#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tok {
    Num(i64),
    Op(char),
}

pub fn lex(line: &str) -> Result<Vec<Tok>, String> {
    let mut out = Vec::new();
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        if c.is_ascii_digit() {
            let mut digits = String::from(c);
            while let Some(d) = chars.next_if(char::is_ascii_digit) {
                digits.push(d);
            }
            out.push(Tok::Num(digits.parse().map_err(|_| "number too large")?));
        } else if "+-*/()".contains(c) {
            out.push(Tok::Op(c));
        } else if c != ' ' {
            return Err(format!("unexpected {c:?}"));
        }
    }
    Ok(out)
}

#[cfg(test)]
#[path = "lexer_test.rs"]
mod lexer_test;
