//! aio-mcp over standard input and output: its start, a command beside bash, file calls, and its memory.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::ChildStdout;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::job::{Job, Running};
use crate::race::{Contender, race};
use crate::tools::system_program;
use crate::{fixtures, scratch};

const START_ROUNDS: usize = 40;
const SHELL_ROUNDS: usize = 300;
const FILE_ROUNDS: usize = 5;
const READY_TARGET_MS: f64 = 30.0;
const SHELL_TARGET: f64 = 2.0;
const RATE_TARGET: f64 = 12_000.0;
const MEMORY_TARGET_MIB: f64 = 15.0;
const IN_A_ROW: u32 = 100;
const PIPELINED: usize = 10_000;
/// An agent thinks between two commands.
const THOUGHT: Duration = Duration::from_millis(10);
const POLICY: &str = r#"
[[rules]]
action = "deny"
tool = "file_*"
when.path.glob = ".env*"
"#;

pub struct Client<'a> {
    pub server: Running<'a>,
    answers: BufReader<ChildStdout>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let (project, state) = (fixtures::small_project(bench, 0)?, bench.account.folder.join("mcp"));
    let policy = bench.account.folder.join("policy.toml");
    fs::write(&policy, POLICY)?;
    let serve = bench.account.job(&bench.tools.aio_mcp, &project).env("AIO_HOME", &state);
    let serve = serve.args(["serve", "--policy"]).args([&policy]);
    let bash = bench.account.job(system_program("bash")?, &project).args(["-c", "true"]);
    let measured = start(bench, &serve)
        .and_then(|()| shell(bench, &serve, &bash))
        .and_then(|()| files(bench, &serve))
        .and_then(|()| memory(bench, &serve));
    measured.and(scratch::remove_tree(&state))
}

fn request(id: usize, method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string() + "\n"
}

fn is_notification(line: &str) -> bool {
    !line.contains(r#""result":"#) && line.contains(r#""method":"notifications/"#)
}

impl<'a> Client<'a> {
    /// Returns once the server has listed its tools.
    pub fn connect(serve: &'a Job) -> Result<Self> {
        let mut server = serve.start()?;
        let answers = BufReader::new(server.child.stdout.take().context("standard output is not a pipe")?);
        let mut client = Self { server, answers };
        let info = json!({"name": "aio-bench", "version": "1"});
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
        client.exchange(&[request(0, "initialize", &hello)])?;
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        client.exchange(&[format!("{initialized}\n{}", request(0, "tools/list", &json!({})))])?;
        Ok(client)
    }

    /// Sends all without waiting for any answer, and expects as many good ones. Returns the time and the last.
    fn exchange(&mut self, requests: &[String]) -> Result<(Duration, String)> {
        let input = self.server.child.stdin.as_mut().context("standard input is closed")?;
        let mut send = || {
            let mut input = BufWriter::new(&mut *input);
            requests.iter().try_for_each(|line| input.write_all(line.as_bytes())).and_then(|()| input.flush())
        };
        let (began, mut line) = (Instant::now(), String::new());
        let mut receive = || {
            let mut first_bad = None;
            for _ in requests {
                line.clear();
                while self.answers.read_line(&mut line)? > 0 && is_notification(&line) {
                    line.clear();
                }
                if !line.contains(r#""result":"#) || line.contains(r#""isError":true"#) {
                    first_bad.get_or_insert_with(|| line.clone());
                }
            }
            first_bad.map_or(Ok(()), |line| Err(anyhow::anyhow!("aio-mcp answered {line:?}")))
        };
        match requests {
            [_] => send().map_err(Into::into).and_then(|()| receive())?,
            _ => std::thread::scope(|scope| {
                scope.spawn(send);
                receive()
            })?,
        }
        Ok((began.elapsed(), line))
    }

    pub fn execute(&mut self, command: &str) -> Result<Duration> {
        let call = json!({"name": "shell_execute", "arguments": {"command": command}});
        let (elapsed, answer) = self.exchange(&[request(0, "tools/call", &call)])?;
        ensure!(answer.contains(r#""exit_code":0"#), "{command} failed: {answer}");
        Ok(elapsed)
    }

    /// Returns the time until the answer has been read, and its result.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> Result<(Duration, Value)> {
        let call = json!({"name": tool, "arguments": arguments});
        let (elapsed, answer) = self.exchange(&[request(0, "tools/call", &call)])?;
        Ok((elapsed, answer.parse::<Value>()?["result"].take()))
    }

    fn pipeline(&mut self, tool: &str, arguments: impl Fn(usize) -> Value) -> Result<Duration> {
        let call = |id| request(id, "tools/call", &json!({"name": tool, "arguments": arguments(id)}));
        Ok(self.exchange(&Vec::from_iter((0..PIPELINED).map(call)))?.0)
    }

    fn rss_kib(&self) -> Result<u64> {
        std::thread::sleep(Duration::from_millis(500));
        let status = fs::read_to_string(format!("/proc/{}/status", self.server.child.id()))?;
        let kib = |line: &str| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok();
        status.lines().find_map(kib).context("the server has ended")
    }
}

impl Drop for Client<'_> {
    /// A server that is killed leaves its sandbox running.
    fn drop(&mut self) {
        drop(self.server.child.stdin.take());
        let _ = self.server.child.wait();
    }
}

fn start(bench: &Bench, serve: &Job) -> Result<()> {
    let until = |command: Option<&'static str>| {
        move || {
            let began = Instant::now();
            let mut client = Client::connect(serve)?;
            command.map(|command| client.execute(command)).transpose()?;
            Ok(began.elapsed())
        }
    };
    let contenders = [
        Contender::timed_by("From the spawn to the list of tools", until(None)),
        Contender::timed_by("To the result of the first command", until(Some("true"))),
    ];
    let timings = race(&contenders, bench.rounds_or(START_ROUNDS))?;
    bench.record(Figure::of(&timings[0]).at_most(READY_TARGET_MS));
    bench.record(Figure::of(&timings[1]));
    Ok(())
}

fn shell(bench: &Bench, serve: &Job, bash: &Job) -> Result<()> {
    let client = RefCell::new(Client::connect(serve)?);
    let ways: [&dyn Fn() -> Result<Duration>; 2] = [&|| bash.run(), &|| client.borrow_mut().execute("true")];
    let rounds = bench.rounds_or(SHELL_ROUNDS);
    for (name, calls) in [("`shell_execute` of `true`", 1), ("Each of 100 commands in a row", IN_A_ROW)] {
        let contenders = ways.map(|once| {
            Contender::timed_by(name, move || {
                std::thread::sleep(THOUGHT);
                Ok((0..calls).map(|_| once()).sum::<Result<Duration>>()? / calls)
            })
        });
        let timings = race(&contenders, if calls == 1 { rounds } else { rounds.div_ceil(20) })?;
        bench.compare("`bash -c`", &timings, &[Some(SHELL_TARGET)]);
    }
    Ok(())
}

fn small_read(id: usize) -> Value {
    json!({"path": format!("small-{}.txt", id % 10)})
}

fn small_write(id: usize) -> Value {
    json!({"path": format!("small-{}.txt", id % 10), "content": format!("{id:0100}\n")})
}

fn files(bench: &Bench, serve: &Job) -> Result<()> {
    let client = RefCell::new(Client::connect(serve)?);
    client.borrow_mut().pipeline("file_write", small_write)?;
    let [staged, replaced] = ["staged", "replaced"].map(|name| bench.account.folder.join(name));
    let natively = || {
        let began = Instant::now();
        (0..PIPELINED).try_for_each(|_| fs::write(&staged, [0; 100]).and(fs::rename(&staged, &replaced)))?;
        Ok(began.elapsed())
    };
    let contenders = [
        Contender::timed_by("`file_read`", || client.borrow_mut().pipeline("file_read", small_read)),
        Contender::timed_by("`file_write`", || client.borrow_mut().pipeline("file_write", small_write)),
        Contender::timed_by("A write and a rename, with no sandbox or server", natively),
    ];
    let timings = race(&contenders, bench.rounds_or(FILE_ROUNDS).min(20))?;
    for (timing, has_target) in timings.into_iter().zip([true, true, false]) {
        let figure = Figure::new(&timing.name, PIPELINED as f64 / timing.samples.median() * 1e3, "/s");
        bench.record(if has_target { figure.at_least(RATE_TARGET) } else { figure });
    }
    Ok(())
}

fn memory(bench: &Bench, serve: &Job) -> Result<()> {
    let mut client = Client::connect(serve)?;
    let reads =
        |client: &mut Client| (0..10).try_for_each(|_| client.pipeline("file_read", small_read).map(drop));
    type Step<'a> = &'a dyn Fn(&mut Client) -> Result<()>;
    let steps: [(&str, Step); 5] = [
        ("The server's memory after one command", &|client| client.execute("true").map(drop)),
        ("After 100,000 file calls", &reads),
        ("After 100,000 more", &reads),
        ("After 2,000 commands", &|client| (0..2000).try_for_each(|_| client.execute("echo x").map(drop))),
        ("After a command that prints 10 GB", &|client| client.execute("head -c 10GB /dev/zero").map(drop)),
    ];
    for (name, step) in steps {
        let kib = step(&mut client).and_then(|()| client.rss_kib())?;
        bench.record(Figure::new(name, kib as f64 / 1024.0, "MiB").at_most(MEMORY_TARGET_MIB));
    }
    Ok(())
}
