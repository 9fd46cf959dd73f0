//! Writes tar entries, with PAX records for what a header cannot hold.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aio_sys::{Context, Errno, Result};
use rustix::fs::{self, SeekFrom};
use tar::{EntryType, Header};

use crate::header::{MAX_SEGMENTS, Segment, XATTR_PREFIX, write_record};
use crate::invalid;
use crate::metadata::Xattr;

/// The time of every file in a package: 2000-01-01. The zip format, and so Python's wheels, refuses 1970.
const FIXED_TIME: u64 = 946_684_800;
/// Not every reader knows sparse files, so smaller holes are written as zeros.
const MIN_HOLES: u64 = 64 << 20;

/// What a header says besides the name.
pub struct Record {
    pub kind: EntryType,
    pub mode: u32,
    pub owner: (u32, u32),
    pub mtime: u64,
    pub size: u64,
    pub target: PathBuf,
    pub device: u64,
    pub xattrs: Vec<Xattr>,
    /// Large holes may be left out, which makes the bytes depend on the filesystem.
    pub may_be_sparse: bool,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            kind: EntryType::Regular,
            mode: 0o644,
            owner: (0, 0),
            mtime: FIXED_TIME,
            size: 0,
            target: PathBuf::new(),
            device: 0,
            xattrs: Vec::new(),
            may_be_sparse: false,
        }
    }
}

pub struct TarWriter<W: Write>(BufWriter<W>);

impl<W: Write> TarWriter<W> {
    pub fn new(out: W) -> Self {
        Self(BufWriter::with_capacity(256 << 10, out))
    }

    pub fn add(&mut self, path: &Path, record: &Record, content: Option<File>) -> io::Result<()> {
        let (mut header, mut extensions) = (Header::new_ustar(), Vec::new());
        let name = [path.as_os_str().as_bytes(), if record.kind.is_dir() { b"/" } else { b"" }].concat();
        let old = header.as_old_mut();
        for (key, value, field) in [
            (b"path".as_slice(), name.as_slice(), &mut old.name),
            (b"linkpath", record.target.as_os_str().as_bytes(), &mut old.linkname),
        ] {
            let fitting = value.len().min(field.len());
            field[..fitting].copy_from_slice(&value[..fitting]);
            if fitting < value.len() {
                write_record(&mut extensions, key, value);
            }
        }
        for (name, value) in &record.xattrs {
            write_record(&mut extensions, &[XATTR_PREFIX.as_bytes(), name].concat(), value);
        }
        let sparse = content.as_ref().filter(|_| record.may_be_sparse).map_or(Ok(None), stored_parts)?;
        let mut map = Vec::new();
        if let Some(parts) = &sparse {
            let size = record.size.to_string();
            for (key, value) in
                [("major", b"1".as_slice()), ("minor", b"0"), ("name", &name), ("realsize", size.as_bytes())]
            {
                write_record(&mut extensions, format!("GNU.sparse.{key}").as_bytes(), value);
            }
            writeln!(map, "{}", parts.len())?;
            parts.iter().try_for_each(|(offset, length)| writeln!(map, "{offset}\n{length}"))?;
            map.resize(map.len().next_multiple_of(512), 0);
        }
        if !extensions.is_empty() {
            let mut header = Header::new_ustar();
            header.set_path("PaxHeader")?;
            let size = extensions.len() as u64;
            self.write_header(header, &Record { kind: EntryType::XHeader, ..Record::default() }, size)?;
            self.0.write_all(&extensions).and_then(|()| self.pad(size))?;
        }
        let parts = sparse.unwrap_or_else(|| vec![(0, record.size)]);
        let size = map.len() as u64 + parts.iter().map(|(_, length)| length).sum::<u64>();
        self.write_header(header, record, size).and_then(|()| self.0.write_all(&map))?;
        for (mut file, (offset, length)) in content.iter().cycle().zip(parts) {
            file.seek(io::SeekFrom::Start(offset))?;
            if io::copy(&mut file.take(length), &mut self.0)? < length {
                return Err(invalid("it shrank while it was read"));
            }
        }
        self.pad(size)
    }

    fn write_header(&mut self, mut header: Header, record: &Record, size: u64) -> io::Result<()> {
        header.set_entry_type(record.kind);
        header.set_mode(record.mode);
        header.set_uid(record.owner.0.into());
        header.set_gid(record.owner.1.into());
        header.set_mtime(record.mtime);
        header.set_size(size);
        header.set_device_major(fs::major(record.device))?;
        header.set_device_minor(fs::minor(record.device))?;
        header.set_cksum();
        self.0.write_all(header.as_bytes())
    }

    fn pad(&mut self, size: u64) -> io::Result<()> {
        self.0.write_all(&[0; 512][..(size.wrapping_neg() % 512) as usize])
    }

    pub fn finish(mut self) -> Result<()> {
        self.0.write_all(&[0; 1024]).and_then(|()| self.0.flush()).context(|| "cannot write the archive")
    }
}

/// `None` if the file is better written whole. The last part is empty, and marks the end.
fn stored_parts(file: &File) -> io::Result<Option<Vec<Segment>>> {
    let (metadata, mut parts, mut end) = (file.metadata()?, Vec::new(), 0);
    if metadata.len() < metadata.blocks() * 512 + MIN_HOLES {
        return Ok(None);
    }
    while parts.len() < MAX_SEGMENTS {
        let start = match fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(Some([parts, vec![(metadata.len(), 0)]].concat())),
            start => start?,
        };
        end = fs::seek(file, SeekFrom::Hole(start))?;
        parts.push((start, end - start));
    }
    Ok(None)
}
