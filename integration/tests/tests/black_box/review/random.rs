//! Seeded random file operations. `AIO_TEST_SEED` is the first seed, and `AIO_TEST_SEEDS` their number.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use aio_tests::*;

const LIST: &str = "list . -";
const IGNORED: &str = "c";

/// One seed's folder. Each write is of a new word, so a word shows where that data is.
struct Trial<'a> {
    w: &'a World,
    seed: u64,
    random: fastrand::Rng,
    words: u32,
    ignores: bool,
    log: Vec<String>,
}

fn for_each_seed(w: &World, test: fn(&mut Trial<'_>)) {
    w.probe("files");
    // Each account takes seeds of its own.
    for seed in seeds(if w.is_root() { 6 } else { 1 }, 5) {
        w.set_env("PROJECT", &w.path(""));
        w.set_env("AIO_HOME", &w.path(&format!("state-{seed}")));
        w.host(&format!("mkdir -m 700 $AIO_HOME; mkdir seed-{seed}")).ok();
        w.set_env("PROJECT", &w.path(&format!("seed-{seed}")));
        let (random, ignores) = (fastrand::Rng::with_seed(seed), seed % 3 == 0);
        let mut trial = Trial { w, seed, random, words: 0, ignores, log: Vec::new() };
        let rules = if ignores { format!("write .gitignore {IGNORED}") } else { String::new() };
        let start = trial.operations(40);
        trial.host(&format!("files {rules} mkdir a - mkdir a/b - {start}")).ok();
        test(&mut trial);
        w.host("chmod -R u+rwX $AIO_HOME ../seed-*; rm -r $AIO_HOME ../seed-*").ok();
    }
}

impl Trial<'_> {
    fn path(&mut self) -> String {
        let depth = [1, 1, 2, 2, 2, 3][self.random.usize(..6)];
        (0..depth)
            .map(|_| ["a", "a", "b", "b", IGNORED][self.random.usize(..5)])
            .collect::<Vec<_>>()
            .join("/")
    }

    /// Arguments for the `files` probe. Many fail, as they would anywhere.
    fn operations(&mut self, most: usize) -> String {
        let verbs = "write write append append replace open touch erase erase mkdir mkdir mkdir mkdir \
                     symlink rename rename exchange chmod";
        let verbs: Vec<_> = verbs.split(' ').collect();
        let count = self.random.usize(1..=most);
        let one = |_| {
            let (verb, path) = (verbs[self.random.usize(..verbs.len())], self.path());
            self.words += 1;
            let argument = match verb {
                "rename" | "exchange" => self.path(),
                "chmod" => ["755", "700", "750", "555"][self.random.usize(..4)].into(),
                _ => format!("w{}", self.words),
            };
            format!("{verb} {path} {argument}")
        };
        (0..count).map(one).collect::<Vec<_>>().join(" ")
    }

    fn host(&mut self, script: &str) -> Outcome {
        self.log.push(script.into());
        self.w.host(script)
    }

    fn tree(&self) -> String {
        self.w.host(&format!("files {LIST}")).text().into()
    }

    /// `None` if a stale file stops the run. Otherwise it stays until its input ends.
    fn begin(&mut self, operations: &str) -> Option<Job> {
        let script = format!("files {LIST} {operations} {LIST}; echo waiting; cat");
        self.log.push(format!("begin: {operations}"));
        let mut job = self.w.start_host(&format!("aio-run -- sh -c '{script}' || echo stopped, not waiting"));
        if job.awaits("waiting").output().contains("stopped") {
            job.finish().says("changed both on the host");
            return None;
        }
        thread::sleep(super::CLOCK_TICK);
        Some(job)
    }

    /// Runs a command that may find nothing at its path, or a conflict.
    fn review(&mut self, arguments: &str) -> Outcome {
        let done = self.host(&format!("aio-run {arguments}"));
        let reasons = ["has no pending changes", "conflict: ", "with a file", "move that away"];
        done.check(done.code == 0 || reasons.iter().any(|text| done.stderr.contains(text)), "a known reason");
        done
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("AIO_TEST_SEED={}\n{}", self.seed, self.log.join("\n"));
        }
    }
}

#[apply(both)]
fn random_operations_then_apply_equal_the_same_run_directly(w: &World) {
    for_each_seed(w, |trial| {
        trial.host("cp -a . $PROJECT-direct").ok();
        let mut bystanders = Vec::new();
        for _ in 0..trial.random.usize(1..=5) {
            let script = format!("files {LIST} {} {LIST}", trial.operations(14));
            let direct = trial.w.host(&format!("cd $PROJECT-direct; {script}"));
            let before = trial.tree();
            trial.host(&format!("aio-run -- {script}")).prints(direct.text());
            assert_eq!(trial.tree(), before);
            let path = trial.path();
            match trial.random.u8(..6) {
                // It keeps the layers from being merged.
                0 | 1 => bystanders.push(trial.begin("").unwrap()),
                2 => _ = trial.review(&format!("apply --path {path}")).never_mentions("conflict"),
                3 => _ = trial.host("aio-run apply").ok(),
                _ => {}
            }
        }
        let direct = trial.w.host(&format!("cd $PROJECT-direct; files {LIST}"));
        trial.host("aio-run apply --all").ok();
        assert_eq!(trial.tree(), direct.text());
        trial.host(&format!("aio-run diff --all; aio-run -- files {LIST}")).prints(direct.text());
    });
}

/// How often each word of data occurs.
fn words(text: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    let is_data = |word: &&str| word.strip_prefix('w').is_some_and(|rest| rest.parse::<u32>().is_ok());
    text.split_whitespace().filter(is_data).for_each(|word| *counts.entry(word.into()).or_default() += 1);
    counts
}

/// The words that must still be somewhere: all that were written, less those removed on purpose.
struct Ledger(BTreeSet<String>);

impl Ledger {
    /// Takes in the output of some operations between two listings.
    fn note(&mut self, output: &str) {
        let (before, after) = output.split_once("list worked").unwrap();
        let (before, after) = (words(before), words(after));
        self.0.retain(|word| after.get(word) >= before.get(word));
        self.0.extend(after.into_keys().filter(|word| !before.contains_key(word)));
    }

    #[track_caller]
    fn assert_within(&self, text: &str) {
        let found = words(text);
        let lost: Vec<_> = self.0.iter().filter(|word| !found.contains_key(*word)).collect();
        assert!(lost.is_empty(), "{lost:?} are not in\n{text}");
    }

    /// Settles `path` in one side's favour, which gives up the other's data there.
    fn settle(&mut self, trial: &mut Trial<'_>, path: &str) {
        let (command, sign) = [("discard", '+'), ("apply --all --force", '-')][trial.random.usize(..2)];
        let given_up = words(&patch_lines(trial, &format!("--path {path}"), sign));
        let before = trial.tree();
        if trial.review(&format!("{command} --path {path}")).code == 0 {
            self.0.retain(|word| !given_up.contains_key(word));
        }
        assert!(sign == '-' || trial.tree() == before, "discard changed the host");
    }
}

fn patch_lines(trial: &Trial<'_>, flags: &str, sign: char) -> String {
    let patch = trial.w.host(&format!("aio-run diff --all {flags}")).stdout;
    patch.lines().filter_map(|line| line.strip_prefix(sign)).collect::<Vec<_>>().join("\n")
}

#[apply(both)]
fn random_host_edits_and_concurrent_runs_lose_neither_sides_data(w: &World) {
    for_each_seed(w, |trial| {
        let mut ledger = Ledger(words(&trial.tree()).into_keys().collect());
        let mut runs = Vec::new();
        for steps_left in (0..16).rev() {
            let (path, operations) = (trial.path(), trial.operations(8));
            match trial.random.u8(..11) {
                _ if steps_left <= runs.len() && runs.is_empty() => {}
                step if !runs.is_empty() && (step < 4 || steps_left <= runs.len()) => {
                    let at = trial.random.usize(..runs.len());
                    trial.log.push(format!("end {at}"));
                    let mut run: Job = runs.remove(at);
                    ledger.note(run.finish().never_mentions("stopped").text());
                }
                0..6 => {
                    let Some(run) = trial.begin(&operations) else { continue };
                    // A run that starts has no stale file.
                    if !trial.ignores {
                        ledger.assert_within(run.output().split_once("list worked").unwrap().0);
                    }
                    runs.push(run);
                }
                6 | 7 => {
                    // A folder that is moved into place during a run, and then changed, leaves no trace.
                    let in_place = operations.replace("rename", "open").replace("exchange", "touch");
                    let operations = if runs.is_empty() { operations } else { in_place };
                    ledger.note(trial.host(&format!("files {LIST} {operations} {LIST}")).text());
                }
                8 => ledger.settle(trial, &path),
                _ => apply_some(trial, &path),
            }
            ledger.assert_within(&format!("{}\n{}", trial.tree(), patch_lines(trial, "", '+')));
        }
        for _ in 0..50 {
            let summary = trial.w.host("aio-run diff --all --json").json();
            let mut changes = summary["changes"].as_array().unwrap().iter();
            let Some(conflict) = changes.find(|change| !change["conflict"].is_null()) else { break };
            ledger.settle(trial, conflict["path"].as_str().unwrap());
        }
        trial.host("aio-run apply --all").ok();
        ledger.assert_within(&trial.tree());
        let tree = trial.tree();
        trial.host(&format!("aio-run diff --all; aio-run -- files {LIST}")).prints(&tree);
    });
}

impl Trial<'_> {
    /// Starts the sandbox `box`. On every other seed, a process in it holds some folders and files.
    fn start_box(&mut self) {
        self.host("aio-run start box").ok();
        if self.seed.is_multiple_of(2) {
            let holds =
                [self.path(), self.path()].map(|path| format!("(cd {path} || exec < {path}; sleep 600) &"));
            self.host(&format!("aio-run exec box -- sh -c '{}' 2> /dev/null", holds.concat())).ok();
        }
    }

    /// Sometimes stops, kills, forks or restores it, none of which may change what it has.
    fn disturb_box(&mut self) {
        let script = match self.random.u8(..12) {
            0 => "aio-run stop box --timeout 0",
            1 => "kill -KILL $(aio-run list --json | jq '.[0].pid'); aio-run stop box",
            2 => "aio-run snapshot box t$RANDOM$RANDOM; exit",
            3 => {
                "t=t$RANDOM$RANDOM; aio-run snapshot box $t; aio-run stop box --timeout 0; aio-run restore box $t"
            }
            4 => {
                "aio-run fork box new; aio-run remove -f box; aio-run fork new box; aio-run remove -f new; exit"
            }
            _ => return,
        };
        self.host(script).ok();
        if !script.ends_with("exit") {
            self.start_box();
        }
    }
}

#[apply(both)]
fn a_sandbox_and_the_host_taking_turns_equal_one_folder(w: &World) {
    for_each_seed(w, |trial| {
        trial.host("cp -a . $PROJECT-direct").ok();
        trial.start_box();
        for _ in 0..6 {
            let script = format!("files {LIST} {} {LIST}", trial.operations(10));
            let direct = trial.w.host(&format!("cd $PROJECT-direct; {script}"));
            if trial.random.bool() {
                trial.host(&format!("aio-run exec box -- {script}")).quietly().prints(direct.text());
                let path = trial.path();
                trial.random.bool().then(|| {
                    _ = trial.review(&format!("apply box --path {path}")).never_mentions("conflict")
                });
            } else {
                trial.host("aio-run apply box --all").ok();
                trial.host(&script).prints(direct.text());
                if trial.host("aio-run exec box -- true").stderr.contains("removed or moved") {
                    trial.host("aio-run stop box --timeout 0").ok();
                    trial.start_box();
                }
            }
            trial.disturb_box();
        }
        let direct = trial.w.host(&format!("cd $PROJECT-direct; files {LIST}"));
        trial.host("aio-run apply box --all").ok();
        assert_eq!(trial.tree(), direct.text());
        trial
            .host(&format!("aio-run diff box --all; aio-run exec box -- files {LIST}"))
            .prints(direct.text());
        trial.host("aio-run discard box; aio-run remove -f box").prints("Nothing to discard.");
    });
}

#[apply(both)]
fn random_host_edits_and_a_sandbox_lose_neither_sides_data(w: &World) {
    for_each_seed(w, |trial| {
        let mut ledger = Ledger(words(&trial.tree()).into_keys().collect());
        trial.start_box();
        for _ in 0..12 {
            let (path, operations) = (trial.path(), trial.operations(8));
            match trial.random.u8(..10) {
                0..4 => ledger.note(
                    trial.host(&format!("aio-run exec box -- files {LIST} {operations} {LIST}")).text(),
                ),
                4..7 => {
                    let in_place = operations.replace("rename", "open").replace("exchange", "touch");
                    ledger.note(trial.host(&format!("files {LIST} {in_place} {LIST}")).text());
                }
                7 => trial.disturb_box(),
                _ => apply_some(trial, &path),
            }
            ledger.assert_within(&format!("{}\n{}", trial.tree(), patch_lines(trial, "", '+')));
        }
        trial.host("aio-run remove --force box").ok();
    });
}

fn apply_some(trial: &mut Trial, path: &str) {
    let flags = ["", "--all", &format!("--path {path}")][trial.random.usize(..3)].to_owned();
    let before = trial.tree();
    if trial.review(&format!("apply {flags}")).code != 0 {
        assert_eq!(trial.tree(), before, "a refused apply changed the host");
    }
}
