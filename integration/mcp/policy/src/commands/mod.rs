//! Judges every command that a script runs.

mod git;
mod listed;
mod options;
mod packages;
mod printed;
mod wrappers;

use self::git::Class;
use self::wrappers::Inner;
use crate::policy::{Policy, Refusal};
use crate::shell::{self, Budget, TooMuch, Word};

type Outcome = Result<(), Refusal>;

impl From<TooMuch> for Refusal {
    fn from(TooMuch(limit): TooMuch) -> Self {
        let what = format!("the command is over the limit of {limit}; split it, or put its text in a file");
        Self { rule: "limits".into(), what, change: None }
    }
}

pub fn judge(policy: &Policy, text: &str) -> Outcome {
    Judge { policy, budget: Budget::default(), depth: 0, reads_input: false }.script(text)
}

/// Whether `job` runs a shell that takes its commands from standard input.
pub fn reads_commands(policy: &Policy, job: &str) -> bool {
    let mut judge = Judge { policy, budget: Budget::default(), depth: 0, reads_input: false };
    // A job that the policy has come to refuse may be a shell that the walk did not reach.
    judge.script(job).is_err() || judge.reads_input
}

struct Judge<'a> {
    policy: &'a Policy,
    budget: Budget,
    depth: usize,
    reads_input: bool,
}

/// A command, with what is known of its program.
struct Invocation<'a> {
    /// As it is written.
    name: &'a Word,
    /// Without its folder.
    program: &'a str,
    arguments: &'a [Word],
    /// The arguments after the program's global options.
    subcommand: &'a [Word],
}

impl Invocation<'_> {
    fn shown(&self) -> String {
        let first = self.subcommand.first().map_or("", |word| word.text.as_str());
        let name = self.name.names.as_ref().unwrap_or(&self.name.text);
        shortened(format!("{name} {first}").trim_end())
    }

    fn in_full(&self) -> String {
        let name = self.name.names.as_ref().unwrap_or(&self.name.text);
        let text = self.arguments.iter().fold(name.clone(), |text, word| text + " " + &word.text);
        let short = shortened(&text);
        if short == text { short } else { short + "..." }
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(80).collect()
}

impl Judge<'_> {
    fn script(&mut self, text: &str) -> Outcome {
        let mut script = shell::parse(text, &mut self.budget)?;
        if let Some(doubt) = script.doubt {
            self.doubt(doubt)?;
        }
        let mut piped = None;
        for simple in &script.commands {
            let words: Vec<_> =
                simple.words.iter().map(|&at| std::mem::take(&mut script.words[at])).collect();
            let input = simple.input.map(|at| std::mem::take(&mut script.words[at])).or(piped);
            self.command(&words, input.as_ref())?;
            piped = if simple.feeds_next { printed::output(&words, input) } else { None };
        }
        Ok(())
    }

    fn command(&mut self, words: &[Word], input: Option<&Word>) -> Outcome {
        let (assignments, words) = words.split_at(words.iter().take_while(|word| word.assignment).count());
        assignments.iter().try_for_each(|word| self.variable(word))?;
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        if name.dynamic {
            self.doubt("a command name that is known only when it runs")?;
        }
        let program = name.program();
        let mut call = Invocation { name, program, arguments, subcommand: arguments };
        let inner = if program == "git" {
            let git = git::read(arguments);
            call.subcommand = git.words;
            self.git(&call, &git)?;
            git.inner.into_iter().collect()
        } else if let Some(subcommand) = program.strip_prefix("git-") {
            let words = ["git", subcommand].map(Word::literal).into_iter().chain(arguments.to_vec());
            self.listed(&call, false)?;
            vec![Inner::Command(words.collect())]
        } else if let Some(packages::Subcommand { words, uncertain, shell_mode }) =
            packages::subcommand(program, arguments)
        {
            call.subcommand = &words;
            let publishes = packages::publishes(program, &words, arguments);
            if publishes && !self.policy.publishes() {
                return Err(switched_off(&call, "publishes a package", "commands.publish".into()));
            }
            self.listed(&call, publishes)?;
            if uncertain {
                self.doubt("an option before the subcommand that is not known")?;
            }
            packages::inner(program, &words, shell_mode).into_iter().collect()
        } else {
            self.listed(&call, false)?;
            wrappers::inner(program, arguments)
        };
        self.depth += 1;
        shell::check_depth(self.depth)?;
        inner.into_iter().try_for_each(|inner| self.inner(inner, input))?;
        self.depth -= 1;
        Ok(())
    }

    fn inner(&mut self, inner: Inner, input: Option<&Word>) -> Outcome {
        match inner {
            Inner::Command(words) => {
                self.budget.spend_bytes(words.iter().map(|word| word.text.len()).sum())?;
                self.command(&words, input)
            }
            Inner::Script(word) => {
                if word.dynamic {
                    self.doubt("a script that is known only when it runs")?;
                }
                self.script(&word.text)
            }
            Inner::Input => {
                self.reads_input = true;
                self.doubt("a shell that reads commands from its input")?;
                input.map_or(Ok(()), |input| self.script(&input.text))
            }
            Inner::Uncertain => self.doubt("an option of a shell or wrapper that can change what it runs"),
        }
    }

    fn git(&self, call: &Invocation, git: &git::Git) -> Outcome {
        let allows = |class: &Class| self.policy.allows_git(class.key());
        if let Some(class) = git.classes.iter().find(|class| !allows(class)) {
            let what = format!("is a {} in git", class.key().replace('_', " "));
            return Err(switched_off(call, &what, format!("git.{}", class.key())));
        }
        if git.classes.is_empty() && git.inner.is_none() && !allows(&Class::LocalWrite) {
            return Err(switched_off(call, "may write to the repository", "git.local_write".into()));
        }
        if git.configured {
            self.doubt("a global option of git that can make it run another program")?;
        }
        let action = call.subcommand.first().map_or("", |word| word.text.as_str());
        let by_operand =
            options::among(action, "branch tag stash remote config submodule bisect subtree lfs");
        if by_operand && call.subcommand.get(1).is_some_and(|word| word.dynamic) {
            self.doubt("a git action that is known only when it runs")?;
        }
        // Settings name programs: aliases, hooks, pagers and filters.
        let sets = action == "config" && git.classes == [Class::LocalWrite];
        self.listed(call, !git.classes.is_empty() && !sets)
    }
}

pub fn git_switches() -> [&'static str; 4] {
    Class::ALL.map(Class::key)
}

fn switched_off(call: &Invocation, what: &str, key: String) -> Refusal {
    Refusal { what: format!("`{}` {what}", call.shown()), change: Some(format!("set {key} true")), rule: key }
}
