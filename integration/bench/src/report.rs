//! Prints results as Markdown. Nothing else goes to standard output.

use std::io::{self, Write};
use std::{fs, thread};

use anyhow::Result;

use crate::account::Account;
use crate::race::Timing;
use crate::tools::Tools;

/// Says what the figures were measured on.
pub fn heading(tools: &Tools) -> Result<()> {
    let system = rustix::system::uname();
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let cpu = model.map_or_else(|| system.machine().to_string_lossy(), |(_, name)| name.trim().into());
    paragraph(&format!(
        "{cpu}, {} cores; Linux {}; {}.",
        thread::available_parallelism()?,
        system.release().to_string_lossy(),
        tools.versions().join(", ")
    ))
}

pub fn paragraph(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}\n")?)
}

/// The first column names the row; the others are aligned as figures.
pub fn table(title: &str, account: &Account, columns: &[&str], rows: &[Vec<String>]) -> Result<()> {
    paragraph(&format!("### {title}, as {}", account.label))?;
    paragraph(&render(columns, rows))
}

fn render(columns: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = columns.iter().map(ToString::to_string).collect();
    let width = |column: usize| rows.iter().chain([&header]).map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..columns.len()).map(|column| width(column).unwrap_or(0).max(3)).collect();
    let rule = (widths.iter().enumerate())
        .map(|(column, width)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" })
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| match column {
            0 => format!("| {cell:<width$} "),
            _ => format!("| {cell:>width$} "),
        });
        cells.collect::<String>() + "|"
    };
    [&header, &rule].into_iter().chain(rows).map(line).collect::<Vec<_>>().join("\n")
}

/// A row of name, median, p95, the ratio to each of `baselines`, and the target for the last ratio.
pub fn timing_row(timing: &Timing, baselines: &[f64], limit: Option<f64>) -> Vec<String> {
    let median = timing.samples.median();
    let mut row = vec![timing.name.clone(), format!("{median:.2}"), format!("{:.2}", timing.samples.p95())];
    row.extend(baselines.iter().map(|baseline| format!("{:.2}x", median / baseline)));
    row.push(baselines.last().map_or_else(String::new, |baseline| ratio_target(median / baseline, limit)));
    row
}

/// A table of ratios to the first timing, with a target for each.
pub fn against_first(
    title: &str,
    account: &Account,
    timings: &[Timing],
    limits: &[Option<f64>],
) -> Result<()> {
    let baseline = [timings[0].samples.median()];
    let rows: Vec<_> =
        timings.iter().zip(limits).map(|(timing, limit)| timing_row(timing, &baseline, *limit)).collect();
    table(title, account, &["", "Median ms", "p95 ms", "To the first", "Target"], &rows)
}

pub fn ratio_target(ratio: f64, limit: Option<f64>) -> String {
    limit.map_or_else(String::new, |limit| verdict(&format!("at most {limit:.2}x"), ratio <= limit))
}

pub fn verdict(target: &str, met: bool) -> String {
    format!("{target}: {}", if met { "met" } else { "**missed**" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_applies_to_the_last_ratio() {
        let timing = Timing { name: "a".into(), samples: [3.0].into_iter().collect() };
        let rows = [[1.0, 3.0], [6.0, 2.0]].map(|baselines| timing_row(&timing, &baselines, Some(1.0)));
        assert_eq!(rows[0], ["a", "3.00", "3.00", "3.00x", "1.00x", "at most 1.00x: met"]);
        assert_eq!(rows[1][5], "at most 1.00x: **missed**");
    }

    #[test]
    fn columns_line_up() {
        let text = render(&["Job", "ms"], &[vec!["build".into(), "1.50".into()]]);
        assert_eq!(text, "| Job   |   ms |\n| ----- | ---: |\n| build | 1.50 |");
    }
}
