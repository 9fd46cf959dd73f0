//! A shell's completion script.

use aio_sys::Result;
use clap::builder::{PossibleValuesParser, Resettable};
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;

/// `command` has been built.
pub fn print(command: &Command, shell: Shell) -> Result<()> {
    let name = command.get_name();
    // The script for bash takes a dash in the program's name for the start of a subcommand, and then completes none.
    let stand_in = if shell == Shell::Bash { name.replace('-', "_") } else { name.into() };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered(command), &stand_in, &mut script);
    let script = String::from_utf8_lossy(&script).replace(&format!(" {stand_in}\n"), &format!(" {name}\n"));
    aio_sys::output::print(|out| out.write_all(script.as_bytes()))
}

/// A copy without what is hidden, which the generators would offer too.
fn offered(command: &Command) -> Command {
    Command::new(kept(command.get_name()))
        .about(command.get_about().cloned().unwrap_or_default())
        .visible_aliases(command.get_visible_aliases().map(kept))
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .version(env!("CARGO_PKG_VERSION"))
        .disable_version_flag(true)
        .args(command.get_arguments().filter(|arg| !arg.is_hide_set()).map(hinted))
        .subcommands(command.get_subcommands().filter(|action| !action.is_hide_set()).map(offered))
}

fn hinted(arg: &Arg) -> Arg {
    // These may name what is hidden.
    let plain = arg
        .clone()
        .conflicts_with(Resettable::Reset)
        .requires(Resettable::Reset)
        .required_unless_present(Resettable::Reset);
    let value = arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    // In a value's name such as "host|DIR", a word in lower case stands for itself.
    let is_word = |word: &&str| value.contains('|') && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let words: Vec<_> = value.split('|').filter(is_word).map(kept).collect();
    if arg.get_id() == "command" && (arg.is_trailing_var_arg_set() || arg.is_last_set()) {
        plain.value_hint(ValueHint::CommandWithArguments)
    } else if words.len() > 1 {
        plain.value_parser(PossibleValuesParser::new(words))
    } else {
        plain
    }
}

/// Without a feature that would cost every launch, clap takes only names that last.
fn kept(name: &str) -> &'static str {
    name.to_owned().leak()
}
