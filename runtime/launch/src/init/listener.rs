//! Answers the system calls that the command's filter hands to pid 1.

use aio_sys::Errno;
use aio_sys::seccomp::{Answer, Listener};

use crate::channel::Findings;

/// Serves one waiting call. Its thread may be killed at any moment, which is no failure of the sandbox.
pub fn serve(listener: &Listener, findings: &mut Findings) {
    let Ok(call) = listener.receive() else { return };
    let number = call.number as u32;
    if !findings.refused_calls.contains(&number) {
        findings.refused_calls.push(number);
    }
    let _ = listener.answer(&call, Answer::Return(Err(Errno::PERM)));
}
