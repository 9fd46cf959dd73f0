//! What a command writes to a pipe, where its text says so.

use super::options::among;
use super::wrappers::joined;
use crate::shell::{MAX_BYTES, Word};

pub fn output(words: &[Word], input: Option<Word>) -> Option<Word> {
    let (name, arguments) = words.split_first()?;
    let flags = arguments.iter().take_while(|word| among(&word.text, "- -- -n -e -E -ne -en")).count();
    let text = match (name.program(), &arguments[flags..]) {
        ("cat", []) | ("tee", _) => return input,
        ("echo", operands) => joined(operands).text,
        ("printf", [format, values @ ..]) => formatted(&format.text, values),
        _ => return None,
    };
    Some(Word::literal(&text.replace(r"\n", "\n").replace(r"\t", "\t")))
}

/// Knows only `%s`. As in printf, the format repeats while values are left.
fn formatted(format: &str, values: &[Word]) -> String {
    let (mut text, mut values) = (String::new(), values.iter());
    loop {
        let mut pieces = format.split("%s");
        text.extend(pieces.next());
        for piece in pieces {
            text.extend([values.next().map_or("", |word| &word.text), piece]);
        }
        if values.len() == 0 || !format.contains("%s") || text.len() > MAX_BYTES {
            return text;
        }
    }
}
