//! Giving an ELF file another interpreter, run path and first library.
//!
//! No existing byte moves. One more segment at the end holds longer copies of the tables, and the headers
//! are pointed at those.

use aio_sys::{Result, fail, text};
use object::elf::{self, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endian, Endianness, U32, U64, pod};

use super::{Elf, Header, Segment, damaged};

const PAGE_SIZES: (u64, u64) = (4 << 10, 64 << 10);
/// Zeros up to this many are worth it, to keep all of a program's notes.
const CHEAP_PADDING: u64 = 1 << 20;
const MAX_PADDING: u64 = 256 << 20;
/// What Linux loads.
const MAX_SEGMENTS: usize = 65536 / size_of::<Segment>();
/// Beyond any address space, and far from overflowing.
const MAX_ADDRESS: u64 = 1 << 60;

#[derive(Default)]
pub struct Changes<'a> {
    /// Ignored for a file that has none.
    pub interpreter: Option<&'a str>,
    /// Written as `DT_RPATH`, which unlike `DT_RUNPATH` comes before `LD_LIBRARY_PATH`, and which plug-ins inherit.
    pub run_path: &'a str,
    pub first_library: Option<&'a str>,
}

/// Where the new segment goes.
struct Site {
    offset: u64,
    address: u64,
    page: u64,
    /// The note whose header it takes over. Without one, the table of segments grows and moves into it.
    replaces: Option<usize>,
}

/// A table in the new segment.
#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    address: u64,
    size: u64,
}

/// The new segment's content, and where each table is in it.
struct Added {
    bytes: Vec<u8>,
    strings: Span,
    dynamic: Span,
    interpreter: Option<Span>,
}

impl Site {
    fn span(&self, at: usize, size: usize) -> Span {
        Span { offset: self.offset + at as u64, address: self.address + at as u64, size: size as u64 }
    }
}

pub fn rewrite(mut data: Vec<u8>, changes: &Changes<'_>) -> Result<Vec<u8>> {
    let Some(file) = Elf::parse(&data)? else { return Ok(data) };
    let endian = file.endian;
    let site = site(&file, data.len() as u64)?;
    let mut segments = file.segments.to_vec();
    if let Some(note) = site.replaces {
        segments.remove(note);
    }
    if segments.len() >= MAX_SEGMENTS {
        fail!("it has more than {MAX_SEGMENTS} segments");
    }

    let table_size = (segments.len() + 1) * size_of::<Segment>();
    let reserved = if site.replaces.is_some() { 0 } else { table_size };
    let Added { bytes: added, strings, dynamic, interpreter } = lay_out(&file, changes, &site, reserved);

    // Sections are known by their old addresses. Only tools read them.
    let old_strings = file.dynamic.iter().find(|entry| entry.0 == u64::from(elf::DT_STRTAB));
    let mut moves: Vec<_> =
        old_strings.map(|entry| (elf::SHT_STRTAB, entry.1, strings)).into_iter().collect();
    for segment in &mut segments {
        let (section, to) = match (segment.p_type(endian), interpreter) {
            (elf::PT_DYNAMIC, _) => (Some(elf::SHT_DYNAMIC), dynamic),
            (elf::PT_INTERP, Some(interpreter)) => (Some(elf::SHT_PROGBITS), interpreter),
            (elf::PT_PHDR, _) if site.replaces.is_none() => (None, site.span(0, table_size)),
            _ => continue,
        };
        moves.extend(section.map(|kind| (kind, segment.p_vaddr(endian), to)));
        *segment =
            describe(endian, segment.p_type(endian), segment.p_flags(endian), segment.p_align(endian), to);
    }
    // Loaded segments are listed by address. This one is writable because the loader fills in the dynamic section.
    let last =
        segments.iter().rposition(|segment| segment.p_type(endian) == elf::PT_LOAD).map_or(0, |at| at + 1);
    segments.insert(
        last,
        describe(endian, elf::PT_LOAD, elf::PF_R | elf::PF_W, site.page, site.span(0, added.len())),
    );

    let mut header = *file.header;
    if site.replaces.is_none() {
        header.e_phoff.set(endian, site.offset);
    }
    header.e_phnum.set(endian, segments.len() as u16);
    move_sections(&mut data, &header, endian, &moves);
    data.resize(site.offset as usize, 0);
    data.extend(added);
    for (at, bytes) in [(header.e_phoff(endian), pod::bytes_of_slice(&segments)), (0, pod::bytes_of(&header))]
    {
        let room = data.get_mut(at as usize..).and_then(|rest| rest.get_mut(..bytes.len()));
        room.ok_or(damaged("table of segments"))?.copy_from_slice(bytes);
    }
    Ok(data)
}

fn site(file: &Elf<'_>, length: u64) -> Result<Site> {
    let endian = file.endian;
    let loaded = || file.segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
    let end = loaded().map(|segment| segment.p_vaddr(endian).saturating_add(segment.p_memsz(endian))).max();
    let base = loaded().next().and_then(|first| first.p_vaddr(endian).checked_sub(first.p_offset(endian)));
    let Some((base, end)) = base.zip(end).filter(|&(_, end)| end < MAX_ADDRESS) else {
        return Err(damaged("table of segments"));
    };
    let alignment = loaded().map(|segment| segment.p_align(endian)).max().unwrap_or_default();
    let page = alignment.clamp(PAGE_SIZES.0, PAGE_SIZES.1).next_power_of_two();
    let (offset, address) = (length.next_multiple_of(page), end.next_multiple_of(page));
    if file.interpreter.is_none() {
        return Ok(Site { offset, address, page, replaces: None });
    }
    // Before 5.18, Linux tells a program that its table of segments is at the first segment's base plus the
    // table's offset. So a moved table is as far into the file as into memory, which is past the zeroed data.
    let distance = offset.max((end - base).next_multiple_of(page));
    let note = file.segments.iter().position(|segment| segment.p_type(endian) == elf::PT_NOTE);
    match distance - offset {
        padding if padding > CHEAP_PADDING && note.is_some() => {
            Ok(Site { offset, address, page, replaces: note })
        }
        padding if padding > MAX_PADDING => {
            fail!("it has no note to spare, and more than {} of zeroed data", text::byte_size(MAX_PADDING))
        }
        _ => Ok(Site { offset: distance, address: base + distance, page, replaces: None }),
    }
}

/// The first `reserved` bytes are left for the table of segments.
fn lay_out(file: &Elf<'_>, changes: &Changes<'_>, site: &Site, reserved: usize) -> Added {
    let mut bytes = vec![0; reserved];
    let mut append = |table: &[u8]| {
        let at = bytes.len().next_multiple_of(8);
        bytes.resize(at, 0);
        bytes.extend(table);
        site.span(at, table.len())
    };
    let (strings, entries) = tables(file, changes);
    let strings = append(&strings);
    let words = entries.into_iter().flat_map(|(tag, value)| match u32::try_from(tag) {
        Ok(elf::DT_STRTAB) => [tag, strings.address],
        Ok(elf::DT_STRSZ) => [tag, strings.size],
        _ => [tag, value],
    });
    let dynamic = append(&words.flat_map(|word| file.endian.write_u64_bytes(word)).collect::<Vec<_>>());
    let interpreter =
        file.interpreter.and(changes.interpreter).map(|path| append(format!("{path}\0").as_bytes()));
    Added { bytes, strings, dynamic, interpreter }
}

/// The new string table and dynamic entries.
fn tables(file: &Elf<'_>, changes: &Changes<'_>) -> (Vec<u8>, Vec<(u64, u64)>) {
    let (mut strings, mut entries) = (file.strings.to_vec(), Vec::new());
    for (tag, text) in [(elf::DT_NEEDED, changes.first_library), (elf::DT_RPATH, Some(changes.run_path))] {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            entries.push((tag.into(), strings.len() as u64));
            strings.extend(text.bytes().chain([0]));
        }
    }
    let is_path = |tag| tag == u64::from(elf::DT_RPATH) || tag == u64::from(elf::DT_RUNPATH);
    entries.extend(file.dynamic.iter().filter(|entry| !is_path(entry.0)).chain(&[(0, 0)]));
    (strings, entries)
}

fn describe(endian: Endianness, kind: u32, flags: u32, alignment: u64, span: Span) -> Segment {
    let [p_offset, p_vaddr, p_filesz, p_align] =
        [span.offset, span.address, span.size, alignment].map(|value| U64::new(endian, value));
    let [p_type, p_flags] = [kind, flags].map(|value| U32::new(endian, value));
    Segment { p_type, p_flags, p_offset, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz: p_filesz, p_align }
}

/// A file runs without sections, so a table that is missing or damaged is left as it is.
fn move_sections(data: &mut [u8], header: &Header, endian: Endianness, moves: &[(u32, u64, Span)]) {
    let Some(table) = data.get_mut(header.e_shoff(endian) as usize..) else { return };
    let count = header.e_shnum(endian).into();
    let Ok((sections, _)) = pod::slice_from_bytes_mut::<SectionHeader64<Endianness>>(table, count) else {
        return;
    };
    for section in sections {
        let identity = (section.sh_type.get(endian), section.sh_addr.get(endian));
        if let Some((.., to)) =
            moves.iter().find(|&&(kind, address, _)| (kind, address) == identity && address != 0)
        {
            section.sh_offset.set(endian, to.offset);
            section.sh_addr.set(endian, to.address);
            section.sh_size.set(endian, to.size);
        }
    }
}
