//! Finds a package manager's subcommand, and whether it publishes.

use super::options::{Options, among};
use super::wrappers::{Inner, joined};
use crate::shell::Word;

const NODE_VALUED: &str = "--prefix -C --dir --cwd --workspace --filter -F --registry --tag --access --otp \
    --loglevel --userconfig --cache --scope --reporter --package --store-dir --globalconfig \
    --auth-type --publish-branch --workspace-concurrency";
const SWITCHES: &str = "-r --recursive -w --workspace-root -s --silent -q --quiet -v -vv --verbose --offline \
    --locked --frozen --version --help";
/// npm's subcommands whose operand can be the word `publish`.
const NPM_NAMING: &str = "run run-script exec x test t start install i add uninstall remove rm update link view \
    info show v search help docs ls list explain why outdated config get init create pack publish";
/// They publish a workspace's packages, and have no dry run.
const RELEASERS: &str = "lerna changeset";

pub struct Subcommand {
    /// The arguments from the subcommand on, with its name in full.
    pub words: Vec<Word>,
    /// An option before it is not known here, so what looks like the subcommand may be a value.
    pub uncertain: bool,
    /// pnpm's `-c` comes before it.
    pub shell_mode: bool,
}

pub fn subcommand(program: &str, arguments: &[Word]) -> Option<Subcommand> {
    let mut rest = arguments;
    let (mut uncertain, mut shell_mode) = (false, false);
    let valued = match program {
        "npm" => format!("{NODE_VALUED} -w"),
        "pnpm" | "yarn" | "bun" | "lerna" | "changeset" => NODE_VALUED.into(),
        "cargo" => "--color --config -C -Z --manifest-path".into(),
        "go" => "-C".into(),
        _ => return None,
    };
    let publish = arguments.iter().rposition(|word| among(in_full(&word.text), "publish unpublish"));
    loop {
        let options = Options::read(rest, &valued);
        uncertain |= options.flags.iter().any(|(flag, value)| value.is_empty() && !among(flag, SWITCHES));
        shell_mode |= options.has("-c --shell-mode");
        rest = options.rest;
        let at = arguments.len() - rest.len();
        let may_be_a_value = options.flags.last().is_some_and(|(flag, value)| {
            value.is_empty() && !among(flag, SWITCHES) && !flag.starts_with("--no-")
        });
        let skip = match (program, rest.first().map_or("", |word| word.text.as_str())) {
            ("cargo", toolchain) if toolchain.starts_with('+') => 1,
            ("npm" | "pnpm", "true" | "false") | ("pnpm", "recursive" | "multi" | "m") => 1,
            ("npm", word) if may_be_a_value && publish > Some(at) && !among(in_full(word), NPM_NAMING) => 1,
            ("yarn", "npm") => 1,
            ("yarn", "workspace" | "workspaces") => 2,
            _ => break,
        };
        rest = rest.get(skip..).unwrap_or_default();
    }
    let mut words = rest.to_vec();
    if let Some(name) = words.first_mut().filter(|_| program == "npm") {
        name.text = in_full(&name.text).into();
    }
    uncertain |= arguments[..arguments.len() - rest.len()].iter().any(|word| word.splits);
    Some(Subcommand { words, uncertain, shell_mode })
}

/// npm takes any prefix that only one command has.
fn in_full(name: &str) -> &str {
    let mut commands = [("publish", 2), ("unpublish", 3), ("exec", 3)].into_iter();
    commands
        .find(|(full, least)| name.len() >= *least && full.starts_with(name))
        .map_or(name, |(full, _)| full)
}

/// `words` starts at the subcommand.
pub fn publishes(program: &str, words: &[Word], arguments: &[Word]) -> bool {
    // pnpm, yarn and bun run an installed program by its name.
    let (program, words) = match words {
        [tool, rest @ ..] if among(&tool.text, RELEASERS) => (tool.text.as_str(), rest),
        _ => (program, words),
    };
    let texts = || arguments.iter().map(|word| word.text.as_str()).take_while(|&text| text != "--");
    let undone = texts().any(|text| among(text, "--no-dry-run --dry-run=false false"));
    let dry =
        texts().any(|text| among(text, "--dry-run --dry-run=true") || program == "cargo" && text == "-n");
    // Yarn 1 ignores --dry-run.
    let rehearses = dry
        && !undone
        && !among(program, RELEASERS)
        && (program != "yarn" || texts().any(|text| text == "npm"));
    let publishing =
        program != "go" && words.first().is_some_and(|name| among(&name.text, "publish unpublish"));
    publishing && !rehearses && !texts().any(|text| among(text, "--help -h"))
}

pub fn inner(program: &str, words: &[Word], shell_mode: bool) -> Option<Inner> {
    let (name, rest) = words.split_first()?;
    if !among(program, "npm pnpm yarn bun") || !among(&name.text, "exec x dlx") {
        return None;
    }
    if program == "pnpm" {
        let options = Options::read(rest, NODE_VALUED);
        if shell_mode || options.has("-c --shell-mode") {
            return Some(Inner::Script(joined(options.rest)));
        }
    }
    let options = Options::read(rest, "-p --package -c --call --workspace");
    Some(match options.value("-c --call") {
        Some(script) => Inner::Script(Word::literal(script)),
        None => Inner::Command(options.rest.to_vec()),
    })
}
