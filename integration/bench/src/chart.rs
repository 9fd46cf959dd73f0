//! Draws the report as SVG: each ratio beside its target, and where the time of a launch goes.

use crate::figure::Target;
use crate::report::{Row, rounded};
use crate::suites::phases::{Launch, PHASES};

/// In pixels. The names end at `LEFT`, where the plot begins.
const WIDTH: f64 = 900.0;
const LEFT: f64 = 470.0;
const PLOT: f64 = 380.0;
const LINE: f64 = 20.0;
/// The ticks of the logarithmic scale, whose ends are its range.
const TICKS: [f64; 7] = [0.03, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
/// Okabe and Ito's palette, which suits every kind of colour vision.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#999999", "#56b4e9"];
const MISSED: &str = "#d55e00";

#[derive(Default)]
struct Picture(String);

/// The rows that have a greatest ratio for their target. `None` if there are none.
pub fn ratios(rows: &[Row]) -> Option<String> {
    let rows = Vec::from_iter(rows.iter().filter_map(|row| match (&row.any().peer, row.any().target) {
        (Some((peer, _)), Some(Target::AtMost(limit))) => Some((row, peer, limit)),
        _ => None,
    }));
    let (least, most) = (TICKS[0], TICKS[TICKS.len() - 1]);
    let x = |ratio: f64| LEFT + PLOT * (ratio.clamp(least, most) / least).log(most / least);
    let (mut picture, bottom) = (Picture::default(), LINE * (rows.len() + 3) as f64);
    picture.legend(&[
        ("As root", COLOURS[0]),
        ("As a user", COLOURS[1]),
        ("Target", "#000"),
        ("Missed", MISSED),
    ]);
    picture.text((LEFT - 30.0, 2.0 * LINE), "end", "Time, as a ratio to the peer's. Left is faster.");
    for tick in TICKS {
        let colour = if tick == 1.0 { "#888" } else { "#ddd" };
        picture.bar((x(tick) - 0.5, 2.5 * LINE), (1.0, bottom - 3.0 * LINE), colour);
        picture.text((x(tick), 2.0 * LINE), "middle", &format!("{tick}x"));
    }
    for (at, (row, peer, limit)) in rows.iter().enumerate() {
        let y = LINE * (at + 3) as f64;
        picture.text((LEFT - 10.0, y), "end", &format!("{} : {peer}", row.any().name));
        let misses = row.figures.iter().flatten().any(|figure| figure.misses());
        picture.bar((x(*limit) - 1.5, y - 8.0), (3.0, 16.0), if misses { MISSED } else { "#000" });
        for ((figure, colour), offset) in row.figures.iter().zip(COLOURS).zip([-3.0, 3.0]) {
            if let Some(ratio) = figure.as_ref().and_then(|figure| figure.ratio()) {
                let (x, y) = (x(ratio), y + offset);
                picture.0 += &format!("<circle cx='{x:.1}' cy='{y}' r='4' fill='{colour}'/>\n");
            }
        }
    }
    (!rows.is_empty()).then(|| picture.finish(bottom))
}

/// One bar for each launch, with the milliseconds of each phase.
pub fn phases(launches: &[Launch]) -> Option<String> {
    const NAMES_END: f64 = 190.0;
    let total = |launch: &Launch| launch.milliseconds.iter().sum::<f64>();
    let scale = (WIDTH - NAMES_END - 70.0) / launches.iter().map(total).reduce(f64::max)?;
    let mut picture = Picture::default();
    picture.legend(&Vec::from_iter(PHASES.into_iter().zip(COLOURS)));
    for (at, launch) in launches.iter().enumerate() {
        let (mut x, y) = (NAMES_END, 1.5 * LINE * (at + 2) as f64 - 10.0);
        picture.text((x - 10.0, y), "end", &launch.name);
        for (ms, colour) in launch.milliseconds.iter().zip(COLOURS) {
            let width = ms * scale;
            picture.bar((x, y - 12.0), (width, 24.0), colour);
            picture.bar((x, y - 12.0), (width, 24.0), "#fff6");
            if width > 26.0 {
                picture.text((x + width / 2.0, y), "middle", &format!("{ms:.2}"));
            }
            x += width;
        }
        picture.text((x + 6.0, y), "start", &format!("{} ms", rounded(total(launch))));
    }
    Some(picture.finish(1.5 * LINE * (launches.len() + 2) as f64))
}

impl Picture {
    fn legend(&mut self, entries: &[(&str, &str)]) {
        for (at, (name, colour)) in entries.iter().enumerate() {
            let x = 20.0 + 145.0 * at as f64;
            self.bar((x, 10.0), (12.0, 12.0), colour);
            self.text((x + 18.0, 16.0), "start", name);
        }
    }

    fn bar(&mut self, (x, y): (f64, f64), (width, height): (f64, f64), colour: &str) {
        self.0 +=
            &format!("<rect x='{x:.1}' y='{y}' width='{width:.1}' height='{height}' fill='{colour}'/>\n");
    }

    /// `text` is a cell of the table, whose backticks it leaves out.
    fn text(&mut self, (x, y): (f64, f64), anchor: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('`', "");
        self.0 += &format!("<text x='{x:.1}' y='{}' text-anchor='{anchor}'>{text}</text>\n", y + 4.0);
    }

    fn finish(self, height: f64) -> String {
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' \
             font-size='12'>\n<rect width='100%' height='100%' fill='#fff'/>\n{}</svg>\n",
            self.0
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::Figure;

    #[test]
    fn a_ratio_stands_on_its_tick_and_a_name_stays_text() {
        let figure = Figure::new("`a <b> & c`", 2.0, "ms").beside("peer", 4.0);
        let row = |figure| Row { section: "", figures: [Some(figure), None] };
        assert_eq!(ratios(&[row(figure.clone())]), None);
        let picture = ratios(&[row(figure.at_most(1.0))]).unwrap();
        assert!(picture.contains(">a &lt;b> &amp; c : peer<"), "{picture}");
        let x_of = |ending| picture.lines().find(|line| line.ends_with(ending)).unwrap().split('\'').nth(1);
        assert_eq!(x_of("r='4' fill='#0072b2'/>"), x_of(">0.5x</text>"));
    }
}
