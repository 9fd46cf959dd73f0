//! LXC's configuration. It holds the engine's own names, and nothing that an image, a path or a variable chose.

use std::ffi::OsStr;
use std::path::Path;

use aio_launch::Plan;
use aio_launch::plan::{Source, Step};
use aio_sys::text::escaped;
use aio_sys::{Result, fail};

use crate::nest::{TREE, init};

/// The engine has made `/dev` and keeps the limits, so LXC needs no cgroup. The init gives up both capabilities.
const FIXED: &str = "\
lxc.autodev = 0
lxc.console.path = none
lxc.tty.max = 0
lxc.pty.max = 0
lxc.net.0.type = empty
lxc.net.0.flags = up
lxc.mount.auto = proc:mixed
lxc.keyring.session = 0
lxc.cap.keep = setfcap net_admin
lxc.no_new_privs = 1";

/// What `proc:mixed` makes read-only. With `net_admin` it spares `/proc/sys/net`, where LXC sets the sysctls.
const MIXED: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];

pub fn of(plan: &Plan) -> Result<String> {
    let mut lines = vec![format!("lxc.rootfs.path = dir:{TREE}"), FIXED.into()];
    if let Some(name) = &plan.hostname {
        lines.push(format!("lxc.uts.name = {}", word(name)?));
    }
    for (path, value) in &plan.sysctls {
        lines.push(format!("lxc.sysctl.{} = {}", word(path)?.replace('/', "."), word(value)?));
    }
    for step in &plan.filesystem {
        lines.extend(mount_entry(step)?.map(|entry| format!("lxc.mount.entry = {entry}")));
    }
    for (source, target) in init::MOUNTS {
        let kind = if source == crate::nest::OWN_PROGRAM { "file" } else { "dir" };
        lines.push(format!("lxc.mount.entry = {source} {} none bind,create={kind}", in_root(target)?));
    }
    Ok(lines.join("\n") + "\n")
}

/// The tree comes with its mounts. LXC makes only those that belong to the container's own namespaces.
fn mount_entry(step: &Step) -> Result<Option<String>> {
    let is_in_proc = |path: &Path| path.starts_with("/proc") && path.exists();
    Ok(Some(match step {
        Step::Mount(mount) => match mount.source {
            Source::Mqueue => format!("mqueue {} mqueue nosuid,nodev,noexec", in_root(&mount.target)?),
            Source::Proc => return Ok(None),
            _ if mount.target.starts_with("/proc") || mount.target.starts_with("/dev/mqueue") => {
                fail!("LXC would cover the mount at {}", escaped(&mount.target))
            }
            _ => return Ok(None),
        },
        Step::Mask(path) if is_in_proc(path) && path.is_dir() => {
            format!("tmpfs {} tmpfs ro,nosuid,nodev,noexec", in_root(path)?)
        }
        Step::Mask(path) if is_in_proc(path) => format!("/dev/null {} none bind", in_root(path)?),
        Step::ReadOnly(path) if is_in_proc(path) && !MIXED.iter().any(|done| path == Path::new(done)) => {
            format!("{0} {0} none bind,ro,relative", in_root(path)?)
        }
        _ => return Ok(None),
    }))
}

fn in_root(path: &(impl AsRef<OsStr> + ?Sized)) -> Result<&str> {
    word(path).map(|path| path.trim_start_matches('/'))
}

/// LXC's format has no quoting.
fn word(text: &(impl AsRef<OsStr> + ?Sized)) -> Result<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    match text.as_ref().to_str().filter(|text| text.bytes().all(is_plain)) {
        Some(text) => Ok(text),
        None => fail!("{} cannot be written in LXC's configuration", escaped(text)),
    }
}
