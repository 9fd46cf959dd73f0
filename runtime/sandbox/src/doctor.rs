//! Checks this machine by using it: each check launches a real sandbox.

use std::fs::{self, File};
use std::path::Path;

use aio_launch::{Status, cgroup};
use aio_profiles::seccomp::kernel_version;
use aio_profiles::{Count, Cpus, Network as Mode, Policy, Profile, Size};
use aio_sys::{Context, Error, Result, fail};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::engine::Runner;
use crate::identity::subordinate_ranges;
use crate::network::Network;
use crate::pending::files::remove_tree;
use crate::project::Project;
use crate::run::{Run, Streams};

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    /// Whether a run with the defaults needs it.
    pub required: bool,
    /// What was found, or else the problem and its fix.
    pub detail: String,
}

impl Check {
    pub fn new(name: &str, required: bool, result: Result<String>) -> Self {
        Self {
            name: name.into(),
            required,
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
        }
    }
}

pub fn examine(caller: &Caller) -> Result<Vec<Check>> {
    let check = Check::new;
    let launch =
        |profile: Profile, found: &str| try_run(caller, profile, None, None).map(|()| found.to_owned());
    let mut checks = vec![
        check("kernel", true, kernel(caller)),
        check("sandbox", true, launch(Profile::default(), "namespaces, overlays and seccomp work")),
    ];
    // Every other check would repeat the same problem.
    if checks[1].ok {
        let cgroups = cgroup::describe();
        let with_net = |net| Profile { net: Some(net), ..Profile::default() };
        checks.extend([
            check("review", true, review(caller)),
            check(
                "--memory",
                false,
                launch(Profile { memory: Some(Size(64 << 20)), ..Profile::default() }, &cgroups),
            ),
            check(
                "--cpus",
                false,
                launch(Profile { cpus: Some(Cpus(1000)), ..Profile::default() }, &cgroups),
            ),
            check(
                "--pids",
                false,
                launch(Profile { pids: Some(Count(16)), ..Profile::default() }, "enforced by rlimit"),
            ),
            check("--allow", false, launch(with_net(Mode::Restricted), "the gateway can route a sandbox")),
            check("--net bridge", false, launch(with_net(Mode::Bridge), "pasta starts")),
            check(
                "several users",
                false,
                id_range(caller)
                    .and_then(|()| launch(Profile::built_in("build")?, "a range of ids can be mapped")),
            ),
        ]);
    }
    Ok(checks)
}

fn kernel(caller: &Caller) -> Result<String> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let (major, minor) = if caller.is_root { (5, 19) } else { (5, 15) };
    if kernel_version(&release).is_none_or(|version| version < (major, minor)) {
        return Err(Error::new(format!("Linux {release} is too old"))
            .with_remedy(format!("upgrade to {major}.{minor} or later")));
    }
    Ok(format!("Linux {release}"))
}

fn id_range(caller: &Caller) -> Result<()> {
    if caller.is_root || subordinate_ranges(caller).is_some() {
        return Ok(());
    }
    let taken =
        ["/etc/subuid", "/etc/subgid"].map(|file| fs::read_to_string(file).unwrap_or_default()).join("\n");
    let end = |line: &str| {
        line.split(':').skip(1).map(|number| number.trim().parse::<u64>().ok()).sum::<Option<u64>>()
    };
    let start = taken.lines().filter_map(end).max().unwrap_or(0).max(100_000);
    let range = format!("{start}-{}", start + 65535);
    Err(Error::new("you have no subordinate ids, so a sandbox has one user only")
        .with_remedy(format!("run \"sudo usermod --add-subuids {range} --add-subgids {range} $(id -un)\"")))
}

/// Writes to a scratch project, with the changes kept where real ones are.
fn review(caller: &Caller) -> Result<String> {
    let scratch = caller.state.create("")?.with_file_name(format!(".aio-doctor-{}", std::process::id()));
    let root = if fs::create_dir(&scratch).is_ok() {
        scratch
    } else {
        std::env::temp_dir().join(scratch.file_name().unwrap_or_default())
    };
    let stat = fs::create_dir_all(&root)
        .and_then(|()| Ok(rustix::fs::stat(&root)?))
        .context(|| "cannot make a scratch project")?;
    let project = Project { root: root.clone(), stat, repository: None, foreign_repository: None };
    let tried =
        try_run(&Caller { cwd: root.clone(), ..caller.clone() }, Profile::default(), Some(&project), None);
    remove_tree(CWD, &root).context(|| "cannot remove the scratch project")?;
    tried.map(|()| format!("changes are kept in {}", aio_sys::text::escaped(caller.state.path())))
}

/// Has a shell make a folder.
pub fn try_run(
    caller: &Caller,
    profile: Profile,
    project: Option<&Project>,
    runner: Option<&dyn Runner>,
) -> Result<()> {
    let mut policy = Policy::new()?;
    policy.apply(profile)?;
    let null = || {
        File::options()
            .read(true)
            .write(true)
            .open(Path::new("/dev/null"))
            .map(Into::into)
            .context(|| "cannot open /dev/null")
    };
    let command = ["/bin/sh", "-c", "mkdir probe && rmdir probe"].map(Into::into);
    let run = Run { runner, ..Run::new(caller, &policy, project, &command) };
    let network = Network::prepare(caller, &policy, None)?;
    match run.execute(Streams::given([null()?, null()?, null()?]), &network)?.outcome.status {
        Status::Exited(0) => Ok(()),
        status => fail!("a shell in the sandbox could not make a folder ({status:?})"),
    }
}
