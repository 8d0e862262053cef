use crate::Verdict;

pub fn check(chars: &[char]) -> Verdict {
    let mut sum = 0;
    for (c, weight) in chars.iter().zip((1..=10).rev()) {
        let value = match c.to_digit(10) {
            Some(digit) => digit,
            None => return Verdict::BadCharacter,
        };
        sum += value * weight;
    }
    if sum % 11 == 0 {
        Verdict::Isbn10
    } else {
        Verdict::BadChecksum
    }
}
