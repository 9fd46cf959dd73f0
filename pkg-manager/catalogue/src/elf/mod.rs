//! Reading what a 64-bit ELF file asks of the loader. Every file is hostile.

mod edit;
mod strip;
#[cfg(test)]
mod tests;

use aio_sys::{Error, Result, fail};
pub use edit::{Changes, rewrite};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadRef};
pub use strip::without_debugging;

const MAX_DYNAMIC_ENTRIES: usize = 4096;
const MAX_STRING: usize = 16 << 10;
const PIE: u64 = elf::DF_1_PIE as u64;

type Header = FileHeader64<Endianness>;
type Segment = ProgramHeader64<Endianness>;

/// A program or library that the loader links.
pub struct Elf<'a> {
    endian: Endianness,
    header: &'a Header,
    segments: &'a [Segment],
    /// Tags and values, without the last, empty one.
    dynamic: Vec<(u64, u64)>,
    strings: &'a [u8],
    pub interpreter: Option<&'a str>,
    pub needed: Vec<&'a str>,
    pub run_path: Vec<&'a str>,
}

pub fn is_elf(head: &[u8]) -> bool {
    head.starts_with(&elf::ELFMAG)
}

/// Whether this is the start of an ELF file for the running machine.
pub fn is_native(head: &[u8]) -> bool {
    let machine = match std::env::consts::ARCH {
        "x86_64" => elf::EM_X86_64,
        "aarch64" => elf::EM_AARCH64,
        "riscv64" => elf::EM_RISCV,
        "powerpc64" => elf::EM_PPC64,
        "s390x" => elf::EM_S390,
        "loongarch64" => elf::EM_LOONGARCH,
        _ => return false,
    };
    Header::parse(head).is_ok_and(|header| header.e_machine.get(Endianness::default()) == machine)
}

pub fn is_shared(head: &[u8]) -> bool {
    Header::parse(head).is_ok_and(|header| header.e_type.get(Endianness::default()) == elf::ET_DYN)
}

fn damaged(what: &str) -> Error {
    Error::new(format!("its {what} is damaged"))
}

impl<'a> Elf<'a> {
    /// `None` for a file that no loader links, such as a static program.
    pub fn parse(data: &'a [u8]) -> Result<Option<Self>> {
        let header = Header::parse(data).map_err(|_| damaged("ELF header"))?;
        let endian = header.endian().map_err(|_| damaged("ELF header"))?;
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(endian)) {
            return Ok(None);
        }
        let segments = header.program_headers(endian, data).map_err(|_| damaged("table of segments"))?;
        let of_type = |kind| segments.iter().find(|segment| segment.p_type(endian) == kind);
        let Some(table) = of_type(elf::PT_DYNAMIC) else { return Ok(None) };
        let entries: &[Dyn64<Endianness>] = data
            .read_slice_at(
                table.p_offset(endian),
                table.p_filesz(endian) as usize / size_of::<Dyn64<Endianness>>(),
            )
            .map_err(|()| damaged("dynamic section"))?;
        let entries = entries.iter().map(|entry| (entry.d_tag.get(endian), entry.d_val.get(endian)));
        let dynamic: Vec<_> =
            entries.take_while(|&(tag, _)| tag != 0).take(MAX_DYNAMIC_ENTRIES + 1).collect();
        if dynamic.len() > MAX_DYNAMIC_ENTRIES {
            fail!("its dynamic section has more than {MAX_DYNAMIC_ENTRIES} entries");
        }
        let interpreter = of_type(elf::PT_INTERP)
            .map(|segment| {
                segment.data(endian, data).ok().and_then(|text| string(text, 0)).ok_or(damaged("interpreter"))
            })
            .transpose()?;
        let values =
            |tag: u32| dynamic.iter().filter(move |entry| entry.0 == u64::from(tag)).map(|entry| entry.1);
        let is_static_pie = interpreter.is_none() && values(elf::DT_FLAGS_1).any(|flags| flags & PIE != 0);
        if dynamic.is_empty() || is_static_pie {
            return Ok(None);
        }
        let strings =
            values(elf::DT_STRTAB).next().zip(values(elf::DT_STRSZ).next()).and_then(|(address, size)| {
                let mut loaded = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
                loaded.find_map(|segment| segment.data_range(endian, data, address, size).ok()?)
            });
        let strings = strings.ok_or(damaged("string table"))?;
        let texts = |tag| -> Result<Vec<_>> {
            values(tag).map(|at| string(strings, at).ok_or(damaged("string table"))).collect()
        };
        // The loader ignores the older tag where there is the newer.
        let run_path = texts(elf::DT_RUNPATH)?.pop().or(texts(elf::DT_RPATH)?.pop()).unwrap_or_default();
        let run_path = run_path.split(':').filter(|folder| !folder.is_empty()).collect();
        let needed = texts(elf::DT_NEEDED)?;
        Ok(Some(Self { endian, header, segments, dynamic, strings, interpreter, needed, run_path }))
    }

    /// False for the loader itself, and for a library that uses no other.
    pub fn needs_anything(&self) -> bool {
        self.interpreter.is_some() || !self.needed.is_empty()
    }

    /// Whether it defines or uses a symbol whose name ends in this way.
    pub fn mentions(&self, symbol: &str) -> bool {
        memchr::memmem::find(self.strings, format!("{symbol}\0").as_bytes()).is_some()
    }
}

fn string(table: &[u8], at: u64) -> Option<&str> {
    let rest = table.get(usize::try_from(at).ok()?..)?;
    let end = memchr::memchr(0, &rest[..rest.len().min(MAX_STRING)])?;
    str::from_utf8(&rest[..end]).ok()
}
