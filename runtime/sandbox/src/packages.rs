//! The host's side of packages in a sandbox: the local repository, `--with`, and the door for requests.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{fs, io};

use aio_packages::resolve::MAX_PACKAGES;
use aio_packages::{Lease, Linked, Local, Manifest, Mark, Name, PREFIX, Package, Requirement, stored};
use aio_profiles::Policy;
use aio_sys::process::{die_with_caller, send_signal};
use aio_sys::state::StagingFolder;
use aio_sys::{Context, Error, Result, fail};

use crate::caller::Caller;
use crate::image::Image;
use crate::paths;

const DOORS: &str = "doors";
const SOCKET: &str = "socket";

#[derive(Default)]
pub struct Packages {
    /// `aio-pkg`, where it is installed.
    pub program: Option<PathBuf>,
    pub repository: Option<PathBuf>,
    /// What `--with` stands for.
    pub linked: Vec<Linked>,
    pub socket: Option<PathBuf>,
    _lease: Option<Lease>,
    _door: Option<Door>,
}

/// The server of one sandbox's requests. It ends with this value.
struct Door {
    server: Child,
    folder: StagingFolder,
}

impl Packages {
    /// Unless `really`, nothing is made or started.
    pub fn gather(caller: &Caller, policy: &Policy, image: Option<&Image>, really: bool) -> Result<Self> {
        let (local, program) = (Local::new(&caller.state), paths::companion("aio-pkg"));
        let is_asked_for = policy.fetch_packages || !policy.with.is_empty();
        // A run that needs no package also needs no place for data.
        let lease = match really.then(|| local.lease()).transpose() {
            Err(error) if is_asked_for => return Err(error),
            lease => lease.ok().flatten(),
        };
        let repository = (lease.is_some() || !really).then(|| local.shared_folder());
        let mut packages = Self { program, repository, _lease: lease, ..Self::default() };

        let parse = |text: &String| text.parse().map_err(|why| Error::new(format!("--with: {why}")));
        let mut wanted: Vec<Requirement> = policy.with.iter().map(parse).collect::<Result<_>>()?;
        if !wanted.is_empty() {
            let installed = image.map_or(Ok(Vec::new()), installed_in)?;
            packages.linked = match local.plan_links(&wanted, &installed) {
                Err(_) if really && policy.fetch_packages => {
                    wanted.retain(|wanted| !installed.iter().any(|(package, _)| wanted.is_met_by(package)));
                    packages.fetch(&wanted).and_then(|()| local.plan_links(&wanted, &installed))
                }
                linked => linked,
            }?;
        }
        if policy.fetch_packages {
            packages._door = really.then(|| Door::open(caller, packages.command()?)).transpose()?;
            let folder = packages._door.as_ref().map(|door| door.folder.path().into());
            packages.socket = Some(folder.unwrap_or_else(|| caller.state.path().join(DOORS)).join(SOCKET));
        }
        Ok(packages)
    }

    fn command(&self) -> Result<Command> {
        let Some(program) = &self.program else {
            fail!("--fetch-packages needs aio-pkg, which is not installed")
        };
        Ok(Command::new(program))
    }

    fn fetch(&self, wanted: &[Requirement]) -> Result<()> {
        let mut command = self.command()?;
        die_with_caller(&mut command).args(["fetch", "--"]).args(wanted.iter().map(Requirement::to_string));
        let status =
            command.stdin(Stdio::null()).stdout(io::stderr()).status().context(|| "cannot run aio-pkg")?;
        if status.success() { Ok(()) } else { fail!("cannot fetch the packages of --with") }
    }
}

/// A package that is damaged counts as missing.
fn installed_in(image: &Image) -> Result<Vec<(Package, Mark)>> {
    let (prefix, mut installed) = (Path::new(PREFIX), Vec::new());
    for name in image
        .names_in(prefix)
        .iter()
        .filter_map(|name| name.to_str()?.parse::<Name>().ok())
        .take(MAX_PACKAGES)
    {
        let manifest = image.read(&prefix.join(&*name).join(Manifest::FILE), stored::MAX_BYTES)?;
        let package =
            manifest.and_then(|bytes| Manifest::parse(&bytes).ok()).map(|manifest| manifest.package);
        let mark = image.read(&prefix.join(Mark::file_name(&name)), stored::MAX_BYTES)?;
        let mark = mark.and_then(|bytes| stored::parse(&bytes).ok()).unwrap_or_default();
        installed.extend(package.filter(|package| package.name == name).map(|package| (package, mark)));
    }
    Ok(installed)
}

impl Door {
    fn open(caller: &Caller, mut command: Command) -> Result<Self> {
        let folder = StagingFolder::create(&caller.state.create(DOORS)?)?;
        let mut start = || {
            // A socket's address is too short for most paths.
            let opened = fs::File::open(folder.path())?;
            let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()))?;
            // Root's sandbox is nobody to the host. The folder keeps all others out.
            fs::set_permissions(folder.path().join(SOCKET), fs::Permissions::from_mode(0o666))?;
            command
                .arg("serve-requests")
                .env("AIO_HOME", caller.state.path())
                .current_dir("/")
                .process_group(0);
            command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        Ok(Self { server: start().context(|| "cannot serve requests for packages")?, folder })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = send_signal(-(self.server.id() as i32), libc::SIGTERM);
        let _ = self.server.wait();
    }
}
