//! The tar header of an entry that this program makes up.

use tar::{EntryType, Header};

/// The entry belongs to root, and has no date.
pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}
