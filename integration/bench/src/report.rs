//! Collects the figures, and prints them as one Markdown table. Nothing else goes to standard output.

use std::io::{self, Write};
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::Result;

use crate::figure::{Figure, Target};
use crate::suites::phases::Launch;
use crate::tools::Tools;

#[derive(Default)]
pub struct Report {
    pub rows: Mutex<Vec<Row>>,
    pub launches: Mutex<Vec<Launch>>,
}

pub struct Row {
    pub section: &'static str,
    /// As root, and as a user. One of them is there.
    pub figures: [Option<Figure>; 2],
}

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

impl Report {
    pub fn add(&self, section: &'static str, is_root: bool, figure: Figure) {
        eprintln!("aio-bench: {}: {} {}", figure.name, value(&figure), ratio(&figure));
        let mut rows = self.rows.lock().expect("no suite has panicked");
        let known = rows.iter().position(|row| row.section == section && row.any().name == figure.name);
        let at = known.unwrap_or_else(|| {
            rows.push(Row { section, figures: [None, None] });
            rows.len() - 1
        });
        rows[at].figures[usize::from(!is_root)] = Some(figure);
    }

    pub fn table(&self) -> String {
        let mut lines = vec![
            "| | Root | User | Beside | Root | User | Target |".to_owned(),
            "|---|---:|---:|---|---:|---:|---:|".to_owned(),
        ];
        let rows = self.rows.lock().expect("no suite has panicked");
        for section in rows.chunk_by(|one, next| one.section == next.section) {
            lines.push(format!("| **{}** | | | | | | |", section[0].section));
            lines.extend(section.iter().map(Row::line));
        }
        lines.join("\n")
    }
}

impl Row {
    pub fn any(&self) -> &Figure {
        self.figures.iter().flatten().next().expect("a row is made for a figure")
    }

    fn line(&self) -> String {
        let both = |cell: fn(&Figure) -> String| {
            self.figures.each_ref().map(|figure| figure.as_ref().map(cell).unwrap_or_default()).join(" | ")
        };
        let Figure { name, unit, peer, target, .. } = self.any();
        let unit = if peer.is_some() { "x".into() } else { format!(" {unit}") };
        let target = match target {
            Some(Target::AtMost(limit)) => format!("≤ {limit}{unit}"),
            Some(Target::AtLeast(limit)) => format!("≥ {limit}{unit}"),
            None => String::new(),
        };
        let verdict = if self.figures.iter().flatten().any(Figure::misses) { " **missed**" } else { "" };
        let peer = peer.as_ref().map_or("", |(name, _)| name);
        format!("| {name} | {} | {peer} | {} | {target}{verdict} |", both(value), both(ratio))
    }
}

/// Three significant digits, or all those of a whole number.
pub fn rounded(number: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|bound| number.abs() < **bound).count();
    format!("{number:.*}", if number.fract() == 0.0 { 0 } else { decimals })
}

fn value(figure: &Figure) -> String {
    let p95 = figure.p95.map(|p95| format!(" / {}", rounded(p95))).unwrap_or_default();
    format!("{}{p95} {}", rounded(figure.value), figure.unit)
}

fn ratio(figure: &Figure) -> String {
    figure.ratio().map(|ratio| format!("{}x", rounded(ratio))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_accounts_share_a_row_and_either_can_miss_its_target() {
        let report = Report::default();
        for (is_root, ms) in [(true, 3.0), (false, 4.5)] {
            report.add("Launch", is_root, Figure::new("`true`", ms, "ms").beside("peer", 4.0).at_most(1.0));
            report.add("Launch", is_root, Figure::new("Calls", 1234.4, "a second").at_least(1000.0));
        }
        let table = report.table();
        let expected = [
            "| **Launch** | | | | | | |",
            "| `true` | 3 ms | 4.50 ms | peer | 0.75x | 1.12x | ≤ 1x **missed** |",
            "| Calls | 1234 a second | 1234 a second |  |  |  | ≥ 1000 a second |",
        ];
        assert_eq!(Vec::from_iter(table.lines().skip(2)), expected);
    }
}
