//! Annotations `org.systemd.property.NAME`, with which engines such as CRI-O set properties of the scope.

use std::collections::BTreeMap;

use aio_sys::{Error, Result};
use zbus::Variant;

pub const PREFIX: &str = "org.systemd.property.";
const MICROSECONDS: u64 = 1_000_000;

/// `texts` has the annotations by their names after the prefix.
pub fn properties(texts: &BTreeMap<String, String>) -> Result<Vec<(String, Variant<'static>)>> {
    let convert = |(name, text): (&String, &String)| {
        property(name, text.trim()).ok_or_else(|| {
            Error::new(format!("cannot use the annotation {PREFIX}{name} with the value {text}")).with_remedy(
                "give a property's name, and a value such as true, uint64 5, 'text' or ['a', 'b']",
            )
        })
    };
    texts.iter().map(convert).collect()
}

fn property(name: &str, text: &str) -> Option<(String, Variant<'static>)> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphabetic()) {
        return None;
    }
    // A unit file's FooSec= is FooUSec on the bus.
    match name.strip_suffix("Sec").filter(|stem| stem.ends_with(|c: char| c.is_ascii_lowercase())) {
        Some(stem) => {
            let seconds = text.rsplit(' ').next()?.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0)?;
            Some((format!("{stem}USec"), ((seconds * MICROSECONDS as f64).round() as u64).into()))
        }
        None => Some((name.into(), value(text)?)),
    }
}

/// The part of GVariant's text format that systemd's properties need.
fn value(text: &str) -> Option<Variant<'static>> {
    if let Some(list) = text.trim_start_matches("@as ").strip_prefix('[') {
        let items = list.strip_suffix(']')?.split(',').map(str::trim).filter(|item| !item.is_empty());
        return items.map(string).collect::<Option<Vec<_>>>().map(Into::into);
    }
    Some(match text.split_once(' ') {
        Some(("uint64" | "@t", number)) => number.parse::<u64>().ok()?.into(),
        Some(("int64" | "@x", number)) => number.parse::<i64>().ok()?.into(),
        Some(("uint32" | "@u", number)) => number.parse::<u32>().ok()?.into(),
        Some(("int32" | "@i", number)) => number.parse::<i32>().ok()?.into(),
        _ => {
            let plain = text.parse::<bool>().map(Into::into).or_else(|_| text.parse::<i32>().map(Into::into));
            plain.ok().or_else(|| string(text).map(Into::into))?
        }
    })
}

fn string(text: &str) -> Option<String> {
    let within =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains([quote, '\\']));
    within('\'').or_else(|| within('"')).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_gets_the_type_that_it_names() {
        assert_eq!(value("uint64 5"), Some(5_u64.into()));
        assert_eq!(value("-5"), Some((-5_i32).into()));
        assert_eq!(value("true"), Some(true.into()));
        assert_eq!(value("'a b'"), Some("a b".into()));
        assert_eq!(value(r#"['a', "b"]"#), Some(vec!["a", "b"].into()));
        assert_eq!(property("TimeoutStopSec", "1.5"), Some(("TimeoutStopUSec".into(), 1_500_000_u64.into())));
        assert_eq!(property("TimeoutStopUSec", "uint64 7"), Some(("TimeoutStopUSec".into(), 7_u64.into())));
        for text in ["word", "uint64 -1", "'a", "[1]", r"'a\n'"] {
            assert_eq!(value(text), None, "{text}");
        }
    }
}
