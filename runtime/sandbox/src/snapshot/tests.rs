//! Snapshots of real overlays, compared with what those showed.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use aio_sys::state::StateDir;
use fastrand::Rng;
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, FileType, Mode, XattrFlags, lgetxattr, lremovexattr, lsetxattr, mknodat};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount};

use super::capture::MAX_LAYERS;
use super::*;

struct Place {
    top: tempfile::TempDir,
    caller: Caller,
}

struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        unmount(&self.0, UnmountFlags::DETACH).unwrap();
    }
}

impl Place {
    fn new() -> Self {
        let top = tempfile::tempdir_in("/var/tmp").unwrap();
        let state = StateDir::at(top.path().join("home"));
        Self { top, caller: Caller { state, ..Caller::detect().unwrap() } }
    }

    /// Gives this thread mounts of its own.
    fn with_mounts() -> Option<Self> {
        if let Err(errno) = unshare(CloneFlags::CLONE_NEWNS) {
            eprintln!("SKIPPED: a mount namespace needs root: {errno}");
            return None;
        }
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        Some(Self::new())
    }

    fn folder(&self, name: &str) -> PathBuf {
        let path = self.top.path().join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    fn shelf(&self) -> Shelf<'_> {
        Shelf::of(&self.caller, &self.folder("box"))
    }

    fn source(&self, upper: &str) -> Source {
        Source {
            key: "root".into(),
            upper: Some(self.folder(upper)),
            epoch: upper.into(),
            ..Source::default()
        }
    }

    fn take(&self, tag: &str, source: &Source) -> Snapshot {
        self.shelf().take(&tag.parse().unwrap(), std::slice::from_ref(source), tag.as_bytes(), None).unwrap()
    }

    /// The upper layer `name`, over `layers` and the base.
    fn mount(&self, name: &str, layers: &[PathBuf]) -> Mounted {
        let (base, at) = (self.folder("base"), self.folder(&format!("{name}.mounted")));
        let lower = Vec::from_iter(layers.iter().rev().chain([&base]).map(|layer| layer.to_str().unwrap()));
        let [upper, work] =
            [name, &format!("{name}.work")].map(|name| self.folder(name).display().to_string());
        let options =
            format!("userxattr,volatile,lowerdir={},upperdir={upper},workdir={work}", lower.join(":"));
        fs::remove_dir_all(&work).and_then(|()| fs::create_dir(&work)).unwrap();
        mount("overlay", &at, "overlay", MountFlags::empty(), CString::new(options).unwrap().as_c_str())
            .unwrap();
        Mounted(at)
    }

    fn shown(&self, snapshot: &Snapshot) -> BTreeMap<PathBuf, String> {
        describe(&self.mount("view", &snapshot.stack("root")).0)
    }

    fn stored_layers(&self) -> usize {
        fs::read_dir(self.caller.state.path().join("snapshots")).unwrap().count()
    }
}

/// A name that is listed and cannot be opened makes it panic.
fn describe(top: &Path) -> BTreeMap<PathBuf, String> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stat = path.symlink_metadata().unwrap_or_else(|error| panic!("{path:?}: {error}"));
            let content = match FileType::from_raw_mode(stat.mode()) {
                FileType::Socket => continue,
                FileType::RegularFile => crate::paths::digest(&fs::read(&path).unwrap()),
                _ => format!("{:?}", path.read_link().ok()),
            };
            let mut note = [0];
            let note = lgetxattr(&path, "user.note", &mut note).map(|_| note).ok();
            let facts = (stat.uid(), stat.gid(), stat.mtime(), stat.mtime_nsec(), note, content);
            found.insert(path.strip_prefix(top).unwrap().into(), format!("{:o} {facts:?}", stat.mode()));
            folders.extend(stat.is_dir().then_some(path));
        }
    }
    found
}

/// Many of them fail, which is as good a test.
fn edit_at_random(top: &Path, rng: &mut Rng) {
    let mut pick =
        || (0..rng.usize(1..=3)).fold(top.to_owned(), |path, _| path.join(["a", "b", "c"][rng.usize(..3)]));
    let (path, other) = (pick(), pick());
    let is_plain =
        path.symlink_metadata().is_ok_and(|stat| stat.is_file()) || path.symlink_metadata().is_err();
    let _ = match rng.u8(..20) {
        0..=3 => fs::create_dir_all(&path),
        4..=6 if is_plain => fs::write(&path, rng.u64(..).to_le_bytes()),
        7 if is_plain => File::options()
            .write(true)
            .open(&path)
            .and_then(|file| file.write_all_at(b"x", rng.u64(..99_999))),
        8 | 9 => fs::remove_file(&path),
        10 => fs::remove_dir_all(&path),
        11 => fs::remove_dir_all(&path).and_then(|()| fs::create_dir(&path)),
        12 | 13 => fs::rename(&path, other),
        14 => fs::hard_link(&path, other),
        15 if rng.bool() => symlink("nowhere", &path),
        15 => mknodat(CWD, &path, FileType::Fifo, Mode::RUSR, 0).map_err(Into::into),
        16 => lchown(&path, Some(rng.u32(..3)), Some(rng.u32(..3))),
        17 => fs::set_permissions(&path, Permissions::from_mode(rng.u32(..0o10000))),
        18 if rng.bool() => {
            lsetxattr(&path, "user.note", &[rng.u8(..)], XattrFlags::empty()).map_err(Into::into)
        }
        18 => lremovexattr(&path, "user.note").map_err(Into::into),
        _ => fs::remove_file(&path).and_then(|()| UnixListener::bind(&path)).map(drop),
    };
}

#[test]
fn each_snapshot_shows_what_the_overlay_showed() {
    for seed in 0..std::env::var("AIO_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
        let Some(place) = Place::with_mounts() else { return };
        let (mut rng, mut taken) = (Rng::with_seed(seed), Vec::<(Snapshot, _)>::new());
        (0..40).for_each(|_| edit_at_random(&place.folder("base"), &mut rng));
        let mut sealed = Vec::new();
        for life in 0..5 {
            let name = format!("upper{life}");
            let source = Source { sealed: sealed.clone(), is_over_host: rng.bool(), ..place.source(&name) };
            let overlay = place.mount(&name, &sealed);
            for _ in 0..rng.usize(1..14) {
                (0..rng.usize(..25)).for_each(|_| edit_at_random(&overlay.0, &mut rng));
                taken.push((place.take(&format!("t{}", taken.len()), &source), describe(&overlay.0)));
                if rng.u8(..5) == 0 {
                    let (snapshot, _) = taken.pop().unwrap();
                    place.shelf().remove(snapshot.tag()).unwrap();
                }
            }
            // The next life begins with a restore, or with this upper layer sealed.
            match rng.choice(&taken).filter(|_| rng.bool()) {
                Some((snapshot, _)) => sealed = snapshot.stack("root"),
                None => sealed.extend(source.upper),
            }
        }
        for (snapshot, shown) in &taken {
            assert!(snapshot.stack("root").len() <= MAX_LAYERS);
            assert_eq!(&place.shown(snapshot), shown, "seed {seed}, {}", snapshot.tag());
        }
    }
}

#[test]
fn a_file_that_came_and_went_does_not_hide_the_hosts() {
    let Some(place) = Place::with_mounts() else { return };
    let (source, overlay) =
        (Source { is_over_host: true, ..place.source("upper") }, place.mount("upper", &[]));
    fs::write(overlay.0.join("large"), vec![1; 1 << 20]).unwrap();
    fs::write(overlay.0.join("brief"), "").unwrap();
    place.take("one", &source);
    fs::remove_file(overlay.0.join("brief")).unwrap();
    let second = place.take("two", &source);
    fs::write(place.folder("base").join("brief"), "").unwrap();
    assert_eq!(Vec::from_iter(place.shown(&second).into_keys()), ["brief", "large"].map(PathBuf::from));
    assert!(second.bytes() < 1 << 16);
}

#[test]
fn only_what_changed_is_copied() {
    let place = Place::new();
    let (source, folder) = (place.source("upper"), place.folder("upper/folder"));
    fs::write(folder.join("large"), vec![1; 1 << 20]).unwrap();
    fs::hard_link(folder.join("large"), folder.join("twin")).unwrap();
    File::create(folder.join("sparse")).unwrap().write_all_at(b"x", 1 << 30).unwrap();
    let first = place.take("first", &source);
    let copy = |name| first.stack("root")[0].join("folder").join(name).metadata().unwrap();
    assert!((1 << 20..2 << 20).contains(&first.bytes()));
    assert_eq!(copy("large").ino(), copy("twin").ino());
    assert!(copy("sparse").len() > 1 << 30 && copy("sparse").blocks() < 1000);

    assert_eq!(place.take("same", &source).stack("root"), first.stack("root"));
    fs::rename(&folder, folder.with_file_name("moved")).unwrap();
    let moved = place.take("moved", &source);
    assert_eq!(moved.stack("root")[1].join("moved/large").metadata().unwrap().ino(), copy("large").ino());
}

#[test]
fn a_sealed_layer_is_cloned_again_only_after_an_edit() {
    let place = Place::new();
    let sealed = place.folder("sealed");
    fs::write(sealed.join("file"), "").unwrap();
    let stack = |epoch: &str| {
        let source = Source { sealed: vec![sealed.clone()], epoch: epoch.into(), ..place.source("upper") };
        place.take(epoch, &source).stack("root")
    };
    let first = stack("1");
    assert_eq!(stack("2"), first);
    fs::rename(sealed.join("file"), sealed.join("renamed")).unwrap();
    assert!(stack("3")[0].join("renamed").exists() && first[0].join("file").exists());
}

#[test]
fn a_layer_lasts_until_its_last_holder_goes() {
    let place = Place::new();
    fs::write(place.folder("upper").join("file"), "").unwrap();
    let snapshot = place.take("one", &place.source("upper"));
    snapshot.hold_in(&place.folder("fork")).unwrap();
    place.shelf().remove(snapshot.tag()).unwrap();
    assert_eq!(place.stored_layers(), 1);
    fs::remove_dir_all(place.folder("fork")).unwrap();
    collect(&place.caller).unwrap();
    assert_eq!(place.stored_layers(), 0);
    assert!(place.take("two", &place.source("upper")).stack("root")[0].join("file").exists());
}

#[test]
fn too_deep_a_tree_is_refused_and_leaves_nothing() {
    let place = Place::new();
    place.folder(&format!("upper{}", "/d".repeat(401)));
    let take = || place.shelf().take(&"deep".parse().unwrap(), &[place.source("upper")], b"", None).err();
    // A test's thread has a quarter of the stack that a program has.
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    let refused = std::thread::scope(|scope| thread.spawn_scoped(scope, take).unwrap().join().unwrap());
    assert!(refused.unwrap().to_string().contains("nested too deeply"));
    assert!(place.shelf().list().unwrap().is_empty() && place.stored_layers() == 0);
}

#[test]
fn a_tag_is_one_plain_name() {
    assert!(["a", "0.x_-Z", &"a".repeat(64)].iter().all(|text| text.parse::<Tag>().is_ok()));
    assert!(
        ["", ".", "..", "-a", "a/b", "a@b", "é", &"a".repeat(65)]
            .iter()
            .all(|text| text.parse::<Tag>().is_err())
    );
}
