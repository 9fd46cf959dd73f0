//! Why a machine refuses the sandbox its namespaces, and the fix.

use std::env;
use std::path::Path;

use aio_launch::mountinfo::MountTable;
use aio_sys::text::escaped;
use aio_sys::{Errno, Error};
use rustix::thread::{CapabilitySet, capabilities};

use crate::paths::read_small;

/// Container engines mount over these, and the kernel then refuses a fresh `/proc` or `/sys`.
const MASKED: [&str; 5] = ["/proc/sys", "/proc/kcore", "/proc/keys", "/proc/acpi", "/sys/firmware"];

const DOCKER_FLAGS: &str = "--security-opt seccomp=seccomp.json --security-opt apparmor=aio-container \
    --security-opt systempaths=unconfined, whose profiles come with this program's compose.yaml";

/// What root needs in order to give a sandbox other ids than its own.
const ROOTS_NEEDS: CapabilitySet =
    CapabilitySet::SETUID.union(CapabilitySet::SETGID).union(CapabilitySet::CHOWN);

pub fn explain(error: Error, mounts: &MountTable) -> Error {
    let remedy = remedy(&error, mounts);
    error.with_remedy(remedy)
}

/// The fix, if this is the host's root without the capabilities that root's sandboxes take.
pub fn weak_root() -> Option<&'static str> {
    let is_weak = rustix::process::geteuid().is_root()
        && read_small("/proc/self/uid_map").ends_with(b" 4294967295\n")
        && !capabilities(None).ok()?.effective.contains(ROOTS_NEEDS);
    is_weak.then_some(
        "root has no capability to change ids here, as in a container: run as an ordinary user, who needs none",
    )
}

fn remedy(error: &Error, mounts: &MountTable) -> String {
    let setting = |name: &str| {
        String::from_utf8_lossy(&read_small(format!("/proc/sys/{}", name.replace('.', "/"))))
            .trim()
            .to_owned()
    };
    let status = String::from_utf8_lossy(&read_small("/proc/self/status")).into_owned();
    let is_root = rustix::process::geteuid().is_root();
    let is_mask = |point: &&Path| {
        MASKED.iter().any(|masked| *point == Path::new(masked)) || point.parent() == Some(Path::new("/proc"))
    };
    let label = String::from_utf8_lossy(&read_small("/proc/self/attr/apparmor/current")).into_owned();
    let profile = label.trim().strip_suffix(" (enforce)");
    let limits = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]
        .map(|kind| format!("user.max_{kind}_namespaces"));

    if env::var_os("AIO_SANDBOX").is_some() {
        "this is a sandbox already, and its system call filter refuses another inside it".into()
    } else if let Some(limit) = limits.iter().find(|limit| setting(limit) == "0") {
        format!("{limit} is 0: run \"sudo sysctl -w {limit}=15000\"")
    } else if error.errno() == Some(Errno::NOSPC) {
        "there are too many namespaces: end other sandboxes, or raise the user.max_*_namespaces settings with sysctl".into()
    } else if let Some(remedy) = weak_root() {
        remedy.into()
    } else if !is_root && setting("kernel.unprivileged_userns_clone") == "0" {
        "user namespaces are switched off: run \"sudo sysctl -w kernel.unprivileged_userns_clone=1\"".into()
    } else if let (Some(profile), Some(Errno::ACCESS)) = (profile, error.errno()) {
        format!(
            "the AppArmor profile {} confines this process, as in a container: start that with {DOCKER_FLAGS}",
            escaped(profile)
        )
    } else if !is_root && profile.is_none() && setting("kernel.apparmor_restrict_unprivileged_userns") == "1"
    {
        let own = env::current_exe().unwrap_or_else(|_| "/usr/local/bin/aio-run".into());
        let programs = own.with_file_name("aio-{run,backend,runtime,image,mcp}");
        let profile = format!(
            "abi <abi/4.0>, profile aio-run \"{}\" flags=(unconfined) {{ userns, }}",
            escaped(&programs)
        );
        let word = crate::shell_word(Path::new(&profile));
        format!(
            "AppArmor restricts user namespaces, so allow them for these programs: \
             echo {word} | sudo tee /etc/apparmor.d/aio-run && sudo apparmor_parser -r /etc/apparmor.d/aio-run"
        )
    } else if let Some(point) = mounts.iter().map(|mount| mount.point).find(is_mask) {
        format!(
            "{} is masked, as in a container: start that with {DOCKER_FLAGS} (Podman: --security-opt unmask=ALL)",
            escaped(point)
        )
    } else if status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])) {
        format!(
            "a seccomp filter confines this process, as in a container or a hardened service: start that with {DOCKER_FLAGS}, or without RestrictNamespaces="
        )
    } else if !mounts.iter().any(|mount| mount.point == Path::new("/")) {
        "this is a chroot, where user namespaces are refused: enter the folder with pivot_root, or run outside it".into()
    } else {
        "the kernel needs CONFIG_USER_NS, and no security module may deny user namespaces; its log may name one".into()
    }
}
