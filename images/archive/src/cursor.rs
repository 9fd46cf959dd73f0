//! The extractor's place in the destination: a chain of open folders from its top.
//!
//! A folder is writable while it is in the chain, and gets its own mode and time when it leaves. So nothing is
//! remembered per entry, and entries may come in any order.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use aio_sys::follow::MAX_LINKS;
use aio_sys::paths::if_exists;
use aio_sys::text::escaped;
use aio_sys::tree::{list, open_dir};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, Stat, Timespec, XattrFlags};

use crate::metadata::{Metadata, clear_xattrs, read_xattrs};
use crate::stack::is_whiteout;
use crate::{Found, MAX_DEPTH, OPAQUE_ATTRIBUTE, Stack, WHITEOUT_PREFIX, invalid};

/// How many folders and links an archive may pass through at first, and then for each entry. Without a bound, a
/// few long links would make each entry cost tens of thousands of calls.
const STEPS: (u64, u64) = (100_000, 64);

pub struct Cursor<'a> {
    top: OwnedFd,
    chain: Vec<Folder>,
    path: PathBuf,
    /// For a layer, what it will lie on. Only then are links followed, as they would be inside the image.
    beneath: Option<&'a Stack>,
    /// The layer hides all that is beneath it.
    is_opaque: bool,
    has_whiteouts: bool,
    /// A folder has become opaque that may hold some.
    has_idle_whiteouts: bool,
    pub keeps_owners: bool,
    /// The result depends on what is beneath.
    pub looked_beneath: bool,
    /// How many more entries and implied folders may be made.
    pub entries_left: u64,
    steps_left: u64,
    /// Without a layer beneath, the folders that no entry named.
    pub implied: Vec<PathBuf>,
}

struct Folder {
    fd: OwnedFd,
    metadata: Metadata,
    is_opaque: bool,
}

enum Step {
    Entered,
    Follow(PathBuf),
    Missing,
}

impl<'a> Cursor<'a> {
    pub fn new(top: OwnedFd, beneath: Option<&'a Stack>, keeps_owners: bool, max_entries: u64) -> Self {
        Self {
            top,
            chain: Vec::new(),
            path: PathBuf::new(),
            beneath,
            is_opaque: false,
            has_whiteouts: false,
            has_idle_whiteouts: false,
            keeps_owners,
            looked_beneath: false,
            entries_left: max_entries,
            steps_left: STEPS.0,
            implied: Vec::new(),
        }
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.chain.last().map_or(self.top.as_fd(), |folder| folder.fd.as_fd())
    }

    pub fn count_entry(&mut self) -> io::Result<()> {
        self.steps_left += STEPS.1;
        let left = self.entries_left.checked_sub(1);
        self.entries_left = left.ok_or_else(|| invalid("the archive has more entries than its limit"))?;
        Ok(())
    }

    pub fn here(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        if_exists(fs::statat(self.folder(), name, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// What shows through from the lower layers at `name`.
    pub fn beneath(&mut self, name: &OsStr) -> io::Result<Option<Found>> {
        let is_hidden = self.is_opaque || self.chain.iter().any(|folder| folder.is_opaque);
        let Some(stack) = self.beneath.filter(|_| !is_hidden) else { return Ok(None) };
        self.looked_beneath = true;
        stack.find(&self.path.join(name))
    }

    /// Goes to the folder at the relative `path`. Returns whether it exists, which `create` sees to.
    pub fn go_to(&mut self, path: &Path, create: bool) -> io::Result<bool> {
        if self.path.as_os_str() == path.as_os_str() {
            return Ok(true);
        }
        let shared = self.path.iter().zip(path).take_while(|(one, other)| one == other).count();
        self.leave_to(shared)?;
        let mut ahead: VecDeque<OsString> = path.iter().skip(shared).map(Into::into).collect();
        let mut links = 0..MAX_LINKS;
        while let Some(name) = ahead.pop_front() {
            self.steps_left = self.steps_left.checked_sub(1).ok_or_else(|| {
                invalid(format!(
                    "the archive's paths wander through more than {} folders for each entry",
                    STEPS.1
                ))
            })?;
            match name.as_bytes() {
                b"." => {}
                b"/" => self.leave_to(0)?,
                b".." => self.leave_to(self.chain.len().saturating_sub(1))?,
                _ => match self.step(&name, create)? {
                    Step::Entered => {}
                    Step::Missing => return Ok(false),
                    Step::Follow(target) => {
                        links.next().ok_or(rustix::io::Errno::LOOP)?;
                        target.iter().rev().for_each(|name| ahead.push_front(name.into()));
                    }
                },
            }
        }
        Ok(true)
    }

    fn step(&mut self, name: &OsStr, create: bool) -> io::Result<Step> {
        let not_a_folder = |path: &Path| match create {
            true => Err(invalid(format!("{} is not a folder", escaped(&path.join(name))))),
            false => Ok(Step::Missing),
        };
        let mut metadata =
            Metadata { mode: 0o755, owner: None, mtime: Timespec::default(), xattrs: Vec::new() };
        let found = self.here(name)?;
        match found.map(|stat| (FileType::from_raw_mode(stat.st_mode), stat)) {
            Some((FileType::Directory, stat)) => return self.enter(name, &stat).map(|()| Step::Entered),
            Some((FileType::Symlink, _)) if self.beneath.is_some() => {
                let target = fs::readlinkat(self.folder(), name, Vec::new())?;
                return Ok(Step::Follow(OsString::from_vec(target.into_bytes()).into()));
            }
            Some((_, stat)) if is_whiteout(&stat) && create => {}
            Some(_) => return not_a_folder(&self.path),
            None => match self.beneath(name)? {
                // An overlay takes a folder's metadata from its topmost layer, so this one must repeat it.
                Some(lower) if lower.kind().is_dir() => {
                    metadata = Metadata::of(&lower.stat);
                    metadata.owner = self.keeps_owners.then_some((lower.stat.st_uid, lower.stat.st_gid));
                    if let Ok(folder) = open_dir(CWD, &lower.place) {
                        metadata.xattrs = read_xattrs(folder.as_fd())?;
                    }
                }
                Some(lower) if lower.kind().is_symlink() => {
                    return std::fs::read_link(lower.place).map(Step::Follow);
                }
                Some(_) => return not_a_folder(&self.path),
                None if !create => return Ok(Step::Missing),
                None => {}
            },
        }
        if self.beneath.is_none() {
            self.implied.push(self.path.join(name));
        } else if name.as_bytes().starts_with(WHITEOUT_PREFIX) {
            return Err(invalid("a whiteout cannot be a folder"));
        }
        self.count_entry()?;
        self.make_folder(name, metadata).map(|()| Step::Entered)
    }

    /// Makes the folder `name`, or takes the one that is there, and enters it.
    pub fn make_folder(&mut self, name: &OsStr, mut metadata: Metadata) -> io::Result<()> {
        let make = |parent| fs::mkdirat(parent, name, Mode::RWXU);
        match make(self.folder()) {
            Ok(()) => self.push(name, false)?,
            Err(errno) => match self.here(name)? {
                Some(stat) if FileType::from_raw_mode(stat.st_mode).is_dir() => {
                    self.enter(name, &stat).and_then(|()| clear_xattrs(self.folder()))?;
                }
                Some(_) if self.beneath.is_some() => {
                    fs::unlinkat(self.folder(), name, AtFlags::empty()).and_then(|()| make(self.folder()))?;
                    // What was there hid the lower layers.
                    self.push(name, false).and_then(|()| self.make_opaque())?;
                }
                _ => return Err(errno.into()),
            },
        }
        metadata.begin(self.folder())?;
        self.chain.last_mut().expect("a folder was entered").metadata = metadata;
        Ok(())
    }

    /// Enters a folder that an earlier entry made.
    fn enter(&mut self, name: &OsStr, stat: &Stat) -> io::Result<()> {
        // A setgid folder would hand down its group.
        if stat.st_mode & 0o2700 != 0o700 {
            fs::chmodat(self.folder(), name, Mode::RWXU, AtFlags::empty())?;
        }
        self.push(name, true)?;
        self.chain.last_mut().expect("a folder was entered").metadata = Metadata::of(stat);
        Ok(())
    }

    fn push(&mut self, name: &OsStr, may_be_opaque: bool) -> io::Result<()> {
        if self.chain.len() == MAX_DEPTH {
            return Err(invalid(format!("it is nested deeper than the limit of {MAX_DEPTH} folders")));
        }
        let fd = open_dir(self.folder(), name)?;
        let is_opaque = may_be_opaque && fs::fgetxattr(&fd, OPAQUE_ATTRIBUTE, &mut [0_u8]).is_ok();
        let metadata = Metadata { mode: 0o700, owner: None, mtime: Timespec::default(), xattrs: Vec::new() };
        self.chain.push(Folder { fd, metadata, is_opaque });
        self.path.push(name);
        Ok(())
    }

    fn leave_to(&mut self, depth: usize) -> io::Result<()> {
        while let Some(folder) = (self.chain.len() > depth).then(|| self.chain.pop()).flatten() {
            folder.metadata.apply(folder.fd.as_fd(), false)?;
            self.path.pop();
        }
        Ok(())
    }

    /// Hides what the lower layers have in the present folder.
    pub fn make_opaque(&mut self) -> io::Result<()> {
        let Some(folder) = self.chain.last_mut() else {
            (self.is_opaque, self.looked_beneath) = (true, true);
            return Ok(());
        };
        folder.is_opaque = true;
        self.has_idle_whiteouts |= self.has_whiteouts;
        Ok(fs::fsetxattr(&folder.fd, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?)
    }

    /// Hides what the lower layers have at `name`. This layer's own entry of that name stays.
    pub fn white_out(&mut self, name: &OsStr) -> io::Result<()> {
        match self.here(name)? {
            Some(stat) if FileType::from_raw_mode(stat.st_mode).is_dir() => {
                self.enter(name, &stat).and_then(|()| self.make_opaque())?;
                self.leave_to(self.chain.len() - 1)
            }
            // A whiteout of nothing would be listed as a file. Where a closed folder keeps a user from looking,
            // hiding is the safe side.
            None if !matches!(self.beneath(name), Ok(None)) => {
                self.has_whiteouts = true;
                Ok(fs::mknodat(self.folder(), name, FileType::CharacterDevice, Mode::empty(), 0)?)
            }
            _ => Ok(()),
        }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.leave_to(0)?;
        // An overlay ignores the mark on its top folder, so each name there is hidden on its own.
        if let Some(stack) = self.beneath.filter(|_| std::mem::take(&mut self.is_opaque)) {
            stack.names_in(Path::new(""))?.iter().try_for_each(|name| self.white_out(name))?;
        }
        if self.has_idle_whiteouts { self.drop_idle_whiteouts(false) } else { Ok(()) }
    }

    /// Beneath an opaque folder they hide nothing, and so would be listed.
    fn drop_idle_whiteouts(&mut self, is_hidden: bool) -> io::Result<()> {
        for name in list(self.folder(), "")? {
            match self.here(&name)? {
                Some(stat) if is_hidden && is_whiteout(&stat) => {
                    fs::unlinkat(self.folder(), &name, AtFlags::empty())?
                }
                Some(stat) if FileType::from_raw_mode(stat.st_mode).is_dir() => {
                    self.enter(&name, &stat)?;
                    self.drop_idle_whiteouts(
                        is_hidden || self.chain.last().is_some_and(|folder| folder.is_opaque),
                    )?;
                    self.leave_to(self.chain.len() - 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
