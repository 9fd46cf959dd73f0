//! Sizes, times and counts, as people type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Splits a leading decimal number from what follows it, dropping the blanks around both.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest.trim_start()))
}

/// Bytes. Units are powers of 1024 however they are spelt, as in Docker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const SIZE_UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = || "expected a size such as 512M, 512MB or 0.5G".to_owned();
        let (number, unit) = split_number(text).ok_or_else(expected)?;
        let spells = |prefix: &&str| {
            let endings: &[&str] = if prefix.is_empty() { &["", "B"] } else { &["", "B", "i", "iB"] };
            endings.iter().any(|ending| unit.eq_ignore_ascii_case(&format!("{prefix}{ending}")))
        };
        let power = SIZE_UNITS.iter().position(spells).ok_or_else(expected)?;
        match number * 1024_f64.powi(power as i32) {
            ..1.0 => Err("a size must be above zero".into()),
            ..4096.0 if unit.is_empty() => {
                Err(format!("without a unit that is {number} bytes; did you mean {number}M?"))
            }
            bytes if bytes > 2_f64.powi(60) => Err("a size can be at most 1048576T".into()),
            bytes => Ok(Self(bytes as u64)),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() as usize % 64 / 10).min(SIZE_UNITS.len() - 1);
        write!(f, "{}{}", self.0 >> (10 * power), if power == 0 { " bytes" } else { SIZE_UNITS[power] })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout(pub Duration);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = || "expected a time such as 30s, 1.5m, 500ms or 1h30m".to_owned();
        let (mut rest, mut seconds) = (text, 0.0);
        loop {
            let (number, after) = split_number(rest).ok_or_else(expected)?;
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
            seconds += number
                * match unit.to_ascii_lowercase().as_str() {
                    // In "1h30", the 30 could be minutes or seconds.
                    "" if rest.len() == text.len() && after.is_empty() => 1.0,
                    "ms" => 0.001,
                    "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                    "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                    "h" | "hr" | "hour" | "hours" => 3600.0,
                    "d" | "day" | "days" => 86400.0,
                    _ => return Err(expected()),
                };
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        if !(0.001..=365.0 * 86400.0).contains(&seconds) {
            return Err("a time must be between 1ms and 365d".into());
        }
        Ok(Self(Duration::from_millis((seconds * 1000.0).round() as u64)))
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0.as_secs_f64())
    }
}

/// Thousandths of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus(pub u32);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split_number(text) {
            Some((cpus @ 0.01..=8192.0, "")) => Ok(Self((cpus * 1000.0).round() as u32)),
            _ => Err("expected a number of CPUs from 0.01 to 8192, such as 1.5".into()),
        }
    }
}

/// A number of processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count(pub u32);

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(count @ 1..=4_000_000) => Ok(Self(count)),
            _ => Err("expected a whole number from 1 to 4000000".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_means_the_same_however_it_is_typed() {
        for text in
            ["512m", "512M", "512MB", "512mb", "512MiB", "512Mi", "0.5G", ".5g", " 512 MB ", "536870912"]
        {
            assert_eq!(text.parse(), Ok(Size(512 << 20)), "{text}");
        }
        assert_eq!(Size(512 << 20).to_string(), "512M");
    }

    #[test]
    fn an_unclear_size_is_refused() {
        for text in ["", "M", "-1M", "0", "1,5G", "1.2.3M", "12X", "1e9", "inf", "5iB", "99999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_takes_units_and_sums_them() {
        for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms"] {
            assert_eq!(text.parse(), Ok(Timeout(Duration::from_secs(90))), "{text}");
        }
        for text in ["", "0", "-5s", "1h30", "1 2s", "5x", "1,5s", "999d"] {
            assert!(text.parse::<Timeout>().is_err(), "{text}");
        }
    }
}
