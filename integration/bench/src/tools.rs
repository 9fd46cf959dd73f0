//! Finds or builds the programs that are compared, and puts them within every account's reach.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;

use crate::job::Job;
use crate::scratch::create_folder;

/// Folders that a sandbox shows too, so that native and sandboxed jobs run the same programs.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(clap::Args)]
pub struct Choices {
    /// The program to measure [default: the one beside aio-bench]
    #[arg(long, value_name = "PATH")]
    aio_run: Option<PathBuf>,
    /// A bubblewrap to compare with, besides the one on PATH; may be repeated
    #[arg(long, value_name = "PATH")]
    bwrap: Vec<PathBuf>,
    /// Another lower bound to show, which is run as `PATH ROOTFS SCRATCH_DIR`
    #[arg(long, value_name = "PATH")]
    floor: Option<PathBuf>,
    /// The OCI runtime to measure [default: the one beside aio-bench]
    #[arg(long, value_name = "PATH")]
    aio_runtime: Option<PathBuf>,
    /// A folder with crun, runc, runsc, containerd or docker, which is searched before PATH; may be repeated
    #[arg(long, value_name = "DIR")]
    runtimes: Vec<PathBuf>,
    /// A Debian root filesystem to import, as a .tar.gz
    #[arg(long, value_name = "FILE")]
    debian: Option<PathBuf>,
    /// A folder with playwright-core in its node_modules, and perhaps Node.js in its node/bin
    #[arg(long, value_name = "DIR")]
    sdks: Option<PathBuf>,
    /// A conda environment with code-server
    #[arg(long, value_name = "DIR")]
    editor: Option<PathBuf>,
}

pub struct Peer {
    pub program: PathBuf,
    pub version: String,
}

pub struct Tools {
    pub aio_bench: PathBuf,
    pub aio_run: PathBuf,
    pub aio_image: PathBuf,
    pub aio_pkg: PathBuf,
    pub aio_mcp: PathBuf,
    pub debian: Option<PathBuf>,
    pub sdks: Option<PathBuf>,
    pub editor: Option<PathBuf>,
    pub busybox: PathBuf,
    pub floor: PathBuf,
    pub outside_floor: Option<PathBuf>,
    pub aio_runtime: PathBuf,
    pub crun: Option<PathBuf>,
    pub runc: Option<PathBuf>,
    pub containerd: Option<PathBuf>,
    /// These two are within every account's reach.
    pub crun_for_all: Option<PathBuf>,
    pub runsc: Option<PathBuf>,
    /// Where Docker's packages are unpacked.
    pub engines: Option<PathBuf>,
    bubblewraps: Vec<Peer>,
    too_old: Vec<String>,
}

impl Tools {
    pub fn gather(choices: &Choices, folder: &Path) -> Result<Self> {
        // Running a command changes the working directory, so relative paths are resolved first.
        let own = env::current_exe()?;
        let aio_run = resolve(&choices.aio_run.clone().unwrap_or_else(|| own.with_file_name("aio-run")))
            .context("no aio-run to measure; build it, or name it with --aio-run")?;
        let outside_floor = choices.floor.as_deref().map(resolve).transpose()?;
        let on_path = search("bwrap", &env::var("PATH").unwrap_or_default());
        let bwraps = on_path.iter().chain(&choices.bwrap).map(|path| resolve(path));
        let bwraps = bwraps.collect::<Result<Vec<_>>>()?;

        let aio_runtime = choices.aio_runtime.clone().unwrap_or_else(|| own.with_file_name("aio-runtime"));
        let runtime = |name| {
            let chosen = choices.runtimes.iter().find_map(|folder| folder.join(name).canonicalize().ok());
            chosen.or_else(|| search(name, &env::var("PATH").ok()?)?.canonicalize().ok())
        };

        // They find one another side by side, and every launch mounts aio-pkg.
        let product = |name: &str, path: &Path| {
            resolve(path)
                .and_then(|_| within_reach(path, &folder.join("aio")))
                .context(format!("build {name} first"))
        };

        for name in ["aio-backend", "aio-wasm"] {
            let path = aio_run.with_file_name(name);
            path.exists().then(|| product(name, &path)).transpose()?;
        }
        let for_all = |name| runtime(name).map(|path| within_reach(&path, &folder.join(name))).transpose();
        let mut engines =
            choices.runtimes.iter().filter_map(|folder| folder.join("../..").canonicalize().ok());

        let mut tools = Self {
            crun_for_all: for_all("crun")?,
            runsc: for_all("runsc")?,
            engines: engines.find(|root| root.join("usr/sbin/dockerd").exists()),
            aio_runtime: std::path::absolute(aio_runtime)?,
            crun: runtime("crun"),
            runc: runtime("runc"),
            containerd: runtime("containerd"),
            aio_bench: within_reach(&own, &folder.join("aio-bench"))?,
            aio_run: product("aio-run", &aio_run)?,
            aio_image: product("aio-image", &aio_run.with_file_name("aio-image"))?,
            aio_pkg: product("aio-pkg", &aio_run.with_file_name("aio-pkg"))?,
            aio_mcp: product("aio-mcp", &aio_run.with_file_name("aio-mcp"))?,
            debian: choices
                .debian
                .as_ref()
                .filter(|file| file.exists())
                .map(|file| copy_into(file, folder))
                .transpose()?,
            sdks: choices.sdks.as_ref().and_then(|folder| folder.canonicalize().ok()),
            editor: choices
                .editor
                .as_ref()
                .filter(|folder| folder.join("bin/code-server").exists())
                .and_then(|folder| folder.canonicalize().ok()),
            busybox: system_program("busybox").context("install busybox-static")?,
            floor: folder.join("floor"),
            outside_floor: outside_floor
                .map(|path| within_reach(&path, &folder.join("outside")))
                .transpose()?,
            bubblewraps: Vec::new(),
            too_old: Vec::new(),
        };
        ensure!(libraries(&tools.busybox).is_empty(), "busybox is not static; install busybox-static");
        compile(include_str!("../c/floor.c"), &tools.floor)?;
        for (index, program) in bwraps.iter().enumerate() {
            if !bwraps[..index].contains(program) {
                tools.add_bubblewrap(within_reach(program, &folder.join(format!("bwrap-{index}")))?)?;
            }
        }
        Ok(tools)
    }

    fn add_bubblewrap(&mut self, program: PathBuf) -> Result<()> {
        let ask = |flag| Job::new(&program).args([flag]).output();
        let mut version = ask("--version")?.trim().to_owned();
        if !ask("--help")?.contains("--tmp-overlay") {
            self.too_old.push(format!("{version} (left out: too old for overlays)"));
            return Ok(());
        }
        let same = self.bubblewraps.iter().filter(|peer| peer.version.starts_with(&version)).count();
        if same > 0 {
            version += &format!(" (build {})", same + 1);
        }
        self.bubblewraps.push(Peer { program, version });
        Ok(())
    }

    pub fn bubblewraps(&self) -> Result<&[Peer]> {
        ensure!(
            !self.bubblewraps.is_empty(),
            "no bubblewrap 0.11 or later is on PATH; name one with --bwrap"
        );
        Ok(&self.bubblewraps)
    }

    pub fn versions(&self) -> Vec<String> {
        let own = Job::new(&self.aio_run).args(["--version"]).output();
        let own = own.map_or_else(|_| "aio-run".into(), |text| text.trim().into());
        let peers = self.bubblewraps.iter().map(|peer| peer.version.clone());
        [own].into_iter().chain(peers).chain(self.too_old.iter().cloned()).collect()
    }
}

pub fn system_program(name: &str) -> Result<PathBuf> {
    search(name, SYSTEM_PATH).with_context(|| format!("cannot find {name} in {SYSTEM_PATH}"))
}

/// Builds a static program from C source.
pub fn compile(source: &str, program: &Path) -> Result<()> {
    let file = program.with_extension("c");
    fs::write(&file, source).with_context(|| format!("cannot write {}", file.display()))?;
    Job::new(system_program("cc")?)
        .env("PATH", SYSTEM_PATH)
        .args(["-O2", "-Wall", "-Wextra", "-Werror", "-static", "-o"])
        .args([program, &file])
        .run()?;
    Ok(())
}

fn search(name: &str, path: &str) -> Option<PathBuf> {
    env::split_paths(path).map(|folder| folder.join(name)).find(|file| file.is_file())
}

fn resolve(program: &Path) -> Result<PathBuf> {
    program.canonicalize().with_context(|| format!("cannot find {}", program.display()))
}

/// Copies a program under `prefix` if root has it in a private place. Otherwise it stays where it is,
/// since AppArmor grants user namespaces by path.
fn within_reach(program: &Path, prefix: &Path) -> Result<PathBuf> {
    let public = |path: &Path| path.metadata().is_ok_and(|found| found.permissions().mode() & 0o001 != 0);
    if !Uid::effective().is_root() || program.ancestors().all(public) {
        return Ok(program.into());
    }
    // A conda build finds its libraries in `../lib`, relative to itself.
    let beside = program.with_file_name("../lib");
    for library in libraries(program).iter().filter(|library| library.starts_with(&beside)) {
        copy_into(library, &prefix.join("lib"))?;
    }
    copy_into(program, &prefix.join("bin"))
}

/// Returns the copy, which anyone may read and execute.
pub fn copy_into(file: &Path, folder: &Path) -> Result<PathBuf> {
    create_folder(folder)?;
    let copy = folder.join(file.file_name().unwrap_or_default());
    fs::copy(file, &copy)
        .and_then(|_| fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot copy {} to {}", file.display(), folder.display()))?;
    Ok(copy)
}

/// The shared libraries that a program loads. `ldd` fails on a static one, which has none.
fn libraries(program: &Path) -> Vec<PathBuf> {
    let listing = system_program("ldd").and_then(|ldd| Job::new(ldd).args([program]).output());
    let path = |line: &str| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into());
    listing.unwrap_or_default().lines().filter_map(path).collect()
}
