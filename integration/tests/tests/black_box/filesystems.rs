//! Machines whose folders hold submounts, or lie on filesystems that cannot be id-mapped.

use aio_tests::*;

/// Mounts a tmpfs that holds `file`.
fn submount(w: &World, path: &str) {
    w.admin(&format!(
        "mkdir -p {path}; mount -t tmpfs -o mode=755 sub {path}
        echo below > {path}/file; chown -R $OWNER {path}"
    ));
}

/// Skips the rest of root's test on a kernel that cannot id-map a tmpfs.
fn cannot_write_to_tmpfs(w: &World) -> bool {
    let release = w.host("uname -r");
    let version: Vec<u32> = release.text().split('.').map_while(|part| part.parse().ok()).take(2).collect();
    let cannot = w.is_root() && version < vec![6, 3];
    if cannot {
        skip("root's sandbox writes to a host's tmpfs from Linux 6.3");
    }
    cannot
}

/// Moves the project onto a ramfs or an overlay.
fn move_project(w: &World, kind: &str) {
    w.admin(&format!(
        "cd $SCRATCH; mkdir {kind} {kind}-{{lower,upper,work}}
        options=lowerdir=$PWD/{kind}-lower,upperdir=$PWD/{kind}-upper,workdir=$PWD/{kind}-work
        test {kind} = overlay || options=mode=755
        mount -t {kind} -o $options moved {kind}; cp -a project {kind}/"
    ));
    w.set_env("PROJECT", &w.path(&format!("{kind}/project")));
}

#[track_caller]
fn assert_review_works(w: &World, file: &str) {
    w.keeps("$PROJECT", || {
        w.inside("", &format!("echo more >> {file}; rm README")).ok().says("2 files");
        w.inside("", &format!("test ! -e README; tail -n1 {file}")).prints("more");
        w.host("aio-run diff --stat").ok().shows(file).shows("README");
        w.host("aio-run discard; aio-run diff --stat").prints("");
    });
}

#[apply(both_with_admin)]
fn submounts_in_etc_and_usr_are_shown_read_only(w: &World) {
    w.change_etc(&format!(
        "touch bound; mount --bind $OUTSIDE/canary bound; echo x > shut; chgrp {GROUP} shut; chmod 640 shut"
    ));
    submount(w, "/etc/planted");
    submount(w, "/usr/src");
    w.inside("", "cat /etc/bound /etc/planted/file /usr/src/file; whoami > /dev/null")
        .prints("canary\nbelow\nbelow");
    w.inside("", "set +e; echo x >> /etc/bound; echo x >> /etc/planted/file; echo x >> /usr/src/file; true")
        .ok();
    w.host("cat /etc/bound /etc/planted/file /usr/src/file").prints("canary\nbelow\nbelow");
    w.blocks("", &["grep x /etc/shut"]);
}

#[apply(both_with_admin)]
fn a_submount_in_a_share_has_the_shares_access(w: &World) {
    submount(w, "$OUTSIDE/sub");
    w.inside("-v $OUTSIDE:/out", "cat /out/canary /out/sub/file").prints("canary\nbelow");
    w.keeps("$OUTSIDE", || {
        w.blocks("-v $OUTSIDE:/out", &["touch /out/new", "touch /out/sub/new", "touch /out/canary"])
    });
    if cannot_write_to_tmpfs(w) {
        return;
    }
    w.inside("-v $OUTSIDE:/out:rw", "echo more >> /out/sub/file").ok();
    w.host("cat $OUTSIDE/sub/file").prints("below\nmore");
}

#[apply(root_only)]
fn a_submount_that_cannot_be_id_mapped_is_named_in_a_writable_share(w: &World) {
    w.admin("mkdir $OUTSIDE/sub; mount -t ramfs sub $OUTSIDE/sub");
    w.inside("-v $OUTSIDE:/out:rw", "echo ran").refused(125, "outside/sub").never_mentions("AIO_HOME");
    w.inside("-v $OUTSIDE:/out", "cat /out/canary").prints("canary");
}

#[apply(both_with_admin)]
fn a_submount_in_the_project_works_in_every_mode(w: &World) {
    submount(w, "$PROJECT/sub");
    w.inside("--workspace read", "cat sub/file").prints("below");
    w.blocks("--workspace read", &["touch sub/file"]);
    assert_review_works(w, "sub/file");
    if cannot_write_to_tmpfs(w) {
        return;
    }
    w.inside("--workspace write", "echo more >> sub/file").ok();
    w.host("cat sub/file").prints("below\nmore");
}

#[apply(both_with_admin)]
fn a_submount_in_an_image_is_shown_or_named(w: &World) {
    w.busybox_image();
    submount(w, "$IMAGE/sub");
    let run = w.inside("--image $IMAGE", "cat /sub/file");
    if run.code == 125 {
        run.refused(125, "image/sub")
    } else {
        run.prints("below")
    };
}

#[apply(both_with_admin)]
fn a_project_that_cannot_be_id_mapped_is_reviewed_all_the_same(w: &World) {
    for kind in ["ramfs", "overlay"] {
        move_project(w, kind);
        w.inside("--workspace read", "cat README").prints("hello");
        assert_review_works(w, "src/main.txt");
        let run = w.inside("--workspace write", "touch new");
        if w.is_root() && run.code == 125 {
            run.refused(125, "id-mapped").says("--workspace review");
        } else {
            run.ok();
            w.host("test -O new").ok();
        }
    }
}

#[apply(both_with_admin)]
fn state_on_a_filesystem_that_cannot_keep_changes_names_the_fix(w: &World) {
    move_project(w, "overlay");
    w.admin("chown $OWNER $SCRATCH/overlay");
    w.set_env("AIO_HOME", &w.path("overlay/state"));
    w.inside("", "echo ran").refused(125, "AIO_HOME");
    w.inside("--workspace read", "cat README").prints("hello");
}

#[apply(both_with_admin)]
fn locked_mount_flags_are_kept(w: &World) {
    w.admin(
        "for path in $OUTSIDE $PROJECT; do
            mount --bind $path $path; mount -o remount,bind,nosuid,nodev,noexec,noatime $path
        done",
    );
    w.inside("-v $OUTSIDE/canary:/file -v $OUTSIDE:/ro -v $OUTSIDE:/rw:rw", "cat /file /ro/canary > /rw/new")
        .ok();
    w.inside("--workspace write", "touch new").ok();
    assert_review_works(w, "src/main.txt");
}

#[apply(both_with_admin)]
fn no_mount_spreads_to_a_host_that_shares_its_mounts(w: &World) {
    w.admin("mount --make-rshared /");
    let mut job = w.start("--workspace write -v $OUTSIDE:rw --tmpfs $PROJECT/src", "echo up; read _");
    job.awaits("up");
    w.host(&format!("grep -c {} /proc/self/mountinfo || true", w.marker())).prints("0");
}

#[apply(user_with_admin)]
fn a_project_of_a_supplementary_group_is_writable(w: &World) {
    w.admin(&format!("chgrp -R {GROUP} ."));
    assert_review_works(w, "src/main.txt");
}

#[apply(both_with_admin)]
fn a_second_path_to_the_state_is_hidden_too(w: &World) {
    w.inside("", "touch new").ok();
    w.admin("mkdir $OUTSIDE/alias; mount --bind $AIO_HOME $OUTSIDE/alias");
    w.blocks("-v $OUTSIDE:/out:rw", &["ls /out/alias | grep ."]);
}

#[apply(both_with_admin)]
fn a_full_disk_is_named_and_discard_frees_it(w: &World) {
    if cannot_write_to_tmpfs(w) {
        return;
    }
    w.admin("mkdir $AIO_HOME; mount -t tmpfs -o size=1M,mode=700 small $AIO_HOME; chown $OWNER $AIO_HOME");
    w.inside("", "echo y > saved").ok();
    w.inside("", "head -c 2M /dev/zero > big").fails().says("No space");
    w.host("aio-run discard; aio-run -- touch new").ok();
}
