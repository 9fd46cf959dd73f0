//! The CDP endpoint, as Playwright, Puppeteer and a bare WebSocket see it.

mod clients;
mod guard;
mod sharing;

use aio_tests::*;
use serde_json::Value;

use crate::client::{Desk, says};
use crate::sdks::{command_for, lend_sdks};
use crate::site::{PORT, SITE};

const FORM: &str = r#"<title>Form</title><input id=name><input id=upload type=file>
<button onclick="document.title = 'Sent ' + document.querySelector('#name').value">Send</button>
<a id=table href=table.csv download>Table</a>"#;

/// A server over HTTP, whose sandbox has a site.
struct Server<'a> {
    w: &'a Desk,
    origin: String,
    driver: String,
    _job: Job,
}

/// A Node.js process, which runs what it is given. `sdks/cdp.ts` has the names that it can use.
struct Driver(Job);

impl<'a> Server<'a> {
    fn start(w: &'a Desk, flags: &str) -> Option<Self> {
        if w.host("command -v chromium-headless-shell").code != 0 {
            skip("it needs chromium-headless-shell");
            return None;
        }
        lend_sdks(w);
        let driver = command_for(w, "integration/tests/sdks/cdp.ts")?;
        w.set_env("AIO_MCP_TOKEN", w.marker());
        let mut job = w.start_host(&format!("exec aio-mcp serve --http 0 {flags} 2>&1"));
        let origin = job.awaits("listening on ").line().strip_suffix("/mcp").unwrap().to_owned();
        // A call that finds no server would start its own.
        w.host(&format!("curl -fs --retry 60 --retry-delay 1 {origin}/readyz")).ok();
        let server = Self { w, origin, driver, _job: job };
        let pages = [("form.html", FORM), ("other.html", "<title>Other</title>"), ("table.csv", "a,b\n")];
        for (name, content) in pages {
            server.call("file_write", json!({"path": format!("/tmp/site/{name}"), "content": content}));
        }
        let command = format!("exec python3 -m http.server -b 127.0.0.1 -d /tmp/site {PORT}");
        server.call("shell_execute", json!({"command": command, "background": true}));
        eventually("the site answers", || {
            server.run(&format!(": </dev/tcp/127.0.0.1/{PORT} && echo up")) == "up"
        });
        Some(server)
    }

    fn driver(&self) -> Driver {
        Driver(self.w.start_host(&format!("exec {} {}", self.driver, self.origin)))
    }

    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        self.w.write("../arguments", arguments.to_string());
        self.w.host(&format!("aio-mcp call {tool} - <../arguments")).ok().json()
    }

    #[track_caller]
    fn run(&self, command: &str) -> String {
        self.call("shell_execute", json!({"command": command}))["stdout"].as_str().unwrap().trim_end().into()
    }

    #[track_caller]
    fn visit(&self, page: &str) -> Value {
        self.call("browser_navigate", json!({"url": format!("{SITE}/{page}")}))
    }

    #[track_caller]
    fn evaluate(&self, expression: &str) -> Value {
        self.call("browser_evaluate", json!({"expression": expression}))
    }

    #[track_caller]
    fn awaits_downloads(&self, count: usize) {
        let whole = vec!["a,b"; count].join("\n");
        eventually(&format!("{count} downloads"), || self.run("cat /sandbox/downloads/table*.csv") == whole);
    }

    /// Waits for the record of a connection's end that says `how`.
    #[track_caller]
    fn awaits_end(&self, how: &str) -> Value {
        let is_it = |record: &Value| {
            record["event"] == "result" && record["tool"] == "browser_cdp" && record.to_string().contains(how)
        };
        let mut found = None;
        eventually(how, || {
            found = self.w.records("").into_iter().find(is_it);
            found.is_some()
        });
        found.unwrap()
    }
}

impl Driver {
    #[track_caller]
    fn attempt(&mut self, code: &str) -> Value {
        self.0.send(format!("{}\n", json!(code.replace("SITE", SITE)))).line().parse().unwrap()
    }

    #[track_caller]
    fn run(&mut self, code: &str) -> Value {
        let answer = self.attempt(code);
        answer.get("value").unwrap_or_else(|| panic!("{answer}")).clone()
    }

    #[track_caller]
    fn fails(&mut self, code: &str, why: &str) {
        let answer = self.attempt(code);
        says(answer.get("error").unwrap_or_else(|| panic!("{code} gave {answer}")), why);
    }

    /// Connects a bare client as `kept.NAME`, whose `page` sends a command to the tab that shows the form.
    #[track_caller]
    fn attach(&mut self, name: &str) {
        self.run(&format!(
            "const client = kept.{name} = await bare();
            const {{ targetInfos }} = await client.send('Target.getTargets');
            client.tab = targetInfos.find(({{ url }}) => url.endsWith('form.html')).targetId;
            const attached = await client.send('Target.attachToTarget', {{ targetId: client.tab, flatten: true }});
            client.session = attached.sessionId;
            client.page = (method, params) => client.send(method, params, client.session);"
        ));
    }
}
