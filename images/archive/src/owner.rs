//! A file's owner as an attribute, for a user who cannot give files away. umoci keeps it in the same form.
//!
//! An overlay copies it up with the file, so a layer that changes the file can name the owner again.

use rustix::fs::Stat;
use rustix::process::{getegid, geteuid};

pub const ATTRIBUTE: &[u8] = b"user.rootlesscontainers";
/// Stands for root.
const UNCHANGED: u32 = u32::MAX;

pub fn own_ids() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

/// A file's owner in an image. What belongs to the caller belongs to root, unless its attribute is `noted`.
pub fn of(stat: &Stat, own_ids: (u32, u32), noted: Option<&[u8]>) -> (u32, u32) {
    let id = |id, own| if id == own { 0 } else { id };
    match (id(stat.st_uid, own_ids.0), id(stat.st_gid, own_ids.1)) {
        (0, 0) => noted.map_or((0, 0), decode),
        owner => owner,
    }
}

/// A protocol buffer of two numbers.
pub fn encode((uid, gid): (u32, u32)) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (tag, id) in [(0x08, uid), (0x10, gid)] {
        let mut rest = if id == 0 { UNCHANGED } else { id };
        bytes.push(tag);
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }
    bytes
}

pub fn decode(bytes: &[u8]) -> (u32, u32) {
    let (mut numbers, mut owner) = (bytes.split_inclusive(|byte| *byte < 0x80), (0, 0));
    while let Some((tag, digits)) = numbers.next().zip(numbers.next()) {
        let id = digits.iter().rev().fold(0_u32, |id, digit| id << 7 | u32::from(digit & 0x7f));
        match (tag, if id == UNCHANGED { 0 } else { id }) {
            ([0x08], uid) => owner.0 = uid,
            ([0x10], gid) => owner.1 = gid,
            _ => {}
        }
    }
    owner
}
