//! The ids and the capabilities of the sandbox's processes.

use aio_sys::{Context, Errno, Result};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::{MapWriter, Process};

/// Takes the command's ids, so that what the set-up creates is the command's. The capabilities that came
/// with the user namespace stay, because the former uid was not that namespace's root.
pub fn become_user(process: &Process, maps: MapWriter) -> Result<()> {
    if maps != MapWriter::Caller {
        // The caller's ids are mapped to the command's.
        return Ok(());
    }
    let (uid, gid) = (Uid::from_raw(process.uid), Gid::from_raw(process.gid));
    thread::set_thread_groups(&[])
        .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
        .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
        .context(|| format!("cannot become user {}:{}", process.uid, process.gid))
}

/// Reduces this thread to what the command will have.
pub fn drop_privileges(capabilities: u64) -> Result<()> {
    set_capabilities(CapabilitySet::from_bits_retain(capabilities))
        .and_then(|()| thread::set_no_new_privs(true))
        .context(|| "cannot drop capabilities")
}

fn set_capabilities(wanted: CapabilitySet) -> rustix::io::Result<()> {
    let each = || (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in each().filter(|capability| !wanted.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel has.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    // Pid 1 must be able to end processes that changed their user. Executing the command drops this again.
    let own = if wanted.contains(CapabilitySet::SETUID) { wanted | CapabilitySet::KILL } else { wanted };
    thread::set_capabilities(None, CapabilitySets { effective: own, permitted: own, inheritable: wanted })?;
    each()
        .filter(|capability| wanted.contains(*capability))
        .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))
}
