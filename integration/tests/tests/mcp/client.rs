//! A world that has `aio-mcp`, and the least client that can talk to it.

use std::ops::Deref;

use aio_tests::*;
use serde_json::Value;

pub struct Desk(World);

pub struct Client {
    pub job: Job,
    last_id: u64,
    /// Messages that nobody has asked for yet.
    pub unread: Vec<Value>,
}

impl From<Account> for Desk {
    fn from(account: Account) -> Self {
        let world = World::from(account);
        world.copy_program("aio-mcp");
        Self(world)
    }
}

impl Deref for Desk {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Desk {
    /// Starts `aio-mcp serve`, and says nothing to it.
    pub fn connect(&self, arguments: &str) -> Client {
        Client::of(self.start_host(&format!("exec aio-mcp serve {arguments}")))
    }

    pub fn serve(&self, arguments: &str) -> Client {
        let mut client = self.connect(arguments);
        client.initialize("2025-11-25");
        client
    }

    pub fn records(&self, flags: &str) -> Vec<Value> {
        self.host(&format!("aio-mcp audit --json {flags}"))
            .ok()
            .stdout
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    }
}

impl Client {
    pub fn of(job: Job) -> Self {
        Self { job, last_id: 0, unread: Vec::new() }
    }

    pub fn initialize(&mut self, version: &str) -> Value {
        let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let answer = self.request("initialize", params);
        self.notify("initialized", json!({}));
        answer
    }

    pub fn notify(&mut self, name: &str, params: Value) {
        self.job.send(
            json!({"jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params})
                .to_string()
                + "\n",
        );
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.job.send(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string()
                + "\n",
        );
        self.last_id
    }

    #[track_caller]
    pub fn receive(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.unread.iter().position(&is_it) {
                return self.unread.remove(at);
            }
            self.unread.push(self.job.line().parse().unwrap());
        }
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.receive(|message| message["id"] == id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The structured content of a call that must succeed.
    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let answer = self.receive(|message| message["id"] == id);
        assert!(
            answer["result"]["structuredContent"].is_object() && answer["result"]["isError"] != true,
            "{answer}"
        );
        answer["result"]["structuredContent"].clone()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.result(id)
    }

    /// Expects a result that is an error, and that says `why`.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value, why: &str) {
        let answer = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(answer["result"]["isError"], true, "{answer}");
        says(&answer["result"]["content"][0]["text"], why);
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Value {
        self.call("shell_execute", json!({"command": command}))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn output(&mut self, command: &str) -> String {
        let result = self.run(command);
        assert_eq!(result["exit_code"], 0, "{result}");
        result["stdout"].as_str().unwrap().trim_end().into()
    }

    /// Reads a job's output until it has `text`.
    #[track_caller]
    pub fn awaits(&mut self, started: &Value, text: &str) {
        let mut seen = started["stdout"].as_str().unwrap().to_owned();
        eventually(text, || {
            seen += self.call("shell_output", json!({"job": started["job"], "wait": 0.2}))["stdout"]
                .as_str()
                .unwrap();
            seen.contains(text)
        });
    }
}

#[track_caller]
pub fn says(value: &Value, text: &str) {
    let whole = value.as_str().map_or_else(|| value.to_string(), Into::into);
    assert!(whole.contains(text), "expected {text:?} in {whole}");
}
