//! Sorts a git command into one of four classes.

use super::options::{Options, among, means, operands};
use super::wrappers::Inner;
use crate::shell::Word;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::LocalRead, Self::LocalWrite, Self::RemoteRead, Self::RemoteWrite];

    pub fn key(self) -> &'static str {
        match self {
            Self::LocalRead => "local_read",
            Self::LocalWrite => "local_write",
            Self::RemoteRead => "remote_read",
            Self::RemoteWrite => "remote_write",
        }
    }
}

const VALUED: &str = "-C -c --git-dir --work-tree --namespace --config-env --attr-source";
const HARMLESS: &str =
    "-C --git-dir --work-tree -P --no-pager --no-optional-locks --literal-pathspecs --version -v";

const READS: &str = "status log show diff blame annotate grep shortlog describe rev-parse rev-list ls-files \
    ls-tree cat-file show-ref show-branch for-each-ref merge-base name-rev cherry range-diff diff-tree \
    diff-files diff-index check-ignore check-attr check-ref-format count-objects verify-commit verify-tag \
    whatchanged version var help";
const WRITES: &str = "add stage commit checkout switch restore reset rm mv merge rebase cherry-pick revert am \
    apply clean init gc prune repack pack-refs fsck update-ref update-index read-tree write-tree commit-tree \
    hash-object format-patch bundle sparse-checkout replace rerere";
const LISTS: &str = "-l --list --contains --no-contains --merged --no-merged --points-at --verify";

pub struct Git<'a> {
    /// From the subcommand on.
    pub words: &'a [Word],
    /// Empty for a subcommand that is not known here, such as an alias in the repository.
    pub classes: &'static [Class],
    /// A global option can make git run another program.
    pub configured: bool,
    pub inner: Option<Inner>,
}

pub fn read(arguments: &[Word]) -> Git<'_> {
    let options = Options::read(arguments, VALUED);
    let words = options.rest;
    let globals = &arguments[..arguments.len() - words.len()];
    let configured = options.flags.iter().any(|(flag, _)| !among(flag, HARMLESS))
        || globals.iter().any(|word| word.splits || word.dynamic && !word.quoted);
    let Some((name, rest)) = words.split_first().filter(|_| !options.has("--help -h")) else {
        return Git { words, classes: &[Class::LocalRead], configured, inner: None };
    };
    let classes = classes(&name.text, rest);
    let inner = match alias(&options, &name.text).filter(|_| classes.is_empty()) {
        Some(body) if let Some(script) = body.strip_prefix('!') => Some(script_with(script, rest)),
        Some(body) => {
            let body =
                body.split_whitespace().take(64).map(|word| Word::literal(word.trim_matches(['"', '\''])));
            let words = [Word::literal("git")].into_iter().chain(globals.to_vec()).chain(body);
            Some(Inner::Command(words.chain(rest.to_vec()).collect()))
        }
        None => runs(&name.text, rest),
    };
    Git { words, classes, configured, inner }
}

fn alias<'a>(options: &Options<'a>, name: &str) -> Option<&'a str> {
    let wanted = format!("alias.{name}");
    let mut settings = options.flags.iter().rev().filter_map(|(_, value)| value.split_once('='));
    settings.find(|(key, _)| key.eq_ignore_ascii_case(&wanted)).map(|(_, body)| body)
}

fn script_with(script: &str, arguments: &[Word]) -> Inner {
    let quoted: String =
        arguments.iter().map(|word| format!(" '{}'", word.text.replace('\'', r"'\''"))).collect();
    Inner::Script(Word::literal(&format!("{script}{quoted}")))
}

fn runs(name: &str, rest: &[Word]) -> Option<Inner> {
    let after = |markers| rest.iter().position(|word| among(&word.text, markers)).map(|at| &rest[at + 1..]);
    match name {
        "submodule" => {
            let (script, arguments) = Options::read(after("foreach")?, "").rest.split_first()?;
            Some(if script.dynamic {
                Inner::Script(script.clone())
            } else {
                script_with(&script.text, arguments)
            })
        }
        "bisect" => Some(Inner::Command(after("run")?.to_vec())),
        "rebase" => {
            let attached = rest.iter().find_map(|word| word.text.strip_prefix("--exec=")).map(Word::literal);
            attached.or_else(|| after("-x --exec")?.first().cloned()).map(Inner::Script)
        }
        _ => None,
    }
}

fn classes(name: &str, rest: &[Word]) -> &'static [Class] {
    use Class::{LocalRead, LocalWrite, RemoteRead, RemoteWrite};
    let valued = match name {
        "subtree" => "-P --prefix -m --message -b --branch --onto --annotate",
        "svn" => "--username --config-dir -A --authors-file -R --svn-remote -i --id -r --revision",
        _ => "--sort --format -f --file --type --default --ref",
    };
    let operands = operands(rest, valued);
    let action = operands.first().copied().unwrap_or_default();
    let has = |flags: &str| rest.iter().any(|word| flags.split(' ').any(|flag| means(&word.text, flag)));
    let exactly =
        |flags| rest.iter().any(|word| among(word.text.split('=').next().unwrap_or_default(), flags));
    let local = |reads| -> &'static [Class] { if reads { &[LocalRead] } else { &[LocalWrite] } };
    match name {
        "push" => push(rest),
        "send-pack" | "http-push" | "send-email" | "imap-send" => &[RemoteWrite],
        "subtree" | "lfs" | "svn" | "p4" => match action {
            "push" | "dcommit" | "submit" => &[RemoteWrite],
            "pull" | "fetch" | "clone" => &[RemoteRead, LocalWrite],
            _ => &[],
        },
        "fetch" | "ls-remote" | "fetch-pack" => &[RemoteRead],
        "pull" | "clone" => &[RemoteRead, LocalWrite],
        "archive" if has("--remote") => &[RemoteRead],
        "archive" => local(!has("-o --output")),
        "branch" => local(
            !has(
                "-d -D -m -M -c -C -u -f --delete --move --copy --set-upstream-to --unset-upstream --edit-description",
            ) && (operands.is_empty() || exactly(LISTS)),
        ),
        "tag" => local(!has("-d -f --delete") && (operands.is_empty() || exactly(LISTS) || exactly("-v -n"))),
        "stash" => local(rest.first().is_some_and(|word| among(&word.text, "list show"))),
        "remote" if among(action, "update prune") || action == "show" && !exactly("-n") => &[RemoteRead],
        "remote" if action == "add" && has("-f --fetch") => &[RemoteRead, LocalWrite],
        "remote" => local(action.is_empty() || among(action, "get-url show")),
        "config" => local(
            !has("-e --edit --add --unset --unset-all --replace-all --rename-section --remove-section")
                && (among(action, "get list")
                    || operands.len() < 2 && action != "edit"
                    || rest.first().is_some_and(|word| word.text.starts_with("--get"))),
        ),
        "submodule" if among(action, "add update") => &[RemoteRead, LocalWrite],
        "submodule" => local(action.is_empty() || among(action, "status summary foreach")),
        "worktree" => local(action == "list"),
        "reflog" => local(!among(action, "expire delete drop write")),
        "notes" => local(action.is_empty() || among(action, "list show")),
        "bisect" => local(action == "log"),
        "symbolic-ref" => local(operands.len() < 2 && !has("-d --delete")),
        _ if among(name, READS) => local(!exactly("--output")),
        _ if among(name, WRITES) => &[LocalWrite],
        _ => &[],
    }
}

fn push(mut rest: &[Word]) -> &'static [Class] {
    let mut dry = false;
    while let Some(text) = rest.split_off_first().map(|word| word.text.as_str()).filter(|&text| text != "--")
    {
        let letters = text.strip_prefix('-').filter(|letters| !letters.starts_with('-')).unwrap_or_default();
        // What follows `o` is its value.
        let (switches, value) =
            letters.split_once('o').map_or((letters, None), |(to, from)| (to, Some(from)));
        if text == "--help" || switches.contains('h') {
            return &[Class::LocalRead];
        }
        dry = (dry || text == "--dry-run" || switches.contains('n')) && !text.starts_with("--no-d");
        let valued = ["--push-option", "--repo", "--receive-pack", "--exec"];
        if value == Some("") || !text.contains('=') && valued.iter().any(|flag| means(text, flag)) {
            rest.split_off_first();
        }
    }
    if dry { &[Class::RemoteRead] } else { &[Class::RemoteWrite] }
}
