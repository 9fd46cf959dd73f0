//! The `#!` line of a script.

use crate::tree::{Tree, base_name, place};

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

#[cfg(test)]
mod tests {
    use super::*;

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
