//! `--net bridge`: pasta gives the namespace an interface, and carries its traffic over the host's sockets.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use aio_sys::process::die_with_caller;
use aio_sys::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::address::{OWN_V4, OWN_V6};
use crate::dial::wait;
use crate::namespace::Namespace;
use crate::resolver::read_lossy;

const HOST_SETTINGS: &str = "/etc/resolv.conf";
const TUN: &str = "/dev/net/tun";
/// `PATH` may lead into the project.
const FOLDERS: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"];
const START_LIMIT: Duration = Duration::from_secs(10);
const MESSAGE_BYTES: usize = 16 << 10;

/// It ends with this value, and with the thread that started it.
pub struct Pasta(Child, OwnedFd);

/// The program, if this user can use it.
pub fn find() -> Result<PathBuf> {
    let Some(program) =
        FOLDERS.iter().map(|folder| Path::new(folder).join("pasta")).find(|path| path.exists())
    else {
        return Err(Error::new("--net bridge needs pasta, which is not installed")
            .with_remedy("install the package passt, or use --allow, which needs nothing"));
    };
    let opened = File::options().read(true).write(true).open(TUN);
    opened.map(|_| program).context(|| format!("--net bridge needs {TUN}")).map_err(|error| {
        error.with_remedy(format!(
            "run \"sudo modprobe tun; sudo chmod 666 {TUN}\", or use --allow, which does without"
        ))
    })
}

fn name_server(line: &str) -> Option<IpAddr> {
    line.strip_prefix("nameserver")?.trim().parse().ok()
}

/// An address for each family in which the host has a name server on its loopback. pasta forwards queries to it,
/// and some versions then mangle the answers to those that go to a server directly.
fn stand_ins(settings: &str) -> Vec<IpAddr> {
    let is_needed = |own: &IpAddr| {
        settings
            .lines()
            .filter_map(name_server)
            .any(|server| server.is_loopback() && server.is_ipv4() == own.is_ipv4())
    };
    [OWN_V4.into(), OWN_V6.into()].into_iter().filter(is_needed).collect()
}

/// The sandbox's `resolv.conf`.
pub fn resolver_settings() -> String {
    let settings = read_lossy(HOST_SETTINGS);
    let stand_ins = stand_ins(&settings);
    let is_replaced = |server: IpAddr| stand_ins.iter().any(|own| own.is_ipv4() == server.is_ipv4());
    let kept = settings.lines().filter(|line| !name_server(line).is_some_and(is_replaced));
    stand_ins
        .iter()
        .map(|own| format!("nameserver {own}\n"))
        .chain(kept.map(|line| format!("{line}\n")))
        .collect()
}

impl Pasta {
    /// Returns once the interface is configured.
    pub fn start(program: &Path, network: OwnedFd) -> Result<Self> {
        let cannot = || "cannot start pasta";
        let namespace = Namespace::new(network).context(cannot)?;
        // A probe for duplicate addresses comes from `::`, and older versions then send every packet there.
        namespace.switch_off(c"/proc/sys/net/ipv6/conf/default/accept_dad").context(cannot)?;
        // Its messages must not stall it once nobody reads them.
        let (messages, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).context(cannot)?;
        let mut command = Command::new(program);
        command.args([
            "--foreground",
            "--quiet",
            "--stderr",
            "--config-net",
            "--no-netns-quit",
            "--pid",
            "/proc/self/fd/2",
        ]);
        // Each of these defaults would lead to the host's loopback.
        command.args(["--no-map-gw", "-t", "none", "-u", "none", "-T", "none", "-U", "none"]);
        for address in stand_ins(&read_lossy(HOST_SETTINGS)) {
            command.args(["--dns-forward", &address.to_string()]);
        }
        // Newer versions close every other descriptor that they inherit.
        command.args(["--userns", "/proc/self/fd/0", "--netns", "/proc/self/fd/1"]);
        command.stdin(namespace.user).stdout(namespace.network).stderr(writer);
        if rustix::process::geteuid().is_root() {
            // It would become nobody, who may not enter root's namespaces.
            command.args(["--runas", "0:0"]);
        }
        command.env_clear().current_dir("/").process_group(0);
        let pasta = Self(die_with_caller(&mut command).spawn().context(cannot)?, messages);
        drop(command);
        let (mut text, mut piece) = (String::new(), [0; 4096]);
        while text.len() < MESSAGE_BYTES
            && wait(&mut [PollFd::new(&pasta.1, PollFlags::IN)], Some(START_LIMIT)) == Ok(1)
            && let Ok(length @ 1..) = rustix::io::read(&pasta.1, &mut piece)
        {
            text += &String::from_utf8_lossy(&piece[..length]);
            // It writes its pid when it is ready.
            if text.lines().any(|line| line.parse::<u32>().is_ok()) {
                return Ok(pasta);
            }
        }
        let mut lines = text.lines().filter(|line| !line.ends_with("to syslog"));
        let error =
            Error::new(format!("pasta did not start: {}", lines.next_back().unwrap_or("it gave no reason")));
        Err(error.with_remedy("it needs a default route on the host; --allow does without it"))
    }
}

impl Drop for Pasta {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
