//! A server's life: it answers at once, starts its sandbox meanwhile, and cleans up when its client leaves.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use aio_profiles::WorkspaceMode;
use aio_rules::Source;
use aio_sys::{Context, Result};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::ServeArgs;
use crate::call::READY;
use crate::catalog::Served;
use crate::door::Door;
use crate::hub::Hub;
use crate::policy::Watched;
use crate::protocol::{Handler, http, lines};
use crate::sandbox::{Sandbox, check_options, locate, workspace_of};
use crate::say;

/// How often the policy's file is looked at while no call does.
const TICK: Duration = Duration::from_secs(1);
/// How long a server that only `call` uses outlasts its last call and its last job.
const LINGER: Duration = Duration::from_secs(300);
/// How long the open requests have once standard input has ended, as in a pipeline.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// The `aio-mcp call`s that are connected.
struct Callers {
    count: AtomicUsize,
    /// The server has no other client.
    are_all: bool,
}

impl Callers {
    /// Returns whether they, or their jobs, need the sandbox. Otherwise another server may restart it.
    fn claim(&self, hub: &Hub) -> bool {
        let is_busy = self.count.load(Ordering::Relaxed) > 0 || hub.shell.running() > 0;
        let _ = self.are_all.then(|| hub.sandbox.set_in_use(is_busy));
        is_busy
    }
}

pub fn run(args: &ServeArgs) -> Result<()> {
    if args.for_calls {
        rustix::process::setsid()
            .and_then(|_| aio_sys::process::close_inherited(3, &[]))
            .context(|| "cannot leave the terminal")?;
    }
    let source = Source::choose(args.target.policy.as_deref())?;
    let folder = args.offered.folder()?;
    let (caller, name) = locate(&args.target)?;
    let catalog = Served::new(caller, args.target.sandbox.as_deref(), folder, &args.offered.catalog)?;
    let door = Door::of(caller, &name, &source)?;
    let hub = Hub::new(
        Sandbox::new(caller, &name, &args.target, args.for_calls)?,
        Watched::load(source)?,
        catalog,
        workspace_of(&args.target) == Some(WorkspaceMode::Write),
        &args.components,
    )?;
    let bind = |address| http::Listener::bind(hub, address, args.published, !args.no_console);
    let listener = args.http.map(bind).transpose()?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1024).build();
    let runtime = runtime.context(|| "cannot start")?;
    let served = runtime.block_on(attend(hub, args, &door, listener));
    door.close();
    runtime.block_on(wind_down(hub));
    runtime.shutdown_background();
    served
}

/// Returns once the clients have left, the start has failed for good, or a signal has come.
async fn attend(
    hub: &'static Hub,
    args: &ServeArgs,
    door: &Door,
    listener: Option<http::Listener>,
) -> Result<()> {
    let on = |kind| signal(kind).context(|| "cannot take signals");
    let (mut end, mut interrupt, mut hangup) =
        (on(SignalKind::terminate())?, on(SignalKind::interrupt())?, on(SignalKind::hangup())?);
    let callers = &*Box::leak(Box::new(Callers { count: 0.into(), are_all: args.for_calls }));
    let clients = async {
        match listener {
            Some(listener) => listener.serve(hub).await,
            None if args.for_calls => linger(hub, door, callers).await,
            None => {
                serve_streams(hub).await?;
                // A start that fails is reported, however soon the input ends.
                hub.open().await.map(drop)
            }
        }
    };
    let policy = async {
        loop {
            let is_asked = tokio::time::timeout(TICK, hangup.recv()).await.is_ok();
            hub.refresh_policy(is_asked);
        }
    };
    tokio::spawn(async {
        hub.opened.wait().await;
        loop {
            tokio::time::sleep(TICK).await;
            let _ = tokio::task::spawn_blocking(|| hub.inside.tend(hub)).await;
        }
    });
    tokio::select! {
    served = clients => served,
    failed = async { admit(hub, open(hub, args, door).await?, callers).await } => failed,
    _ = end.recv() => Ok(()),
    _ = interrupt.recv() => Ok(()),
    () = policy => Ok(()),
    }
}

/// Starts the sandbox, and only then lets `aio-mcp call` find this server.
async fn open(hub: &'static Hub, args: &ServeArgs, door: &Door) -> Result<tokio::net::UnixListener> {
    if let Err(error) = hub.open().await {
        // Such a client hides standard error, so its calls say why instead, and each tries again.
        let is_mendable =
            args.http.is_none() && !args.for_calls && check_options(&args.target.options).is_ok();
        if !is_mendable {
            return Err(error);
        }
        say(error);
        hub.opened.wait().await;
    }
    let doors = door.listen()?;
    if args.for_calls {
        say(READY);
        File::create("/dev/null")
            .and_then(|null| Ok(rustix::stdio::dup2_stderr(null)?))
            .context(|| "cannot leave the terminal")?;
    }
    Ok(doors)
}

async fn serve_streams(hub: &'static Hub) -> Result<()> {
    let [input, output] = [std::io::stdin().as_fd(), std::io::stdout().as_fd()]
        .map(|fd| fd.try_clone_to_owned().map(File::from));
    lines::serve(
        Handler::new(hub),
        input.context(|| "cannot read the input")?,
        output.context(|| "cannot write the output")?,
        LAST_ANSWERS,
    )
    .await
}

/// Serves `aio-mcp call`.
async fn admit(hub: &'static Hub, doors: tokio::net::UnixListener, callers: &'static Callers) -> Result<()> {
    loop {
        let accepted = doors.accept().await.and_then(|(socket, _)| socket.into_std());
        let Ok((input, output)) =
            accepted.and_then(|socket| socket.set_nonblocking(false).and(Ok((socket.try_clone()?, socket))))
        else {
            tokio::time::sleep(TICK).await;
            continue;
        };
        tokio::spawn(async move {
            callers.count.fetch_add(1, Ordering::Relaxed);
            callers.claim(hub);
            let _ = lines::serve(Handler::for_user(hub), input, output, Duration::ZERO).await;
            callers.count.fetch_sub(1, Ordering::Relaxed);
            callers.claim(hub);
        });
    }
}

/// Returns once nobody has a use for this server.
async fn linger(hub: &Hub, door: &Door, callers: &Callers) -> Result<()> {
    hub.opened.wait().await;
    let mut busy = Instant::now();
    while hub.sandbox.named.exists() {
        tokio::time::sleep(TICK).await;
        if callers.claim(hub) {
            busy = Instant::now();
        } else if busy.max(hub.last_call()).elapsed() >= LINGER || !door.is_newest() {
            break;
        }
    }
    Ok(())
}

async fn wind_down(hub: &'static Hub) {
    let jobs = hub.shell.jobs();
    jobs.iter().for_each(|job| job.kill());
    hub.catalog.close().await;
    let close = move || {
        jobs.iter().for_each(|job| _ = job.wait_until(TICK, |now| now.is_over));
        crate::editor::keep_unsaved(hub);
        hub.events.files.catch_up(hub);
        hub.sandbox.close();
    };
    // The calls that were cut short write their records meanwhile.
    let _ = tokio::task::spawn_blocking(close).await;
    if hub.opened.initialized() {
        hub.connections.copy(hub);
        hub.record_object("server", None, &json!({"message": "ended", "pid": std::process::id()}));
    }
}
