//! Part of `control`: what aio-mcp reads from its shells, its clients, the sandbox's programs and the browser.

use rmcp::model::ClientJsonRpcMessage;
use serde_json::{Value, json};

use crate::input::piece_bytes;
use crate::state::{Dump, State, quoted};
use crate::{keys, message, request, text};

pub fn check(input: &[u8]) {
    dump(input);
    quoting(&Vec::from_iter(input.iter().copied().filter(|byte| *byte != 0)));
    from_the_sandbox(input);
    from_a_client(input);
    if let Ok(text) = str::from_utf8(input) {
        from_a_page(text);
        let _ = keys::chord(text);
    }
}

/// Whatever a shell lists, the next one is given just those variables, on one line.
fn dump(mut input: &[u8]) {
    let Some(Dump { variables, .. }) = Dump::take(&mut input) else { return };
    for (name, value) in variables {
        assert!(name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_'));
        let exports = State { cwd: None, variables: [(name.clone(), Some(value.clone()))].into() }.exports();
        assert!(!exports.contains(&b'\n'));
        let words = shlex::bytes::split(exports.strip_suffix(b";").unwrap()).unwrap();
        assert_eq!(words, [b"export".into(), [name.as_bytes(), b"=", &unexpanded(&value)].concat()]);
    }
}

/// What `quoted` stands for, if nothing expands the variable that holds a line feed.
fn unexpanded(value: &[u8]) -> Vec<u8> {
    Vec::from_iter(value.split(|byte| *byte == b'\n')).join(&b"$__aio_n"[..])
}

/// A value comes back from `quoted`, and from each way in which shells list it.
fn quoting(value: &[u8]) {
    let read = |word: &[u8]| {
        let listing = [b"/\n\0declare -x V=", word, b"\nexport W=next\n\0rest"].concat();
        let mut rest = listing.as_slice();
        let mut variables = Dump::take(&mut rest).unwrap().variables;
        assert_eq!((rest, variables.len(), &variables["W"][..]), (&b"rest"[..], 2, &b"next"[..]));
        variables.remove("V").unwrap()
    };
    assert_eq!(read(&quoted(value)), unexpanded(value));

    let (mut single, mut double, mut dollar) = (b"'".to_vec(), b"\"".to_vec(), b"$'".to_vec());
    for byte in value.iter().copied() {
        single.extend(if byte == b'\'' { br#"'"'"'"#.to_vec() } else { vec![byte] });
        double.extend(b"\"$\\`".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        match byte {
            0x1b => dollar.extend(br"\E"),
            b'\t' | b'\n' | b'\r' | b' '..=b'~' => dollar.extend(byte.escape_ascii()),
            _ => dollar.extend([b'\\', b'0' + byte / 64, b'0' + byte / 8 % 8, b'0' + byte % 8]),
        }
    }
    for (word, end) in [(single, b'\''), (double, b'"'), (dollar, b'\'')] {
        assert_eq!(read(&[word, vec![end]].concat()), value);
    }
}

/// The count that bounds a request's memory misses no value.
fn from_the_sandbox(line: &[u8]) {
    fn values(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(values).sum(),
            Value::Object(fields) => fields.values().map(values).sum(),
            _ => 0,
        }
    }
    let (whole, parsed) = (serde_json::from_slice(line).unwrap_or(Value::Null), request::parse(line));
    assert!(values(&whole) <= request::count_values(line) + 1);
    let id = match parsed {
        Ok(request) => {
            assert_eq!(
                (&json!(request.method), &json!(request.params)),
                (&whole["method"], &whole["params"])
            );
            request.id.unwrap_or_default()
        }
        Err((id, _)) => id,
    };
    assert!(id.is_null() || id == whole["id"] && (id.is_number() || id.is_string()));
}

/// The quick way to read a call finds the one that the SDK does.
fn from_a_client(line: &[u8]) {
    let (Ok(ours), Ok(theirs)) = (message::parse(line), serde_json::from_slice::<ClientJsonRpcMessage>(line))
    else {
        return;
    };
    assert_eq!(json!(ours), json!(theirs));
}

fn from_a_page(input: &str) {
    let room = 6 + piece_bytes(input.as_bytes());
    let (mut whole, mut cursor) = (String::new(), Some(0));
    while let Some(from) = cursor {
        let (piece, next) = text::page(input, from, room);
        assert!(json!(piece).to_string().len() <= room + 2);
        (whole, cursor) = (whole + piece, next);
    }
    assert_eq!(whole, input);
    // Half of a surrogate pair spoils nothing that follows it.
    let mended = text::parsed_text(&format!("[\"\\ud83d\",{input}]"));
    if let Ok(value) = serde_json::from_str::<Value>(&format!("[\"\u{fffd}\",{input}]")) {
        assert_eq!(mended, Some(value));
    }
}
