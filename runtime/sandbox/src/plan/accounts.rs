//! The generated accounts in `/etc`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use aio_launch::plan::Entry;

use super::{Inputs, Session};
use crate::caller::line_with_id;

pub const BASE_PASSWD: &[u8] =
    b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n";
pub const BASE_GROUP: &[u8] = b"root:x:0:\nnogroup:x:65534:\n";

/// The name for a user whom the image does not know.
pub fn user_name(inputs: &Inputs<'_>) -> String {
    match inputs.identity.uid {
        0 => "root".into(),
        uid if uid == inputs.caller.uid => inputs.caller.name.clone(),
        _ => "sandbox".into(),
    }
}

/// `passwd` and `group` with the sandbox's user in them. A line that comes first overrides later ones.
pub fn files(inputs: &Inputs<'_>, session: &Session, passwd: &[u8], group: &[u8]) -> [Entry; 2] {
    let (uid, gid, name) = (inputs.identity.uid, inputs.identity.gid, &session.user);
    // The format has no escapes, so a path that would break it is left out.
    let field = |path: &std::path::Path| match path.as_os_str().as_bytes() {
        text if text.contains(&b':') || text.contains(&b'\n') => Vec::new(),
        text => text.to_vec(),
    };
    let own = [
        format!("{name}:x:{uid}:{gid}::").into_bytes(),
        field(&session.home),
        b":".into(),
        field(&session.shell),
    ];
    let others =
        passwd.split_inclusive(|byte| *byte == b'\n').filter(|line| line_with_id(line, uid).is_none());
    let passwd = [own.concat(), b"\n".into(), others.flatten().copied().collect()].concat();
    let own_group =
        if line_with_id(group, gid).is_some() { String::new() } else { format!("{name}:x:{gid}:\n") };
    let group = [own_group.as_bytes(), group].concat();
    [Entry::file("passwd", OsString::from_vec(passwd)), Entry::file("group", OsString::from_vec(group))]
}
