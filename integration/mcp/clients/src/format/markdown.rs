//! The marked block in a file of instructions.

use std::ops::Range;

use aio_sys::{Result, fail};

use super::{BREAKS, append_paragraph, lines, newline, remove_paragraph};

const BEGIN: &str = "<!-- aio-mcp: begin -->";
const END: &str = "<!-- aio-mcp: end -->";

pub fn find(text: &str) -> Result<Option<Range<usize>>> {
    let marker = |marker: &str, from: usize| {
        let mut found = text[from..].match_indices(marker).map(|(at, _)| lines(text, from + at..from + at));
        found.find(|line| text[line.clone()].trim() == marker)
    };
    let Some(begin) = marker(BEGIN, 0) else { return Ok(None) };
    let Some(end) = marker(END, begin.end) else {
        let line = text[..begin.start].replace("\r\n", "\n").matches(BREAKS).count() + 1;
        fail!("line {line}: no line {END} closes this block");
    };
    Ok(Some(begin.start..end.end))
}

pub fn set(text: &mut String, content: &str) -> Result<()> {
    let block = format!("{BEGIN}\n{content}\n{END}\n");
    match find(text)? {
        Some(old) => text.replace_range(old, &block.replace('\n', newline(text))),
        None => append_paragraph(text, &block),
    }
    Ok(())
}

pub fn remove(text: &mut String) -> Result<()> {
    if let Some(block) = find(text)? {
        remove_paragraph(text, block);
    }
    Ok(())
}
