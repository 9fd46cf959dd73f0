//! This program as the first process of a container.
//!
//! It becomes the same pid 1 as under the default back end. So the command has the caller's own streams and the
//! built-in filter, the engine never sees its arguments or variables, and it ends when the socket closes.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use aio_launch::{Handles, Terminal};
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail, tree};
use rustix::fs::{AtFlags, CWD, Gid, Uid, chownat, fstat, statat};
use rustix::net::{SocketAddrUnix, connect};
use rustix::termios::{tcgetattr, tcgetwinsize};

use super::handover::{Line, Made, Order, Parcel, new_socket};
use crate::message::{INIT, receive};

pub const SOCKET: &str = "/dev/.aio-socket";
pub const PLACE: &str = "/dev/.aio-place";
pub const SERVE: &str = "--serve-in-docker";
pub const GIVE_BACK: &str = "--give-back-in-docker";
/// Anything deeper was made by the command, and is the caller's already.
const MAX_DEPTH: usize = 256;

/// `None` unless this process is a container's first.
pub fn main() -> Option<u8> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == INIT && rustix::process::getpid().is_init())?;
    let done = match arguments.next()?.to_str()? {
        SERVE => serve().map(drop),
        GIVE_BACK => give_back().context(|| "cannot change the files' owner"),
        _ => return None,
    };
    Some(done.inspect_err(|error| eprintln!("{error}")).map_or(125, |()| 0))
}

fn serve() -> Result<Infallible> {
    let dial =
        || new_socket().and_then(|socket| connect(&socket, &SocketAddrUnix::new(SOCKET)?).map(|()| socket));
    let line = Line::from(dial().context(|| "cannot reach aio-run")?);
    let cgroups = tree::open_dir(CWD, "/sys/fs/cgroup").context(|| "cannot open /sys/fs/cgroup")?;
    line.send(&Parcel::Cgroups, Some(cgroups.as_fd()))?;
    let namespace = File::open("/proc/self/ns/mnt").context(|| "cannot open the mount namespace")?;
    line.send(&Parcel::MountNamespace, Some(namespace.as_fd()))?;
    let (mut streams, mut terminal, mut held) = ([None, None, None], None, None);
    let order: Order = loop {
        match line.receive()? {
            Some((Parcel::Stream(number @ 0..3), fd)) => streams[number] = fd,
            Some((Parcel::Terminal(streams), Some(model))) => {
                terminal = Some(Terminal {
                    streams,
                    modes: tcgetattr(&model).ok(),
                    size: tcgetwinsize(&model).ok(),
                });
            }
            Some((Parcel::Held, fd)) => held = fd,
            Some((Parcel::Order, Some(file))) => break receive(&file.into())?,
            _ => fail!("aio-run has gone"),
        }
    };
    for made in &order.entries {
        match made {
            // One in a home that the image has given to another user cannot be made.
            Made::Folder(path, mode) => drop(DirBuilder::new().recursive(true).mode(*mode).create(path)),
            Made::Link(path, target) => fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| symlink(target, path))
                .context(|| format!("cannot create {}", escaped(path)))?,
        }
    }
    let streams = streams.each_ref().map(|fd| fd.as_ref().map(AsFd::as_fd));
    let handles = Handles { streams, terminal, held: held.as_ref().map(AsFd::as_fd), ..Handles::default() };
    aio_launch::serve_here(&order.into_plan(), &handles, line.into())
}

/// Gives what the engine's overlays made as root to the owner of the run's folder.
///
/// That covers the whiteouts in a layer for review too, which are links to one in the work folder.
fn give_back() -> io::Result<()> {
    let place = tree::open_dir(CWD, Path::new(PLACE))?;
    let stat = fstat(&place)?;
    give(&place, (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid)), MAX_DEPTH)
}

fn give(folder: &OwnedFd, owner @ (uid, gid): (Uid, Gid), depth: usize) -> io::Result<()> {
    for name in tree::list(folder, "")? {
        if statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)?.st_uid != uid.as_raw() {
            chownat(folder, &name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let (Ok(inner), 1..) = (tree::open_dir(folder, &name), depth) {
            give(&inner, owner, depth - 1)?;
        }
    }
    Ok(())
}
