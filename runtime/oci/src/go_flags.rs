//! Rewrites flags as Go programs take them into what clap does.

use std::ffi::OsString;

/// Go programs also take `-flag` for `--flag`, and `=true` or `=false` after a switch.
pub fn rewrite(parser: &mut clap::Command, mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut done, mut command, mut operands) = (Vec::from_iter(words.next()), parser, 0);
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let is_for_ps =
            command.get_name() == "ps" && operands == 1 && text != "--" && !text.starts_with("--format");
        if is_for_ps
            || text == "--"
            || command.get_name() == "exec" && operands == 1 && !text.starts_with('-')
        {
            done.extend(is_for_ps.then(|| "--".into()).into_iter().chain([word]));
            break;
        }
        let Some(flag) = text.strip_prefix("--").or(text.strip_prefix('-')) else {
            if command.find_subcommand(&word).is_some() {
                command = command.find_subcommand_mut(&word).expect("it has just been found");
                // It has no flags until then, and takes none of its parent's settings afterwards.
                *command = std::mem::take(command).args_override_self(true);
                command.build();
            } else {
                operands += 1;
            }
            done.push(word);
            continue;
        };
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let is_named = |known: &&clap::Arg| {
            known.get_long() == Some(name) || known.get_short().is_some_and(|short| name.chars().eq([short]))
        };
        let Some((known, long)) =
            command.get_arguments().find(is_named).and_then(|known| Some((known, known.get_long()?)))
        else {
            done.push(word);
            continue;
        };
        let takes_value = known.get_action().takes_values();
        match value {
            Some("false") if !takes_value => {}
            Some("true") | None if !takes_value => done.push(format!("--{long}").into()),
            None if known.is_require_equals_set() => done.push(format!("--{long}").into()),
            // Joined, so that a value may start with a dash. An empty one is as good as none.
            _ => match value.map(OsString::from).or_else(|| words.next()) {
                Some(value) if value.is_empty() && long != "root" => {}
                Some(value) => done.push(OsString::from_iter([format!("--{long}=").into(), value])),
                None => done.push(word),
            },
        }
    }
    done.extend(words);
    done
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::args::Args;

    #[test]
    fn go_spellings_are_rewritten_up_to_the_containers_command() {
        let rewritten =
            |line: &str| rewrite(&mut Args::command(), line.split(' ').map(Into::into)).join(" ".as_ref());
        assert_eq!(rewritten("p -debug=true run -bundle run -d=false x"), "p --debug run --bundle=run x");
        assert_eq!(
            rewritten("p exec -tty x -e A=1 ls -tty -d=false"),
            "p exec --tty x --env=A=1 ls -tty -d=false"
        );
        assert_eq!(rewritten("p ps -f json x -f"), "p ps --format=json x -- -f");
    }
}
