//! A user's line in a root's `/etc/passwd`. The C library's lookup would load the root's own code.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_sys::Root;

const MAX_BYTES: u64 = 16 << 20;

pub struct Account {
    pub name: OsString,
    pub home: OsString,
}

impl Account {
    pub fn find(root: &Root, uid: u32) -> Option<Self> {
        let (passwd, uid) = (root.read(Path::new("/etc/passwd"), MAX_BYTES).ok()?, uid.to_string());
        passwd.split(|byte| *byte == b'\n').filter(|line| !line.contains(&0)).find_map(|line| {
            let mut fields = line.trim_ascii().split(|byte| *byte == b':').map(OsStr::from_bytes);
            let name = fields.next()?;
            (fields.nth(1)? == uid.as_str())
                .then(|| Some(Self { name: name.into(), home: fields.nth(2)?.into() }))?
        })
    }
}
