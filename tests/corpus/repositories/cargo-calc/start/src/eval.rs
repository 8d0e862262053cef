use crate::lexer::{lex, Tok};

pub fn eval(line: &str) -> Result<i64, String> {
    let mut parser = Parser { toks: lex(line)?, at: 0 };
    let value = parser.expr(1)?;
    if parser.at < parser.toks.len() {
        return Err("trailing input".into());
    }
    Ok(value)
}

fn power(op: char) -> u8 {
    match op {
        '+' | '-' => 1,
        '*' | '/' => 2,
        _ => 0,
    }
}

fn apply(op: char, a: i64, b: i64) -> Result<i64, String> {
    match op {
        '+' => a.checked_add(b),
        '-' => a.checked_sub(b),
        '*' => a.checked_mul(b),
        _ => a.checked_div(b),
    }
    .ok_or_else(|| format!("cannot compute {a} {op} {b}"))
}

struct Parser {
    toks: Vec<Tok>,
    at: usize,
}

impl Parser {
    fn take(&mut self) -> Option<Tok> {
        self.at += 1;
        self.toks.get(self.at - 1).copied()
    }

    fn expr(&mut self, least: u8) -> Result<i64, String> {
        let mut left = self.atom()?;
        while let Some(&Tok::Op(op)) = self.toks.get(self.at) {
            if power(op) < least {
                break;
            }
            self.at += 1;
            let right = self.expr(power(op))?;
            left = apply(op, left, right)?;
        }
        Ok(left)
    }

    fn atom(&mut self) -> Result<i64, String> {
        match self.take() {
            Some(Tok::Num(n)) => Ok(n),
            Some(Tok::Op('-')) => apply('-', 0, self.atom()?),
            Some(Tok::Op('(')) => {
                let value = self.expr(1)?;
                match self.take() {
                    Some(Tok::Op(')')) => Ok(value),
                    _ => Err("missing )".into()),
                }
            }
            _ => Err("expected a number".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::eval;

    #[test]
    fn precedence() {
        assert_eq!(eval("2 + 3 * 4"), Ok(14));
        assert_eq!(eval("(2 + 3) * -4"), Ok(-20));
    }

    #[test]
    fn errors() {
        for line in ["", "1 +", "(1", "1 2", "1 / 0"] {
            assert!(eval(line).is_err(), "{line}");
        }
    }

    #[test]
    fn subtraction_goes_left_to_right() {
        assert_eq!(eval("10 - 3 - 2"), Ok(5));
        assert_eq!(eval("1 - 2 + 3"), Ok(2));
        assert_eq!(eval("10 - (3 - 2)"), Ok(9));
    }

    #[test]
    fn division_goes_left_to_right() {
        assert_eq!(eval("100 / 10 / 5"), Ok(2));
        assert_eq!(eval("12 / 2 * 3"), Ok(18));
    }
}
