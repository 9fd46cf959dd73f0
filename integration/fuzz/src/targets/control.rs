//! The control protocol, and what else is read between processes: pending state, snapshots, the audit log and mounts.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use aio_audit::fuzzed::{seal, verify};
use aio_audit::{Log, Mask};
use aio_launch::mountinfo::MountTable;
use aio_launch::{Channel, Report, Request};
use aio_sandbox::fuzzed::{
    Answer, Ask, Captured, Journals, Marks, Record, encode, read_all, read_head, read_note, read_record,
    write_note, write_record,
};
use aio_sandbox::snapshot::Tag;
use aio_sys::state::StateDir;
use aio_sys::text::{escaped, misleads};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socketpair};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::input::{file, halves, piece_bytes, round_trip, scratch};

pub fn check(input: &[u8]) {
    match (input, halves(input)) {
        _ if input.starts_with(b"aio-notes") => notes(input),
        ([1, ..], _) => captured(input),
        ([b'a', b'i', b'o', ..], _) => pending_state(input),
        (_, Some((head, records))) => audit_log(head, records),
        ([b'0'..=b'9', ..], _) => mount_table(input),
        _ => {
            message::<Ask>(input);
            message::<Answer>(input);
            message::<Request>(input);
            if let Some(Report::Failed(error)) = message(input) {
                assert!(!error.to_string().contains(misleads));
            }
            snapshot(input);
            super::server::check(input);
            masking(input);
        }
    }
    assert!(!escaped(OsStr::from_bytes(input)).to_string().contains(misleads));
}

/// A message that is received can be sent on unchanged. No packet, whatever it holds, disturbs the next.
fn message<T: Serialize + DeserializeOwned>(packet: &[u8]) -> Option<T> {
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap();
    send(&theirs, packet, SendFlags::empty()).unwrap();
    send(&theirs, b"7", SendFlags::empty()).unwrap();
    let ours = Channel::<T, T>::from(ours);
    // An empty packet looks like the end.
    let received = ours.receive().transpose()?;
    let ours = Channel::<T, u8>::from(OwnedFd::from(ours));
    assert_eq!(ours.receive().unwrap().unwrap().0, 7);
    let (first, _) = received.ok()?;
    ours.send(&first, None).unwrap();
    let (second, _) = Channel::<T, T>::from(theirs).receive().unwrap().unwrap();
    assert_eq!(rounded(json!(first)), rounded(json!(second)));
    Some(second)
}

/// serde_json may read a float back with another last bit.
fn rounded(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, rounded(value))).collect(),
        Value::Number(number) if number.is_f64() => format!("{:.6e}", number.as_f64().unwrap()).into(),
        other => other,
    }
}

fn pending_state(input: &[u8]) {
    let path = file("state", input);
    let Ok(Some((head, parts))) = read_all(&path) else { return };
    let stored = encode(&head, parts.iter()).unwrap();
    // A launch reads only the head.
    assert_eq!(encode(&read_head(&path).unwrap().unwrap(), parts.iter()).unwrap(), stored);
    let (head, parts) = read_all(&file("state", &stored)).unwrap().unwrap();
    assert_eq!(encode(&head, parts.iter()).unwrap(), stored);
}

/// The marks and the journal of a running sandbox's layer.
fn notes(input: &[u8]) {
    let (path, copy) = (&file("note", input), &scratch().join("copy"));
    let marks: Vec<Marks> = read_note(path);
    write_note(copy, &marks).unwrap();
    assert!(read_note::<Vec<Marks>>(copy) == marks);

    let summary = |journals: Journals| {
        let path = Path::new("folder/link");
        let parts =
            Vec::from_iter(journals.parts.iter().map(|part| (part.time_of(path), part.was_on_host(path))));
        (parts, journals.conflicts)
    };
    let journals: Journals = read_note(path);
    write_note(copy, &journals).unwrap();
    assert_eq!(summary(read_note(copy)), summary(journals));
}

fn captured(input: &[u8]) {
    let path = &file("captured", input);
    let first = Captured::load(path);
    first.save(path).unwrap();
    assert_eq!(json!(Captured::load(path)), json!(first));
}

fn snapshot(input: &[u8]) {
    if let Some(tag) = str::from_utf8(input).ok().and_then(round_trip::<Tag>) {
        assert_eq!(
            Vec::from_iter(Path::new(tag.as_str()).components()),
            [Component::Normal(tag.as_str().as_ref())]
        );
    }
    if input.starts_with(b"{\"format\"") {
        let path = &file("record", input);
        let Ok(first) = read_record::<Record>(path) else { return };
        write_record(path, &first).unwrap();
        assert_eq!(json!(read_record::<Record>(path).unwrap()), json!(first));
    }
}

/// A log verifies only with each of its records in its place, and not once a byte of one has changed.
fn audit_log(head: &[u8], records: &[u8]) {
    const RECORDS: &str = "audit/000000000001.jsonl";
    let state = StateDir::at(scratch().into());
    let (folder, mut records) = (state.create("audit").unwrap(), chained(records));
    file("audit/head", head);
    file(RECORDS, &records);
    if let Ok((count @ 1.., _)) = verify(&folder) {
        assert_eq!(count, records.iter().filter(|byte| **byte == b'\n').count() as u64);
        records[piece_bytes(head)] ^= 1;
        file(RECORDS, &records);
        assert!(verify(&folder).is_err());
    }
    assert!(aio_audit::find(&state, 2).unwrap().is_none_or(|record| record["seq"] == 2));
    // Whatever the damage, a writer goes on or gives an error.
    let _ = Log::open(&state).unwrap().write(&json!({"kind": "test"}));
    fs::remove_dir_all(folder).unwrap();
}

/// Puts hashes in place of `PREV` and `SEAL`, without which no changed record would get past its own.
fn chained(records: &[u8]) -> Vec<u8> {
    let (mut all, mut hash) = (Vec::new(), "0".repeat(64));
    for line in String::from_utf8_lossy(records).split_inclusive('\n') {
        let mut line = line.replace("PREV", &hash).into_bytes();
        if let Some(open) = line.strip_suffix(b"SEAL\n") {
            line.truncate(open.len());
            hash = seal(&mut line);
        }
        all.extend(line);
    }
    all
}

/// A secret on the first line, and then the text of a call.
fn masking(input: &[u8]) {
    let Some((secret, text)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else {
        return;
    };
    let mut mask = Mask::default();
    mask.add(secret);
    let _ = serde_json::from_str(text).map(|value| mask.value(&value));
    // The mask's own words could spell a secret.
    if secret.len() >= 6
        && !secret.contains(['[', ']', ' '])
        && secret != "secret"
        && !secret.starts_with(char::is_numeric)
    {
        assert!(!mask.text(&format!("{text}{secret}{text}")).contains(secret));
    }
}

fn mount_table(input: &[u8]) {
    let table = MountTable::parse(input.into());
    // The kernel's way of writing a path.
    let written = |path: &Path| -> Vec<u8> {
        let escape = |byte: &u8| match byte {
            b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
            _ => vec![*byte],
        };
        path.as_os_str().as_bytes().iter().flat_map(escape).collect()
    };
    for entry in table.iter().take(8) {
        let line =
            [&b"1 2 0:3 "[..], &written(entry.root), b" ", &written(entry.point), b" rw - tmpfs none rw"];
        let again = MountTable::parse(line.concat());
        assert_eq!(
            Vec::from_iter(again.iter().map(|same| (same.root, same.point))),
            [(entry.root, entry.point)]
        );
        assert!(
            table
                .containing(entry.point)
                .is_none_or(|holder| entry.point.starts_with(holder.point) || !entry.point.is_absolute())
        );
        assert_eq!(table.aliases(entry.point)[0], entry.point);
    }
}
