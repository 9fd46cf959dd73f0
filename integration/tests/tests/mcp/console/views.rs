//! Each view in a real browser. The steps are in `sdks/console-views.ts`.

use aio_tests::*;

use super::{Served, reviewer};
use crate::client::Desk;
use crate::editor::lend_editor;
use crate::sdks::{command_for, lend_sdks};

fn checker(w: &Desk) -> Option<String> {
    lend_sdks(w);
    reviewer(w).and_then(|_| command_for(w, "integration/tests/sdks/console-views.ts"))
}

fn kinds(w: &Desk) -> Vec<String> {
    let records = w.records("").into_iter().filter(|record| record["event"] == "console");
    records.map(|record| record["kind"].as_str().unwrap().into()).collect()
}

#[apply(user_only)]
fn the_terminal_is_a_real_one_and_outlasts_the_page(w: &Desk) {
    let Some(check) = checker(w) else { return };
    let server = Served::start(w, "");
    w.host(&format!("{check} '{}' entrance terminal", server.link)).ok();
    assert_eq!(kinds(w), ["terminal.open", "terminal.end", "terminal.open"]);
}

#[apply(user_only)]
fn a_person_previews_follows_the_log_and_reviews(w: &Desk) {
    let Some(check) = checker(w) else { return };
    w.write("../policy.toml", "[[rules]]\ntool = \"package_install\"\naction = \"deny\"\n");
    let mut server = Served::start(w, "--policy ../policy.toml");
    let (pid, link) = (server.job.pid(), &server.link);
    let mut person =
        w.start_host(&format!("SERVER_PID={pid} {check} '{link}' previews tunnel audit changes outage"));
    person.awaits("offline");
    server.job.finish().ok();
    let _next =
        w.start_host(&format!("exec aio-mcp serve --http {}", server.origin.trim_start_matches("http://")));
    person.finish().ok();
}

#[apply(user_only)]
fn a_person_watches_and_drives_the_agents_browser(w: &Desk) {
    let Some(check) = checker(w) else { return };
    let server = Served::start(w, "");
    w.host(&format!("{check} '{}' browser", server.link)).ok();
    assert_eq!(w.records("--denied")[0]["arguments"]["url"], "file:///etc/passwd");
    assert!(kinds(w).contains(&"browser.navigate".into()));
}

#[apply(user_only)]
fn the_editor_opens_in_a_frame(w: &Desk) {
    let Some((check, options)) = checker(w).zip(lend_editor(w)) else { return };
    let server = Served::start(w, &format!("-- {options}"));
    w.host(&format!("{check} '{}' editor", server.link)).ok();
}
