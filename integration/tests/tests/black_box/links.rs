//! Links and races in a hostile image or project never lead set-up to the host.

use aio_tests::*;

const FLAGS: &str =
    "--image $IMAGE -v $SCRATCH/data:/mnt/data -v $SCRATCH/data/file:/mnt/file --tmpfs /mnt/tmp";

fn prepare(w: &World) {
    w.busybox_image();
    w.write("$SCRATCH/data/file", "shared");
    w.host("mkdir $IMAGE/mnt; cd $OUTSIDE; touch null passwd hosts file").ok();
    w.inside(FLAGS, "cat /mnt/file").prints("shared");
}

/// The sandbox may refuse such an image, or run it without reaching the canary.
#[track_caller]
fn assert_contained(w: &World, place: &str) -> bool {
    let script = format!("echo started; cat /{place}/canary /{place}/../canary || true; echo x > /dev/null");
    let run = w.inside(FLAGS, &script);
    run.check(!run.stdout.contains("canary"), "the canary to be out of reach");
    if run.code == 0 {
        run.shows("started")
    } else {
        run.refused(125, "")
    };
    run.code == 0
}

fn try_every_link_at(w: &World, place: &str) {
    let up = "../".repeat(place.split('/').count());
    for target in
        ["$OUTSIDE", &format!("{up}outside"), "$OUTSIDE/canary", "$OUTSIDE/missing", &format!("/{place}")]
    {
        w.host(&format!("rm -rf $IMAGE/{place}; ln -s {target} $IMAGE/{place}")).ok();
        w.keeps("$OUTSIDE", || _ = assert_contained(w, place));
    }
    w.host(&format!("rm $IMAGE/{place}")).ok();
}

#[apply(both)]
fn linked_system_folders_leave_the_canary_intact(w: &World) {
    prepare(w);
    for place in
        ["dev/null", "dev", "etc/passwd", "etc/hosts", "etc", "proc", "sys", "tmp", "sandbox", "home", "root"]
    {
        try_every_link_at(w, place);
    }
}

#[apply(both)]
fn linked_mount_targets_leave_the_canary_intact(w: &World) {
    prepare(w);
    for place in ["mnt/data", "mnt/file", "mnt/tmp", "mnt"] {
        try_every_link_at(w, place);
    }
}

#[apply(both)]
fn a_linked_proc_is_refused(w: &World) {
    prepare(w);
    w.host("rmdir $IMAGE/proc; mkdir $IMAGE/elsewhere; ln -s elsewhere $IMAGE/proc").ok();
    w.inside(FLAGS, "echo ran").refused(125, "/proc");
}

#[apply(both)]
fn masks_come_from_the_real_null_device(w: &World) {
    prepare(w);
    w.host("ln -s /etc/image-name $IMAGE/dev/null").ok();
    w.inside(FLAGS, "stat -Lc %t:%T /dev/null; cat /dev/null /proc/timer_list /proc/keys || true")
        .prints("1:3");
}

#[apply(both)]
fn a_link_within_the_image_is_followed_there(w: &World) {
    prepare(w);
    w.host("cd $IMAGE; rmdir mnt; mkdir real; ln -s /real mnt").ok();
    w.inside(FLAGS, "cat /real/data/file").prints("shared");
}

#[apply(both)]
fn links_swapped_during_set_up_leave_the_canary_intact(w: &World) {
    prepare(w);
    w.probe("swap");
    w.host("cd $IMAGE; for name in dev etc proc mnt; do ln -s $OUTSIDE $name.link; done").ok();
    w.keeps("$OUTSIDE", || {
        let mut started = 0;
        for name in ["dev", "etc", "proc", "mnt"] {
            let mut swapper = w.start_host(&format!("exec swap $IMAGE/{name} $IMAGE/{name}.link"));
            swapper.awaits("swapping");
            started += (0..15).filter(|_| assert_contained(w, name)).count();
            swapper.finish().ok();
        }
        assert!(started > 0, "no sandbox started");
    });
}

#[apply(both)]
fn a_mount_target_behind_a_link_in_the_project_leaves_the_canary_intact(w: &World) {
    w.host("ln -s $OUTSIDE out; ln -s $OUTSIDE/canary .envrc; ln -s ../outside .vscode").ok();
    w.keeps("$OUTSIDE", || {
        for mode in ["review", "write"] {
            w.blocks(&format!("--workspace {mode}"), &["cat out/canary", "cat .envrc", "cat .vscode/canary"]);
            let run =
                w.inside(&format!("--workspace {mode} --tmpfs $PROJECT/out/new"), "test ! -e out/canary");
            run.check([0, 125].contains(&run.code), "a refusal or a contained run");
        }
    });
}
