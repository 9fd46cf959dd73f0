//! Makes `ls` and `stat` work under a gVisor that rejects `AT_NO_AUTOMOUNT`: the init takes the flag out.
//!
//! It traces every thread, and a filter stops only the calls that have the flag. A thread can have one tracer,
//! so the init lets go of any that a debugger asks for.

use aio_sys::process::send_signal;
use aio_sys::trace::{Registers, Request, request, submit_to_parent};
use aio_sys::{Errno, seccomp};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long};
use rustix::fs::{AtFlags, CWD, statat};
use rustix::io::Result;
use rustix::process::{DumpableBehavior, Pid, WaitOptions, WaitStatus, set_dumpable_behavior, waitpid};

use super::{allow_all, instruction};

/// A call, which of its arguments holds flags, and the flag to take out.
const DROPPED: [(c_long, usize, i32); 3] = [
    (libc::SYS_statx, 2, libc::AT_NO_AUTOMOUNT),
    (libc::SYS_newfstatat, 3, libc::AT_NO_AUTOMOUNT),
    // LeakSanitizer starts its debugger so, and the init must hear what that asks for.
    (libc::SYS_clone, 0, libc::CLONE_UNTRACED),
];
const TRACE_ME: u64 = libc::PTRACE_TRACEME as u64;
const ATTACH: u64 = libc::PTRACE_ATTACH as u64;
const SEIZE: u64 = libc::PTRACE_SEIZE as u64;

/// Where x86-64 has a call's number and its first arguments among the [`Registers`].
const NUMBER: usize = 15;
const ARGUMENTS: [usize; 4] = [14, 13, 12, 7];
const IN_CALL: i32 = libc::SIGTRAP | 0x80;

/// On arm64, such a gVisor loses a thread's TLS pointer when its registers are set, which is worse than the fault.
pub fn is_needed() -> bool {
    cfg!(target_arch = "x86_64") && statat(CWD, "/", AtFlags::NO_AUTOMOUNT).err() == Some(Errno::INVAL)
}

/// In the command's process, before it executes. [`Tracer::adopt`] must follow.
pub fn submit() -> Result<()> {
    // It still shares the init's memory, and nothing of the workload runs yet.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    submit_to_parent()?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    seccomp::install(&filter(), 0)
}

fn filter() -> Vec<u8> {
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, 0, offset as u32);
    let rule = |call: c_long, argument: usize, test: u32, value: u32| {
        [
            instruction(BPF_JMP | BPF_JEQ, 4, call as u32),
            load(std::mem::offset_of!(libc::seccomp_data, args) + argument * size_of::<u64>()),
            instruction(BPF_JMP | test, 1, value),
            instruction(BPF_RET, 0, libc::SECCOMP_RET_TRACE),
            load(0),
        ]
        .concat()
    };
    let flags = DROPPED.map(|(call, argument, flag)| rule(call, argument, BPF_JSET, flag as u32));
    let debuggers = [TRACE_ME, ATTACH, SEIZE].map(|asked| rule(libc::SYS_ptrace, 0, BPF_JEQ, asked as u32));
    [load(0), flags.concat(), debuggers.concat(), allow_all()].concat()
}

pub struct Tracer {
    /// Each thread that a debugger asked for, and that debugger, which is held until the thread is free.
    wanted: Vec<(Pid, Pid)>,
}

impl Tracer {
    /// Only a seized tracee keeps job control, so this stops the new command, lets go, and seizes it.
    pub fn adopt(command: Pid) -> Result<Self> {
        let options = libc::PTRACE_O_TRACESECCOMP
            | libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK;
        waitpid(Some(command), WaitOptions::UNTRACED)?;
        request(command, Request::Detach(libc::SIGSTOP))?;
        waitpid(Some(command), WaitOptions::UNTRACED)?;
        request(command, Request::Seize(options))?;
        send_signal(command.as_raw_pid(), libc::SIGCONT)?;
        Ok(Self { wanted: Vec::new() })
    }

    /// Lets `thread` go on. True if its parent would have heard of `status` without a tracer.
    pub fn attend(&mut self, thread: Pid, status: WaitStatus) -> bool {
        let Some(signal) = status.stopping_signal() else {
            self.hand_over(thread);
            return true;
        };
        let event = status.as_raw() >> 16;
        if self.wanted.iter().any(|(wanted, _)| *wanted == thread) {
            if event == libc::PTRACE_EVENT_STOP {
                let _ = request(thread, Request::Detach(0));
                self.hand_over(thread);
                return false;
            }
            // Any other stop has used up the interruption.
            let _ = request(thread, Request::Interrupt);
        }
        let is_job_stop = event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP;
        let resumed = match (event, signal) {
            _ if is_job_stop => request(thread, Request::Listen),
            (libc::PTRACE_EVENT_SECCOMP, _) => self.examine(thread),
            (0, IN_CALL) => toggle_flag(thread),
            (0, _) => request(thread, Request::Continue(signal)),
            _ => request(thread, Request::Continue(0)),
        };
        // A request fails for a child that is no longer traced.
        is_job_stop || (event == 0 && signal != IN_CALL && resumed.is_err())
    }

    fn examine(&mut self, thread: Pid) -> Result<()> {
        let Registers(registers) = Registers::of(thread)?;
        let call = registers[NUMBER] as c_long;
        let arguments = ARGUMENTS.map(|place| registers[place]);
        if call == libc::SYS_ptrace && arguments[0] == TRACE_ME {
            self.hand_over(thread);
            return request(thread, Request::Detach(0));
        }
        if call == libc::SYS_ptrace
            && [ATTACH, SEIZE].contains(&arguments[0])
            && let Some(wanted) = Pid::from_raw((arguments[1] as i32).max(0)).filter(|pid| *pid != thread)
            && request(wanted, Request::Interrupt).is_ok()
        {
            self.wanted.push((wanted, thread));
            return Ok(());
        }
        // The workload's own filters can stop other calls.
        let has_flag = DROPPED.iter().any(|&(it, at, flag)| it == call && arguments[at] & flag as u64 != 0);
        request(thread, if has_flag { Request::Step } else { Request::Continue(0) })
    }

    fn hand_over(&mut self, thread: Pid) {
        for (_, debugger) in self.wanted.extract_if(.., |(wanted, _)| *wanted == thread) {
            let _ = request(debugger, Request::Continue(0));
        }
    }
}

/// Clears it at the call's start, which gVisor reports after the filter's stop. Sets it again at the end,
/// since a program may count on its registers.
fn toggle_flag(thread: Pid) -> Result<()> {
    let mut registers = Registers::of(thread)?;
    let mut next = Request::Continue(0);
    if let Some(&(_, argument, flag)) = DROPPED.iter().find(|(call, ..)| *call as u64 == registers.0[NUMBER])
    {
        let flags = &mut registers.0[ARGUMENTS[argument]];
        *flags ^= flag as u64;
        if *flags & flag as u64 == 0 {
            next = Request::Step;
        }
    }
    let stored = registers.store(thread);
    request(thread, next).and(stored)
}
