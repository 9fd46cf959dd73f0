//! Looks up an allowed name as the host does.

use std::fs;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use aio_profiles::HostName;

use crate::address::class_on_host;
use crate::lock;
use crate::rules::Answer;

const MAX_ANSWERS: usize = 16;
/// `PATH` may lead into the project.
const GETENT: [&str; 3] = ["/usr/bin/getent", "/bin/getent", "/run/current-system/sw/bin/getent"];

/// A name, and what it last resolved to.
pub struct Name {
    pub text: HostName,
    /// Held during a lookup, so that all who want this name share one.
    latest: Mutex<Option<(Instant, Lookup)>>,
}

pub type Lookup = Result<Vec<Answer>, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NoSuchName,
    NoAnswer,
}

impl Failure {
    pub fn text(self) -> &'static str {
        match self {
            Self::NoSuchName => "the host finds no such name",
            Self::NoAnswer => "the host's name server does not answer",
        }
    }
}

impl Name {
    pub fn new(text: HostName) -> Self {
        Self { text, latest: Mutex::default() }
    }

    /// Never waits.
    pub fn recent(&self, max_age: Duration) -> Option<Lookup> {
        young(&*self.latest.try_lock().ok()?, max_age)
    }

    pub fn resolve(&self, max_age: Duration) -> Lookup {
        let mut latest = lock(&self.latest);
        young(&latest, max_age).unwrap_or_else(|| {
            let found = look_up(&self.text);
            *latest = Some((Instant::now(), found.clone()));
            found
        })
    }
}

fn young(latest: &Option<(Instant, Lookup)>, max_age: Duration) -> Option<Lookup> {
    let (time, found) = latest.as_ref()?;
    let max_age = if found.is_ok() { max_age } else { max_age.min(Duration::from_secs(1)) };
    (time.elapsed() < max_age).then(|| found.clone())
}

pub fn look_up(name: &HostName) -> Lookup {
    let mut addresses = in_hosts_file(&read_lossy("/etc/hosts"), name);
    let is_pinned = !addresses.is_empty();
    if !is_pinned {
        // The dot keeps the host's search domains from making it another name. One label means nothing without them.
        addresses = ask_services(&if name.contains('.') { format!("{name}.") } else { name.to_string() })?;
    }
    let mut answers: Vec<Answer> = Vec::new();
    for address in addresses.iter().map(IpAddr::to_canonical) {
        if answers.len() < MAX_ANSWERS && answers.iter().all(|answer| answer.address != address) {
            answers.push(Answer { address, class: class_on_host(address), is_pinned });
        }
    }
    if answers.is_empty() { Err(Failure::NoSuchName) } else { Ok(answers) }
}

pub fn read_lossy(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn uncommented(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next())
}

pub fn in_hosts_file(text: &str, name: &str) -> Vec<IpAddr> {
    let address_in = |line: &str| {
        let mut words = line.split_whitespace();
        let address = words.next()?;
        words
            .any(|word| word.trim_end_matches('.').eq_ignore_ascii_case(name))
            .then(|| address.parse().ok())?
    };
    uncommented(text).filter_map(address_in).collect()
}

/// Whether the host asks a service that a static program lacks, such as mDNS or systemd's resolver.
pub fn needs_modules(nsswitch: &str) -> bool {
    let lines = uncommented(nsswitch).filter_map(|line| line.trim_start().strip_prefix("hosts:"));
    lines.flat_map(str::split_whitespace).any(|word| !matches!(word, "files" | "dns"))
}

fn ask_services(name: &str) -> Result<Vec<IpAddr>, Failure> {
    let getent = GETENT.iter().find(|path| Path::new(path).exists());
    if let Some(getent) = getent.filter(|_| needs_modules(&read_lossy("/etc/nsswitch.conf"))) {
        let mut command = Command::new(getent);
        command.args(["ahosts", name]).stdin(Stdio::null()).stderr(Stdio::null());
        let output =
            aio_sys::process::die_with_caller(&mut command).output().map_err(|_| Failure::NoAnswer)?;
        let text = String::from_utf8_lossy(&output.stdout);
        return Ok(text.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect());
    }
    aio_sys::resolver::use_built_in_services();
    match (name, 0).to_socket_addrs() {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        // The standard library keeps only the text of EAI_AGAIN.
        Err(error) if error.raw_os_error().is_some() || error.to_string().contains("Temporary") => {
            Err(Failure::NoAnswer)
        }
        Err(_) => Err(Failure::NoSuchName),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_matches_whole_names_and_aliases() {
        let text = "10.0.0.1 db.test DB # a.test\n#10.0.0.2 db\n::1\tx db\n10.0.0.3 xdb db.x\nbad db";
        assert_eq!(
            in_hosts_file(text, "db"),
            ["10.0.0.1", "::1"].map(|text| text.parse::<IpAddr>().unwrap())
        );
        assert!(in_hosts_file(text, "a.test").is_empty());
    }
}
