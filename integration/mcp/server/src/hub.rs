//! The one way in for every call: its arguments are checked, the policy judges it, the log takes it, and it runs.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use aio_audit::Log;
use aio_rules::Policy;
use aio_sys::{Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::SetOnce;

use crate::args::ComponentArgs;
use crate::browser::Browser;
use crate::catalog::Served;
use crate::component::Component;
use crate::connections::Connections;
use crate::editor::Editor;
use crate::events::Events;
use crate::files::Files;
use crate::ids::Ids;
use crate::inside::{self, Inside};
use crate::policy::Watched;
use crate::protocol::links::Links;
use crate::sandbox::{Sandbox, Up};
use crate::shell::{Job, Shell};
use crate::tools::{self, Prepared, Tool, for_the_log};
use crate::{blocking, lock, say, spawn};

pub type Fields = Map<String, Value>;

pub struct Hub {
    pub sandbox: Sandbox,
    pub policy: Watched,
    pub shell: Shell,
    pub files: Files,
    pub catalog: Served,
    pub browser: Component<Browser>,
    pub editor: Component<Editor>,
    pub editor_work: Mutex<crate::editor::Work>,
    pub events: Events,
    pub inside: Inside,
    pub connections: Connections,
    pub links: Links,
    pub console_link: OnceLock<String>,
    /// The sandbox's first start.
    pub opened: SetOnce<Arc<Up>>,
    opening: tokio::sync::Mutex<()>,
    pub writes_through: bool,
    pub id: String,
    pub started: SystemTime,
    last_call: Mutex<Instant>,
    log: Log,
    tools: OnceLock<Vec<Tool>>,
    catalog_tools: OnceLock<Vec<rmcp::model::Tool>>,
}

/// One call, while it runs.
pub struct Call {
    pub ids: Ids,
    /// The server's address as an HTTP client has named it.
    pub origin: Option<String>,
    /// If a program in the sandbox has made it, the start of the sandbox that this runs in.
    pub inside: Option<SystemTime>,
    /// The definition of the catalogue that the user's own command asks for.
    pub wish: OnceLock<Value>,
    cancellation: SetOnce<()>,
    /// For its result.
    notes: Mutex<Vec<String>>,
    /// The job that it waits for, and whether that is its own.
    job: Mutex<Option<(Arc<Job>, bool)>>,
}

pub enum Failure {
    /// No such tool, or not with these arguments.
    Invalid(String),
    /// The text is for the model.
    Refused(String),
}

#[derive(Serialize)]
struct Record<'a, T> {
    event: &'a str,
    sandbox: &'a str,
    #[serde(flatten)]
    ids: Option<&'a Ids>,
    #[serde(flatten)]
    fields: T,
}

impl Call {
    pub fn new(ids: Ids, origin: Option<String>) -> Arc<Self> {
        Self::of(ids, origin, None)
    }

    pub fn from_inside(ids: Ids, since: SystemTime) -> Arc<Self> {
        Self::of(ids, None, Some(since))
    }

    fn of(ids: Ids, origin: Option<String>, inside: Option<SystemTime>) -> Arc<Self> {
        let (notes, job, wish) = Default::default();
        Arc::new(Self { ids, origin, inside, wish, cancellation: SetOnce::new(), notes, job })
    }

    /// Cancelling the call kills `job` from now on.
    pub fn adopt(&self, job: &Arc<Job>) {
        *lock(&self.job) = Some((job.clone(), true));
        if self.is_cancelled() {
            job.kill();
        }
    }

    /// Cancelling the call only ends its wait for `job`.
    pub fn watch(&self, job: &Arc<Job>) {
        *lock(&self.job) = Some((job.clone(), false));
    }

    pub fn job(&self) -> Option<Arc<Job>> {
        lock(&self.job).clone().map(|(job, _)| job)
    }

    pub fn cancel(&self) {
        let _ = self.cancellation.set(());
        match lock(&self.job).clone() {
            Some((job, true)) => job.kill(),
            Some((job, false)) => job.update(|_| ()),
            None => {}
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation.initialized()
    }

    pub async fn cancelled(&self) {
        self.cancellation.wait().await;
    }

    /// Adds to the result's `notes`, or to the error's text.
    pub fn note(&self, text: impl Into<String>) {
        lock(&self.notes).push(text.into());
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }
}

impl Hub {
    pub fn new(
        sandbox: Sandbox,
        policy: Watched,
        catalog: Served,
        writes_through: bool,
        limits: &ComponentArgs,
    ) -> Result<&'static Self> {
        let id = crate::ids::short();
        Ok(Box::leak(Box::new(Self {
            log: Log::open(&sandbox.caller.state)?,
            connections: Connections::new(&sandbox)?,
            sandbox,
            policy,
            catalog,
            shell: Shell::default(),
            files: Files::default(),
            browser: Component::new(limits.browser_memory, limits.idle_stop),
            editor: Component::new(limits.editor_memory, limits.idle_stop),
            editor_work: Mutex::default(),
            links: Links::default(),
            console_link: OnceLock::new(),
            opened: SetOnce::new(),
            opening: Default::default(),
            writes_through,
            events: Events::default(),
            inside: Inside::new(&id),
            id,
            started: SystemTime::now(),
            last_call: Instant::now().into(),
            tools: OnceLock::new(),
            catalog_tools: OnceLock::new(),
        })))
    }

    /// Starts the sandbox for the first time, unless that has succeeded already.
    pub async fn open(&'static self) -> Result<Arc<Up>> {
        let _turn = if self.opened.initialized() { None } else { Some(self.opening.lock().await) };
        if let Some(up) = self.opened.get() {
            return Ok(up.clone());
        }
        blocking(|| self.open_now()).await
    }

    fn open_now(&'static self) -> Result<Arc<Up>> {
        let up = self.sandbox.open()?;
        self.policy.check_outside(&up.description.writable)?;
        // Each job takes a few. The sandbox has kept the caller's limit.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let own = up.clone();
        tokio::task::spawn_blocking(move || self.inside.ensure(self, &own));
        self.files.start(self)?;
        spawn(|| self.shell.spares.keep_filled(self))?;
        spawn(|| self.connections.follow(self))?;
        spawn(|| self.events.files.follow(self))?;
        self.record_object("server", None, &json!({"message": "started", "pid": std::process::id()}));
        if up.description.workspace == "none" {
            self.sandbox.note("The sandbox has no project, so none of the user's files are here.");
        }
        let _ = self.opened.set(up.clone());
        Ok(up)
    }

    pub fn last_call(&self) -> Instant {
        *lock(&self.last_call)
    }

    pub fn tools(&self) -> &[Tool] {
        self.tools.get_or_init(tools::all)
    }

    /// Those of [`tools`](Self::tools), and then the catalogue's.
    pub fn listings(&self) -> impl Iterator<Item = &rmcp::model::Tool> {
        let offered = || self.catalog.definitions().map(tools::catalog::listing_of).collect();
        self.tools().iter().map(|tool| &tool.listing).chain(self.catalog_tools.get_or_init(offered))
    }

    pub fn policy(&self, insist: bool) -> Arc<Policy> {
        let (policy, news) = self.policy.refresh(insist);
        if let Some(message) = news {
            say(&message);
            self.record_object("policy", None, &json!({"message": message}));
        }
        policy
    }

    /// Adds to the audit log, without the secrets in `fields`.
    pub fn record(&self, event: &str, ids: Option<&Ids>, fields: &Fields) -> Result<()> {
        self.record_masked(event, ids, self.mask(|mask| mask.object(fields)))
    }

    pub fn record_object(&self, event: &str, ids: Option<&Ids>, fields: &Value) {
        let written = self.record_masked(event, ids, self.mask(|mask| mask.value(fields)));
        written.unwrap_or_else(say);
    }

    fn record_masked(&self, event: &str, ids: Option<&Ids>, fields: impl Serialize) -> Result<()> {
        self.log.write(&Record { event, sandbox: self.sandbox.name(), ids, fields })
    }

    fn mask<T>(&self, apply: impl FnOnce(&aio_audit::Mask) -> T) -> T {
        apply(&self.sandbox.mask.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub async fn call(
        &'static self,
        call: &Arc<Call>,
        name: &str,
        mut arguments: Fields,
    ) -> Result<Fields, Failure> {
        #[derive(Serialize)]
        struct Judged<'a> {
            tool: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            via: Option<&'a str>,
            verdict: &'a str,
            rule: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            reason: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            definition: Option<Value>,
            arguments: Value,
        }
        #[derive(Serialize)]
        struct Ended<'a> {
            tool: &'a str,
            duration_ms: f64,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            cancelled: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            result: Option<Value>,
        }
        // Until then, the secrets are unknown.
        let first = self.open().await.map_err(|error| {
            self.record_object("server", Some(&call.ids), &json!({"message": error.to_string()}));
            Failure::Refused(format!("The sandbox could not start, which only the user can mend: {error}"))
        })?;
        let (started, up) = (Instant::now(), self.sandbox.known().unwrap_or(first));
        tools::resolve_address(self, name, &mut arguments);
        let offer = self.catalog.offer(name, call.wish.get());
        let admitted = offer.map(|offer| self.catalog.admit(self, offer));
        let definition = admitted.iter().flatten().next().map(|admitted| admitted.approved.facts());
        let (tool, shown) = self.mask(|mask| (mask.text(name), mask.object(&for_the_log(name, &arguments))));
        let write_verdict = |verdict, rule, reason: Option<&str>| {
            let reason = reason.map(|reason| self.mask(|mask| mask.text(reason)));
            let judged = Judged {
                tool: &tool,
                via: call.inside.map(|_| "socket"),
                verdict,
                rule,
                reason,
                definition,
                arguments: shown,
            };
            self.record_masked("call", Some(&call.ids), judged)
                .map_err(|error| Failure::Refused(error.to_string()))
        };
        let found = self.tools().iter().find(|tool| tool.listing.name == name);
        if (found.is_some() || admitted.is_some()) && call.inside.is_some() && !inside::is_offered(name) {
            let why = format!("Refused: a program in the sandbox cannot call {name}.");
            return write_verdict("denied", Some("socket"), Some(&why)).and(Err(Failure::Refused(why)));
        }
        self.sandbox.check_start(call.inside).map_err(|error| Failure::Refused(error.to_string()))?;
        let checked = admitted
            .map(|admitted| admitted.and_then(|it| it.check(self, &up.description.workspace).map(|()| it)));
        let prepared = match (checked, found) {
            (Some(Ok(admitted)), _) => tools::catalog::prepare(self, call, admitted, &arguments),
            (Some(Err(error)), _) => {
                let why = format!("Refused: {error}. Only the user can change that, outside the sandbox.");
                return write_verdict("denied", Some("catalog"), Some(&why)).and(Err(Failure::Refused(why)));
            }
            (None, Some(tool)) => (tool.prepare)(self, call, &arguments).map(|work| Prepared {
                work,
                may_write: tool.may_write(),
                command_line: None,
            }),
            (None, None) if call.inside.is_some() => {
                Err(tools::unknown(self.tools().iter().map(|tool| &tool.listing), &tool))
            }
            (None, None) => Err(tools::unknown(self.listings(), &tool)),
        };
        let Prepared { work, may_write, command_line } = match prepared {
            Ok(prepared) => prepared,
            Err(why) => return write_verdict("invalid", None, Some(&why)).and(Err(Failure::Invalid(why))),
        };
        arguments.extend(command_line.map(|line| ("command_line".into(), line.into())));
        let verdict = self.judge(&up, name, arguments);
        if !verdict.allowed {
            write_verdict("denied", Some(&verdict.rule), Some(&verdict.reason))?;
            return Err(Failure::Refused(verdict.reason));
        }
        write_verdict("allowed", Some(&verdict.rule), None)?;

        may_write.then(|| self.events.files.begin(&call.ids));
        let outcome = self.with_notes(call, work.await);
        if may_write {
            self.events.files.end(self, name, &call.ids, outcome.as_ref().ok());
        }
        *lock(&self.last_call) = Instant::now();
        *lock(&call.job) = None;
        let ended = self.mask(|mask| Ended {
            tool: &tool,
            duration_ms: started.elapsed().as_micros() as f64 / 1000.0,
            cancelled: call.is_cancelled(),
            error: outcome.as_ref().err().map(|why| mask.text(why)),
            result: outcome.as_ref().ok().map(|fields| mask.object(&for_the_log(name, fields))),
        });
        self.record_masked("result", Some(&call.ids), ended).unwrap_or_else(say);
        outcome.map_err(Failure::Refused)
    }

    /// For work that amounts to a call of another tool, as saving in the editor does to `file_write`. Whatever
    /// denies that call denies this work too, as far as [`Policy::judge_work`] says. A refusal is logged.
    pub fn permit(&self, ids: &Ids, tool: &str, arguments: Value) -> Result<()> {
        let (Some(up), Some(fields)) = (self.sandbox.known(), arguments.as_object()) else {
            return Err(Error::new("the sandbox has not started"));
        };
        let (cwd, home) = (&self.shell.cwd(&up), &up.description.home);
        let project = up.description.project.last().map(Path::new);
        let verdict =
            self.policy(false).judge_work(&aio_rules::Call { tool, arguments: fields, cwd, home, project });
        if verdict.allowed {
            return Ok(());
        }
        let (rule, reason) = (verdict.rule, verdict.reason);
        let record = json!({"tool": tool, "verdict": "denied", "rule": rule, "reason": reason, "arguments": arguments});
        self.record_object("call", Some(ids), &record);
        Err(Error::new(reason))
    }

    /// Whoever may not call `sandbox_context` may not subscribe to what it shows.
    pub fn judge_events(&self) -> aio_rules::Verdict {
        let (arguments, root) = (&Fields::new(), Path::new("/"));
        self.policy(false).judge(&aio_rules::Call {
            tool: "sandbox_context",
            arguments,
            cwd: root,
            home: root,
            project: None,
        })
    }

    pub fn judge(&self, up: &Up, tool: &str, mut arguments: Fields) -> aio_rules::Verdict {
        let job = arguments.get("job").and_then(Value::as_u64).filter(|_| tool == "shell_input");
        if let Some(job) = job.and_then(|id| self.shell.job(id).ok()) {
            arguments.insert("job_command".into(), job.command.clone().into());
        }
        let (cwd, home) = (&self.shell.cwd(up), &up.description.home);
        let project = up.description.project.last().map(Path::new);
        self.policy(false).judge(&aio_rules::Call { tool, arguments: &arguments, cwd, home, project })
    }

    fn with_notes(&self, call: &Call, outcome: Result<Fields, Error>) -> Result<Fields, String> {
        let mut notes = if call.inside.is_some() { Vec::new() } else { self.sandbox.take_notes() };
        notes.append(&mut lock(&call.notes));
        let mut fields =
            outcome.map_err(|error| [notes.as_slice(), &[error.to_string()]].concat().join("\n"))?;
        if !notes.is_empty()
            && let Value::Array(all) = fields.entry("notes").or_insert(json!([]))
        {
            all.splice(..0, notes.into_iter().map(Value::from));
        }
        Ok(fields)
    }
}
