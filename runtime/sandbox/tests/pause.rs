//! Pausing a tree of shells that is shaped like a sandbox. It is one test in a program of its own, since it forks.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use aio_sandbox::pause::Pause;
use aio_sys::descendants::Process;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

const WORKLOAD: &str = r#"
import ctypes, mmap, os, signal, subprocess, sys, threading, time
def note(name, text="x"):
    with open(name, "a") as file: file.write(text)
def count():
    while True: note("count"); subprocess.run("true")
signal.signal(signal.SIGUSR1, lambda *_: note("signalled"))
note("mapped\nfile"); file = open("mapped\nfile", "r+"); memory = mmap.mmap(file.fileno(), 1)
job = subprocess.Popen(["sleep", "600"]); job.send_signal(signal.SIGSTOP)
os.mkfifo("fifo")
# Its child never gets to execute, so it stays in vfork.
if os.fork() == 0: os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 9, "fifo", 0, 0)])
if (debugger := os.fork()) == 0:
    while not os.path.exists("debug"): time.sleep(0.01)
    ptrace = ctypes.CDLL(None).ptrace
    if (child := os.fork()) == 0:
        ptrace(0, 0, None, None)
        while True: note("traced"); time.sleep(0.001)
    while True: ptrace(7, child, None, ctypes.c_long(os.WSTOPSIG(os.wait()[1])))
for _ in range(3): threading.Thread(target=count).start()
note("pids.new", f"{os.getpid()} {job.pid}"); os.rename("pids.new", "pids")
while True: time.sleep(0.01)
"#;

struct Init(Child);

impl Drop for Init {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "{what}");
        sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_pause_holds_every_thread_and_changes_nothing() {
    let has_yama = fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope[0] != b'0');
    if has_yama && !rustix::process::geteuid().is_root() {
        return eprintln!("SKIPPED: Yama lets a user trace only descendants and user namespaces");
    }
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    let length = |name| file(name).metadata().map_or(0, |stat| stat.len());
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"(python3 -c "$0"; :) & wait"#, WORKLOAD]).current_dir(&folder).process_group(0);
    let init = Init(shell.spawn().unwrap());
    eventually("it starts", || length("pids") > 0 && length("count") > 0);
    let pids = fs::read_to_string(file("pids")).unwrap();
    let pids = Vec::from_iter(pids.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().unwrap())));
    let holds_back = |pause: Pause, name| {
        let before = length(name);
        sleep(Duration::from_millis(15));
        assert_eq!(length(name), before);
        drop(pause);
        eventually("it goes on", || length(name) > before + 3);
    };

    for round in 1..=20 {
        kill_process(pids[0], Signal::USR1).unwrap();
        let pause = Pause::of(Pid::from_child(&init.0)).unwrap();
        assert!(pause.is_firm() && pause.mapped_names().contains(OsStr::new("mapped\nfile")));
        holds_back(pause, "count");
        eventually("the signal arrives", || length("signalled") == round);
        eventually("the stopped job stays so", || Process::of(pids[1]).unwrap().state == 'T');
    }

    fs::write(file("debug"), "").unwrap();
    eventually("the debugger starts", || length("traced") > 0);
    let pause = Pause::of(Pid::from_child(&init.0)).unwrap();
    assert!(pause.is_still() && !pause.is_firm());
    holds_back(pause, "traced");
}
