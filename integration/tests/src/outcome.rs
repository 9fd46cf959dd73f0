//! A finished command, and assertions that show all of it when they fail.

use std::fmt;

use serde_json::Value;

/// Nothing is checked until a method is called, hence the `must_use`.
#[must_use]
pub struct Outcome {
    pub(crate) command: String,
    /// As a shell gives it: 128+n for signal n.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn check(&self, holds: bool, expected: impl fmt::Display) -> &Self {
        assert!(holds, "expected {expected}\n{self}");
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        self.check(self.code == code, format_args!("status {code}"))
    }

    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(&self) -> &Self {
        self.check(self.code != 0, "a failure")
    }

    /// It succeeded, and this is its standard output but for final newlines.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.check(self.text() == text, format_args!("the output {text:?}"))
    }

    /// Standard output contains `text`.
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        self.check(self.stdout.contains(text), format_args!("{text:?} on stdout"))
    }

    /// Standard error contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), format_args!("{text:?} on stderr"))
    }

    #[track_caller]
    pub fn never_mentions(&self, text: &str) -> &Self {
        self.check(!self.stdout.contains(text) && !self.stderr.contains(text), format_args!("no {text:?}"))
    }

    #[track_caller]
    pub fn quietly(&self) -> &Self {
        self.check(self.stderr.is_empty(), "nothing on stderr")
    }

    #[track_caller]
    pub fn in_one_line(&self) -> &Self {
        let is_one = self.stderr.lines().count() == 1 && self.stderr.starts_with("aio-");
        self.check(is_one, "one line on stderr, from the program")
    }

    /// The program ran nothing, and gave one line that names `cause`.
    #[track_caller]
    pub fn refused(&self, code: i32, cause: &str) -> &Self {
        self.exits(code).in_one_line().says(cause).check(self.stdout.is_empty(), "nothing on stdout")
    }

    /// The runtime reported an error that names `cause`, and no container's process printed anything.
    #[track_caller]
    pub fn rejected(&self, cause: &str) -> &Self {
        self.check([1, 255].contains(&self.code), "status 1, or 255 from exec").says("error").says(cause);
        self.never_mentions("panic").check(self.stdout.is_empty(), "nothing on stdout")
    }

    /// The output of a command that must have succeeded, without final newlines.
    #[track_caller]
    pub fn text(&self) -> &str {
        self.ok().stdout.trim_end_matches('\n')
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("expected JSON: {error}\n{self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr } = self;
        write!(f, "command: {command}\nstatus: {code}\nstdout: {stdout:.4000}\nstderr: {stderr:.4000}")
    }
}
