//! Users' own files: the clients' settings that `install` edits, and what `file_read` makes of any bytes.

use aio_clients::fuzzed::{Syntax, json, markdown};
use aio_files::{FileTool, Place, Read};
use serde_json::{Value, json};

use crate::input::{file, piece_bytes, scratch};

const KEYS: [&str; 2] = ["servers", "aio"];

pub fn check(input: &[u8]) {
    pages(input);
    let Ok(text) = str::from_utf8(input) else { return };
    json::loose_line(text);
    if json::get(text, &KEYS[..1]).is_ok_and(|servers| servers.is_some_and(|servers| servers.is_object())) {
        server(Syntax::Json, text);
    }
    list(text);
    server(Syntax::Toml, text);
    instructions(text);
}

/// Adding or removing the entry changes no other value.
fn server(syntax: Syntax, text: &str) {
    let others = |text: &str| {
        let mut all = syntax.get(text, &[]).unwrap().unwrap();
        if let Some(Value::Object(servers)) = all.get_mut(KEYS[0]) {
            servers.remove(KEYS[1]);
            if servers.is_empty() {
                all.as_object_mut().unwrap().remove(KEYS[0]);
            }
        }
        all
    };
    let (entry, mut edited) = (json!({"command": "aio-mcp", "args": ["serve"]}), text.to_owned());
    if syntax.set(&mut edited, &KEYS, &entry).is_err() {
        return;
    }
    assert_eq!(syntax.get(&edited, &KEYS).unwrap(), Some(entry));
    assert_eq!(others(&edited), others(text));
    syntax.remove(&mut edited, &KEYS).unwrap();
    assert_eq!(others(&edited), others(text));
    if syntax.get(text, &KEYS).unwrap().is_none() {
        assert_eq!(syntax.get(&edited, &KEYS).unwrap(), None);
    }
}

fn list(text: &str) {
    let (keys, mut edited) = (&["deny"], text.to_owned());
    if json::get(text, keys).is_ok_and(|list| list.is_some_and(|list| list.is_array())) {
        json::push(&mut edited, keys, "Bash").unwrap();
        assert!(json::contains(&edited, keys, "Bash").unwrap());
        json::pull(&mut edited, keys, "Bash").unwrap();
        assert_eq!(json::get(&edited, &[]).unwrap(), json::get(text, &[]).unwrap());
    }
}

fn instructions(text: &str) {
    let mut edited = text.to_owned();
    if markdown::set(&mut edited, "Use it.").is_err() {
        return;
    }
    let once = edited.clone();
    markdown::set(&mut edited, "Use it.").unwrap();
    assert_eq!(edited.replace('\r', "\n").trim_end(), once.replace('\r', "\n").trim_end());
    markdown::remove(&mut edited).unwrap();
    if markdown::find(text).unwrap().is_none() {
        assert_eq!(edited, text);
    }
}

/// The pages of a text add up to it, however long they are.
fn pages(input: &[u8]) {
    let (path, place) = (file("read", input), Place { cwd: scratch().into(), home: scratch().into() });
    let limit = Some(piece_bytes(input) as u64 + input.len() as u64 / 8);
    let mut read = Read { path: path.to_str().unwrap().into(), limit, ..Read::default() };
    let mut whole = String::new();
    loop {
        let page = read.clone().run(&place).unwrap();
        let Some(content) = page.content else { return };
        whole += &content;
        (read.offset, read.column) = (page.next_offset, page.next_column);
        if read.offset.is_none() {
            return assert_eq!(whole.as_bytes(), input);
        }
    }
}
