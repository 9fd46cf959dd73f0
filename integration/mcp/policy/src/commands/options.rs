//! Reads a program's options as getopt does.

use crate::shell::Word;

/// Whether `text` is in a list that spaces separate.
pub fn among(text: &str, list: &str) -> bool {
    list.split(' ').any(|item| item == text && !item.is_empty())
}

pub struct Options<'a> {
    /// Each flag, with its value or "".
    pub flags: Vec<(String, &'a str)>,
    /// From the first operand on.
    pub rest: &'a [Word],
}

impl<'a> Options<'a> {
    /// `valued` lists the flags that take a value.
    pub fn read(mut rest: &'a [Word], valued: &str) -> Self {
        let mut flags = Vec::new();
        while let Some(word) = rest.first().filter(|word| word.text.starts_with('-')) {
            let text = word.text.as_str();
            rest = &rest[1..];
            let mut next = || rest.split_off_first().map_or("", |word| word.text.as_str());
            if text == "--" {
                break;
            } else if text.starts_with("--") {
                let (name, value) = text.split_once('=').unwrap_or((text, ""));
                flags.push((name.into(), if among(text, valued) { next() } else { value }));
            } else {
                // No program has more distinct letters.
                for (at, letter) in text.char_indices().skip(1).take(64) {
                    let (flag, attached) = (format!("-{letter}"), &text[at + letter.len_utf8()..]);
                    if among(&flag, valued) {
                        flags.push((flag, if attached.is_empty() { next() } else { attached }));
                        break;
                    }
                    flags.push((flag, ""));
                }
            }
        }
        Self { flags, rest }
    }

    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.flags.iter().rfind(|(flag, _)| among(flag, names)).map(|&(_, value)| value)
    }

    pub fn has(&self, names: &str) -> bool {
        self.value(names).is_some()
    }
}

/// Whether `argument` can mean `flag`: with a value, abbreviated, or among other letters.
pub fn means(argument: &str, flag: &str) -> bool {
    let name = argument.split('=').next().unwrap_or_default();
    match flag.strip_prefix('-') {
        Some(long) if long.starts_with('-') => name.len() > 2 && flag.starts_with(name),
        Some(letter) if letter.len() == 1 => {
            name.starts_with('-') && !name.starts_with("--") && name.contains(letter)
        }
        _ => name == flag || name.strip_prefix('-') == Some(flag),
    }
}

/// The words that are neither flags nor the values of `valued` flags.
pub fn operands<'a>(words: &'a [Word], valued: &str) -> Vec<&'a str> {
    let mut found = Vec::new();
    let mut words = words.iter().map(|word| word.text.as_str());
    while let Some(text) = words.next() {
        if among(text, valued) {
            words.next();
        } else if !text.starts_with('-') {
            found.push(text);
        }
    }
    found
}
