//! The browser and the editor: the first page beside a bare launch, later actions beside Playwright, and memory.

mod actions;
mod bare;
mod census;

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use census::Census;
use serde_json::json;

use super::mcp::Client;
use crate::bench::Bench;
use crate::figure::Figure;
use crate::job::Job;
use crate::race::{Contender, race};
use crate::tools::{SYSTEM_PATH, system_program};
use crate::{fixtures, report, scratch};

const LAUNCH_ROUNDS: usize = 20;
const EDITOR_ROUNDS: usize = 3;
const LAUNCH_TARGET: f64 = 1.2;
/// In the order that aio-mcp looks for them.
const BROWSERS: [&str; 3] = ["chromium-headless-shell", "chromium", "chromium-browser"];
/// For the kernel to finish with the last contender's processes.
const REST: Duration = Duration::from_millis(300);

struct Stage<'a> {
    bench: &'a Bench<'a>,
    browser: PathBuf,
    project: PathBuf,
    /// It is removed afterwards.
    folder: PathBuf,
    serve: Job,
    /// The site has the same one on the host and in each sandbox.
    port: u16,
}

pub fn run(bench: &Bench) -> Result<()> {
    let Some(browser) = BROWSERS.iter().find_map(|name| system_program(name).ok()) else {
        return report::paragraph("The browser is left out: install chromium-headless-shell.");
    };
    let (project, folder) = (fixtures::site_project(bench)?, bench.account.folder.join("browser"));
    scratch::remove_tree(&folder)?;
    scratch::create_folder(&folder)?;
    let serve = bench.account.job(&bench.tools.aio_mcp, &project).env("AIO_HOME", folder.join("state"));
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let stage = Stage { bench, browser, project, folder, serve: serve.args(["serve"]), port };
    stage.measure().and(scratch::remove_tree(&stage.folder))
}

impl Stage<'_> {
    fn measure(&self) -> Result<()> {
        let site = self.bench.account.job(&self.bench.tools.busybox, &self.project);
        let site = site.args(["httpd", "-f", "-p", &format!("127.0.0.1:{}", self.port)]);
        let mut site = site.start()?;
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            if !site.is_alive() {
                return site.finish();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let flags = self.memory()?;
        self.first_page(&flags)?;
        match self.playwright()? {
            Some(playwright) => actions::run(self, &playwright)?,
            None => report::paragraph("Later actions are left out: --sdks names no folder with Playwright.")?,
        }
        match &self.bench.tools.editor {
            Some(editor) => self.editor(&self.within_reach(editor)?),
            None => report::paragraph("The editor is left out: --editor names no folder with code-server."),
        }
    }

    fn url(&self, page: &str) -> String {
        format!("http://127.0.0.1:{}/{page}", self.port)
    }

    /// A new server, whose sandbox serves the site.
    fn connect(&self) -> Result<Client<'_>> {
        let (mut client, busybox) = (Client::connect(&self.serve)?, self.bench.tools.busybox.display());
        let command = format!("exec {busybox} httpd -f -p 127.0.0.1:{}", self.port);
        client.call("shell_execute", &json!({"command": command, "background": true}))?;
        client.execute(&format!("until (: </dev/tcp/127.0.0.1/{}); do sleep 0.01; done", self.port))?;
        Ok(client)
    }

    fn visit(&self, client: &mut Client, page: &str) -> Result<Duration> {
        let (elapsed, _) = client.call("browser_navigate", &json!({"url": self.url(page)}))?;
        let expression = "`${document.title} is ${document.readyState}`";
        let (_, state) =
            client.call("browser_evaluate", &json!({"expression": expression, "timeout": 60}))?;
        ensure!(state.to_string().contains("Orders is complete"), "{page} has not loaded: {state}");
        Ok(elapsed)
    }

    /// Returns the flags that the browser runs with.
    fn memory(&self) -> Result<Vec<String>> {
        let mut client = self.connect()?;
        client.call("file_read", &json!({"path": "notes.txt"}))?;
        client.call("sandbox_context", &json!({}))?;
        let unused = Census::take(self.bench, &mut client)?;
        self.bench.record(unused.count("With shell and file calls only").at_most(0.0));
        let mut flags = None;
        for (name, page) in
            [("The browser's memory, on a form", "form.html"), ("On 10,000 rows", "rows.html")]
        {
            self.visit(&mut client, page)?;
            let census = Census::take(self.bench, &mut client)?;
            self.bench.record(census.memory(name));
            flags = census.browser_flags();
        }
        flags.context("cannot find the browser among the sandbox's processes")
    }

    fn first_page(&self, flags: &[String]) -> Result<()> {
        let contenders = [
            Contender::timed_by("A bare launch on the host", || {
                std::thread::sleep(REST);
                bare::launch(self, flags, &self.url("form.html"))
            }),
            Contender::timed_by("The first `browser_navigate`", || {
                let mut client = self.connect()?;
                std::thread::sleep(REST);
                self.visit(&mut client, "form.html")
            }),
        ];
        let timings = race(&contenders, self.bench.rounds_or(LAUNCH_ROUNDS))?;
        self.bench.compare("a bare launch", &timings, &[Some(LAUNCH_TARGET)]);
        Ok(())
    }

    fn playwright(&self) -> Result<Option<Job>> {
        let Some(sdks) = &self.bench.tools.sdks else { return Ok(None) };
        let (package, node) = (sdks.join("node_modules/playwright-core"), sdks.join("node"));
        let [has_package, has_node] =
            self.bench.account.observe(|| [&package, &node].map(|path| path.exists()))?;
        if !has_package {
            return Ok(None);
        }
        let node =
            if has_node { self.within_reach(&node)?.join("bin/node") } else { system_program("node")? };
        scratch::create_folder(&self.folder.join("node_modules"))?;
        symlink(self.within_reach(&package)?, self.folder.join("node_modules/playwright-core"))?;
        fs::write(self.folder.join("playwright.mjs"), include_str!("../../../data/playwright.mjs"))?;
        Ok(Some(self.bench.account.job(node, &self.folder).args(["playwright.mjs"]).args([&self.browser])))
    }

    fn editor(&self, editor: &Path) -> Result<()> {
        let path = format!("PATH={SYSTEM_PATH}:/sandbox/bin:{}/bin", editor.display());
        let serve = self.serve.clone().args(["--", "--env", &path, "--mount"]).args([editor]);
        let open = |client: &mut Client| {
            let began = Instant::now();
            client.call("vscode_open_file", &json!({"path": "notes.txt"}))?;
            let elapsed = began.elapsed();
            let (_, shown) = client.call("vscode_get_content", &json!({}))?;
            ensure!(shown.to_string().contains("Opened in the editor"), "the editor shows {shown}");
            Ok(elapsed)
        };
        let first =
            Contender::timed_by("The first `vscode_open_file`", || open(&mut Client::connect(&serve)?));
        let timings = race(&[first], self.bench.rounds_or(EDITOR_ROUNDS).min(10))?;
        self.bench.record(Figure::of(&timings[0]));

        let mut client = Client::connect(&serve)?;
        open(&mut client)?;
        self.bench
            .record(Census::take(self.bench, &mut client)?.memory("The editor's memory, with one file open"));
        Ok(())
    }

    /// The folder itself, or a copy where the way to it is closed to the account.
    fn within_reach(&self, folder: &Path) -> Result<PathBuf> {
        if fs::read_dir(folder).is_ok() {
            return Ok(folder.into());
        }
        let copy = self.folder.join(folder.file_name().unwrap_or_default());
        let owner = format!("--reference={}", self.folder.display());
        let steps = [
            Job::new(system_program("cp")?).args(["-a"]).args([folder, &copy]),
            Job::new(system_program("chown")?).args(["-hR", &owner]).args([&copy]),
        ];
        self.bench.account.observe(|| steps.iter().try_for_each(|step| step.run().map(drop)))??;
        rustix::fs::syncfs(fs::File::open(&copy)?)?;
        Ok(copy)
    }
}
