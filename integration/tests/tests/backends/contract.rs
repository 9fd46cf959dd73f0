//! What every back end must do. The command is the probe `act`, in the stored image `act`.

use std::net::TcpListener;

use aio_tests::{Account, Job, Outcome, World, eventually, json, processes_naming, skip};
use rustix::process::Signal;
use serde_json::Value;

/// A machine on which one back end works.
pub trait Rig: From<Account> {
    const BACKEND: &str;
    /// In the image.
    const PROGRAM: &str = "/bin/act";

    fn world(&self) -> &World;

    /// Why the back end cannot be tested here.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// Why it cannot limit memory here.
    fn memory_obstacle(&self) -> Option<&str> {
        self.world().cgroup_obstacle()
    }

    /// Starts a host script where the back end is usable. The job's process is the script's.
    fn start(&self, script: &str) -> Job {
        self.world().start_host(script)
    }

    /// What runs have left in the back end's own places, such as an engine's list of containers.
    fn leftovers(&self) -> String {
        String::new()
    }

    fn start_acting(&self, flags: &str, actions: &str) -> Job {
        let (backend, program) = (Self::BACKEND, Self::PROGRAM);
        self.start(&format!(
            "exec aio-run --backend {backend} --image act --workspace none {flags} -- {program} {actions}"
        ))
    }

    #[track_caller]
    fn act(&self, flags: &str, actions: &str) -> Outcome {
        self.start_acting(flags, actions).finish()
    }

    #[track_caller]
    fn report(&self, flags: &str, actions: &str) -> (Outcome, Value) {
        let outcome = self.act(&format!("--report $SCRATCH/report.json {flags}"), actions);
        (outcome, self.world().host("cat $SCRATCH/report.json").json())
    }
}

/// A world with `aio-backend` and the image `act`. `more` is a script that adds to `$IMAGE` first.
pub fn world(account: Account, more: &str) -> World {
    let w = World::from(account);
    w.copy_program("aio-backend");
    w.busybox_image();
    w.probe("act");
    w.host(&format!("cp ~/.local/bin/act $IMAGE/bin\n{more}\naio-image import $IMAGE act")).ok();
    w
}

/// Declares the checks as tests of `$rig`, for the accounts that `$accounts` stands for.
macro_rules! contract {
    ($rig:ty, $accounts:ident) => {
        $crate::contract::contract! { $rig, $accounts:
            streams_and_the_exit_status_are_the_commands,
            the_host_is_out_of_reach,
            a_time_limit_ends_the_command,
            a_memory_limit_holds_and_is_reported,
            nothing_is_left_behind,
        }
    };
    ($rig:ty, $accounts:ident: $($check:ident,)*) => {$(
        #[aio_tests::apply(aio_tests::$accounts)]
        fn $check(rig: &$rig) {
            match $crate::contract::Rig::obstacle(rig) {
                Some(reason) => aio_tests::skip(&reason),
                None => $crate::contract::$check(rig),
            }
        }
    )*};
}
pub(crate) use contract;

pub fn streams_and_the_exit_status_are_the_commands<R: Rig>(rig: &R) {
    let mut job =
        rig.start_acting("--env 'GIVEN=a b'", "print '$x  y' warn careful env GIVEN read - exit 42");
    let outcome = job.send("typed\n").finish();
    outcome.exits(42).shows("$x  y\na b\ntyped").says("careful");
    rig.act("", "print hello").prints("hello").quietly();
    let missing = format!("aio-run --backend {} --image act --workspace none -- /no/such", R::BACKEND);
    rig.start(&missing).finish().refused(127, "/no/such");
}

pub fn the_host_is_out_of_reach(rig: &impl Rig) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    rig.act("", &format!("print started dial {port}")).exits(1).shows("started").says("cannot dial");
    assert!(listener.accept().is_err());
    rig.world().host(&format!("act dial {port}")).ok();
    eventually("the listener counts a connection from the host", || listener.accept().is_ok());

    rig.act("", "read $OUTSIDE/canary").exits(1).says("cannot read");
    rig.world().set_env("SECRET", "token");
    rig.act("", "env SECRET").exits(1).says("cannot env");
}

pub fn a_time_limit_ends_the_command(rig: &impl Rig) {
    let marker = rig.world().marker();
    let (outcome, report) = rig.report("--timeout 1s", &format!("spin {marker}-spins"));
    outcome.exits(124).says("timed out after 1s");
    assert_eq!((&report["timed_out"], &report["oom_killed"]), (&json!(true), &json!(false)), "{report}");
    assert_eq!(processes_naming(&format!("{marker}-spins")), [0; 0]);
    assert_eq!(rig.leftovers(), "");
}

pub fn a_memory_limit_holds_and_is_reported(rig: &impl Rig) {
    if let Some(reason) = rig.memory_obstacle() {
        rig.act("--memory 128M", "print started").refused(125, "memory");
        return skip(reason);
    }
    let (outcome, report) = rig.report("--memory 128M", "use 16");
    outcome.ok();
    assert_eq!(report["oom_killed"], false, "{report}");
    let (outcome, report) = rig.report("--memory 128M", "use 512 print survived");
    outcome.exits(137).says("out of memory").says("128M").never_mentions("survived");
    assert_eq!(report["oom_killed"], true, "{report}");
}

pub fn nothing_is_left_behind(rig: &impl Rig) {
    let marked = format!("{}-spins", rig.world().marker());
    let traces = || {
        let script =
            "cd $SCRATCH; find state home project | sort; grep $SCRATCH /proc/self/mountinfo || true";
        rig.start(script).finish().ok().text().to_owned()
    };
    // The first run may fill caches.
    rig.act("", "write /tmp/note read /tmp/note").prints("written");
    let before = traces();
    rig.act("", "read /tmp/note").exits(1);
    assert_eq!((traces(), rig.leftovers()), (before.clone(), String::new()));

    for signal in [Signal::TERM, Signal::KILL] {
        rig.start_acting("", &format!("print started spin {marked}"))
            .awaits("started")
            .signal(signal)
            .finish()
            .fails();
        eventually("the command has ended", || processes_naming(&marked).is_empty());
    }
    rig.act("", "print again").ok();
    eventually("nothing is left", || rig.leftovers().is_empty());
    assert_eq!(traces(), before);
}
