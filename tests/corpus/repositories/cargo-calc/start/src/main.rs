mod eval;
mod lexer;

use std::process::ExitCode;

fn main() -> ExitCode {
    let line = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
    match eval::eval(&line) {
        Ok(value) => {
            println!("{value}");
            ExitCode::SUCCESS
        }
        Err(why) => {
            eprintln!("calc: {why}");
            ExitCode::FAILURE
        }
    }
}
