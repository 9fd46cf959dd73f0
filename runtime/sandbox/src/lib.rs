//! A sandbox's life: from a policy to a plan, a supervised run, and the changes that it leaves for review.

pub mod caller;
pub mod doctor;
mod git;
mod hints;
mod identity;
mod paths;
pub mod pending;
mod plan;
mod private;
pub mod project;
mod protected;
mod refusal;
pub mod review;
pub mod run;
mod scratch;
mod state;
mod supervisor;
pub mod trust;

use std::path::Path;

use aio_sys::text::escaped;

/// `path` as one word of a command that a message suggests.
pub fn shell_word(path: &Path) -> String {
    let text = escaped(path).to_string();
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+:,@=".contains(c)) {
        text
    } else if path.to_str() == Some(&text) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        let parts: Vec<_> =
            std::os::unix::ffi::OsStrExt::as_bytes(path.as_os_str()).escape_ascii().map(char::from).collect();
        format!("$'{}'", String::from_iter(parts))
    }
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "512 B", "1.5 MiB".
pub fn byte_size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / 1024_f64.powi(power as i32),
            char::from(b" KMGTPE"[power as usize])
        ),
    }
}
