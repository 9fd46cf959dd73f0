//! Bounds on the text that pages send.

use serde_json::Value;
use serde_json::value::RawValue;

pub const URL_BYTES: usize = 2000;

pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn parsed(raw: &RawValue) -> Value {
    parsed_text(raw.get()).unwrap_or_default()
}

/// JavaScript's strings may have half of a surrogate pair, which becomes U+FFFD.
pub fn parsed_text(json: &str) -> Option<Value> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&mended(json))).ok()
}

fn mended(mut json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut whole = String::with_capacity(json.len());
    while let Some(at) = json.find('\\') {
        let (before, escape) = json.split_at(at);
        let (length, is_half) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.floor_char_boundary(2), false),
        };
        whole.extend([before, if is_half { "\u{fffd}" } else { &escape[..length] }]);
        json = &escape[length..];
    }
    whole + json
}

/// How much of `text` takes at most `room` bytes as JSON.
fn fitting(text: &str, mut room: usize) -> usize {
    let is_over = |(_, character): &(usize, char)| {
        let weight = match character {
            '"' | '\\' | '\n' | '\t' | '\r' => 2,
            '\0'..' ' => 6,
            _ => character.len_utf8(),
        };
        room.checked_sub(weight).map(|left| room = left).is_none()
    };
    text.char_indices().find(is_over).map_or(text.len(), |(at, _)| at)
}

pub fn clipped(text: &str, room: usize) -> String {
    match fitting(text, room) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.into(),
    }
}

/// The page that starts at `from`, and where the next one starts. It ends with a line if that wastes little.
pub fn page(text: &str, from: usize, room: usize) -> (&str, Option<usize>) {
    let from = text.floor_char_boundary(from);
    let rest = &text[from..];
    let end = fitting(rest, room);
    if end == rest.len() {
        return (rest, None);
    }
    let end = rest[..end].rfind('\n').filter(|at| *at >= end / 2).map_or(end, |at| at + 1);
    (&rest[..end], Some(from + end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_pair_is_replaced() {
        let raw = RawValue::from_string(r#""\ud83d\ude00 \ud83d \\ud83d \ude00""#.into()).unwrap();
        assert_eq!(parsed(&raw), "😀 \u{fffd} \\ud83d \u{fffd}");
    }

    #[test]
    fn pages_fit_as_json_and_lose_nothing() {
        let text = "a \"line\"\n\u{1}é漢".repeat(40) + &"😀".repeat(100);
        let (mut whole, mut cursor) = (String::new(), Some(0));
        while let Some(from) = cursor {
            let (piece, next) = page(&text, from, 50);
            assert!(Value::from(piece).to_string().len() <= 52 && !piece.is_empty());
            (whole, cursor) = (whole + piece, next);
        }
        assert_eq!(whole, text);
    }
}
