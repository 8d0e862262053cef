// usage: busy 9-12 11-13
use spans::{merge, Span};

fn main() {
    let spans = std::env::args().skip(1).map(|arg| {
        let (start, end) = arg.split_once('-').unwrap();
        Span(start.parse().unwrap(), end.parse().unwrap())
    });
    for Span(start, end) in merge(spans.collect()) {
        println!("{start}-{end}");
    }
}
