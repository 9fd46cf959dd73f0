//! The browser and the editor as programs in the sandbox: each starts on first use, keeps to its own memory
//! limit, starts again after a crash, and stops when it is idle.

mod memory;
mod process;

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aio_profiles::{Size, Timeout};
use aio_sys::Result;
pub use process::{Launch, Process, Program};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::events::Kind;
use crate::hub::Hub;
use crate::lock;

/// How often a component's memory is added up.
const TICK: Duration = Duration::from_millis(500);

/// One start of a component. Its processes are killed once the component has let go of it.
pub trait Instance: Send + Sync + 'static {
    /// As in `--browser-memory`.
    const NAME: &str;
    /// What the agent is told that it has lost when it gets a new instance.
    const LOSS: &str;

    /// The instance has ended when this has.
    fn process(&self) -> &Process;

    /// While it has work that would be lost, it is not idle.
    fn has_unsaved_work(&self) -> bool {
        false
    }
}

pub struct Component<T> {
    memory: Size,
    idle_stop: Timeout,
    instance: Mutex<Option<Arc<T>>>,
    starting: tokio::sync::Mutex<()>,
    processes: Mutex<Vec<Arc<Process>>>,
    users: AtomicUsize,
    last_use: Mutex<Instant>,
    /// Why the last instance ended, until the next one starts.
    last_end: Mutex<Option<String>>,
}

/// The component is not idle while this lives.
pub struct InUse<T: Instance> {
    component: &'static Component<T>,
    instance: Arc<T>,
}

#[derive(Serialize, JsonSchema)]
pub struct State {
    /// One that does not run starts on first use.
    running: bool,
    memory_bytes: u64,
    memory_limit_bytes: u64,
}

/// Kills what a start has launched, if that fails or is cancelled.
struct Unfinished<T: Instance>(&'static Component<T>);

impl<T: Instance> Drop for Unfinished<T> {
    fn drop(&mut self) {
        self.0.kill_processes();
    }
}

impl<T: Instance> Component<T> {
    pub fn new(memory: Size, idle_stop: Timeout) -> Self {
        Self {
            memory,
            idle_stop,
            instance: Mutex::default(),
            starting: Default::default(),
            processes: Mutex::default(),
            users: 0.into(),
            last_use: Instant::now().into(),
            last_end: Mutex::default(),
        }
    }

    /// The instance that runs, if one does. Looking at it is no use of it.
    pub fn peek(&self) -> Option<Arc<T>> {
        lock(&self.instance).clone().filter(|instance| !instance.process().has_ended())
    }

    /// The instance that runs, or else the one that `start` makes with [`Self::launch`].
    pub async fn get(
        &'static self,
        hub: &'static Hub,
        start: impl Future<Output = Result<T>>,
    ) -> Result<InUse<T>> {
        let _turn = self.starting.lock().await;
        let known = lock(&self.instance).clone();
        if let Some(instance) = known {
            match instance.process().end() {
                None => return Ok(InUse::new(self, instance)),
                Some(why) => self.retire(hub, &instance, why),
            }
        }
        let unfinished = Unfinished(self);
        let limit = async {
            loop {
                tokio::time::sleep(TICK).await;
                let _ = tokio::task::spawn_blocking(|| self.limit_memory(hub)).await;
            }
        };
        let instance = Arc::new(tokio::select! { started = start => started?, never = limit => never });
        std::mem::forget(unfinished);
        *lock(&self.instance) = Some(instance.clone());
        if let Some(why) = lock(&self.last_end).take() {
            hub.sandbox.note(format!("The {} was started again, as {why}. {}", T::NAME, T::LOSS));
        }
        hub.publish(Kind::Component, None, json!({"component": T::NAME, "running": true}));
        tokio::spawn(self.watch(hub, instance.clone()));
        Ok(InUse::new(self, instance))
    }

    /// Starts a program that counts towards the component's memory, and ends with its instance.
    pub async fn launch(&self, hub: &'static Hub, launch: Launch) -> Result<Arc<Process>> {
        let process = Process::start(hub, launch).await?;
        let mut processes = lock(&self.processes);
        processes.retain(|process| !process.has_ended());
        processes.push(process.clone());
        Ok(process)
    }

    /// Ends an instance that no longer answers. `why` goes on from "The browser was started again, as".
    pub fn retire(&self, hub: &Hub, instance: &T, why: String) {
        if lock(&self.instance).take_if(|known| std::ptr::eq(&**known, instance)).is_some() {
            self.kill_processes();
            hub.publish(
                Kind::Component,
                None,
                json!({"component": T::NAME, "running": false, "reason": why}),
            );
            *lock(&self.last_end) = Some(why);
        }
    }

    pub fn state(&self) -> State {
        let memory_bytes = memory::measure(&self.keepers()).total;
        State { running: self.peek().is_some(), memory_bytes, memory_limit_bytes: self.memory.0 }
    }

    fn keepers(&self) -> Vec<rustix::process::Pid> {
        lock(&self.processes).iter().filter_map(|process| process.keeper()).collect()
    }

    fn kill_processes(&self) {
        lock(&self.processes).drain(..).for_each(|process| process.kill("it was stopped"));
    }

    fn is_idle(&self, instance: &T) -> bool {
        self.users.load(Ordering::Relaxed) == 0
            && lock(&self.last_use).elapsed() >= self.idle_stop.0
            && !instance.has_unsaved_work()
    }

    async fn watch(&'static self, hub: &'static Hub, instance: Arc<T>) {
        let why = loop {
            match tokio::time::timeout(TICK, instance.process().ended()).await {
                Ok(why) => break why,
                Err(_) if self.is_idle(&instance) => {
                    break format!("it had been idle for {}", self.idle_stop);
                }
                Err(_) => drop(tokio::task::spawn_blocking(|| self.limit_memory(hub)).await),
            }
        };
        self.retire(hub, &instance, why);
    }

    /// The largest process is usually one page's, or one language server, and the rest goes on without it.
    fn limit_memory(&self, hub: &Hub) {
        let keepers = self.keepers();
        let usage = memory::measure(&keepers);
        if usage.total <= self.memory.0 {
            return;
        }
        let (name, limit) = (T::NAME, self.memory);
        let message = format!(
            "The {name} went over its memory limit of {limit}, so its largest process was killed. The user can \
            raise the limit with \"aio-mcp serve --{name}-memory\"."
        );
        // Whatever fails of the kill should find the reason.
        hub.sandbox.note(&message);
        usage.kill_largest(&keepers);
        hub.record_object("server", None, &json!({"message": message}));
    }
}

impl<T: Instance> InUse<T> {
    fn new(component: &'static Component<T>, instance: Arc<T>) -> Self {
        component.users.fetch_add(1, Ordering::Relaxed);
        Self { component, instance }
    }
}

impl<T: Instance> Deref for InUse<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.instance
    }
}

impl<T: Instance> Drop for InUse<T> {
    fn drop(&mut self) {
        *lock(&self.component.last_use) = Instant::now();
        self.component.users.fetch_sub(1, Ordering::Relaxed);
    }
}
