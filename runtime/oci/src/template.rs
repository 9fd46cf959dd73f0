//! `spec`: a starting `config.json`, with the values that scripts written for runc expect to edit.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, output};
use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

pub fn write(bundle: &Path, rootless: bool) -> Result<()> {
    let path = bundle.join("config.json");
    let mut config = template();
    if rootless {
        make_rootless(&mut config);
    }
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Error::new(format!("{} exists already", escaped(&path)))
                .with_remedy("move it away to get a new one"))
        }
        created => created
            .and_then(|mut file| output::write_json(&mut file, &config))
            .context(|| format!("cannot write {}", escaped(&path))),
    }
}

fn template() -> Value {
    let capabilities = ["CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE"];
    let mount = |destination, kind, source, options: &str| {
        let options: Vec<_> = options.split(',').collect();
        json!({"destination": destination, "type": kind, "source": source, "options": options})
    };
    let mut namespaces = vec!["pid", "network", "ipc", "uts", "mount"];
    // On cgroup v2, the container's /sys/fs/cgroup would else show the host's whole tree.
    if rustix::fs::statfs("/sys/fs/cgroup").is_ok_and(|found| found.f_type == libc::CGROUP2_SUPER_MAGIC) {
        namespaces.push("cgroup");
    }
    json!({
        "ociVersion": crate::SPEC_VERSION,
        "process": {
            "terminal": true,
            "user": {"uid": 0, "gid": 0},
            "args": ["sh"],
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"],
            "cwd": "/",
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "rlimits": [{"type": "RLIMIT_NOFILE", "hard": 1024, "soft": 1024}],
            "noNewPrivileges": true,
        },
        "root": {"path": "rootfs", "readonly": true},
        "hostname": "runc",
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            mount("/dev", "tmpfs", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
            mount("/dev/pts", "devpts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
            mount("/dev/shm", "tmpfs", "shm", "nosuid,noexec,nodev,mode=1777,size=65536k"),
            mount("/dev/mqueue", "mqueue", "mqueue", "nosuid,noexec,nodev"),
            mount("/sys", "sysfs", "sysfs", "nosuid,noexec,nodev,ro"),
            mount("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid,noexec,nodev,relatime,ro"),
        ],
        "linux": {
            "resources": {"devices": [{"allow": false, "access": "rwm"}]},
            "namespaces": namespaces.iter().map(|kind| json!({"type": kind})).collect::<Value>(),
            "maskedPaths": [
                "/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
                "/proc/timer_list", "/proc/timer_stats", "/proc/sched_debug", "/sys/firmware", "/proc/scsi",
            ],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
        },
    })
}

/// Maps the caller to root, and drops what takes privileges or more ids than that one.
fn make_rootless(config: &mut Value) {
    let linux = &mut config["linux"];
    linux.as_object_mut().map(|linux| linux.remove("resources"));
    for (property, id) in [("uidMappings", geteuid().as_raw()), ("gidMappings", getegid().as_raw())] {
        linux[property] = json!([{"containerID": 0, "hostID": id, "size": 1}]);
    }
    if let Some(namespaces) = linux["namespaces"].as_array_mut() {
        namespaces.retain(|namespace| namespace["type"] != "network");
        namespaces.push(json!({"type": "user"}));
    }
    for mount in config["mounts"].as_array_mut().into_iter().flatten() {
        // Only the owner of a network namespace can mount sysfs.
        if mount["type"] == "sysfs" {
            let options = ["rbind", "nosuid", "noexec", "nodev", "ro"];
            *mount = json!({"destination": "/sys", "type": "none", "source": "/sys", "options": options});
        } else if let Some(Value::Array(options)) = mount.get_mut("options") {
            options.retain(|option| option != "gid=5");
        }
    }
}
