//! Naming a back end, by flag or profile.

use aio_tests::*;

#[apply(user_only)]
fn a_wrong_name_or_a_missing_program_is_named(w: &World) {
    w.inside("--backend vm", "true").refused(125, "expected namespace, oci:RUNTIME, wasm, docker or lxc");
    w.inside("--backend oci", "true").refused(125, "oci:runsc");
    w.inside("--backend oci:./runsc", "true").refused(125, "absolute path");
    w.inside("--backend wasm", "true").refused(125, "aio-backend, which is not installed");
    w.host("aio-run start box --backend oci:runsc").refused(125, "runs one command");
    w.host("aio-run doctor")
        .ok()
        .shows("ok    --backend namespace")
        .shows("aio-backend, which is not installed");
}

#[apply(user_only)]
fn a_profile_names_one_even_through_a_pipe_and_a_project_needs_trust(w: &World) {
    w.copy_program("aio-backend");
    w.inside("--profile <(echo 'backend = \"oci:absent\"') --report ../report", "true")
        .refused(125, "absent");
    assert_eq!(w.host("cat ../report").json()["exit_code"], 125);

    // In the place of a back end's client, this tells what that would inherit.
    w.write("$SCRATCH/bin/docker", "#!/bin/sh\n{ ls -l /proc/$$/fd; env; } > $SCRATCH/seen; exit 1");
    w.busybox_image();
    w.host("chmod +x $SCRATCH/bin/docker; aio-image import $IMAGE small").ok();
    w.inside("--image small --profile <(echo 'backend = \"docker\"')", "true").exits(125);
    w.host("cat $SCRATCH/seen").shows("0 -> /dev/null").never_mentions("memfd:profile");

    w.write("aio.toml", "backend = 'oci:absent'");
    w.inside("", "echo ran").prints("ran").says("backend");
    w.host("aio-run trust").ok().shows("backend");
    w.inside("", "true").refused(125, "absent");
    w.inside("--backend namespace", "true").ok();
}
