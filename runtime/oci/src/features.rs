//! `features`: what a configuration may ask of this runtime, whether or not this machine has it.
//!
//! Engines decide by it: `rro` among the mount options turns recursive read-only mounts on, and Kubernetes
//! gets user namespaces only with both the `user` namespace and id-mapped mounts.

use aio_profiles::seccomp::Support;
use aio_sys::{Result, output};
use oci_spec::runtime::{LinuxNamespaceType, MemoryPolicyFlagType, MemoryPolicyModeType};
use serde_json::json;

use crate::SPEC_VERSION;
use crate::plan::options;

pub fn print() -> Result<()> {
    use LinuxNamespaceType::*;
    use MemoryPolicyFlagType::*;
    use MemoryPolicyModeType::*;

    let mut capabilities: Vec<_> = caps::all().into_iter().collect();
    capabilities.sort_by_key(caps::Capability::index);
    let seccomp = Support::detect();
    let enabled = json!({"enabled": true});
    output::print_json(&json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": SPEC_VERSION,
        "hooks": ["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"],
        "mountOptions": options::names(),
        "linux": {
            "namespaces": [Cgroup, Ipc, Mount, Network, Pid, Time, User, Uts],
            "capabilities": capabilities.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "cgroup": {"v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": true},
            "seccomp": {
                "enabled": true,
                "actions": seccomp.actions,
                "operators": seccomp.operators,
                "archs": seccomp.architectures,
                "knownFlags": seccomp.known_flags,
                "supportedFlags": seccomp.supported_flags,
            },
            "apparmor": enabled,
            "selinux": enabled,
            "intelRdt": {"enabled": true, "schemata": true, "monitoring": true},
            "memoryPolicy": {
                "modes": [
                    MpolBind, MpolDefault, MpolInterleave, MpolLocal, MpolPreferred, MpolPreferredMany,
                    MpolWeightedInterleave,
                ],
                "flags": [MpolFNumaBalancing, MpolFRelativeNodes, MpolFStaticNodes],
            },
            "mountExtensions": {"idmap": enabled},
            "netDevices": enabled,
        },
        "annotations": {
            "io.github.seccomp.libseccomp.version": seccomp.library_version.unwrap_or_default(),
            // Other runtimes answer under runc's key too.
            "org.opencontainers.runc.checkpoint.enabled": "false",
        },
        "potentiallyUnsafeConfigAnnotations": [],
    }))
}
