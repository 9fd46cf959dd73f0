//! What carries over from one command to the next: the folder and the exported variables.
//!
//! Each command starts from a copy, and hands back only what it has changed, so parallel ones do not mix.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Each shell sets these itself.
const SHELLS_OWN: [&str; 3] = ["PWD", "SHLVL", "_"];

pub type Variables = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Default)]
pub struct State {
    /// `None` is where the sandbox starts commands.
    pub cwd: Option<PathBuf>,
    /// Over the sandbox's own. `None` is unset.
    pub variables: BTreeMap<String, Option<Vec<u8>>>,
}

/// A shell's account of itself: `pwd`, NUL, `export -p`, NUL.
pub struct Dump {
    pub cwd: PathBuf,
    pub variables: Variables,
}

/// As one word on one line. The shell has a line feed in `$__aio_n`.
pub fn quoted(text: &[u8]) -> Vec<u8> {
    let mut word = vec![b'\''];
    for byte in text {
        match byte {
            b'\'' => word.extend(br"'\''"),
            b'\n' => word.extend(br#"'"$__aio_n"'"#),
            _ => word.push(*byte),
        }
    }
    word.push(b'\'');
    word
}

impl State {
    /// Commands that give a new shell these variables.
    pub fn exports(&self) -> Vec<u8> {
        let command = |(name, value): (&String, &Option<Vec<u8>>)| match value {
            Some(value) => [b"export ", name.as_bytes(), b"=", &quoted(value), b";"].concat(),
            None => format!("unset {name};").into(),
        };
        self.variables.iter().flat_map(command).collect()
    }

    /// Takes over what a command has changed. Its shell had `base`, and was then given `start` and `cwd`.
    pub fn merge(&mut self, mut base: Variables, (start, cwd): (Self, &Path), end: Dump) {
        if end.cwd != cwd && end.cwd.is_absolute() {
            self.cwd = Some(end.cwd);
        }
        for (name, value) in start.variables {
            match value {
                Some(value) => base.insert(name, value),
                None => base.remove(&name),
            };
        }
        let unset =
            base.keys().filter(|name| !end.variables.contains_key(*name)).map(|name| (name.clone(), None));
        self.variables.extend(unset);
        let set = end.variables.into_iter().filter(|(name, value)| base.get(name) != Some(value));
        self.variables.extend(set.map(|(name, value)| (name, Some(value))));
    }
}

impl Dump {
    /// Takes one off the front of `bytes`.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut parts = bytes.splitn(3, |byte| *byte == 0);
        let (cwd, mut listing) = (parts.next()?.strip_suffix(b"\n")?, parts.next()?);
        *bytes = parts.next()?;
        let mut variables = Variables::new();
        while !listing.is_empty() {
            let mut words = Vec::new();
            while listing.first().is_some_and(|byte| *byte != b'\n') {
                words.push(take_word(&mut listing)?);
            }
            listing.split_off_first();
            // An array has its letter among the options, and is never exported in fact.
            let is_array =
                |word: &Vec<u8>| word.starts_with(b"-") && word.iter().any(|byte| b"aA".contains(byte));
            let pair = words.last().filter(|_| !words.iter().any(is_array));
            variables.extend(pair.and_then(|pair| assignment(pair)));
        }
        Some(Self { cwd: OsString::from_vec(cwd.into()).into(), variables })
    }
}

fn assignment(word: &[u8]) -> Option<(String, Vec<u8>)> {
    let (name, value) = word.split_at(word.iter().position(|byte| *byte == b'=')?);
    let is_name = |name: &&str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !SHELLS_OWN.contains(name)
            && !name.starts_with("__aio_")
    };
    Some((str::from_utf8(name).ok().filter(is_name)?.into(), value[1..].into()))
}

/// Undoes the three kinds of quotes that shells list their variables in.
fn take_word(text: &mut &[u8]) -> Option<Vec<u8>> {
    let (mut word, mut quote) = (Vec::new(), None);
    loop {
        if quote.is_none() && matches!(text.first(), None | Some(b'\n')) {
            return Some(word);
        }
        match (quote, *text.split_off_first()?) {
            (None, b' ') => return Some(word),
            (None, b'$') if text.starts_with(b"'") => quote = text.split_off_first().and(Some(b'$')),
            (None, byte @ (b'\'' | b'"')) => quote = Some(byte),
            (Some(b'"'), b'"') | (Some(b'\'' | b'$'), b'\'') => quote = None,
            (None | Some(b'"'), b'\\') => word.push(*text.split_off_first()?),
            (Some(b'$'), b'\\') => word.push(take_escape(text)?),
            (_, byte) => word.push(byte),
        }
    }
}

fn take_escape(text: &mut &[u8]) -> Option<u8> {
    if text.first()?.is_ascii_digit() {
        return u8::from_str_radix(str::from_utf8(text.split_off(..3)?).ok()?, 8).ok();
    }
    let letter = *text.split_off_first()?;
    Some(
        b"abtnvfrE"
            .iter()
            .position(|known| *known == letter)
            .map_or(letter, |at| b"\x07\x08\t\n\x0b\x0c\r\x1b"[at]),
    )
}

pub fn path_word(path: &Path) -> Vec<u8> {
    quoted(path.as_os_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::process::Command;

    use super::*;

    #[test]
    fn any_value_comes_back_from_a_real_shell() {
        let value: Vec<u8> = (1..=255).chain(*b"'\"$x\\n\n").collect();
        for (shell, value) in [("bash", &value[..]), ("bash", b"a \"$b\" `c` \\"), ("sh", &value)] {
            let mut command = Command::new(shell);
            command
                .args(["-c", r"pwd; printf '\0'; export -p; printf '\0'"])
                .env("V", OsStr::from_bytes(value));
            let dump = Dump::take(&mut command.current_dir("/").output().unwrap().stdout.as_slice()).unwrap();
            assert_eq!((dump.cwd.as_path(), &dump.variables["V"][..]), (Path::new("/"), value), "{shell}");
        }
    }
}
