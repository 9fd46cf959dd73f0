//! The definitions that a server offers, and their runs on the agent's view of the project.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use aio_catalog::{Approved, Catalog, Definition, Invocation, Selector, TOOL_PREFIX};
use aio_profiles::WorkspaceMode;
use aio_sandbox::caller::Caller;
use aio_sandbox::named::Sandbox;
use aio_sys::paths::real_or_future;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use rustix::event::{EventfdFlags, eventfd};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SetOnce};

use super::launch::{FAILED, Launch, Order};
use super::{add_secrets, project_of};
use crate::args::Offered;
use crate::hub::{Call, Hub};
use crate::{blocking, say};

/// In a request's `_meta`, the definition that `aio-mcp call` wants, which this server need not offer.
pub const META_KEY: &str = "aio/catalog";
const MAX_RUNS: u32 = 16;
const LAST_RECORDS: Duration = Duration::from_secs(2);

/// Where a tool's definition is looked up at each call.
#[derive(Clone)]
pub struct Offer {
    folder: Option<PathBuf>,
    selector: Selector,
}

pub struct Served {
    /// With the definition as it was at the start, which the tool's description is of.
    offers: Vec<(Offer, Approved)>,
    /// The one that the server was started in.
    project: Option<PathBuf>,
    /// The one whose `aio.toml` pins versions.
    pinning: Option<PathBuf>,
    turns: Semaphore,
    closing: SetOnce<()>,
}

/// A call whose definition has been verified.
pub struct Admitted {
    offer: Offer,
    catalog: Catalog,
    pub approved: Approved,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    stdout: String,
    stderr: String,
    /// 124 after a time-out, and 128 plus the number after a signal.
    exit_code: i32,
    timed_out: bool,
    oom_killed: bool,
    /// The middle of the output was left out.
    truncated: bool,
    /// The name and the version that ran.
    definition: String,
}

impl Offer {
    /// For [`META_KEY`]. `None` unless `tool` is of the catalogue.
    pub fn wish(offered: &Offered, tool: &str) -> Result<Option<Value>> {
        if !tool.starts_with(TOOL_PREFIX) {
            return Ok(None);
        }
        let folder = offered.folder()?;
        let named = offered.catalog.iter().find(|selector| selector.name.tool() == tool).cloned();
        let is_explicit = named.is_some() || offered.catalog_dir.is_some();
        let names = Catalog::open(&StateDir::find()?, folder.as_deref())?.names()?;
        let selector = named.or_else(|| names.into_iter().find(|name| name.tool() == tool).map(Into::into));
        let folder = folder.map(|path| path.into_os_string().into_encoded_bytes());
        Ok(selector.map(|selector| json!([selector.to_string(), folder, is_explicit])))
    }

    fn open(&self, caller: &Caller, project: Option<&Path>) -> Result<(Catalog, Approved)> {
        let catalog = Catalog::open(&caller.state, self.folder.as_deref())?;
        catalog.approved(&self.selector, project).map(|approved| (catalog, approved))
    }
}

impl Served {
    /// Each definition must be fit to run now. A `sandbox` that exists keeps the project that it has.
    pub fn new(
        caller: &Caller,
        sandbox: Option<&str>,
        folder: Option<PathBuf>,
        selectors: &[Selector],
    ) -> Result<Self> {
        let settings = sandbox.and_then(|name| Sandbox::find(caller, name).ok()?.settings().ok());
        let (project, mut offers) = (project_of(caller), Vec::<(Offer, Approved)>::new());
        let pinning = settings.and_then(|settings| settings.project.into_iter().next()).or(project.clone());
        for selector in selectors {
            let tool = selector.name.tool();
            match offers.iter().map(|(offer, _)| &offer.selector).find(|other| other.name.tool() == tool) {
                Some(other) if other == selector => continue,
                Some(other) => {
                    fail!("--catalog: {other} and {selector} would both be {tool}; give one of them")
                }
                None => {}
            }
            let offer = Offer { folder: folder.clone(), selector: selector.clone() };
            let (_, approved) = offer.open(caller, pinning.as_deref()).context(|| "--catalog")?;
            offers.push((offer, approved));
        }
        Ok(Self {
            offers,
            project,
            pinning,
            turns: Semaphore::new(MAX_RUNS as usize),
            closing: SetOnce::new(),
        })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.offers.iter().map(|(_, approved)| &approved.definition)
    }

    /// The server's own offer of `tool`, unless the user's `wish` names another or there is none.
    pub fn offer(&self, tool: &str, wish: Option<&Value>) -> Option<Offer> {
        let own = self.offers.iter().map(|(offer, _)| offer).find(|offer| offer.selector.name.tool() == tool);
        let wished = wish.and_then(|wish| {
            let (selector, folder, is_explicit): (String, Option<Vec<u8>>, bool) =
                serde_json::from_value(wish.clone()).ok()?;
            let folder = folder.map(|bytes| OsString::from_vec(bytes).into());
            let offer = Offer { folder, selector: selector.parse().ok()? };
            (offer.selector.name.tool() == tool && (is_explicit || own.is_none())).then_some(offer)
        });
        wished.or(own.cloned())
    }

    /// From here on, the log masks the values that the definition passes.
    pub fn admit(&self, hub: &Hub, offer: Offer) -> Result<Admitted> {
        let (catalog, approved) = offer.open(hub.sandbox.caller, self.pinning.as_deref())?;
        add_secrets(
            &approved.definition,
            &mut hub.sandbox.mask.write().unwrap_or_else(PoisonError::into_inner),
        );
        Ok(Admitted { offer, catalog, approved })
    }

    /// It does not end the server, whose other tools work.
    pub fn warn_of_refusals(&self, hub: &Hub, server: &str) {
        for definition in self.definitions() {
            if let Err(error) = check(hub, definition, server) {
                say(format_args!(
                    "warning: each call of {} will be refused: {error}",
                    definition.name.tool()
                ));
            }
        }
    }

    /// Ends the runs, and waits until their back ends have cleaned up.
    pub async fn close(&self) {
        let _ = self.closing.set(());
        let _ = tokio::time::timeout(LAST_RECORDS, self.turns.acquire_many(MAX_RUNS)).await;
    }
}

/// A definition never has more of the project than the server's sandbox, whose `--workspace` is `server`.
fn check(hub: &Hub, definition: &Definition, server: &str) -> Result<()> {
    definition.check_workspace(server)?;
    for (path, is_writable) in definition.shares(&hub.sandbox.caller.home) {
        let real = real_or_future(&path);
        // With --sandbox these are two projects, and a repository can lie outside its own.
        let parts = hub.sandbox.named.settings()?.project;
        let overlaps = parts
            .iter()
            .chain(&hub.catalog.project)
            .any(|root| root.starts_with(&real) || real.starts_with(root));
        if overlaps && (server == "none" || is_writable && server != "write") {
            let why = format!("mounts {}, and this server has --workspace {server}", escaped(&path));
            return Err(definition.no_tool(&why));
        }
        is_writable.then(|| hub.policy.check_outside(&[path])).transpose()?;
    }
    Ok(())
}

impl Admitted {
    pub fn check(&self, hub: &Hub, server: &str) -> Result<()> {
        check(hub, &self.approved.definition, server)
    }

    pub async fn run(self, hub: &'static Hub, call: Arc<Call>, invocation: Invocation) -> Result<Report> {
        let served = &hub.catalog;
        let stopped = || async {
            tokio::select! {
                () = call.cancelled() => Error::new("the call was cancelled"),
                _ = served.closing.wait() => Error::new("the server is shutting down"),
            }
        };
        let (turn, has_waited) = match served.turns.try_acquire() {
            Ok(turn) => (Some(turn), false),
            Err(_) => tokio::select! {
                turn = served.turns.acquire() => (turn.ok(), true),
                error = stopped() => return Err(error),
            },
        };
        let definition = &self.approved.definition;
        if has_waited
            && served.admit(hub, self.offer.clone())?.approved.definition.digest != definition.digest
        {
            fail!("{} was replaced while this call waited; call it again", definition.label());
        }
        if let Some(listed) = served
            .definitions()
            .find(|listed| listed.name == definition.name && listed.digest != definition.digest)
        {
            call.note(format!(
                "This is {}, and the tool's description is of {}. {} {}",
                definition.label(),
                listed.label(),
                definition.summary(),
                definition.usage()
            ));
        }
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).context(|| "cannot start a run")?);
        let (own_wake, own_call) = (wake.clone(), call.clone());
        let mut work = std::pin::pin!(blocking(move || {
            let _turn = turn;
            self.launch(hub, &own_call, &invocation, &own_wake)
        }));
        tokio::select! {
            biased;
            report = &mut work => report,
            error = stopped() => {
                let _ = rustix::io::write(&wake, &1_u64.to_ne_bytes());
                // A pull goes on, for the next call.
                tokio::time::timeout(LAST_RECORDS, work).await.unwrap_or(Err(error))
            }
        }
    }

    fn launch(&self, hub: &Hub, call: &Call, invocation: &Invocation, wake: &OwnedFd) -> Result<Report> {
        let (definition, sandbox) = (&self.approved.definition, &hub.sandbox);
        let image = self.catalog.image(definition, false)?;
        let up = sandbox.up()?;
        let server = up.description.workspace.as_str();
        self.check(hub, server)?;
        let flags: &[&str] = match (definition.workspace(), server) {
            (WorkspaceMode::None, _) | (_, "none") => &["--workspace=none"],
            // The agent sees the host's files, and not the changes that other runs have left for review.
            (WorkspaceMode::Write, _) => &[],
            (_, "write") => &["--fresh"],
            _ => {
                let (_, notes) = sandbox.glance(&sandbox.named.line()?)?;
                notes.into_iter().for_each(|note| call.note(note));
                &["--changes-of", sandbox.name()]
            }
        };
        // With --sandbox, the sandbox's project need not be the one that the server was started in.
        let root = sandbox.named.settings()?.project.into_iter().next();
        let cwd = root.as_deref().filter(|root| hub.catalog.project.as_deref() != Some(root));
        if call.is_cancelled() {
            fail!("the call was cancelled");
        }
        let launch = Launch {
            definition,
            image: image.digest.to_string(),
            words: &invocation.words,
            flags,
            cwd,
            is_by_hand: false,
        };
        let (ended, output) = launch.run(wake.as_fd(), || {
            let _ = rustix::io::read(wake, &mut [0; 8]);
            Order::End
        })?;
        if let Some(why) = ended.error.filter(|_| ended.exit_code == FAILED) {
            fail!("{} could not run, which only the user can mend: {why}", definition.label());
        }
        let ([stdout, stderr], truncated) = output.texts();
        let oom_killed = ended.oom_killed.unwrap_or(false);
        if ended.timed_out || oom_killed {
            let what = if ended.timed_out { "timed out" } else { "ran out of memory" };
            call.note(format!(
                "The command {what}. Only a new version of {} can change its limits.",
                definition.name
            ));
        }
        let (exit_code, timed_out) = (ended.exit_code.into(), ended.timed_out);
        Ok(Report {
            stdout,
            stderr,
            exit_code,
            timed_out,
            oom_killed,
            truncated,
            definition: definition.label(),
        })
    }
}
