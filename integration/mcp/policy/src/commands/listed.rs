//! Holds a command against the policy's lists.

use super::options::{among, means};
use super::{Invocation, Judge, Outcome, shortened};
use crate::glob;
use crate::policy::{Refusal, quoted};
use crate::shell::Word;

/// Where a listed name still means the listed program.
const SYSTEM_FOLDERS: &str = "/bin /usr/bin /usr/local/bin";

impl Invocation<'_> {
    /// Whether the command starts with `pattern`, word for word.
    fn starts_with(&self, pattern: &str) -> bool {
        let mut wanted = pattern.split_whitespace();
        let name = match self.name.text.rsplit_once('/') {
            Some((folder, name)) if among(folder, SYSTEM_FOLDERS) => name,
            _ => &self.name.text,
        };
        let mut words = self.subcommand.iter();
        wanted.next().is_some_and(|first| first == self.name.text || glob::matches(first, name))
            && wanted.all(|wanted| {
                words.next().is_some_and(|word| !word.dynamic && glob::matches(wanted, &word.text))
            })
    }

    /// Whether the command has the flags of `pattern` anywhere, and its other words in order.
    fn has(&self, pattern: &str) -> bool {
        let mut wanted = pattern.split_whitespace();
        let mut operands = self.subcommand.iter().filter(|word| !word.text.starts_with('-'));
        let has_flag = |flag: &str| self.arguments.iter().any(|word| means(&word.text, flag));
        wanted.next().is_some_and(|first| first == self.name.text || glob::matches(first, self.program))
            && wanted.all(|wanted| match wanted.strip_prefix('-') {
                Some(letters) if !letters.starts_with('-') => {
                    has_flag(wanted) || letters.chars().all(|letter| has_flag(&format!("-{letter}")))
                }
                Some(_) => has_flag(wanted),
                None => operands.next().is_some_and(|word| glob::matches(wanted, &word.text)),
            })
    }
}

impl Judge<'_> {
    /// Refuses what cannot be judged, if only listed commands may run.
    pub(super) fn doubt(&self, what: &str) -> Outcome {
        if !self.policy.is_guarded() {
            return Ok(());
        }
        Err(Refusal {
            rule: "commands.unlisted".into(),
            what: format!("only listed commands may run, and this one has {what}; write it more plainly"),
            change: Some("set commands.unlisted allow".into()),
        })
    }

    /// A variable can choose the program that runs, as `PATH` and `GIT_PAGER` do.
    pub(super) fn variable(&self, word: &Word) -> Outcome {
        let name = word.text.split('=').next().unwrap_or_default().trim_end_matches('+');
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let local = !name.contains(|c: char| c.is_ascii_uppercase()) && !name.contains("npm_config_");
        let listed =
            || self.policy.settings.commands.variables.iter().any(|listed| glob::matches(listed, name));
        if !self.policy.is_guarded() || plain && (local || listed()) {
            return Ok(());
        }
        let name = shortened(name);
        Err(Refusal {
            rule: "commands.variables".into(),
            what: format!("the variable `{name}` is not listed, and could change which program runs"),
            change: Some(format!("add commands.variables {}", quoted(&name))),
        })
    }

    /// `switched_on` is for a command that a switch of its own allows.
    pub(super) fn listed(&self, call: &Invocation, switched_on: bool) -> Outcome {
        let settings = &self.policy.settings;
        if let Some(pattern) = settings.commands.deny.iter().find(|pattern| call.has(pattern)) {
            return Err(Refusal {
                rule: "commands.deny".into(),
                what: format!("`{}` matches the denied command `{pattern}`", call.in_full()),
                change: Some(format!("remove commands.deny {}", quoted(pattern))),
            });
        }
        if !self.policy.is_guarded() {
            return Ok(());
        }
        let extra = settings.commands.allow.iter().any(|pattern| call.starts_with(pattern));
        if !(extra || switched_on && call.starts_with(call.program)) {
            self.in_a_group(call)?;
        }
        self.flags(call)?;
        self.builtin(call)
    }

    fn in_a_group(&self, call: &Invocation) -> Outcome {
        let settings = &self.policy.settings;
        let mut off = None;
        for (group, patterns) in &settings.lists {
            if patterns.iter().any(|pattern| call.starts_with(pattern)) {
                if settings.groups.get(group) == Some(&true) {
                    return Ok(());
                }
                off = Some(group);
            }
        }
        let has_subcommands = among(call.program, "git go cargo npm pnpm yarn bun");
        let name = if has_subcommands { call.shown() } else { shortened(&call.name.text) };
        Err(match off {
            Some(group) => Refusal {
                rule: format!("groups.{group}"),
                what: format!("`{name}` is in the group {group}, which is off"),
                change: Some(format!("set groups.{group} true")),
            },
            None => Refusal {
                rule: "commands.unlisted".into(),
                what: format!("`{name}` is not a listed command"),
                change: Some(format!("add commands.allow {}", quoted(&name))),
            },
        })
    }

    fn flags(&self, call: &Invocation) -> Outcome {
        let settings = &self.policy.settings;
        for (command, flags) in settings.refused_flags.iter().filter(|(command, _)| call.has(command)) {
            for (at, word) in call.arguments.iter().enumerate() {
                if let Some(flag) = flags.iter().find(|flag| means(&word.text, flag)) {
                    let permit = format!("{command} {flag}");
                    if !settings.commands.allow_flags.contains(&permit) {
                        return Err(Refusal {
                            rule: "refused_flags".into(),
                            what: format!("`{permit}` can run another program or destroy files"),
                            change: Some(format!("add commands.allow_flags {}", quoted(&permit))),
                        });
                    }
                }
                let is_value =
                    !word.splits && word.quoted && ends_in_a_marker(call.program, &call.arguments[..at]);
                if word.may_hide_a_flag() && !is_value {
                    self.doubt(
                        "an expansion that could become a refused flag (start a path with ./ and quote it)",
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Builtins that take a variable's name, whose subscript bash evaluates.
    fn builtin(&self, call: &Invocation) -> Outcome {
        let mut names = call.arguments.iter().filter(|word| word.dynamic || !word.text.starts_with('-'));
        let evaluates = match call.program {
            "export" | "unset" | "read" | "local" | "declare" => {
                names.try_for_each(|word| self.variable(word))?;
                call.arguments.iter().any(|word| {
                    let flag = word.text.starts_with('-') && word.text != "-r";
                    flag || word.splits && !word.assignment
                })
            }
            "printf" => call
                .arguments
                .first()
                .is_some_and(|word| word.may_hide_a_flag() || word.text.starts_with("-v")),
            "test" | "[" => {
                names.any(|word| word.splits || word.dynamic && !word.quoted)
                    || call.arguments.windows(2).any(|pair| {
                        (pair[0].text == "-v" || pair[0].dynamic)
                            && (pair[1].dynamic || pair[1].text.contains('['))
                    })
            }
            _ => false,
        };
        if evaluates { self.doubt("a builtin's argument that bash can evaluate as code") } else { Ok(()) }
    }
}

/// Whether the word after `before` cannot be a flag. A marker that follows a flag may be only that flag's value.
fn ends_in_a_marker(program: &str, before: &[Word]) -> bool {
    let (markers, plain) = if program == "find" { ("-name -iname -path", "-o -not") } else { ("--", "") };
    before.split_last().is_some_and(|(marker, earlier)| {
        among(&marker.text, markers)
            && earlier.last().is_none_or(|word| !word.text.starts_with('-') || among(&word.text, plain))
    })
}
