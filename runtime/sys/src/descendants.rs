//! Which process descends from which, by one scan of `/proc`.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;

use rustix::fs::CWD;
use rustix::process::Pid;

use crate::stat::Stat;
use crate::tree::list;

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: Pid,
    /// `None` where the parent is outside the pid namespace.
    pub parent: Option<Pid>,
    /// The letter that `ps` shows, of the first thread: a `Z` may still have other threads.
    pub state: char,
    /// Clock ticks of CPU time, its own and those of the children that it has reaped.
    pub cpu_ticks: u64,
    /// Clock ticks after boot. With the pid, it tells a process from a later one.
    pub started: u64,
}

impl Process {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let stat = Stat::of(pid)?;
        Ok(Self {
            pid,
            parent: Pid::from_raw(stat.field(4)? as i32),
            state: stat.state(),
            cpu_ticks: (14..=17).map(|number| stat.field(number)).sum::<io::Result<_>>()?,
            started: stat.field(22)?,
        })
    }
}

/// For less than a scan costs. Empty on a kernel that lists no children.
pub fn children_of(pid: Pid) -> Vec<Pid> {
    let threads = list(CWD, format!("/proc/{pid}/task")).unwrap_or_default();
    let read = |thread: &OsString| {
        std::fs::read_to_string(format!("/proc/{pid}/task/{}/children", thread.display()))
    };
    let lists = Vec::from_iter(threads.iter().flat_map(read));
    lists
        .iter()
        .flat_map(|text| text.split_whitespace())
        .filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
        .collect()
}

/// The same for all that are below one process.
pub fn of(pid: Pid) -> Vec<Pid> {
    let (mut found, mut seen, mut next) = (vec![pid], HashSet::from([pid]), 0);
    while let Some(parent) = found.get(next).copied() {
        found.extend(children_of(parent).into_iter().filter(|pid| seen.insert(*pid)));
        next += 1;
    }
    found.split_off(1)
}

/// The scan is not atomic: it may lack a process that started, or whose parent ended, meanwhile.
pub struct Table {
    processes: HashMap<Pid, Process>,
    children: HashMap<Pid, Vec<Pid>>,
}

impl Table {
    pub fn scan() -> io::Result<Self> {
        let names = list(CWD, "/proc")?;
        let pids = names.iter().filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        Ok(pids.filter_map(|pid| Process::of(pid).ok()).collect())
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub fn children(&self, pid: Pid) -> impl Iterator<Item = &Process> {
        self.children.get(&pid).into_iter().flatten().filter_map(|child| self.get(*child))
    }

    /// Each comes after its parent. `pid` is not among them.
    pub fn descendants(&self, pid: Pid) -> Vec<&Process> {
        // A pid that was reused during the scan can make a process its own ancestor.
        let mut seen = HashSet::from([pid]);
        let (mut found, mut parent, mut next) = (Vec::<&Process>::new(), Some(pid), 0);
        while let Some(pid) = parent {
            found.extend(self.children(pid).filter(|child| seen.insert(child.pid)));
            parent = found.get(next).map(|process| process.pid);
            next += 1;
        }
        found
    }
}

impl FromIterator<Process> for Table {
    fn from_iter<T: IntoIterator<Item = Process>>(processes: T) -> Self {
        let mut table = Self { processes: HashMap::new(), children: HashMap::new() };
        for process in processes {
            if let Some(parent) = process.parent {
                table.children.entry(parent).or_default().push(process.pid);
            }
            table.processes.insert(process.pid, process);
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_grandchild_is_found_whatever_its_parent_calls_itself() {
        let script = r"printf 'a) R 1 \n\377(' >/proc/$$/comm; exec 3<&0; cat <&3 & echo $!; wait";
        let mut shell = Command::new("sh");
        let mut shell =
            shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(shell.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let table = Table::scan().unwrap();
        shell.wait().unwrap();
        let (own, child) = (rustix::process::getpid(), Pid::from_child(&shell));
        let grandchild = Pid::from_raw(line.parse().unwrap()).unwrap();
        assert_eq!(table.get(child).unwrap().parent, Some(own));
        assert!(table.descendants(own).iter().any(|process| process.pid == grandchild));
        assert!(table.children(own).all(|process| process.pid != grandchild));
    }

    #[test]
    fn a_cycle_ends() {
        let pid = |number| Pid::from_raw(number).unwrap();
        let process = |(own, parent)| Process {
            pid: pid(own),
            parent: Some(pid(parent)),
            state: 'S',
            cpu_ticks: 0,
            started: 0,
        };
        let table: Table = [(2, 4), (3, 2), (4, 3)].map(process).into_iter().collect();
        assert_eq!(Vec::from_iter(table.descendants(pid(2)).iter().map(|found| found.pid)), [pid(3), pid(4)]);
    }
}
