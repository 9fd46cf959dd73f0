//! How an entrypoint and a command become a program's arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use aio_profiles::Backend;

use crate::Definition;

/// It may become one argument, which the kernel limits to 128K.
const MAX_COMMAND_BYTES: usize = 100 << 10;
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "fish"];
/// They give what follows `-c` to a shell.
const SHELL_STARTERS: [&str; 3] = ["su", "runuser", "flock"];

pub struct Invocation {
    pub words: Vec<OsString>,
    /// The same as a shell's command line, for the policy.
    pub line: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// There is no entrypoint.
    Whole,
    /// A shell and `-c`.
    Script,
    /// Python and `-c`.
    Code,
    BareShell,
    Appended,
}

fn is_one_of(word: &str, programs: &[&str]) -> bool {
    Path::new(word).file_name().is_some_and(|name| programs.iter().any(|program| name == *program))
}

fn is_python(word: &str) -> bool {
    is_one_of(word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'), &["python", "pypy"])
}

/// `-c`, `-lc` or `-euxc`, but not `-exec` or `-static`.
fn takes_script(word: &str) -> bool {
    let letters = word.strip_prefix('-').unwrap_or_default();
    let is_flag = |letter: char| letter.is_ascii_alphabetic() && letters.matches(letter).count() == 1;
    letters.ends_with('c') && letters.len() <= 5 && letters.chars().all(is_flag)
}

/// What a shell would act on, and a split into words would pass on as it is.
fn operator(text: &str) -> Option<char> {
    let (mut quote, mut characters) = (None, text.trim().chars().peekable());
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = characters.next(),
            (None, '\'' | '"') => quote = Some(c),
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '\n') | (_, '`') => return Some(c),
            (_, '$')
                if characters.peek().is_some_and(|next| next.is_alphabetic() || "_({".contains(*next)) =>
            {
                return Some(c);
            }
            _ => {}
        }
    }
    None
}

pub fn split(text: &str) -> Result<Vec<String>, String> {
    match operator(text) {
        Some(c) => Err(format!(
            "{c:?} needs a shell, and none reads this text; use sh -c, or put it in single quotes to pass it on"
        )),
        None => {
            shlex::split(text.trim()).ok_or_else(|| "a quote is not closed, or a backslash comes last".into())
        }
    }
}

/// As a shell would read them back.
pub fn joined(words: &[impl AsRef<OsStr>]) -> OsString {
    let words = words.iter().map(|word| word.as_ref().as_bytes());
    OsString::from_vec(shlex::bytes::Quoter::new().allow_nul(true).join(words).unwrap_or_default())
}

impl Definition {
    fn style(&self) -> Style {
        let is_shell = |word: &String| is_one_of(word, &SHELLS) || is_one_of(word, &SHELL_STARTERS);
        match self.entrypoint.as_slice() {
            [] => Style::Whole,
            // To gcc, wc or grep, -c is one flag of many.
            [rest @ .., last] if takes_script(last) && rest.iter().any(is_shell) => Style::Script,
            [rest @ .., last] if takes_script(last) && rest.iter().any(|word| is_python(word)) => Style::Code,
            [shell] if is_one_of(shell, &SHELLS) => Style::BareShell,
            [first, shell] if is_one_of(first, &["env", "busybox"]) && is_one_of(shell, &SHELLS) => {
                Style::BareShell
            }
            _ => Style::Appended,
        }
    }

    fn with(&self, rest: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<OsString> {
        self.entrypoint.iter().map(Into::into).chain(rest.into_iter().map(Into::into)).collect()
    }

    /// For a tool's `command`.
    pub fn invocation(&self, command: &str) -> Result<Invocation, String> {
        if command.len() > MAX_COMMAND_BYTES || command.contains('\0') {
            return Err(format!("it must be at most {MAX_COMMAND_BYTES} bytes long, and hold no NUL"));
        }
        let words = match self.style() {
            Style::Whole if self.policy.backend != Backend::Wasm => {
                ["/bin/sh", "-c", command].map(Into::into).into()
            }
            Style::Script | Style::Code => self.with([command]),
            Style::BareShell if !command.starts_with('-') => self.with(["-c", command]),
            _ => self.with(split(command)?),
        };
        let line = match words.as_slice() {
            [] => return Err("it must name the module to run".into()),
            [shell, flag, script] if is_one_of(&shell.to_string_lossy(), &SHELLS) && flag == "-c" => {
                script.clone()
            }
            all => joined(all),
        };
        Ok(Invocation { words, line: line.to_string_lossy().into() })
    }

    /// For the words of a command line, which the user's shell has split already.
    pub fn arguments(&self, words: &[OsString]) -> Result<Vec<OsString>, String> {
        let script = || if let [one] = words { one.clone() } else { joined(words) };
        Ok(match (self.style(), words) {
            (Style::Whole, [line]) if line.to_str().is_some_and(|line| line.contains(' ')) => {
                self.invocation(&line.to_string_lossy())?.words
            }
            (Style::Script | Style::Code, []) => {
                return Err("its entrypoint needs a command, which goes after --".into());
            }
            (Style::Script, _) => self.with([script()]),
            (Style::BareShell, [first, ..]) if !first.as_bytes().starts_with(b"-") => {
                self.with(["-c".into(), script()])
            }
            _ => self.with(words),
        })
    }

    /// What becomes of a tool's `command`, for the model.
    pub fn usage(&self) -> String {
        const NO_SHELL: &str =
            "No shell reads it, so there are no pipes, redirections, variables or wildcards.";
        let start = joined(&self.entrypoint);
        let start = aio_sys::text::escaped(&start);
        match self.style() {
            Style::Whole if self.policy.backend == Backend::Wasm => {
                format!("`command` is a module's path and its arguments, quoted as in a shell. {NO_SHELL}")
            }
            Style::Whole => "`command` is a command line for `/bin/sh -c`.".into(),
            Style::Script | Style::Code => {
                format!("`command` is passed whole, as the last argument of `{start}`.")
            }
            Style::BareShell => format!("`command` is a command line for `{start} -c`."),
            Style::Appended => {
                format!(
                    "`command` holds only the arguments for `{start}`, quoted as in a shell, and may be empty. {NO_SHELL}"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definition(entrypoint: &str) -> Definition {
        let image = format!("a@sha256:{}", "0".repeat(64));
        let text =
            format!("format = 1\nname = 'a'\nversion = 1\nimage = '{image}'\nentrypoint = '{entrypoint}'");
        Definition::parse(&text, "test").unwrap()
    }

    #[test]
    fn a_command_is_a_script_or_arguments_as_the_entrypoint_suggests() {
        for (entrypoint, command, words) in [
            ("", "a | b", "/bin/sh,-c,a | b"),
            ("bash -lc", "a | b", "bash,-lc,a | b"),
            ("/bin/sh", "a | b", "/bin/sh,-c,a | b"),
            ("/bin/sh", "-ec 'a | b'", "/bin/sh,-ec,a | b"),
            ("python -m pytest", "-k 'a or (b)' \"x;y\" \\& a$\n", "python,-m,pytest,-k,a or (b),x;y,&,a$"),
            ("cc -static", "a.c b.c", "cc,-static,a.c,b.c"),
            ("gcc -c", "a.c -o a.o", "gcc,-c,a.c,-o,a.o"),
            ("python3.12 -c", "print(1); a b", "python3.12,-c,print(1); a b"),
            ("pytest", "", "pytest"),
        ] {
            let found = definition(entrypoint).invocation(command).unwrap().words;
            assert_eq!(found.join(",".as_ref()), words);
        }
        for command in ["a | b", "a; b", "a\nb", "a 2>&1", "\"$HOME\"", "`a`", "'a", "a\0"] {
            assert!(definition("pytest").invocation(command).is_err(), "{command}");
        }
    }
}
