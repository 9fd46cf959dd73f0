//! What of a call's arguments and result goes into the log: no secret, and only the start of bulky text.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

/// A shorter value, such as `1` or `true`, is no secret, and masking it would ruin the log.
const SHORTEST_SECRET: usize = 6;
/// Any piece of a secret that is this long is masked, since output is cut anywhere.
const PIECE: usize = 12;
const TEXT_BYTES: usize = 1024;
const ITEMS: usize = 32;
/// These are what an audit is for.
const WHOLE: [&str; 3] = ["command", "text", "path"];
const WHOLE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Mask {
    /// By their length.
    pieces: BTreeMap<usize, HashSet<Vec<u8>>>,
}

/// Whoever has one of the server's links can use it.
fn is_link(url: &str) -> bool {
    url.rsplit_once("/files/").is_some_and(|(_, token)| token.len() == 32)
}

impl Mask {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET {
            let length = secret.len().min(PIECE);
            // A name that is looked up is logged in lower case.
            for form in [secret.into(), secret.to_ascii_lowercase()] {
                self.pieces.entry(length).or_default().extend(form.as_bytes().windows(length).map(Vec::from));
            }
        }
    }

    pub fn value(&self, value: &Value) -> Value {
        self.clipped(value, TEXT_BYTES)
    }

    pub fn object(&self, fields: &serde_json::Map<String, Value>) -> Value {
        self.fields(fields, WHOLE_BYTES)
    }

    fn fields(&self, fields: &serde_json::Map<String, Value>, whole: usize) -> Value {
        let field = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
            // It is in base64, where no secret would be found.
            ("data", Some(data)) => (name.clone(), format!("[{} bytes in all]", data.len()).into()),
            ("url", Some(url)) if is_link(url) => {
                (name.clone(), format!("{}[secret]", &url[..url.len() - 32]).into())
            }
            (name, _) => {
                (self.text(name), self.clipped(value, if WHOLE.contains(&name) { whole } else { TEXT_BYTES }))
            }
        };
        Value::Object(fields.iter().take(ITEMS).map(field).collect())
    }

    pub fn text(&self, text: &str) -> String {
        self.start_of(text, TEXT_BYTES)
    }

    fn clipped(&self, value: &Value, limit: usize) -> Value {
        match value {
            Value::String(text) => self.start_of(text, limit).into(),
            Value::Array(items) => {
                let rest = (items.len() > ITEMS).then(|| format!("[{} items in all]", items.len()).into());
                items.iter().take(ITEMS).map(|item| self.value(item)).chain(rest).collect()
            }
            Value::Object(fields) => self.fields(fields, TEXT_BYTES),
            other => other.clone(),
        }
    }

    fn start_of(&self, text: &str, limit: usize) -> String {
        let kept = &text[..text.floor_char_boundary(limit)];
        let rest =
            if kept.len() < text.len() { format!("[{} bytes in all]", text.len()) } else { String::new() };
        if self.pieces.is_empty() {
            return [kept, &rest].concat();
        }
        let mut is_secret = vec![false; kept.len() + PIECE];
        for (length, pieces) in &self.pieces {
            let windows = text.as_bytes().windows(*length).take(kept.len()).enumerate();
            windows
                .filter(|(_, window)| pieces.contains(*window))
                .for_each(|(at, _)| is_secret[at..at + length].fill(true));
        }
        let mut shown = String::with_capacity(kept.len());
        for (at, character) in kept.char_indices() {
            match is_secret[at] {
                true if at > 0 && is_secret[at - 1] => {}
                true => shown += "[secret]",
                false => shown.push(character),
            }
        }
        shown + &rest
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_it_is_cut() {
        let mut mask = Mask::default();
        ["true", "hunter2", "sk-0123456789abcdefghij"].into_iter().for_each(|secret| mask.add(secret));
        let given = json!({"a": ["true hunter2!", "6789abcdefghij é"], "hunter2": 1});
        assert_eq!(mask.value(&given), json!({"a": ["true [secret]!", "[secret] é"], "[secret]": 1}));
        let long = " ".repeat(TEXT_BYTES - 3) + "hunter2";
        assert_eq!(mask.text(&long).trim(), "[secret][1028 bytes in all]");
    }
}
