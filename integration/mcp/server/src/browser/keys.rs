//! Key names, as the events of a US keyboard.

use serde_json::{Value, json};

const ALT: u8 = 1;
const CONTROL: u8 = 2;
const META: u8 = 4;
const SHIFT: u8 = 8;

/// Each key's name, its other names, and its virtual key code.
const NAMED: &[(&str, &[&str], u32)] = &[
    ("Backspace", &[], 8),
    ("Tab", &["\t"], 9),
    ("Enter", &["return", "\n"], 13),
    ("Shift", &[], 16),
    ("Control", &["ctrl", "controlormeta"], 17),
    ("Alt", &["option"], 18),
    ("CapsLock", &[], 20),
    ("Escape", &["esc"], 27),
    ("PageUp", &["pgup"], 33),
    ("PageDown", &["pgdn"], 34),
    ("End", &[], 35),
    ("Home", &[], 36),
    ("ArrowLeft", &["left"], 37),
    ("ArrowUp", &["up"], 38),
    ("ArrowRight", &["right"], 39),
    ("ArrowDown", &["down"], 40),
    ("Insert", &[], 45),
    ("Delete", &["del"], 46),
    ("Meta", &["cmd", "command", "super"], 91),
    ("ContextMenu", &[], 93),
];
/// Each key's character, the one with Shift, its code and its virtual key code.
const SIGNS: &[(char, char, &str, u32)] = &[
    (' ', ' ', "Space", 32),
    (';', ':', "Semicolon", 186),
    ('=', '+', "Equal", 187),
    (',', '<', "Comma", 188),
    ('-', '_', "Minus", 189),
    ('.', '>', "Period", 190),
    ('/', '?', "Slash", 191),
    ('`', '~', "Backquote", 192),
    ('[', '{', "BracketLeft", 219),
    ('\\', '|', "Backslash", 220),
    (']', '}', "BracketRight", 221),
    ('\'', '"', "Quote", 222),
];
const ABOVE_DIGITS: &str = ")!@#$%^&*(";

struct Key {
    name: String,
    code: String,
    number: u32,
    text: String,
}

impl Key {
    fn named(name: &str, is_shifted: bool) -> Option<Self> {
        let lower = name.to_lowercase().replace('_', "");
        let is_it = |(own, others, _): &&(&str, &[&str], u32)| {
            own.eq_ignore_ascii_case(&lower) || others.contains(&&*lower)
        };
        let function = lower.strip_prefix('f').and_then(|number| number.parse::<u32>().ok());
        let (own, number) = match (NAMED.iter().find(is_it), function) {
            (Some((own, _, number)), _) => (own.to_string(), *number),
            (_, Some(number @ 1..=12)) => (format!("F{number}"), 111 + number),
            _ => {
                let sign = SIGNS.iter().find(|(_, _, code, _)| code.eq_ignore_ascii_case(name));
                let coded = lower.strip_prefix("key").or(lower.strip_prefix("digit"));
                let character = sign.map(|sign| sign.0).or_else(|| coded.unwrap_or(name).parse().ok())?;
                return Some(Self::typing(character, is_shifted));
            }
        };
        let mut key =
            Self { code: own.clone(), text: if number == 13 { "\r" } else { "" }.into(), name: own, number };
        key.code += if key.modifier() == 0 { "" } else { "Left" };
        Some(key)
    }

    fn typing(character: char, is_shifted: bool) -> Self {
        let upper = character.to_ascii_uppercase();
        let digit = character.to_digit(10).or(ABOVE_DIGITS.find(character).map(|at| at as u32));
        let sign = SIGNS.iter().find(|(plain, shifted, ..)| [*plain, *shifted].contains(&character));
        let (shifted, code, number) = match (digit, sign) {
            _ if character.is_ascii_alphabetic() => (upper, format!("Key{upper}"), upper.into()),
            (Some(digit), _) => {
                (ABOVE_DIGITS.as_bytes()[digit as usize].into(), format!("Digit{digit}"), 48 + digit)
            }
            (_, Some((_, shifted, code, number))) => (*shifted, code.to_string(), *number),
            _ => (character, String::new(), 0),
        };
        let text = if is_shifted { shifted } else { character }.to_string();
        Self { name: text.clone(), code, number, text }
    }

    fn modifier(&self) -> u8 {
        let modifiers = [("Alt", ALT), ("Control", CONTROL), ("Meta", META), ("Shift", SHIFT)];
        modifiers.iter().find(|(name, _)| *name == self.name).map_or(0, |(_, bit)| *bit)
    }

    fn event(&self, is_down: bool, modifiers: u8) -> Value {
        let text = if is_down && modifiers & !SHIFT == 0 { &self.text } else { "" };
        let kind = match (is_down, text) {
            (false, _) => "keyUp",
            (true, "") => "rawKeyDown",
            (true, _) => "keyDown",
        };
        json!({
            "type": kind, "key": self.name, "code": self.code, "windowsVirtualKeyCode": self.number,
            "modifiers": modifiers, "text": text,
        })
    }
}

/// The bits of such names as `Shift`, for a mouse event.
pub fn modifiers(names: &[String]) -> Result<u8, String> {
    let bit = |name: &String| Key::named(name, false).map(|key| key.modifier()).filter(|bit| *bit != 0);
    let unknown = |name| format!("{name:.40} is not one of Alt, Control, Meta and Shift");
    names.iter().try_fold(0, |bits, name| Ok(bits | bit(name).ok_or_else(|| unknown(name))?))
}

/// The events of a key or a combination, such as `Control+a`.
pub fn chord(text: &str) -> Result<Vec<Value>, String> {
    let (held, last) = match text.strip_suffix('+').filter(|held| held.is_empty() || held.ends_with('+')) {
        Some(held) => (held, "+"),
        None => text.rsplit_once('+').unwrap_or(("", text)),
    };
    let (mut downs, mut ups, mut bits) = (Vec::new(), Vec::new(), 0);
    let held = held.split_terminator('+').map(|name| (name.trim(), true));
    for (name, is_held) in held.chain([(if last.len() > 1 { last.trim() } else { last }, false)]) {
        let key = Key::named(name, bits & SHIFT != 0).filter(|key| !is_held || key.modifier() & !bits != 0);
        let key = key.ok_or_else(|| {
            format!(
                "{text:.40} is no key; give one such as Enter, ArrowDown, a or Control+a, or type with `text`"
            )
        })?;
        ups.push(key.event(false, bits));
        bits |= key.modifier();
        downs.push(key.event(true, bits));
    }
    Ok(downs.into_iter().chain(ups.into_iter().rev()).collect())
}

pub fn typing(text: &str) -> Vec<Value> {
    let events = |character: char| chord(character.encode_utf8(&mut [0; 4])).unwrap_or_default();
    text.chars().filter(|character| *character != '\r').flat_map(events).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_combination_holds_its_modifiers_around_the_key() {
        let seen = |text| {
            let show = |event: Value| {
                format!("{}{}{}", event["key"], event["modifiers"], event["text"]).replace('"', "")
            };
            Vec::from_iter(chord(text).unwrap().into_iter().map(show)).join(" ")
        };
        assert_eq!(seen("ctrl++"), "Control2 +2 +2 Control0");
        assert_eq!(seen("Shift+Digit1"), "Shift8 !8! !8 Shift0");
        assert_eq!(seen("_"), "_0_ _0");
        assert!(["", "hello", "a+b", "F13"].iter().all(|text| chord(text).is_err()));
    }
}
