//! The parts of a server, which all of its clients share, and their start.

mod audit;
mod call;
mod dispatch;
mod judge;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use aio_audit::Log;
use aio_sys::Result;
pub use audit::milliseconds_since;
pub use call::Call;
pub use dispatch::Failure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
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
use crate::inside::Inside;
use crate::policy::Watched;
use crate::protocol::links::Links;
use crate::sandbox::{Sandbox, Up};
use crate::shell::Shell;
use crate::tools::{self, Tool};
use crate::{blocking, lock, spawn};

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
        self.catalog.warn_of_refusals(self, &up.description.workspace);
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
}
