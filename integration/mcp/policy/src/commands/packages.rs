//! Finds a package manager's subcommand, and whether it publishes.

use super::options::{Options, among};
use super::wrappers::Inner;
use crate::shell::Word;

const NODE_VALUED: &str = "--prefix -C --dir --cwd --workspace --filter -F --registry --tag --access --otp \
    --loglevel --userconfig --cache --scope --reporter --package --store-dir --globalconfig \
    --auth-type --publish-branch";
const SWITCHES: &str = "-r --recursive -w --workspace-root -s --silent -q --quiet -v -vv --verbose --offline \
    --locked --frozen --version --help";

pub struct Subcommand {
    /// The arguments from the subcommand on, with its name in full.
    pub words: Vec<Word>,
    /// An option before it is not known here, so what looks like the subcommand may be a value.
    pub uncertain: bool,
}

pub fn subcommand(program: &str, arguments: &[Word]) -> Option<Subcommand> {
    let mut rest = arguments;
    let mut uncertain = false;
    let valued = match program {
        "npm" => format!("{NODE_VALUED} -w"),
        "pnpm" | "yarn" | "bun" => NODE_VALUED.into(),
        "cargo" => "--color --config -C -Z --manifest-path".into(),
        "go" => "-C".into(),
        _ => return None,
    };
    loop {
        let options = Options::read(rest, &valued);
        uncertain |= options.flags.iter().any(|(flag, value)| value.is_empty() && !among(flag, SWITCHES));
        rest = options.rest;
        let skip = match (program, rest.first().map_or("", |word| word.text.as_str())) {
            ("cargo", toolchain) if toolchain.starts_with('+') => 1,
            ("npm" | "pnpm", "true" | "false") | ("pnpm", "recursive" | "multi" | "m") => 1,
            ("yarn", "npm") => 1,
            ("yarn", "workspace" | "workspaces") => 2,
            _ => break,
        };
        rest = rest.get(skip..).unwrap_or_default();
    }
    let mut words = rest.to_vec();
    if let Some(name) = words.first_mut().filter(|_| program == "npm") {
        // npm takes any prefix that only one command has.
        for (full, least) in [("publish", 2), ("unpublish", 3), ("exec", 3)] {
            if name.text.len() >= least && full.starts_with(&name.text) {
                name.text = full.into();
            }
        }
    }
    uncertain |= arguments[..arguments.len() - rest.len()].iter().any(|word| word.splits);
    Some(Subcommand { words, uncertain })
}

/// `words` starts at the subcommand.
pub fn publishes(program: &str, words: &[Word], arguments: &[Word]) -> bool {
    let texts = || arguments.iter().map(|word| word.text.as_str()).take_while(|&text| text != "--");
    let undone = texts().any(|text| among(text, "--no-dry-run --dry-run=false false"));
    let dry =
        texts().any(|text| among(text, "--dry-run --dry-run=true") || program == "cargo" && text == "-n");
    // Yarn 1 ignores --dry-run.
    let rehearses = dry && !undone && (program != "yarn" || texts().any(|text| text == "npm"));
    let publishing =
        program != "go" && words.first().is_some_and(|name| among(&name.text, "publish unpublish"));
    publishing && !rehearses && !texts().any(|text| among(text, "--help -h"))
}

pub fn inner(program: &str, words: &[Word]) -> Option<Inner> {
    let (name, rest) = words.split_first()?;
    if !among(program, "npm pnpm yarn bun") || !among(&name.text, "exec x dlx") {
        return None;
    }
    let options = Options::read(rest, "-p --package -c --call --workspace");
    Some(match options.value("-c --call") {
        Some(script) => Inner::Script(Word::literal(script)),
        None => Inner::Command(options.rest.to_vec()),
    })
}
