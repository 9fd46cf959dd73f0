//! One look at a sandbox's threads, from pid 1 down.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::{fs, io};

use aio_sys::descendants::Table;
use aio_sys::stat::Stat;
use aio_sys::tree::list;
use rustix::fs::CWD;
use rustix::process::Pid;

/// The field of `/proc/PID/stat` that a fork keeps and `execve` chooses anew.
const STACK_START: usize = 28;

#[derive(PartialEq)]
pub struct Thread {
    pub process: Pid,
    pub id: Pid,
    pub children: Vec<Pid>,
}

pub struct Family {
    /// Parents first.
    pub workload: Vec<Thread>,
    /// Whether pid 1 and its keepers wait for work. They rename folders on the workload's behalf.
    pub keepers_sleep: bool,
}

impl Family {
    /// Calls `meet` with each thread of the workload before its children are listed.
    pub fn of(init: Pid, mut meet: impl FnMut(Pid) -> io::Result<()>) -> io::Result<Self> {
        let lists_children = Path::new("/proc/thread-self/children").exists();
        let table = (!lists_children).then(Table::scan).transpose()?;
        let children_of = |process: Pid, thread: Pid| match &table {
            Some(table) => table.children(process).map(|child| child.pid).collect(),
            None => {
                let text = fs::read_to_string(format!("/proc/{process}/task/{thread}/children"));
                Vec::from_iter(text.unwrap_or_default().split_whitespace().filter_map(parse))
            }
        };
        let all_children_of =
            |process| threads_of(process).into_iter().flat_map(move |thread| children_of(process, thread));
        let stack_of = |process| Stat::of(process).and_then(|stat| stat.field(STACK_START));

        // Pid 1 adopts the workload of a keeper that was killed.
        let own_stack = stack_of(init)?;
        let (keepers, orphans): (Vec<_>, Vec<_>) =
            all_children_of(init).partition(|child| stack_of(*child).is_ok_and(|stack| stack == own_stack));
        let sleeps = |thread: &Pid| !matches!(state_of(*thread), 'R' | 'D');
        let keepers_sleep =
            keepers.iter().chain([&init]).all(|process| threads_of(*process).iter().all(sleeps));

        let mut queue: VecDeque<_> = keepers.into_iter().flat_map(all_children_of).chain(orphans).collect();
        let (mut seen, mut workload) = (HashSet::new(), Vec::new());
        while let Some(process) = queue.pop_front() {
            for id in seen.insert(process).then(|| threads_of(process)).into_iter().flatten() {
                meet(id)?;
                let children = children_of(process, id);
                queue.extend(&children);
                workload.push(Thread { process, id, children });
            }
        }
        Ok(Self { workload, keepers_sleep })
    }
}

/// `X` for one that is gone.
pub fn state_of(thread: Pid) -> char {
    Stat::of(format_args!("{thread}/task/{thread}")).map_or('X', |stat| stat.state())
}

fn threads_of(process: Pid) -> Vec<Pid> {
    let names = list(CWD, format!("/proc/{process}/task")).unwrap_or_default();
    names.iter().filter_map(|name| parse(name.to_str()?)).collect()
}

fn parse(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
