//! Working out where a container's groups go, without changing anything.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use aio_sys::paths::normalize_in_root;
use aio_sys::{Error, Result, fail};
use rustix::fs::{Access, AtFlags, CWD};

use super::claim::Claim;
use super::scope::Scope;
use super::{Driver, Groups, Member, Request};
use crate::cgroup::group::Group;
use crate::cgroup::layout::{self, Layout, USUAL_MOUNT};

const V1_MAGIC: u64 = 0x0027_e0eb;
const V2_MAGIC: u64 = 0x6367_7270;

/// A mounted hierarchy, and this process's path in it.
struct Mounted<'a> {
    controllers: &'a str,
    top: Group,
    own: &'a Path,
}

/// Reading the mount table takes longer with every mount, so only an unusual layout pays for it.
type Table = LazyCell<Option<Layout>>;

impl Groups {
    pub fn locate(request: &Request<'_>) -> Result<Self> {
        let membership = layout::read_membership()?;
        let table: Table = LazyCell::new(|| Layout::read().ok());
        let mounted = mounted(&membership, &table);
        if mounted.is_empty() && !request.rootless {
            return Err(Error::new("no cgroup filesystem is mounted")
                .with_remedy(format!("run \"mount -t cgroup2 none {USUAL_MOUNT}\"")));
        }
        let named = request.path.filter(|path| !path.is_empty());
        let (scope, path) = match request.driver {
            Driver::Filesystem => (None, PathBuf::from(named.unwrap_or(request.id))),
            Driver::Systemd => Scope::locate(named, request).map(|(scope, path)| (Some(scope), path))?,
        };
        let inner = confined(&path);
        if inner.as_os_str().is_empty() {
            fail!("linux.cgroupsPath \"{}\" names no group of the container's own", path.display());
        }
        let mut groups = Self {
            members: Vec::new(),
            inherited: Vec::new(),
            claim: Claim::new(),
            scope,
            rootless: request.rootless,
            unified: matches!(mounted.as_slice(), [only] if only.controllers.is_empty()),
        };
        for hierarchy in &mounted {
            let base = if path.is_absolute() {
                hierarchy.top.clone()
            } else {
                hierarchy.base(&table, groups.unified)
            };
            let group = base.child(&inner);
            let granted = match &groups.scope {
                // A user's systemd has no say over v1 controllers.
                Some(scope) => groups.unified || scope.is_roots(),
                None => !request.rootless || hierarchy.permits(&group, &table),
            };
            if granted {
                groups.members.push(hierarchy.member(group));
            } else {
                groups.inherited.push(hierarchy.member(hierarchy.own_group(&table)));
            }
        }
        groups
            .members
            .sort_by_key(|member| (!member.has("freezer"), !member.is_v2(), !member.has("devices")));
        if groups.members.is_empty() && groups.scope.take().is_none() && named.is_some() {
            return Err(Error::new(format!(
                "cannot create the cgroup {}: permission denied",
                path.display()
            ))
            .with_remedy("remove linux.cgroupsPath, or name a group that is delegated to this user"));
        }
        Ok(groups)
    }
}

fn mounted<'a>(membership: &'a [u8], table: &Table) -> Vec<Mounted<'a>> {
    let usual = Group::at(USUAL_MOUNT);
    let is =
        |group: &Group, magic| rustix::fs::statfs(group.path()).is_ok_and(|fs| fs.f_type as u64 == magic);
    if is(&usual, V2_MAGIC) {
        let own = layout::memberships(membership).find(|(controllers, _)| controllers.is_empty());
        return vec![Mounted {
            controllers: "",
            top: usual,
            own: own.map_or(Path::new("/"), |(_, own)| own),
        }];
    }
    let alone = layout::memberships(membership).count() == 1;
    let find = |(controllers, own): (&'a str, &'a Path)| {
        let (name, magic, essential) = match controllers.strip_prefix("name=") {
            Some(name) => (name, V1_MAGIC, false),
            None if controllers.is_empty() => ("unified", V2_MAGIC, alone),
            None => (controllers, V1_MAGIC, true),
        };
        let elsewhere = || essential.then(|| table.as_ref()?.mount_point(first(controllers)))?;
        let top = Some(usual.child(name)).filter(|top| is(top, magic)).or_else(elsewhere)?;
        Some(Mounted { controllers, top, own })
    };
    layout::memberships(membership).filter_map(find).collect()
}

impl Mounted<'_> {
    fn member(&self, group: Group) -> Member {
        let existed = group.path().exists();
        Member { controllers: self.controllers.into(), top: self.top.clone(), group, existed }
    }

    fn own_group(&self, table: &Table) -> Group {
        let inner = confined(self.own);
        if inner.as_os_str().is_empty() {
            return self.top.clone();
        }
        // Inside a container, the mount may show only part of the hierarchy.
        Some(self.top.child(inner))
            .filter(|own| own.path().exists())
            .or_else(|| table.as_ref()?.own(first(self.controllers)))
            .unwrap_or_else(|| self.top.clone())
    }

    /// What a relative path starts from. A v2 group that holds the caller cannot pass controllers on, so
    /// there the container goes beside it.
    fn base(&self, table: &Table, unified: bool) -> Group {
        let own = self.own_group(table);
        own.path().parent().filter(|_| unified && own != self.top).map_or_else(|| own.clone(), Group::at)
    }

    /// Whether this user may make `group` and move a child into it.
    fn permits(&self, group: &Group, table: &Table) -> bool {
        let nearest = group.path().ancestors().find(|path| path.exists());
        nearest.is_some_and(|path| Group::at(path).writable().is_ok())
            && (!self.controllers.is_empty() || may_move(&self.own_group(table), group))
    }
}

/// On v2, a move takes write access to the nearest group that holds both of its ends.
fn may_move(from: &Group, to: &Group) -> bool {
    from.path().ancestors().find(|path| to.path().starts_with(path)).is_some_and(|common| {
        rustix::fs::accessat(CWD, common.join("cgroup.procs"), Access::WRITE_OK, AtFlags::EACCESS).is_ok()
    })
}

fn first(controllers: &str) -> &str {
    controllers.split(',').next().unwrap_or_default()
}

/// `path` as a relative path, in which `..` stops at the start.
fn confined(path: &Path) -> PathBuf {
    normalize_in_root(path).iter().skip(1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_above_its_start() {
        for (path, inner) in [("/a/./b/", "a/b"), ("../../a", "a"), ("/a/../../b", "b"), ("a/..", "")] {
            assert_eq!(confined(Path::new(path)), Path::new(inner));
        }
    }
}
