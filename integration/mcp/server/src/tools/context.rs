//! `sandbox_context`: the sandbox's state, at a glance.

use std::collections::BTreeSet;
use std::sync::Arc;

use aio_sandbox::named::Description;
use aio_sys::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sandbox::count_changes;
use super::{Effect, OwnTool, fields_of};
use crate::events::Event;
use crate::hub::{Call, Fields, Hub};
use crate::shell::Job;
use crate::{blocking, browser, component, editor};

const JOBS_SHOWN: usize = 40;
const EVENTS_SHOWN: usize = 10;
const EVENT_BYTES: usize = 250;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Context {}

#[derive(Serialize, JsonSchema)]
pub struct State {
    sandbox: String,
    cwd: String,
    project: Option<String>,
    /// review: writes to the project wait for the user; write: they reach the host at once; read; or none.
    workspace: String,
    /// The names of those that commands have exported.
    variables: Vec<String>,
    jobs: Vec<JobState>,
    ports: Ports,
    limits: Limits,
    network: Network,
    pending_changes: Pending,
    checkpoints: Vec<String>,
    policy: Fields,
    browser: Component<browser::Summary>,
    editor: Component<editor::Summary>,
    /// The latest page loads, downloads, file changes, job exits and editor saves, the oldest first.
    events: Vec<RecentEvent>,
}

#[derive(Serialize, JsonSchema)]
struct JobState {
    job: u64,
    command: String,
    running: bool,
    exit_code: Option<i32>,
    unread_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Ports {
    listening: BTreeSet<u16>,
    /// As HOST_ADDRESS->PORT.
    published: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Limits {
    memory_bytes: Option<u64>,
    cpus: Option<f64>,
    processes: Option<u64>,
    timeout_seconds: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Network {
    /// none; restricted, which reaches only `allow`; bridge; or host.
    mode: String,
    allow: Vec<String>,
    host_ports: Vec<u16>,
}

#[derive(Serialize, JsonSchema)]
struct Pending {
    files: usize,
    conflicts: usize,
}

#[derive(Serialize, JsonSchema)]
struct Component<T> {
    #[serde(flatten)]
    state: component::State,
    #[serde(flatten)]
    summary: Option<T>,
}

#[derive(Serialize, JsonSchema)]
struct RecentEvent {
    kind: &'static str,
    time: String,
    context_id: String,
    trace_id: String,
    /// An object, or the start of a long one as text.
    data: Value,
}

impl RecentEvent {
    fn of(event: &Event) -> Self {
        let text = event.data.to_string();
        let is_long = text.len() > EVENT_BYTES;
        Self {
            kind: event.kind.name(),
            time: event.time.clone(),
            context_id: event.ids.context_id.clone(),
            trace_id: event.ids.trace_id.clone(),
            data: if is_long {
                text[..text.floor_char_boundary(EVENT_BYTES)].into()
            } else {
                event.data.clone()
            },
        }
    }
}

/// Those of the sandbox's own servers: neither the editor's, nor any of the host's.
pub fn listening_ports(hub: &Hub, about: &Description) -> Result<BTreeSet<u16>> {
    const LISTEN: &str = "0A";
    if about.net == "host" {
        return Ok(BTreeSet::new());
    }
    let mut others = Vec::from_iter(hub.sandbox.named.settings()?.reach.host_ports.iter().map(|port| port.0));
    others.extend(hub.editor.peek().map(|editor| editor.server.port));
    let tables = ["tcp", "tcp6"].map(|table| {
        std::fs::read_to_string(format!("/proc/{}/net/{table}", about.init)).unwrap_or_default()
    });
    let port = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace().take(4));
        let [_, local, _, LISTEN] = fields[..] else { return None };
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok()
    };
    Ok(tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(port)
        .filter(|port| !others.contains(port))
        .collect())
}

impl OwnTool for Context {
    const NAME: &str = "sandbox_context";
    const TITLE: &str = "Show the sandbox's state";
    const DESCRIPTION: &str = "Show the sandbox's state: working directory, jobs, ports, limits, what the network and the \
        policy allow, pending changes, checkpoints, the browser's tabs, the editor's files and the latest events. Call it first to get your bearings.";
    const EFFECT: Effect = Effect::Reads;
    type Output = State;

    async fn run(self, hub: &'static Hub, _: &Arc<Call>) -> Result<State> {
        blocking(|| State::of(hub)).await
    }
}

impl State {
    fn of(hub: &Hub) -> Result<Self> {
        let up = hub.sandbox.up()?;
        let (about, reach) = (&up.description, hub.sandbox.named.settings()?.reach);
        let (files, conflicts) = count_changes(hub, about)?;
        hub.events.files.catch_up(hub);
        let events = hub.events.recent();
        let latest_events = events[events.len().saturating_sub(EVENTS_SHOWN)..].iter();
        let mut policy = fields_of(hub.policy().describe())?;
        policy.extend(hub.policy.problem().map(|problem| ("problem".into(), problem.into())));
        let snapshots = hub.sandbox.named.shelf().list()?;
        Ok(Self {
            sandbox: hub.sandbox.name().into(),
            cwd: hub.shell.cwd(&up).to_string_lossy().into(),
            project: about.project.last().map(|path| path.to_string_lossy().into()),
            workspace: about.workspace.clone(),
            variables: hub.shell.variable_names(),
            jobs: JobState::latest(hub),
            ports: Ports { listening: listening_ports(hub, about)?, published: about.published.clone() },
            limits: Limits {
                memory_bytes: about.memory_bytes,
                cpus: about.cpus,
                processes: about.pids,
                timeout_seconds: about.time_limit.map(|limit| limit.as_secs_f64()),
            },
            network: Network {
                mode: about.net.clone(),
                allow: reach.rules.iter().map(ToString::to_string).collect(),
                host_ports: reach.host_ports.iter().map(|port| port.0).collect(),
            },
            pending_changes: Pending { files, conflicts },
            checkpoints: snapshots.iter().map(|snapshot| snapshot.tag().to_string()).collect(),
            policy,
            browser: Component {
                state: hub.browser.state(),
                summary: hub.browser.peek().map(|browser| browser.summary()),
            },
            editor: Component {
                state: hub.editor.state(),
                summary: hub.editor.peek().map(|editor| editor.summary()),
            },
            events: latest_events.map(|event| RecentEvent::of(event)).collect(),
        })
    }
}

impl JobState {
    /// Those that run come first.
    fn latest(hub: &Hub) -> Vec<Self> {
        let of = |job: &Arc<Job>| {
            let now = job.progress();
            let unread_bytes = now.outputs.iter().map(|output| output.total - output.cursor).sum();
            let (command, exit_code) = (format!("{:.100}", job.command), now.end.map(|end| end.exit_code));
            Self { job: job.id, command, running: !now.is_over, exit_code, unread_bytes }
        };
        let mut jobs = Vec::from_iter(hub.shell.jobs().iter().rev().map(of));
        jobs.sort_by_key(|job| !job.running);
        jobs.truncate(JOBS_SHOWN);
        jobs
    }
}
