//! The `#!` line of a script, and the commands in one for a shell.

use std::collections::BTreeSet;

use crate::places::{base_name, place};
use crate::relocate::replaced;
use crate::tree::Tree;

const OWN_PATH: [&str; 5] = ["$0", "${0}", "$BASH_SOURCE", "${BASH_SOURCE}", "${BASH_SOURCE[0]}"];

pub struct Shebang<'a> {
    /// An absolute path, or the name that `env` is given.
    pub interpreter: &'a str,
    argument: &'a str,
    length: usize,
}

impl<'a> Shebang<'a> {
    pub fn parse(head: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(&head[..memchr::memchr(b'\n', head)?]).ok()?;
        let split = |text: &'a str| text.trim().split_once([' ', '\t']).unwrap_or((text.trim(), ""));
        let (interpreter, argument) = match split(line.strip_prefix("#!")?) {
            // With options or variables for `env`, the line is left to it.
            (env, rest) if base_name(env) == "env" && !rest.contains(['=', ' ']) => split(rest),
            plain => plain,
        };
        (!interpreter.is_empty()).then_some(Self {
            interpreter,
            argument: argument.trim(),
            length: line.len(),
        })
    }

    pub fn name(&self) -> &'a str {
        base_name(self.interpreter)
    }

    /// Every image is expected to have a shell.
    pub fn is_shell(&self) -> bool {
        self.name() == "sh"
    }

    /// The place of the interpreter among `files`.
    pub fn find(&self, files: &Tree, origins: &[String]) -> Option<String> {
        let places = [place(self.interpreter, origins), format!("bin/{}", self.name())];
        let is_program = |place: &String| files.file(place).is_some_and(|(_, node)| node.is_executable());
        places.into_iter().find(is_program).filter(|_| !self.is_shell())
    }

    /// `script`, run by another interpreter.
    pub fn redirected(&self, script: &[u8], interpreter: &str) -> Vec<u8> {
        [format!("#!{interpreter} {}", self.argument).trim_end().as_bytes(), &script[self.length..]].concat()
    }
}

/// Where the commands are that start a line of a shell script, after any `exec`. Other scripts have none.
pub fn commands(script: &[u8]) -> Vec<(usize, &str)> {
    let is_for_shell = Shebang::parse(script).is_some_and(|line| ["sh", "bash"].contains(&line.name()));
    // One with a binary payload counts its own bytes.
    let text = str::from_utf8(script).ok().filter(|text| is_for_shell && !text.contains('\0'));
    let (mut found, mut end, mut is_continued) = (Vec::new(), 0, false);
    for line in text.unwrap_or_default().split_inclusive('\n') {
        end += line.len();
        let rest = line.trim_start();
        let rest = rest.strip_prefix("exec ").unwrap_or(rest).trim_start();
        if let Some(word) = rest.split_whitespace().next().filter(|_| !is_continued) {
            found.push((end - rest.len(), word));
        }
        is_continued = line.ends_with("\\\n");
    }
    found
}

/// A shell script that starts the package's programs of these `names`, whatever PATH holds. One that `is_in_bin`
/// finds that folder even when it is started through a link.
pub fn anchored(mut script: Vec<u8>, prefix: &str, is_in_bin: bool, names: &BTreeSet<String>) -> Vec<u8> {
    let starts = commands(&script).into_iter().filter(|(_, name)| names.contains(*name));
    for at in starts.map(|(at, _)| at).rev().collect::<Vec<_>>() {
        script.splice(at..at, format!("{prefix}/bin/").bytes());
    }
    for own in OWN_PATH.into_iter().filter(|_| is_in_bin) {
        for start in ["dirname ", "dirname \"", "dirname -- \""] {
            let [from, to] = [format!("{start}{own}"), format!("{start}{prefix}/bin/.")];
            let ends = |_: &[u8], after: &[u8]| after.first().is_some_and(|byte| b"\")` ".contains(byte));
            script = replaced(&script, from.as_bytes(), to.as_bytes(), ends);
        }
    }
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_anchored_script_needs_neither_path_nor_its_own_name() {
        let script = "#!/bin/sh\nd=$(dirname \"$0\") e=`dirname $BASH_SOURCE_X`\nexec node $0\nnodejs\n";
        let after =
            "#!/bin/sh\nd=$(dirname \"/p/bin/.\") e=`dirname $BASH_SOURCE_X`\nexec /p/bin/node $0\nnodejs\n";
        assert_eq!(anchored(script.into(), "/p", true, &["node".into()].into()), after.as_bytes());
    }

    #[test]
    fn a_command_starts_a_line() {
        let script = "#!/bin/bash\n  exec  node x \\\n java\n\necho é node\njava";
        let found = commands(script.as_bytes());
        assert!(found.iter().all(|&(at, word)| script[at..].starts_with(word)));
        assert_eq!(found.iter().skip(1).map(|(_, word)| *word).collect::<Vec<_>>(), ["node", "echo", "java"]);
        assert!(
            commands(b"#!/usr/bin/perl\nnode x\n").is_empty() && commands(b"#!/bin/sh\nnode\n\0").is_empty()
        );
    }

    #[test]
    fn the_interpreter_changes_and_its_argument_stays() {
        for (before, name, after) in [
            ("#! /usr/bin/perl -w\nx", "perl", "#!/new -w\nx"),
            ("#!/usr/bin/env python3\r\nx", "python3", "#!/new\nx"),
            ("#!/usr/bin/env -S awk -f\n", "env", "#!/new -S awk -f\n"),
        ] {
            let line = Shebang::parse(before.as_bytes()).unwrap();
            assert_eq!((line.name(), line.redirected(before.as_bytes(), "/new")), (name, after.into()));
        }
        assert!(["#!\n", "#!/bin/sh", "x\n"].iter().all(|text| Shebang::parse(text.as_bytes()).is_none()));
    }
}
