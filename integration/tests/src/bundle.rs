//! An OCI bundle for one test of `aio-runtime`, and the removal of all that its containers leave.

use std::cell::RefCell;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};

use crate::account::started_by_root;
use crate::job::PATIENCE;
use crate::machine::{mentions, pids};
use crate::{Account, Job, Outcome, World, eventually, programs};

const PROGRAM: &str = "aio-runtime";
const SET_UP: &str = r#"mkdir -m 700 "$HOME"; mkdir "$PROJECT" "$OUTSIDE"; echo canary > "$OUTSIDE/canary""#;

/// Host scripts start in the bundle's folder, `$PROJECT`, whose `rootfs` is `$IMAGE` and holds BusyBox.
/// `$RT` is the runtime with its private `--root $ROOT`, and `$ID` is an id that no other test uses.
///
/// Root's container gets the cgroup `/$ID/main`. A user's gets a user namespace, and no cgroup.
///
/// ```text
/// #[apply(both)]
/// fn the_host_name_is_set(b: &Bundle) {
///     b.set("/hostname", json!("box")).run("hostname").prints("box");
/// }
/// ```
pub struct Bundle {
    world: World,
    config: RefCell<Value>,
}

impl From<Account> for Bundle {
    fn from(account: Account) -> Self {
        let world = World::empty(account);
        for (name, value) in [
            ("PROJECT", world.path("bundle")),
            ("IMAGE", world.path("bundle/rootfs")),
            ("ROOT", world.path("containers")),
            ("RT", format!("{PROGRAM} --root {}", world.path("containers"))),
            ("ID", world.marker().into()),
        ] {
            world.set_env(name, &value);
        }
        if fs::hard_link(programs::FOLDER.join(PROGRAM), world.path(&format!("bin/{PROGRAM}"))).is_err() {
            world.copy_program(PROGRAM);
        }
        world.set_up(SET_UP);
        world.busybox_image();
        if started_by_root() {
            // A mount that the runtime misplaces must not reach the machine.
            world.admin("");
        }
        let bundle = Self { config: first_config(&world).into(), world };
        if account == Account::Root {
            bundle.set("/linux/cgroupsPath", json!(format!("/{}/main", bundle.id())));
        } else {
            bundle.map_ids(&[(0, bundle.uid, 1)], &[(0, bundle.gid, 1)]);
        }
        bundle
    }
}

fn first_config(world: &World) -> Value {
    json!({
        "ociVersion": "1.3.0",
        "root": {"path": "rootfs"},
        "process": {
            // The marker lets a test find the process, and tell it from another test's.
            "args": ["sh", "-c", "echo started; sleep 600; true", world.marker()],
            "env": ["PATH=/bin"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": {},
            "noNewPrivileges": true,
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]},
            {"destination": "/dev/pts", "type": "devpts", "source": "devpts",
             "options": ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]},
        ],
        "linux": {"namespaces": (["pid", "mount", "ipc", "uts", "network"].map(|kind| json!({"type": kind})))},
    })
}

impl Deref for Bundle {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// Changing `config.json`. Each change is written at once.
impl Bundle {
    pub fn config(&self) -> Value {
        self.config.borrow().clone()
    }

    pub fn edit(&self, change: impl FnOnce(&mut Value)) -> &Self {
        let mut config = self.config.borrow_mut();
        change(&mut config);
        fs::write(self.path("bundle/config.json"), format!("{config:#}\n")).unwrap();
        self
    }

    /// Sets the value at a JSON pointer, and makes the objects that lead to it.
    pub fn set(&self, pointer: &str, value: Value) -> &Self {
        self.edit(|config| *place(config, pointer) = value)
    }

    pub fn unset(&self, pointer: &str) -> &Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.edit(|config| drop(place(config, parent).as_object_mut().unwrap().remove(key)))
    }

    /// Appends to the array at a JSON pointer, which need not exist yet.
    pub fn push(&self, pointer: &str, value: Value) -> &Self {
        self.edit(|config| match place(config, pointer) {
            Value::Array(items) => items.push(value),
            other => *other = json!([value]),
        })
    }

    /// Makes `sh -ec SCRIPT` the container's process.
    pub fn script(&self, script: &str) -> &Self {
        self.set("/process/args", json!(["sh", "-ec", script, self.marker()]))
    }

    /// Gives the process these capabilities, as bounding, permitted and effective ones.
    pub fn grant(&self, names: &[&str]) -> &Self {
        self.set("/process/capabilities", json!({"bounding": names, "permitted": names, "effective": names}))
    }

    /// Puts the program of `probes/NAME.c` into the root's `/bin`, and on the host's `$PATH`.
    #[track_caller]
    pub fn with_probe(&self, name: &str) -> &Self {
        self.probe(name);
        self.host(&format!("cp ~/.local/bin/{name} $IMAGE/bin")).ok();
        self
    }

    /// Adds a mount. A relative `source` of a bind mount is in the bundle's folder.
    pub fn mount(&self, kind: &str, source: &str, destination: &str, options: &[&str]) -> &Self {
        self.push(
            "/mounts",
            json!({"type": kind, "source": source, "destination": destination, "options": options}),
        )
    }

    pub fn without_namespace(&self, kind: &str) -> &Self {
        self.edit(|config| {
            config["linux"]["namespaces"].as_array_mut().unwrap().retain(|entry| entry["type"] != kind);
        })
    }

    /// Asks for a new user namespace. A range is the first id inside, the first on the host, and a size.
    pub fn map_ids(&self, uids: &[(u32, u32, u32)], gids: &[(u32, u32, u32)]) -> &Self {
        let range = |(inside, host, size): &_| json!({"containerID": inside, "hostID": host, "size": size});
        self.without_namespace("user").push("/linux/namespaces", json!({"type": "user"}));
        self.set("/linux/uidMappings", uids.iter().map(range).collect());
        self.set("/linux/gidMappings", gids.iter().map(range).collect())
    }
}

fn place<'a>(config: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(config, |value, key| match key.parse::<usize>() {
        Ok(index) if value.is_array() => &mut value[index],
        _ => &mut value[key],
    })
}

/// Driving the container `$ID`. The host's shell expands all flags and arguments.
impl Bundle {
    pub fn id(&self) -> &str {
        self.marker()
    }

    /// Runs the runtime with these arguments.
    #[track_caller]
    pub fn runtime(&self, arguments: &str) -> Outcome {
        self.start_runtime(arguments).finish()
    }

    /// Like [`runtime`](Self::runtime), without waiting. The job's process is the runtime itself.
    pub fn start_runtime(&self, arguments: &str) -> Job {
        self.start_host(&format!("exec $RT {arguments}"))
    }

    /// Runs a container whose process is `sh -ec SCRIPT`, in the foreground.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.script(script).runtime("run $ID")
    }

    /// For a command that leaves a process behind. That process writes to `$SCRATCH/output` and
    /// `$SCRATCH/errors`, since a job is not over while something holds its pipes.
    #[track_caller]
    pub fn detached(&self, arguments: &str) -> Outcome {
        self.host(&format!(
            "trap 'cat $SCRATCH/errors >&2' EXIT
            $RT {arguments} < /dev/null >> $SCRATCH/output 2> $SCRATCH/errors"
        ))
    }

    /// What [`detached`](Self::detached) processes have written to standard output.
    pub fn output(&self) -> String {
        fs::read_to_string(self.path("output")).unwrap_or_default()
    }

    #[track_caller]
    pub fn awaits_output(&self, text: &str) -> &Self {
        eventually(&format!("the container prints {text:?}"), || self.output().contains(text));
        self
    }

    #[track_caller]
    pub fn create(&self) -> &Self {
        self.detached("create $ID").ok();
        self
    }

    /// Leaves the container running. Unless it was changed, its process prints `started` and sleeps.
    #[track_caller]
    pub fn launch(&self) -> &Self {
        self.detached("run --detach $ID").ok();
        self
    }

    /// Runs `exec FLAGS $ID sh -ec SCRIPT`.
    #[track_caller]
    pub fn exec(&self, flags: &str, script: &str) -> Outcome {
        self.runtime(&format!("exec {flags} $ID sh -ec '{}'", script.replace('\'', r"'\''")))
    }

    #[track_caller]
    pub fn state(&self) -> Value {
        self.runtime("state $ID").ok().json()
    }

    #[track_caller]
    pub fn pid(&self) -> u64 {
        self.state()["pid"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn awaits_status(&self, status: &str) -> &Self {
        eventually(&format!("the container is {status}"), || self.state()["status"] == status);
        self
    }
}

/// What the containers hold on the machine.
impl Bundle {
    /// The living processes that are in the bundle's root or cgroups, or that name its `--root`.
    pub fn processes(&self) -> Vec<u32> {
        pids().filter(|&pid| self.owns(pid)).collect()
    }

    fn owns(&self, pid: u32) -> bool {
        let inode = |path: String| fs::metadata(path).ok().map(|status| (status.dev(), status.ino()));
        // A zombie has no root.
        inode(format!("/proc/{pid}/root")).is_some_and(|root| {
            Some(root) == inode(self.path("bundle/rootfs"))
                || mentions(pid, "cgroup", self.marker())
                || mentions(pid, "cmdline", &self.path("containers"))
        })
    }

    /// The test's own group `/$ID`, in each hierarchy that has it.
    pub fn own_cgroups(&self) -> Vec<PathBuf> {
        let top = Path::new("/sys/fs/cgroup");
        let hierarchies = folders_in(top).into_iter().chain([top.into()]);
        hierarchies.map(|hierarchy| hierarchy.join(self.marker())).filter(|group| group.is_dir()).collect()
    }

    /// The groups below the test's own, deepest first.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.own_cgroups().iter().flat_map(|group| descendants(group)).collect()
    }

    /// Asserts that no process, mount, cgroup or state folder of a container is left.
    #[track_caller]
    pub fn is_clean(&self) {
        eventually("no process is left", || self.processes().is_empty());
        assert_eq!(self.cgroups(), Vec::<PathBuf>::new(), "cgroups are left");
        assert_eq!(folders_in(self.path("containers").as_ref()), Vec::<PathBuf>::new(), "folders are left");
        self.host("cat /proc/self/mountinfo").ok().never_mentions(&self.path("bundle/rootfs"));
    }

    /// Returns whether all is gone. It does without the runtime, which may be what is broken.
    fn remove_all(&self) -> bool {
        let processes = self.processes();
        for &pid in &processes {
            let handle = pidfd_open(Pid::from_raw(pid.cast_signed()).unwrap(), PidfdFlags::empty());
            // Asked again, because the pid may have been recycled before it was opened.
            if let (Ok(handle), true) = (handle, self.owns(pid)) {
                let _ = pidfd_send_signal(handle, Signal::KILL);
            }
        }
        for group in self.cgroups().into_iter().chain(self.own_cgroups()) {
            // A process in a frozen v1 group does not die.
            let _ = fs::write(group.join("freezer.state"), "THAWED");
            let _ = fs::remove_dir(group);
        }
        processes.is_empty() && self.own_cgroups().is_empty()
    }
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

fn descendants(folder: &Path) -> Vec<PathBuf> {
    folders_in(folder).into_iter().flat_map(|child| [descendants(&child), vec![child]].concat()).collect()
}

impl Drop for Bundle {
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while !self.remove_all() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
    }
}
