//! Man pages: one for a program, and one for each of its subcommands.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use clap::Command;
use clap_mangen::Man;

const PROGRAMS: [&str; 5] = ["aio-run", "aio-mcp", "aio-image", "aio-pkg", "aio-runtime"];

/// `command` has been built.
pub fn write(command: &Command, notes: &str, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).context(|| format!("cannot make {}", escaped(folder)))?;
    write_tree(command, command.get_name(), notes, folder)
}

fn write_tree(command: &Command, program: &str, notes: &str, folder: &Path) -> Result<()> {
    let name = command.get_display_name().unwrap_or(program);
    let file = folder.join(format!("{name}.1"));
    render(command, name, program, notes)
        .and_then(|page| fs::write(&file, page))
        .context(|| format!("cannot write {}", escaped(&file)))?;
    actions(command).try_for_each(|action| write_tree(action, program, notes, folder))
}

fn actions(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|action| !action.is_hide_set())
}

fn render(command: &Command, name: &str, program: &str, notes: &str) -> io::Result<Vec<u8>> {
    // The generator's own synopsis leaves out the values of options.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let man = Man::new(command.clone().override_usage(usage));
    let own =
        notes.split(".\\\" ").find_map(|part| part.strip_prefix(name)?.strip_prefix('\n')).unwrap_or("");
    let (description, sections) = own.split_at(own.find(".SH ").unwrap_or(own.len()));

    let mut page = Vec::new();
    let version = env!("CARGO_PKG_VERSION");
    writeln!(page, ".TH {} 1 \"\" \"AIO Sandbox {version}\"\n.nh\n.ad l", name.to_uppercase())?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    if !description.is_empty() {
        write!(page, ".PP\n{description}")?;
    }
    man.render_options_section(&mut page)?;
    if actions(command).next().is_some() {
        man.render_subcommands_section(&mut page)?;
    }
    page.write_all(sections.as_bytes())?;

    writeln!(page, ".SH SEE ALSO")?;
    if name == program {
        let others = PROGRAMS.into_iter().filter(|other| *other != name).map(reference);
        writeln!(page, "{}\n.PP", others.collect::<Vec<_>>().join(",\n"))?;
        writeln!(
            page,
            "The full manual is in\n.I share/doc/aio\\-sandbox\nunder the installation's prefix."
        )?;
    } else {
        writeln!(page, "{}\nfor exit statuses, variables and files.", reference(program))?;
    }
    Ok(page)
}

fn reference(page: &str) -> String {
    format!(".BR {} (1)", page.replace('-', "\\-"))
}
