//! Programs that run another command, and what they run.

use super::options::{Options, among};
use crate::shell::{UNKNOWN, Word};

pub enum Inner {
    Command(Vec<Word>),
    Script(Word),
    /// A shell that reads its commands from standard input.
    Input,
    /// The wrapper has an option that is not known here, so the command may start elsewhere.
    Uncertain,
}

const SHELLS: &str = "sh bash dash ash zsh ksh mksh";

/// Programs, their flags with a value, their other flags, and how many operands come before the command.
const PREFIXES: &[(&str, &str, &str, usize)] = &[
    ("env", "-u --unset -C --chdir -S --split-string -a --argv0", "-i --ignore-environment -0 -v", 0),
    ("sudo doas", "-u --user -g --group -C -D --chdir -h --host -p --prompt -R -r -t -T -U", "-n -E -H", 0),
    ("nice", "-n --adjustment", "", 0),
    ("ionice", "-c --class -n --classdata", "-t", 0),
    ("nohup builtin busybox toybox unbuffer chronic corepack", "", "", 0),
    ("time", "-f --format -o --output", "-p -v", 0),
    ("timeout", "-s --signal -k --kill-after", "-v --foreground --preserve-status", 1),
    ("command", "", "-p -v -V", 0),
    ("exec", "-a", "-c -l", 0),
    ("setsid", "", "-f --fork -w --wait -c", 0),
    ("stdbuf", "-i -o -e --input --output --error", "", 0),
    ("taskset chrt chroot", "", "", 1),
    ("flock", "-w --timeout -E", "-n -s -x", 1),
    ("strace ltrace", "-o -e -p -s -E -u", "-f", 0),
    ("watch", "-n --interval", "", 0),
    (
        "xargs",
        "-a --arg-file -d --delimiter -E -I -L -n --max-args -P --max-procs -s",
        "-0 --null -r -t -x",
        0,
    ),
    ("npx pnpx bunx", "-p --package -c --call -w --workspace", "-y --yes --no", 0),
    (
        "uv",
        "--with --with-requirements -p --python --project --directory --package --extra --group --env-file",
        "-q --quiet --frozen --locked --no-sync --offline --all-extras --no-dev",
        0,
    ),
    ("poetry pipenv pdm hatch bundle", "-C --directory -P -p --project -e --env --gemfile", "-q", 0),
    ("direnv rustup", "", "", 1),
    ("mise", "-C --cd -E --env -j --jobs", "-q", 0),
];

/// Those of [`PREFIXES`] that run a command only after a subcommand, and its names.
const RUNNERS: &[(&str, &str)] =
    &[("uv poetry pipenv pdm hatch rustup", "run"), ("bundle direnv", "exec"), ("mise", "exec x")];

fn is_shell(program: &str) -> bool {
    among(program, SHELLS)
}

pub fn joined(words: &[Word]) -> Word {
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    Word { text: texts.join(" "), dynamic: words.iter().any(|word| word.dynamic), ..Word::default() }
}

pub fn inner(program: &str, arguments: &[Word]) -> Vec<Inner> {
    let rest = Options::read(arguments, "").rest;
    match program {
        _ if is_shell(program) => shell(arguments),
        // It has no options. Only bash drops the dashes.
        "eval" => match arguments {
            [dashes, script @ ..] if dashes.text == "--" => vec![Inner::Script(joined(script))],
            script => vec![Inner::Script(joined(script))],
        },
        "trap" if rest.len() > 1 => vec![Inner::Script(rest[0].clone())],
        "alias" => {
            let bodies = rest.iter().filter_map(|word| word.text.split_once('='));
            bodies.map(|(_, body)| Inner::Script(Word::literal(body))).collect()
        }
        "su" | "runuser" | "script" => {
            let flag = arguments.windows(2).find(|pair| among(&pair[0].text, "-c -lc -qc -qec --command"));
            flag.map(|pair| Inner::Script(pair[1].clone())).into_iter().collect()
        }
        "find" => {
            let clauses = arguments.split(|word| among(&word.text, "; +"));
            let commands = clauses.filter_map(|clause| {
                let at = clause.iter().position(|word| among(&word.text, "-exec -execdir -ok -okdir"))?;
                Some(Inner::Command(filled(&clause[at + 1..], "{}")))
            });
            commands.collect()
        }
        _ => prefixed(program, arguments),
    }
}

/// Marks the words in which the wrapper replaces `marker`.
fn filled(words: &[Word], marker: &str) -> Vec<Word> {
    let fill = |word: &Word| match word.text.split_once(marker) {
        Some(("", after)) => Word { text: format!("{UNKNOWN}{after}"), dynamic: true, ..word.clone() },
        Some(_) => Word { dynamic: true, ..word.clone() },
        None => word.clone(),
    };
    words.iter().map(fill).collect()
}

fn shell(mut rest: &[Word]) -> Vec<Inner> {
    let (mut inner, mut command, mut input) = (Vec::new(), false, false);
    while let Some(word) = rest.first().filter(|word| word.text.starts_with(['-', '+'])) {
        let text = word.text.as_str();
        let letters = if text.starts_with("--") { "" } else { &text[1..] };
        command |= letters.contains('c');
        input |= letters.contains('s');
        let values = letters.matches(['o', 'O']).count() + usize::from(among(text, "--rcfile --init-file"));
        if word.dynamic || text.starts_with("--") || !letters.chars().all(|letter| "ceuxo".contains(letter)) {
            inner.push(Inner::Uncertain);
        }
        rest = rest.get(1 + values..).unwrap_or_default();
        if among(text, "- --") {
            break;
        }
    }
    inner.push(match rest.first() {
        Some(script) if command => Inner::Script(script.clone()),
        Some(file) if !input && file.text != "/dev/stdin" => {
            let path = if file.text.contains('/') { file.text.clone() } else { format!("./{}", file.text) };
            Inner::Command(
                [Word { text: path, ..file.clone() }].into_iter().chain(rest[1..].to_vec()).collect(),
            )
        }
        _ => Inner::Input,
    });
    inner.reverse();
    inner
}

fn prefixed(program: &str, arguments: &[Word]) -> Vec<Inner> {
    let Some(&(_, valued, plain, operands)) = PREFIXES.iter().find(|row| among(program, row.0)) else {
        return Vec::new();
    };
    let mut options = Options::read(arguments, valued);
    if let Some((_, verbs)) = RUNNERS.iter().find(|row| among(program, row.0)) {
        if !options.rest.first().is_some_and(|word| among(&word.text, verbs)) {
            return Vec::new();
        }
        let after = Options::read(&options.rest[1..], valued);
        options.flags.extend(after.flags);
        options.rest = after.rest;
    }
    let rest = options.rest.get(operands..).unwrap_or_default();
    let own = &arguments[..arguments.len() - rest.len()];
    let mut inner = vec![match program {
        "command" if options.has("-v -V") => return Vec::new(),
        "env" if let Some(text) = options.value("-S --split-string") => {
            return vec![
                Inner::Script(Word::literal(&format!("env {text} {}", joined(rest).text))),
                Inner::Uncertain,
            ];
        }
        "npx" if let Some(text) = options.value("-c --call") => Inner::Script(Word::literal(text)),
        "flock" if rest.first().is_some_and(|word| word.text == "-c") => Inner::Script(joined(&rest[1..])),
        // Tools and their versions come before the `--`.
        "mise" if let Some(at) = arguments.iter().position(|word| word.text == "--") => {
            Inner::Command(arguments[at + 1..].to_vec())
        }
        "watch" => Inner::Script(joined(rest)),
        "xargs" if rest.is_empty() => return Vec::new(),
        "xargs" => Inner::Command(match options.value("-I") {
            // A count of arguments turns replacement off.
            Some(marker) if options.has("-n -L --max-args") => {
                [filled(rest, marker), vec![Word::unknown()]].concat()
            }
            Some(marker) => filled(rest, marker),
            None => rest.iter().cloned().chain([Word::unknown()]).collect(),
        }),
        "env" | "sudo" | "time" => {
            let mut words = rest.to_vec();
            words.iter_mut().for_each(|word| word.assignment = word.text.contains('=') && !word.splits);
            Inner::Command(words)
        }
        _ => Inner::Command(rest.iter().map(|word| Word { assignment: false, ..word.clone() }).collect()),
    }];
    let unknown = options.flags.iter().any(|(flag, _)| !among(flag, valued) && !among(flag, plain));
    if unknown || own.iter().any(|word| word.dynamic) {
        inner.push(Inner::Uncertain);
    }
    inner
}
