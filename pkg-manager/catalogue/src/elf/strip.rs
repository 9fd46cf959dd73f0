//! Dropping debugging information, which is most of some files.

use object::elf::{self, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, pod};

use super::Header;

/// `None` if there is nothing to drop, or if the file holds anything that its headers do not account for.
pub fn without_debugging(data: &[u8]) -> Option<Vec<u8>> {
    let mut header = *Header::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let table = header.sections(endian, data).ok()?;
    let is_debugging = |section: &SectionHeader64<Endianness>| {
        table.section_name(endian, section).is_ok_and(|name| name.starts_with(b".debug_"))
    };
    let mut sections: Vec<_> = table.iter().copied().collect();
    let table_end = header.e_shoff(endian).checked_add(size_of_val(&sections[..]) as u64)?;
    let ends = header.program_headers(endian, data).ok()?.iter().map(|segment| segment.file_range(endian));
    let loaded = ends.map(|(offset, size)| offset.saturating_add(size)).max()?;
    if table_end != data.len() as u64 || !sections.iter().any(is_debugging) {
        return None;
    }
    let mut result = data.get(..usize::try_from(loaded).ok()?)?.to_vec();
    for section in &mut sections {
        let content = section.data(endian, data).ok()?;
        let offset = section.sh_offset(endian);
        if is_debugging(section) && section.sh_flags(endian) & u64::from(elf::SHF_ALLOC) == 0 {
            section.sh_type.set(endian, elf::SHT_NOBITS);
        } else if offset >= loaded && !content.is_empty() {
            result.resize(result.len().next_multiple_of(8), 0);
            section.sh_offset.set(endian, result.len() as u64);
            result.extend(content);
        }
        // Sections may overlap, and so add up to any size.
        if result.len() > data.len() {
            return None;
        }
    }
    result.resize(result.len().next_multiple_of(8), 0);
    header.e_shoff.set(endian, result.len() as u64);
    result.extend(pod::bytes_of_slice(&sections));
    result.get_mut(..size_of::<Header>())?.copy_from_slice(pod::bytes_of(&header));
    (result.len() < data.len()).then_some(result)
}
