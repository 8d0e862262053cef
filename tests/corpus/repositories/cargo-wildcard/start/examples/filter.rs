use std::io::stdin;

fn main() {
    let pattern = wildcard::Pattern::new(&std::env::args().nth(1).expect("usage: filter PATTERN"));
    for line in stdin().lines().map_while(Result::ok) {
        if pattern.matches(&line) {
            println!("{line}");
        }
    }
}
