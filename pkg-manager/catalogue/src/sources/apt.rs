//! The distribution's packages, through this machine's apt and its configuration, without root.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use aio_archive::{Digest, ItemKind, Limits};
use aio_sys::{Context, Error, Result, fail, text};

use super::debian::{self, Packages, Record};
use crate::bundle::PROGRAM_FOLDERS;
use crate::offer::{self, Answer, Part};
use crate::places::place;
use crate::rules::RULES;
use crate::tool::{self, Finished};
use crate::tree::{Node, Tree};
use crate::{Request, Source, disk, machine};

/// Lists that are older are fetched again.
const FRESH: Duration = Duration::from_secs(24 * 60 * 60);
/// So that asking for unknown names does not fetch them over and over.
const JUST_FETCHED: Duration = Duration::from_secs(10 * 60);
const MAX_PREFERENCES_BYTES: u64 = 1 << 20;

/// Read after the machine's configuration. The hooks are for the system's own lists.
const SETTINGS: &str = r#"
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear AptCli::Hooks;
APT::Cmd::Pattern-Only "true";
APT::Get::AllowUnauthenticated "false";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
Acquire::AllowInsecureRepositories "false";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::Contents-deb::DefaultEnabled "false";
Debug::NoLocking "true";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Cache::srcpkgcache "srcpkgcache.bin";
Dir::Log::Planner "";
"#;

struct Apt<'a> {
    request: &'a Request<'a>,
    cache: PathBuf,
    /// Whether the lists in the cache are used, in place of the system's.
    own_lists: bool,
    preferences: Option<PathBuf>,
}

pub fn ask(request: &Request<'_>) -> Result<Answer> {
    if let Some(tool) =
        ["apt-get", "apt-cache", "dpkg-deb"].iter().find(|tool| machine::programs(tool).is_empty())
    {
        return Ok(Answer::Lacks(format!("{tool} is not installed")));
    }
    let cache = request.cache.join("apt");
    let _lock = tool::lock(&cache, request.say)?;
    let mut apt = Apt { request, cache, own_lists: false, preferences: None };
    apt.prepare().context(|| format!("cannot use the cache {}", apt.cache.display()))?;

    let is_younger = |path: &Path, age| {
        path.metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|past| past < age))
    };
    let (stamp, system) = (apt.cache.join("updated"), apt.setting("Dir::State::lists/d")?);
    let has_lists = machine::names_in(&system).iter().any(|name| name.contains("_Packages"));
    apt.own_lists = is_younger(&stamp, FRESH);
    if apt.own_lists || (has_lists && is_younger(&system, FRESH)) {
        // The lists may be too old for the name, or name files that the mirror has dropped.
        match apt.attempt() {
            Ok(Answer::Lacks(_)) | Err(_) if !is_younger(&stamp, JUST_FETCHED) => {}
            answer => return answer,
        }
    }
    (request.say)("fetching apt's lists of packages");
    apt.own_lists = true;
    let update = apt.run(apt.command("apt-get").args(["update", "-o", "APT::Update::Error-Mode=any"]))?;
    if update.succeeded {
        File::create(&stamp).context(|| format!("cannot write {}", stamp.display()))?;
    } else if !machine::names_in(&apt.cache.join("lists")).iter().any(|name| name.contains("_Packages")) {
        apt.own_lists = false;
    }
    // A source that fails does not matter if another has the package.
    Ok(match apt.attempt()? {
        Answer::Lacks(reason) if !update.succeeded => {
            Answer::Lacks(format!("{reason}, and apt-get update said: {}", update.complaint()))
        }
        answer => answer,
    })
}

impl Apt<'_> {
    fn prepare(&self) -> io::Result<()> {
        for folder in ["lists/partial", "own/archives/partial", "system/archives/partial", "debs"] {
            fs::create_dir_all(self.cache.join(folder))?;
        }
        // With nothing installed, apt names every dependency. A new time on the file would void apt's index.
        File::options().create(true).append(true).open(self.cache.join("status"))?;
        fs::write(self.cache.join("apt.conf"), SETTINGS)
    }

    fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(tool);
        command.arg("-q").arg("-c").arg(self.cache.join("apt.conf"));
        let places = [
            ("Dir::State::status", Some(self.cache.join("status"))),
            ("Dir::State::extended_states", Some(self.cache.join("extended_states"))),
            ("Dir::State::lists", self.own_lists.then(|| self.cache.join("lists"))),
            ("Dir::Cache", Some(self.cache.join(if self.own_lists { "own" } else { "system" }))),
            ("Dir::Etc::preferences", self.preferences.clone()),
        ];
        for (key, path) in places {
            command.args(path.iter().flat_map(|path| ["-o".into(), format!("{key}={}", path.display())]));
        }
        command
    }

    fn run(&self, command: &mut Command) -> Result<Finished<Vec<u8>>> {
        tool::run(command, self.request.scratch)
    }

    /// A path in the machine's configuration.
    fn setting(&self, key: &str) -> Result<PathBuf> {
        let output = self.run(Command::new("apt-config").args(["shell", "X", key]))?.checked()?;
        Ok(String::from_utf8_lossy(&output).trim().trim_start_matches("X=").trim_matches('\'').into())
    }

    /// The records of those of the packages that exist.
    fn show(&self, options: &[&str], names: &[impl AsRef<str>]) -> Result<Vec<Record>> {
        let mut command = self.command("apt-cache");
        command.arg("show").args(options).arg("--").args(names.iter().map(AsRef::as_ref));
        let shown = self.run(&mut command)?;
        if !shown.succeeded && !shown.complaint().contains("No packages found") {
            return shown.checked().map(|_| Vec::new());
        }
        Ok(Record::parse_all(&shown.output))
    }

    fn attempt(&mut self) -> Result<Answer> {
        let Request { name, version, .. } = *self.request;
        let names: Vec<_> = [Some(name), RULES.alias(Source::Apt, name)].into_iter().flatten().collect();
        self.preferences = None;
        let mut known = self.show(&["--no-all-versions"], &names)?;
        let Some(&package) = names.iter().find(|&&name| known.iter().any(|record| record.name() == name))
        else {
            return Ok(Answer::Lacks("no such package".into()));
        };
        if version.is_some() {
            known.extend(self.show(&[], &[package])?);
        }
        known.retain(|record| record.name() == package);
        let Some(root) = known.iter().find(|record| record.fits(version)) else {
            let versions: Vec<_> = known[1..].iter().map(Record::version).collect();
            return Ok(Answer::Lacks(format!("it has only {}", versions.join(", "))));
        };
        if version.is_some() {
            self.pin(root)?;
        }

        let mut supplies = RULES.implied.clone();
        let mut parts = self.fetch(root, &supplies, Vec::new())?;
        let interpreters = offer::missing_interpreters(Source::Apt, &parts)?;
        if !interpreters.is_empty() {
            supplies.extend(interpreters);
            parts = self.fetch(root, &supplies, parts)?;
        }
        Ok(Answer::Has(Box::new(debian::offer(name, root, parts)?)))
    }

    /// The pieces of a source package need each other's exact version, and apt would pick the newest.
    fn pin(&mut self, root: &Record) -> Result<()> {
        let pin = format!(
            "Package: src:{}\nPin: version {}\nPin-Priority: 1001\n\n",
            root.source(),
            root.get("Version")
        );
        let others =
            disk::read(&self.setting("Dir::Etc::preferences/f")?, MAX_PREFERENCES_BYTES).unwrap_or_default();
        let file = self.request.scratch.join("preferences");
        fs::write(&file, [pin.into_bytes(), others].concat()).context(|| "cannot write apt's preferences")?;
        self.preferences = Some(file);
        Ok(())
    }

    /// What apt would install on an empty system.
    fn resolve(&self, root: &Record, supplies: &[String]) -> Result<Packages> {
        let extra: Vec<_> =
            RULES.for_package(root.name()).flat_map(|rule| &rule.add).chain(supplies).collect();
        let extra = self.show(&["--no-all-versions"], &extra)?;
        let wanted = extra.iter().filter(|record| record.name() != root.name()).chain([root]);
        let plan = self
            .run(self.command("apt-get").args(["install", "--simulate", "--"]).args(wanted.map(exactly)))?;
        let text = String::from_utf8_lossy(&plan.output).into_owned();
        if let Some((_, unmet)) = text.split_once("unmet dependencies:").filter(|_| !plan.succeeded) {
            fail!("apt cannot meet its dependencies: {}", tool::last_words(unmet));
        }
        plan.checked()?;
        let steps = text.lines().filter_map(|line| line.strip_prefix("Inst ")?.split_once(" ("));
        let chosen: Vec<_> =
            steps.filter_map(|(name, rest)| Some(format!("{name}={}", rest.split(' ').next()?))).collect();
        Ok(Packages::new(self.show(&[], &chosen)?))
    }

    /// The parts with their files. Those in `known` are unpacked already.
    fn fetch(&self, root: &Record, supplies: &[String], mut known: Vec<Part>) -> Result<Vec<Part>> {
        let packages = self.resolve(root, supplies)?;
        let mut parts = packages.parts(Some(root), supplies);
        self.download(parts.iter().map(|part| &packages.0[&part.name]))?;
        for part in &mut parts {
            part.files = match known.iter().position(|known| known.name == part.name) {
                Some(at) => known.swap_remove(at).files,
                None => {
                    self.unpack(&packages.0[&part.name]).context(|| format!("cannot unpack {}", part.name))?
                }
            };
        }
        Ok(parts)
    }

    fn archive(&self, record: &Record) -> Result<PathBuf> {
        let digest = Digest::from_hex(record.get("SHA256"));
        let digest =
            digest.ok_or_else(|| Error::new(format!("apt's lists have no SHA-256 for {}", record.name())))?;
        Ok(self.cache.join("debs").join(digest.hex()))
    }

    /// Brings into the cache, under its checksum, each archive that is not there intact.
    fn download<'r>(&self, records: impl Iterator<Item = &'r Record>) -> Result<()> {
        let mut missing = Vec::new();
        for record in records {
            let archive = self.archive(record)?;
            missing.extend((!checksum(&archive).is_ok_and(|sum| archive.ends_with(sum))).then_some(record));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let bytes =
            missing.iter().filter_map(|record| record.get("Size").parse().ok()).fold(0, u64::saturating_add);
        let count = text::count(missing.len(), "package");
        (self.request.say)(&format!("downloading {count} with apt ({})", text::byte_size(bytes)));
        let folder = fresh(self.cache.join("incoming"))?;
        let mut command = self.command("apt-get");
        self.run(
            command.args(["download", "--"]).args(missing.iter().copied().map(exactly)).current_dir(&folder),
        )?
        .checked()?;
        for file in machine::names_in(&folder).iter().map(|name| folder.join(name)) {
            fs::rename(&file, self.cache.join("debs").join(checksum(&file)?))
                .context(|| "cannot keep a download")?;
        }
        Ok(())
    }

    fn unpack(&self, record: &Record) -> Result<Tree> {
        let archive = self.archive(record)?;
        let size = archive.metadata().context(|| "apt did not deliver it")?.len();
        let folder = fresh(self.request.scratch.join("apt").join(record.name()))?;
        let mut command = Command::new("dpkg-deb");
        let extract = |tar: &mut _| aio_archive::extract_files(tar, &folder, Limits::for_archive(size));
        let items = tool::stream(command.arg("--fsys-tarfile").arg(&archive), self.request.scratch, extract)?
            .checked()?;
        let mut files = Tree::default();
        for item in items {
            let Some(path) = item.path.to_str() else {
                fail!("the name of {} is not UTF-8", text::escaped(&item.path))
            };
            let node = match item.kind {
                ItemKind::Folder => None,
                ItemKind::File { executable, .. } => Some(Node::File { from: folder.join(path), executable }),
                ItemKind::Link(target) => target.to_str().and_then(|target| debian::link(path, target)),
            };
            if let Some(node) = node {
                files.add(&place(path, &[]), node);
            }
        }
        let mut postinst = Vec::new();
        if PROGRAM_FOLDERS.iter().any(|folder| files.is_folder(folder)) {
            postinst = self.run(Command::new("dpkg-deb").arg("--info").arg(&archive).arg("postinst"))?.output;
        }
        debian::configure(&mut files, &String::from_utf8_lossy(&postinst))?;
        Ok(files)
    }
}

fn exactly(record: &Record) -> String {
    format!("{}={}", record.name(), record.get("Version"))
}

fn fresh(folder: PathBuf) -> Result<PathBuf> {
    aio_sys::tree::remove_tree(rustix::fs::CWD, &folder)
        .and_then(|()| fs::create_dir_all(&folder))
        .context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

fn checksum(file: &Path) -> Result<String> {
    let (digest, _) =
        Digest::read(disk::open(file)?).context(|| format!("cannot read {}", file.display()))?;
    Ok(digest.hex())
}
