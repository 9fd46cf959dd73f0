//! On a machine that refuses namespaces, the command never runs, and the message gives the fix.

use aio_tests::*;

/// The limit belongs to the new user namespace, so the machine's own is untouched.
fn without_namespaces(w: &World, kind: &str, command: &str) -> Outcome {
    w.host(&format!(
        "unshare --map-root-user sh -ec 'echo $0 > /proc/sys/user/max_{kind}_namespaces; {command}' 0"
    ))
}

#[apply(user_only)]
fn a_limit_of_zero_namespaces_is_named_with_its_fix(w: &World) {
    w.host("unshare --map-root-user aio-run -- echo ran").prints("ran");
    for kind in ["user", "net", "mnt"] {
        let run = without_namespaces(w, kind, "aio-run -- echo ran");
        run.refused(125, &format!("sysctl -w user.max_{kind}_namespaces="));
    }
}

#[apply(user_only)]
fn doctor_fails_with_the_same_fix(w: &World) {
    without_namespaces(w, "user", "aio-run doctor").exits(1).shows("sysctl -w user.max_user_namespaces=");
}

#[apply(both_with_admin)]
fn a_masked_proc_is_named_with_its_fix(w: &World) {
    w.inside("", "echo ran").prints("ran");
    w.admin("mount --bind /dev/null /proc/cmdline; mount --bind -o ro /proc/sys /proc/sys");
    w.inside("", "echo ran").refused(125, "masked").says("systempaths=unconfined");
}

#[apply(both)]
fn a_sandbox_inside_a_sandbox_is_refused_by_name(w: &World) {
    w.inside("-v $SCRATCH/bin", "aio-run --workspace none -- echo ran").exits(125).says("sandbox already");
}
