use std::io::Read;

mod row;

fn main() {
    let width = std::env::args().nth(1).map_or(8, |text| text.parse().unwrap());
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).unwrap();
    for (index, chunk) in bytes.chunks(width).enumerate() {
        println!("{}", row::render(index, chunk, width));
    }
}
