//! All in one: an agent downloads a table, processes it and edits the result, and a person reviews and applies that.
//!
//! The agent is the TypeScript SDK, which checks each result against its schema, so it uses every tool of the
//! browser and the editor. The person is a browser on the console.

use aio_tests::*;

use crate::client::{Desk, says};
use crate::console::{Served, reviewer};
use crate::editor::lend_editor;
use crate::sdks::clients::{Sdk, is_of_component};
use crate::sdks::lend_sdks;
use crate::site::{PORT, SITE};

const PAGE: &str = r#"<!doctype html><meta charset="utf-8"><title>Sales</title><h1>売上 Sales</h1>
<label>Team <input id="team"></label>
<label>Year <select id="year"><option>2025<option>2026</select></label>
<a href="sales.csv" download>Export</a>
<input type="file" onchange="if (confirm('Publish it?')) console.log('published', this.files[0].name)">"#;
const TABLE: &str = "region,amount\nnorth,10\nsouth,5\nnorth,32\n";
const TOTALS: &str = r#"awk -F, 'NR > 1 { sum[$1] += $2 } END { print "{\"north\": " sum["north"] ", \"south\": " sum["south"] ",}" }'"#;
const REPORT: &str = "{\"north\": 42, \"south\": 5}\n";

#[apply(user_only)]
fn on_the_host_image(w: &Desk) {
    let Some(options) = lend_editor(w) else { return };
    tell(w, &options);
}

#[apply(root_only)]
fn on_all_in_one(w: &Desk) {
    let Some(options) = w.all_in_one() else { return };
    tell(w, &options);
}

fn tell(w: &Desk, options: &str) {
    lend_sdks(w);
    let Some(person) = reviewer(w) else { return };
    w.write("site/index.html", PAGE);
    w.write("site/sales.csv", TABLE);
    let server = Served::start(w, &format!("-- {options}"));
    let Some(mut agent) = Sdk::start(w, "client.ts", "auto", &format!("{}/mcp", server.origin)) else {
        return;
    };

    let table = download(&mut agent);
    let ran = agent.call("shell_execute", json!({"command": format!("{TOTALS} {table} > report.json")}));
    assert_eq!(ran["exit_code"], 0, "{ran}");
    says(&agent.event("file.change")["data"], "report.json");
    edit(&mut agent, &table);
    publish(&mut agent);
    assert_eq!(agent.unused(is_of_component), [""; 0]);

    let context = agent.call("sandbox_context", json!({}));
    says(&context["browser"], SITE);
    says(&context["editor"], "report.json");
    assert_eq!(context["pending_changes"]["files"], 1, "{context}");
    w.host("test ! -e report.json").ok();
    w.host(&format!("{person} '{}'", server.link)).ok().shows(REPORT.trim_end());
    assert_eq!(w.host("cat report.json").stdout, REPORT);
    assert_eq!(agent.call("sandbox_changes", json!({}))["total"], 0);
    w.host("aio-mcp audit --verify; aio-mcp audit").ok().shows("event download").shows("event editor.save");
    assert_eq!(w.records("--denied"), [""; 0]);
}

/// Returns the file's path.
fn download(agent: &mut Sdk) -> String {
    let command = format!("python3 -m http.server -b 127.0.0.1 -d site {PORT}");
    agent.call("shell_execute", json!({"command": command, "background": true}));
    eventually("the site to listen", || {
        agent.call("sandbox_context", json!({}))["ports"]["listening"] == json!([PORT])
    });
    assert_eq!(agent.call("browser_navigate", json!({"url": SITE}))["title"], "Sales");
    assert_eq!(agent.event("page.load")["data"]["title"], "Sales");
    says(&agent.call("browser_snapshot", json!({})), "Export");
    says(&agent.call("browser_content", json!({})), "# 売上 Sales");
    agent.call("browser_fill", json!({"target": "#team", "value": "wes"}));
    agent.call("browser_press", json!({"target": "#team", "key": "t"}));
    agent.call("browser_select", json!({"target": "#year", "values": ["2026"]}));
    says(&agent.call("browser_evaluate", json!({"expression": "team.value + year.value"})), "west2026");
    agent.call("browser_hover", json!({"target": "a"}));
    agent.call("browser_click", json!({"target": "//a[text() = 'Export']"}));
    let saved = agent.event("download")["data"]["path"].as_str().unwrap().to_owned();
    assert_eq!(saved, "/sandbox/downloads/sales.csv");
    let again = agent.call("browser_download", json!({"url": "/sales.csv"}));
    assert_eq!(agent.call("file_read", json!({"path": again["path"]}))["content"], TABLE);
    saved
}

fn edit(agent: &mut Sdk, table: &str) {
    agent.call("vscode_open_file", json!({"path": table}));
    assert_eq!(agent.call("vscode_get_content", json!({}))["content"], TABLE);
    agent.call("vscode_run_command", json!({"command": "workbench.action.closeActiveEditor"}));
    agent.call("vscode_open_file", json!({"path": "report.json", "line": 1}));
    says(&agent.call("vscode_inspect", json!({"path": "report.json"})), "Trailing comma");
    agent.call("vscode_set_content", json!({"old": ",}", "new": "}"}));
    eventually("the file tools to know", || {
        agent.call("file_read", json!({"path": "report.json"}))["notes"].to_string().contains("unsaved")
    });
    agent.call("vscode_save_file", json!({}));
    says(&agent.event("editor.save")["data"]["path"], "report.json");
}

fn publish(agent: &mut Sdk) {
    agent.call("browser_upload", json!({"target": "[type=file]", "paths": ["report.json"]}));
    says(&agent.picture("browser_screenshot", json!({}))["text"], "Publish it?");
    agent.call("browser_dialog", json!({"accept": true}));
    eventually("the page to log it", || {
        agent.call("browser_logs", json!({})).to_string().contains("published report.json")
    });
    says(&agent.call("browser_tabs", json!({})), "Sales");
    agent.call("browser_cookies", json!({}));
    assert_eq!(agent.picture("browser_screenshot", json!({}))["type"], "image");
}
