//! Git's configuration format.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::paths::{self, read_untrusted};

const MAX_BYTES: u64 = 4 << 20;
/// Git's own limit.
pub const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_FILES: usize = 256;

/// One `name = value` line. The section and the name are in lower case.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    pub value: Vec<u8>,
}

impl Setting {
    /// Whether this is `section.name`, with no subsection.
    pub fn is(&self, key: &str) -> bool {
        let same = |(section, name): (&str, &str)| {
            section.eq_ignore_ascii_case(&self.section) && name.eq_ignore_ascii_case(&self.name)
        };
        self.subsection.is_none() && key.split_once('.').is_some_and(same)
    }

    pub fn is_include(&self) -> bool {
        matches!(self.section.as_str(), "include" | "includeif") && self.name == "path"
    }

    /// The value as a path that starts from `base`, or from `home` after `~/`.
    pub fn path(&self, base: &Path, home: &Path) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(&self.value));
        paths::normalize(&path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest)))
    }

    /// Appends the setting to a configuration file's `text`.
    pub fn write(&self, text: &mut Vec<u8>) {
        let quote = |text: &mut Vec<u8>, raw: &[u8]| {
            text.push(b'"');
            for byte in raw {
                match byte {
                    b'\n' => text.extend(b"\\n"),
                    b'"' | b'\\' => text.extend([b'\\', *byte]),
                    _ => text.push(*byte),
                }
            }
            text.push(b'"');
        };
        text.extend(format!("[{}", self.section).bytes());
        if let Some(subsection) = &self.subsection {
            text.push(b' ');
            quote(text, subsection);
        }
        text.extend(format!("]\n\t{} = ", self.name).bytes());
        quote(text, &self.value);
        text.push(b'\n');
    }
}

/// The user's own files, in the order in which git reads them.
pub fn user_files(home: &Path) -> Vec<PathBuf> {
    match env::var_os("GIT_CONFIG_GLOBAL") {
        Some(path) => vec![path.into()],
        None => vec![user_folder(home).join("config"), home.join(".gitconfig")],
    }
}

pub fn user_folder(home: &Path) -> PathBuf {
    env::var_os("XDG_CONFIG_HOME")
        .filter(|path| !path.is_empty())
        .map_or_else(|| home.join(".config"), PathBuf::from)
        .join("git")
}

/// The settings of one file. A file that cannot be read has none.
pub fn read(path: &Path) -> Vec<Setting> {
    parse(&read_untrusted(path, MAX_BYTES).unwrap_or_default())
}

/// The settings of a repository and of its user, with every include taken, whatever its condition.
/// Each include's value is replaced by its absolute path.
pub fn read_all(common_dir: &Path, git_dir: &Path, home: &Path) -> Vec<Setting> {
    fn add(all: &mut Vec<Setting>, file: &Path, home: &Path, depth: usize, files_left: &mut usize) {
        for mut setting in read(file) {
            if setting.is_include() && depth < MAX_INCLUDE_DEPTH && *files_left > 0 {
                *files_left -= 1;
                let included = setting.path(file.parent().unwrap_or(file), home);
                add(all, &included, home, depth + 1, files_left);
                setting.value = included.as_os_str().as_bytes().into();
            }
            all.push(setting);
        }
    }
    let (mut all, mut files_left) = (Vec::new(), MAX_FILES);
    let own = [common_dir.join("config"), git_dir.join("config.worktree")];
    for file in [PathBuf::from("/etc/gitconfig")].into_iter().chain(user_files(home)).chain(own) {
        add(&mut all, &file, home, 0, &mut files_left);
    }
    all
}

/// Parses as far as the text is well formed.
pub fn parse(text: &[u8]) -> Vec<Setting> {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let (mut settings, mut section) = (Vec::new(), (String::new(), None));
    loop {
        rest = rest.trim_ascii_start();
        match rest.first() {
            Some(b'#' | b';') => drop(take_while(&mut rest, |byte| byte != b'\n')),
            Some(b'[') => match header(&mut rest) {
                Some(parsed) => section = parsed,
                None => return settings,
            },
            Some(first) if first.is_ascii_alphabetic() => {
                let name = word(&mut rest, b"-");
                take_while(&mut rest, |byte| byte == b' ' || byte == b'\t');
                let value = if skip(&mut rest, b'=') { value(&mut rest) } else { b"true".to_vec() };
                settings.push(Setting {
                    section: section.0.clone(),
                    subsection: section.1.clone(),
                    name,
                    value,
                });
            }
            _ => return settings,
        }
    }
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    rest.split_off(..rest.iter().take_while(|byte| wanted(**byte)).count()).unwrap_or_default()
}

fn skip(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && rest.split_off_first().is_some()
}

fn word(rest: &mut &[u8], also: &[u8]) -> String {
    String::from_utf8_lossy(take_while(rest, |byte| byte.is_ascii_alphanumeric() || also.contains(&byte)))
        .to_ascii_lowercase()
}

fn header(rest: &mut &[u8]) -> Option<(String, Option<Vec<u8>>)> {
    skip(rest, b'[');
    let section = word(rest, b"-.");
    take_while(rest, |byte| byte == b' ' || byte == b'\t');
    let mut subsection = None;
    if skip(rest, b'"') {
        let name: &mut Vec<u8> = subsection.insert(Vec::new());
        while !skip(rest, b'"') {
            skip(rest, b'\\');
            name.push(*rest.split_off_first().filter(|byte| !b"\n\0".contains(byte))?);
        }
    }
    skip(rest, b']').then_some((section, subsection))
}

fn value(rest: &mut &[u8]) -> Vec<u8> {
    // `kept` is the length without the blanks at the end.
    let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'\n' => break,
            b'#' | b';' if !quoted => drop(take_while(rest, |byte| byte != b'\n')),
            b' ' | b'\t' | b'\r' if !quoted => value.extend((!value.is_empty()).then_some(byte)),
            _ => {
                match byte {
                    b'"' => quoted = !quoted,
                    b'\\' => {
                        skip(rest, b'\r');
                        value.extend(rest.split_off_first().and_then(|escape| match escape {
                            b'\n' => None,
                            b'n' => Some(b'\n'),
                            b't' => Some(b'\t'),
                            b'b' => Some(8),
                            other => Some(*other),
                        }));
                    }
                    _ => value.push(byte),
                }
                kept = value.len();
            }
        }
    }
    value.truncate(kept);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_git_syntax_and_writes_it_back() {
        let text = "\u{feff}# note\r\n[User] Name = A \"B # \"C ; note\r\n\temail=a@\\\r\nb\r\n[core]\nbare\n\
                    [includeIf \"gitdir:~/a \\\"b\\\"/\"]\npath = \"x\\ny\\\\\"\n";
        let settings = parse(text.as_bytes());
        let values: Vec<_> = settings.iter().map(|setting| String::from_utf8_lossy(&setting.value)).collect();
        assert_eq!(values, ["A B # C", "a@b", "true", "x\ny\\"]);
        assert!(settings[0].is("user.name") && settings[3].is_include());
        let mut written = Vec::new();
        settings.iter().for_each(|setting| setting.write(&mut written));
        assert_eq!(parse(&written), settings);
    }
}
