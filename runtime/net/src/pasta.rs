//! `--net bridge`: pasta gives the namespace an interface, and carries its traffic over the host's sockets.

use std::fs::File;
use std::io::{Read, Seek};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use aio_sys::process::die_with_caller;
use aio_sys::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::address::{OWN_V4, OWN_V6};
use crate::dial::wait;
use crate::namespace::Namespace;

const TUN: &str = "/dev/net/tun";
/// `PATH` may lead into the project.
const FOLDERS: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"];
const START_LIMIT: Duration = Duration::from_secs(10);
const MESSAGE_BYTES: u64 = 16 << 10;

/// It ends with this value, and with the thread that started it.
pub struct Pasta(Child);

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

fn host_settings() -> String {
    String::from_utf8_lossy(&std::fs::read("/etc/resolv.conf").unwrap_or_default()).into_owned()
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
    let settings = host_settings();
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
    /// Returns once the interface is configured. The process must start no other program meanwhile.
    pub fn start(program: &Path, network: OwnedFd) -> Result<Self> {
        let cannot = || "cannot start pasta";
        let namespace = Namespace::new(network).context(cannot)?;
        // A probe for duplicate addresses comes from `::`, and older versions then send every packet there.
        namespace.switch_off(c"/proc/sys/net/ipv6/conf/default/accept_dad").context(cannot)?;
        let inherited = |fd: &OwnedFd| {
            fcntl_setfd(fd, FdFlags::empty())
                .map(|()| format!("/proc/self/fd/{}", fd.as_raw_fd()))
                .context(cannot)
        };
        // A file that cannot grow: a pipe would stall pasta once it was full.
        let mut messages = File::from(
            memfd_create("pasta", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).context(cannot)?,
        );
        messages.set_len(MESSAGE_BYTES).context(cannot)?;
        fcntl_add_seals(&messages, SealFlags::GROW).context(cannot)?;

        let mut command = Command::new(program);
        command.args([
            "--foreground",
            "--quiet",
            "--stderr",
            "--config-net",
            "--no-netns-quit",
            "--pid",
            "/dev/stdout",
        ]);
        // Each of these defaults would lead to the host's loopback.
        command.args(["--no-map-gw", "-t", "none", "-u", "none", "-T", "none", "-U", "none"]);
        for address in stand_ins(&host_settings()) {
            command.args(["--dns-forward", &address.to_string()]);
        }
        command.args(["--userns", &inherited(&namespace.user)?, "--netns", &inherited(&namespace.network)?]);
        if rustix::process::geteuid().is_root() {
            // It would become nobody, who may not enter root's namespaces.
            command.args(["--runas", "0:0"]);
        }
        command.env_clear().current_dir("/").process_group(0).stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(messages.try_clone().context(cannot)?);
        let mut pasta = Self(die_with_caller(&mut command).spawn().context(cannot)?);

        // It writes its pid when it is ready.
        let is_ready = pasta.0.stdout.as_mut().is_some_and(|output| {
            wait(&mut [PollFd::new(output, PollFlags::IN)], Some(START_LIMIT)) == Ok(1)
                && output.read(&mut [0; 16]).is_ok_and(|length| length > 0)
        });
        if is_ready {
            return Ok(pasta);
        }
        drop(pasta);
        let mut text = Vec::new();
        let _ = messages.rewind().and_then(|()| messages.read_to_end(&mut text));
        let text = String::from_utf8_lossy(&text);
        let mut lines = text.trim_end_matches('\0').lines().filter(|line| !line.ends_with("to syslog"));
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
