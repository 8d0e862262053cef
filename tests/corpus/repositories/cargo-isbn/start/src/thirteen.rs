use crate::Verdict;

pub fn check(chars: &[char]) -> Verdict {
    let weighted = chars.iter().zip([1, 3].iter().cycle());
    let sum: Option<u32> = weighted.map(|(c, weight)| Some(c.to_digit(10)? * weight)).sum();
    match sum {
        None => Verdict::BadCharacter,
        Some(sum) if sum % 10 == 0 => Verdict::Isbn13,
        Some(_) => Verdict::BadChecksum,
    }
}
