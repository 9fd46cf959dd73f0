//! Points to the place that an edit without a match most likely meant.

use crate::text::clip;

/// These keep the search quick in the largest file.
const LINES_COMPARED: usize = 20;
const LINES_SEARCHED: usize = 50_000;
const LEAST_LIKENESS: f64 = 0.5;

pub fn nearest(text: &str, old: &str) -> String {
    let lines: Vec<&str> = text.lines().take(LINES_SEARCHED).collect();
    let wanted: Vec<&str> = old.lines().skip_while(|line| line.trim().is_empty()).collect();
    let Some(start) = by_equal_lines(&lines, &wanted).or_else(|| by_likeness(&lines, wanted.first()?)) else {
        return "nothing in the file is near it, so read the file again".into();
    };
    // `old` may start and end in the middle of a line.
    let fits = |index: usize, line: &str| match (index == 0, index + 1 == wanted.len()) {
        (true, true) => line.contains(wanted[index]),
        (true, false) => line.ends_with(wanted[index]),
        (false, true) => line.starts_with(wanted[index]),
        (false, false) => line == wanted[index],
    };
    let mut compared = lines[start..].iter().take(wanted.len()).enumerate();
    match compared.find(|(index, line)| !fits(*index, line)) {
        Some((index, line)) => format!(
            "the nearest text differs on line {}, which is \"{}\" where `old` has \"{}\"",
            start + index + 1,
            clip(line, 0),
            clip(wanted[index], 0)
        ),
        None => {
            format!("the nearest text is at line {}, but differs in its line breaks or ends early", start + 1)
        }
    }
}

fn by_equal_lines(lines: &[&str], wanted: &[&str]) -> Option<usize> {
    let lines: Vec<&str> = lines.iter().map(|line| line.trim()).collect();
    let wanted: Vec<&str> = wanted.iter().take(LINES_COMPARED).map(|line| line.trim()).collect();
    // Weighed by length, since a lone brace is equal to many lines.
    let score = |start: usize| -> usize {
        lines[start..].iter().zip(&wanted).filter(|(a, b)| a == b).map(|(line, _)| line.len()).sum()
    };
    (0..lines.len()).rev().max_by_key(|&start| score(start)).filter(|&start| score(start) > 0)
}

fn by_likeness(lines: &[&str], wanted: &str) -> Option<usize> {
    let wanted = clip(wanted, 0);
    let scores = lines.iter().map(|line| strsim::sorensen_dice(&clip(line, 0), &wanted)).enumerate();
    let best = scores.rev().filter(|(_, score)| *score >= LEAST_LIKENESS).max_by(|a, b| a.1.total_cmp(&b.1));
    best.map(|(index, _)| index)
}
