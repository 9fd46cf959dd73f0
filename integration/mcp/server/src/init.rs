//! Process 1 of a container. It inherits each supervisor and every other orphan, so it reaps them, and leaves the
//! serving to a child whose own waits it cannot disturb.

use std::env;
use std::process::{Command, ExitCode};

use aio_sys::process::send_signal;
use aio_sys::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Pid, WaitOptions, wait};

const SIGNALS: [Signal; 4] = [Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP];

/// Calls `serve`, which process 1 does by running this program again.
pub fn around(serve: impl FnOnce() -> Result<()>) -> Result<ExitCode> {
    let signals = SigSet::from_iter(SIGNALS);
    if std::process::id() != 1 {
        signals.thread_unblock().context(|| "cannot take signals")?;
        return serve().map(|()| ExitCode::SUCCESS);
    }
    // The kernel drops a signal for process 1 that is neither handled nor blocked.
    signals.thread_block().context(|| "cannot take signals")?;
    let server = env::current_exe().and_then(|own| Command::new(own).args(env::args_os().skip(1)).spawn());
    let server = Pid::from_child(&server.context(|| "cannot start the server")?);
    loop {
        let signal = signals.wait().context(|| "cannot wait for a signal")?;
        if signal != Signal::SIGCHLD {
            let _ = send_signal(server.as_raw_pid(), signal as i32);
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == server {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
            }
        }
    }
}
