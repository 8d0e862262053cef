fn printable(byte: &u8) -> char {
    if (b' '..=b'~').contains(byte) {
        *byte as char
    } else {
        '.'
    }
}

pub fn render(index: usize, bytes: &[u8], width: usize) -> String {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
    let text: String = bytes.iter().map(printable).collect();
    format!("{:04x}  {hex}|{text}|", index * width)
}
