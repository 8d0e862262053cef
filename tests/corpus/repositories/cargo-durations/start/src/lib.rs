//! Durations as people write them in configuration files.

use std::time::Duration;

#[derive(Debug, PartialEq)]
pub enum Error {
    Empty,
    MissingNumber,
    MissingUnit,
    UnknownUnit(char),
}

fn unit_seconds(unit: char) -> Result<u64, Error> {
    match unit {
        's' => Ok(1),
        'm' => Ok(60),
        'h' => Ok(3600),
        'd' => Ok(86400),
        other => Err(Error::UnknownUnit(other)),
    }
}

/// Reads a duration.
///
/// ```
/// assert_eq!(durations::parse("2m").unwrap().as_secs(), 120);
/// ```
pub fn parse(text: &str) -> Result<Duration, Error> {
    if text.trim().is_empty() {
        return Err(Error::Empty);
    }
    let mut total = 0;
    let mut number: Option<u64> = None;
    for c in text.chars().filter(|c| !c.is_whitespace()) {
        if let Some(digit) = c.to_digit(10) {
            number = Some(number.unwrap_or(0) * 10 + u64::from(digit));
        } else {
            let unit = unit_seconds(c)?;
            total = number.take().ok_or(Error::MissingNumber)? * unit;
        }
    }
    match number {
        Some(_) => Err(Error::MissingUnit),
        None => Ok(Duration::from_secs(total)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units() {
        assert_eq!(unit_seconds('h'), Ok(3600));
        assert_eq!(unit_seconds('x'), Err(Error::UnknownUnit('x')));
    }
}
