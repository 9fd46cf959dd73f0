//! Each action of the browser tools beside Playwright's, with a check that it has had its effect.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Stage;
use crate::job::Job;
use crate::race::{Contender, race};

const TARGET: f64 = 1.0;
/// Each with its title and its rounds.
const PAGES: [(&str, &str, usize); 2] = [("form.html", "a form", 40), ("rows.html", "10,000 rows", 7)];
/// The next contender should not share the cores with this one's drawing.
const DRAWN: &str = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))";
/// How a PNG starts, in base64.
const PNG: &str = "iVBORw0KGgo";

/// Makes a call, and returns its time and its result.
type Side<'a> = &'a dyn Fn(&str, &Value) -> Result<(Duration, Value)>;

struct Action {
    name: &'static str,
    tool: &'static str,
    arguments: Value,
    proof: Proof,
}

enum Proof {
    /// An expression that is true in the page afterwards.
    Holds(String),
    /// A part of the result.
    Returns(String),
}

/// In an order in which each finds the page as it needs it. `turn` counts each one's runs from 1.
fn actions(url: &str, turn: u32) -> [Action; 8] {
    use Proof::{Holds, Returns};
    let action = |name, tool, arguments, proof| Action { name, tool, arguments, proof };
    let loaded = format!("location.search === '?{turn}' && document.readyState === 'complete'");
    let filled = format!("document.querySelector('#customer').value === 'Name {turn}'");
    [
        action("Navigate", "browser_navigate", json!({"url": format!("{url}?{turn}")}), Holds(loaded)),
        action("Click", "browser_click", json!({"target": "#add"}), Holds(format!("seen.clicks === {turn}"))),
        action("Press", "browser_press", json!({"key": "a"}), Holds(format!("seen.keys === {turn}"))),
        action(
            "Fill",
            "browser_fill",
            json!({"target": "#customer", "value": format!("Name {turn}")}),
            Holds(filled),
        ),
        action(
            "Evaluate",
            "browser_evaluate",
            json!({"expression": format!("document.title + {turn}")}),
            Returns(format!("Orders{turn}")),
        ),
        action("Snapshot", "browser_snapshot", json!({}), Returns("Customer 2".into())),
        action("HTML", "browser_content", json!({"format": "html"}), Returns("<td>Customer 2</td>".into())),
        action("Screenshot", "browser_screenshot", json!({}), Returns(PNG.into())),
    ]
}

impl Action {
    fn time(&self, side: Side) -> Result<Duration> {
        let (elapsed, result) = side(self.tool, &self.arguments)?;
        let condition = match &self.proof {
            Proof::Holds(condition) => condition,
            Proof::Returns(part) => {
                let text = result.to_string();
                ensure!(text.contains(part), "{} has no {part:?} in {text:.300}", self.tool);
                "true"
            }
        };
        let expression = format!("{DRAWN}.then(() => 'it is ' + ({condition}))");
        let (_, answer) = side("browser_evaluate", &json!({"expression": expression, "timeout": 60}))?;
        ensure!(answer.to_string().contains("it is true"), "after {}, {condition} gives {answer}", self.tool);
        Ok(elapsed)
    }
}

pub fn run(stage: &Stage, playwright: &Job) -> Result<()> {
    let (client, mut node) = (RefCell::new(stage.connect()?), playwright.start()?);
    let (input, output) = node.child.stdin.take().zip(node.child.stdout.take()).context("no pipes")?;
    let pipes = RefCell::new((input, BufReader::new(output)));
    let theirs = |tool: &str, given: &Value| {
        let ((input, output), mut line) = (&mut *pipes.borrow_mut(), String::new());
        input.write_all(format!("{}\n", json!({"tool": tool, "given": given})).as_bytes())?;
        ensure!(output.read_line(&mut line)? > 0, "Playwright has ended");
        let mut answer: Value = line.parse()?;
        Ok((
            Duration::from_secs_f64(answer["ms"].as_f64().context("no time")? / 1e3),
            answer["result"].take(),
        ))
    };
    let ours = |tool: &str, arguments: &Value| client.borrow_mut().call(tool, arguments);
    let compared = PAGES.into_iter().try_for_each(|page| compare(stage, page, [&theirs, &ours]));
    // If Playwright has failed, its own words say more.
    drop(pipes);
    node.finish().and(compared)
}

fn compare(stage: &Stage, (page, title, rounds): (&str, &str, usize), sides: [Side; 2]) -> Result<()> {
    let url = &stage.url(page);
    for (at, action) in actions(url, 0).iter().enumerate() {
        let contenders = sides.map(|side| {
            let turn = Cell::new(0);
            Contender::timed_by(format!("{}, {title}", action.name), move || {
                turn.set(turn.get() + 1);
                actions(url, turn.get())[at].time(side)
            })
        });
        let timings = race(&contenders, stage.bench.rounds_or(rounds))?;
        stage.bench.compare("Playwright", &timings, &[Some(TARGET)]);
    }
    Ok(())
}
