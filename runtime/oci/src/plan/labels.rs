//! AppArmor and SELinux, whose labels are an error where the kernel would not enforce them.

use aio_sys::Result;

use crate::config::{Config, Process, given, invalid};

fn has_apparmor() -> bool {
    std::fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|answer| answer.starts_with(b"Y"))
}

/// Until a policy is loaded, every process has the label "kernel".
fn has_selinux() -> bool {
    std::path::Path::new("/sys/fs/selinux/enforce").exists()
        && std::fs::read("/proc/self/attr/current").is_ok_and(|own| !own.starts_with(b"kernel\0"))
}

pub fn apparmor_profile(process: &Process) -> Result<Option<String>> {
    match given(&process.apparmor_profile) {
        Some(profile) if has_apparmor() => Ok(Some(profile.into())),
        None | Some("unconfined") => Ok(None),
        Some(_) => Err(invalid("process.apparmorProfile", "AppArmor is not enabled on this machine")),
    }
}

fn selinux<'a>(path: &str, label: &'a Option<String>) -> Result<Option<&'a str>> {
    match given(label) {
        Some(_) if !has_selinux() => Err(invalid(path, "SELinux is not enabled on this machine")),
        Some(label) if label.contains('"') => Err(invalid(path, "a label has no quotation marks")),
        label => Ok(label),
    }
}

pub fn selinux_label(process: &Process) -> Result<Option<String>> {
    selinux("process.selinuxLabel", &process.selinux_label).map(|label| label.map(Into::into))
}

/// The option that labels a new filesystem. A label's categories are separated by commas.
pub fn mount_option(config: &Config) -> Result<Option<String>> {
    Ok(selinux("linux.mountLabel", &config.linux.mount_label)?.map(|label| format!("context=\"{label}\"")))
}
