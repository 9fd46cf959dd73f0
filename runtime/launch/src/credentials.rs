//! The ids and the capabilities of the sandbox's processes.

use aio_sys::{Context, Errno, Result};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::{Capabilities, Confinement, MapWriter, Namespace, Plan, Process};

/// Takes the ids that will own what the set-up creates: the command's under a pid 1, and otherwise those of
/// the user namespace's root. The capabilities that came with that namespace stay, because the former uid was
/// not its root.
pub fn become_builder(plan: &Plan) -> Result<()> {
    let Process { uid, gid, .. } = plan.process;
    let cannot = || format!("cannot become user {uid}:{gid}");
    match (plan.init.is_some(), plan.map_writer()) {
        (true, Some(MapWriter::Caller)) => {
            set_groups(&plan.process.groups).and_then(|()| set_ids(uid, gid)).context(cannot)
        }
        (false, _) if plan.has(Namespace::User) => match set_ids(0, 0) {
            Err(Errno::INVAL) => set_ids(uid, gid).context(cannot),
            set => set.context(|| "cannot become the user namespace's root"),
        },
        // The caller's ids are the ones.
        _ => Ok(()),
    }
}

fn set_groups(groups: &[u32]) -> rustix::io::Result<()> {
    thread::set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
}

fn set_ids(uid: u32, gid: u32) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    thread::set_thread_res_gid(gid, gid, gid).and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
}

/// Reduces a thread of pid 1 to what the command will have.
pub fn drop_privileges(confinement: &Confinement) -> Result<()> {
    let wanted = confinement.capabilities;
    // Pid 1 must be able to end processes that changed their user.
    let may_change_user = wanted.permitted & CapabilitySet::SETUID.bits() != 0;
    let kept = if may_change_user { CapabilitySet::KILL } else { CapabilitySet::empty() };
    limit_bounding_set(wanted).and_then(|()| settle(confinement, kept)).context(|| "cannot drop capabilities")
}

/// Gives the first process the command's ids and capabilities.
pub fn become_command(process: &Process) -> Result<()> {
    let Process { uid, gid, groups, confinement, .. } = process;
    let cannot_drop = || "cannot set the capabilities";
    limit_bounding_set(confinement.capabilities)
        .and_then(|()| thread::set_keep_capabilities(true))
        .context(cannot_drop)?;
    match set_groups(groups) {
        // A user who maps only their own ids may not shed their groups.
        Err(Errno::PERM) if groups.iter().all(|group| group == gid) => {}
        set => set.context(|| format!("cannot set the additional groups {groups:?}"))?,
    }
    set_ids(*uid, *gid).context(|| format!("cannot become user {uid}:{gid}")).map_err(|error| match error
        .errno()
    {
        Some(Errno::INVAL) => error.with_remedy("the user namespace must map both ids"),
        _ => error,
    })?;
    // Without `no_new_privs`, installing a filter takes this. Doing that last spares the filter from having
    // to allow the set-up's own calls.
    let has_filter = confinement.seccomp.is_some() || confinement.seccomp_with_listener.is_some();
    let is_needed = has_filter && confinement.may_gain_privileges;
    settle(confinement, if is_needed { CapabilitySet::SYS_ADMIN } else { CapabilitySet::empty() })
        .context(cannot_drop)
        .map_err(|error| {
            error.with_remedy(
                "each effective one must be permitted, and each inheritable one in the bounding set",
            )
        })
}

fn each(bits: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS).map(|bit| 1 << bit).filter(move |one| bits & one != 0).map(CapabilitySet::from_bits_retain)
}

fn limit_bounding_set(wanted: Capabilities) -> rustix::io::Result<()> {
    for capability in each(!wanted.bounding) {
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel has.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    Ok(())
}

/// Sets the other four sets. `kept` is permitted and effective too, until a program is executed.
fn settle(confinement: &Confinement, kept: CapabilitySet) -> rustix::io::Result<()> {
    let (wanted, set) = (confinement.capabilities, CapabilitySet::from_bits_retain);
    thread::set_capabilities(
        None,
        CapabilitySets {
            effective: set(wanted.effective) | kept,
            permitted: set(wanted.permitted) | kept,
            inheritable: set(wanted.inheritable),
        },
    )?;
    // An inherited one stays ambient if it is both permitted and inheritable.
    if wanted.inheritable & !wanted.ambient != 0 {
        thread::clear_ambient_capability_set()?;
    }
    each(wanted.ambient)
        .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?;
    if confinement.may_gain_privileges { Ok(()) } else { thread::set_no_new_privs(true) }
}
