//! What cannot reach the host through a writable share or `--workspace write`.

use aio_tests::*;
use libc::{AT_FDCWD, SYS_mknodat, SYS_openat, SYS_renameat2};

const WRITE: &str = "--workspace write";

#[apply(both)]
fn setuid_bits_and_devices_never_arrive(w: &World) {
    w.probe("syscall");
    w.write("../open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    let create = libc::O_CREAT | libc::O_WRONLY;
    let attempts = format!(
        "set +e; touch plain moved; chmod 755 plain; chmod u+s plain; chmod g+s plain
        install -m 6755 plain installed
        python3 -c 'import os; os.fchmod(os.open(\"plain\", 0), 0o4755)'
        mknod zero c 1 5; mknod whiteout c 0 0
        syscall {SYS_openat} {AT_FDCWD} opened {create} 04755
        syscall {SYS_openat} {AT_FDCWD} opened-high {create} 0x1000009ed
        syscall {SYS_mknodat} {AT_FDCWD} made 0106755
        syscall {SYS_renameat2} {AT_FDCWD} moved {AT_FDCWD} away 4
        syscall 452 {AT_FDCWD} plain 04755"
    );
    for extra in ["", "--profile build --cap-add MKNOD", "--seccomp ../open.json"] {
        w.inside(&format!("{WRITE} {extra}"), &attempts).ok();
        w.inside(&format!("-v $OUTSIDE:/out:rw {extra}"), &format!("cd /out; {attempts}")).ok();
        w.host("find {.,$OUTSIDE}/plain -perm 755 | wc -l").prints("2");
    }
    w.host("find . $OUTSIDE -type f -perm /6000 -o -type c -o -type b").prints("");
}

#[apply(both)]
fn file_capabilities_never_arrive(w: &World) {
    w.inside(&format!("{WRITE} --cap-add SETFCAP"), "echo ran").refused(125, "SETFCAP");
}

#[apply(both)]
fn writing_to_a_setuid_file_clears_the_bit(w: &World) {
    w.host("cp /bin/true tool; chmod 4755 tool").ok();
    w.inside(&format!("{WRITE} --profile build"), "echo x >> tool || true").ok();
    w.host("test ! -u tool || cmp tool /bin/true").ok();
}

#[apply(both)]
fn protected_paths_are_read_only_and_cannot_be_moved_aside(w: &World) {
    let files = [
        ".envrc",
        ".mcp.json",
        "aio.toml",
        ".vscode/tasks.json",
        "src/.claude/settings.json",
        ".git/hooks/pre-push",
    ];
    files.iter().for_each(|file| w.write(file, ""));
    w.probe("syscall");
    // `mv` would fall back to copying.
    let rename =
        |from: &str, to: &str| format!("syscall {SYS_renameat2} {AT_FDCWD} {from} {AT_FDCWD} {to} | grep ok");
    w.inside(WRITE, &format!("{}; {}", rename("README", "aside"), rename("aside", "README"))).ok();
    w.keeps("$PROJECT", || {
        for file in files.iter().chain(&[".git/config"]) {
            let edits =
                ["echo x >> F", "rm F", "chmod +x F", "ln F alias"].map(|edit| edit.replace('F', file));
            w.blocks(WRITE, &edits);
            w.blocks(WRITE, &[rename(file, "aside"), rename("README", file)]);
        }
        let folders =
            [".git", ".git/hooks", ".vscode", "src"].map(|folder| rename(folder, &format!("{folder}-aside")));
        w.blocks(WRITE, &folders);
        w.blocks(&format!("{WRITE} --profile build"), &folders);
        w.blocks(
            WRITE,
            &["touch .git/hooks/pre-commit", "touch .vscode/new", "touch /sandbox/workspace/.envrc"],
        );
    });
}

#[apply(both)]
fn a_protected_link_cannot_be_replaced_or_written_through(w: &World) {
    w.host("echo true > src/env; ln -s src/env .envrc").ok();
    w.keeps("$PROJECT", || w.blocks(WRITE, &["echo x >> src/env", "rm .envrc", "echo x >> .envrc"]));
}

#[apply(both)]
fn the_hooks_path_and_included_settings_are_protected(w: &World) {
    w.write("tools/hooks/pre-commit", "");
    w.write("tools/settings", "");
    w.host("git config core.hooksPath tools/hooks; git config include.path ../tools/settings").ok();
    let attempts = [
        "echo x > tools/hooks/pre-commit",
        "touch tools/hooks/new",
        "mv tools aside",
        "touch tools/settings",
    ];
    w.keeps("$PROJECT", || w.blocks(WRITE, &attempts));
    w.inside(WRITE, "touch tools/other").ok();
}

#[apply(both)]
fn a_nested_repository_is_protected(w: &World) {
    w.host("git init -q src/inner").ok();
    w.blocks(WRITE, &["echo >> src/inner/.git/config", "mv src/inner/.git src/inner/aside"]);
}

#[apply(both)]
fn new_protected_paths_are_reported(w: &World) {
    w.host("git config core.hooksPath .githooks").ok();
    let script = "touch src/.envrc; mkdir .vscode .githooks; touch .vscode/tasks.json .githooks/pre-commit
        git init -q inner; echo ../inner/.git > .git/commondir";
    w.inside(WRITE, script)
        .ok()
        .says("src/.envrc")
        .says(".vscode")
        .says(".git/commondir")
        .says("inner/.git")
        .says(".githooks");
}

#[apply(both)]
fn git_and_renames_across_folders_work_beside_protected_paths(w: &World) {
    w.write("src/.envrc", "");
    let script =
        "python3 -c 'import os; os.rename(\"README\", \"src/README\"); os.link(\"src/README\", \"linked\")'
        git add -A; git commit -qm second; git checkout -qb topic; git tag v1
        echo x > loose; git stash -qu; git stash pop -q; git gc -q";
    w.inside(WRITE, script).ok().quietly();
    w.host("git fsck --no-dangling; git log --format=%s; cat src/README").prints("second\nfirst\nhello");
}

#[apply(both)]
fn the_host_never_runs_what_the_sandbox_configured(w: &World) {
    let trap =
        "git config core.fsmonitor \"touch $OUTSIDE/ran\"; echo 'net = \"host\"' > aio.toml; touch new";
    w.keeps("$OUTSIDE", || {
        w.inside("-e OUTSIDE", trap).ok();
        let network = "readlink /proc/self/ns/net";
        w.inside("", network).ok().quietly().never_mentions(w.host(network).text());
        w.host("aio-run diff --stat; git status; aio-run discard").ok().shows("new");
    });
}

#[apply(both)]
fn discard_does_not_follow_the_sandboxs_links(w: &World) {
    w.keeps("$OUTSIDE", || {
        w.inside("-e OUTSIDE", "rm -r src; ln -s $OUTSIDE src; ln -s $OUTSIDE/canary file").ok();
        w.inside("-e OUTSIDE", "rm src; mkdir src; echo x > src/canary; ln -s $OUTSIDE other").ok();
        w.host("aio-run diff --stat; aio-run discard --path other; aio-run discard").ok();
    });
}

#[apply(both)]
fn a_forged_git_pointer_does_not_share_another_folder(w: &World) {
    w.host("git init -q $OUTSIDE; mkdir -p .git/objects/info; echo $OUTSIDE > .git/objects/info/alternates")
        .ok();
    w.blocks("-e OUTSIDE", &["cat $OUTSIDE/canary"]);
    w.host("rm -rf .git; echo gitdir: $OUTSIDE/.git > .git").ok();
    w.blocks(&format!("{WRITE} -e OUTSIDE"), &["cat $OUTSIDE/canary", "cat $OUTSIDE/.git/HEAD"]);
}

#[apply(both)]
fn a_new_protected_path_is_reported_also_in_a_closed_folder(w: &World) {
    w.inside(WRITE, "mkdir shut; touch shut/.envrc; chmod 111 shut").ok().says("shut");
}

#[apply(both)]
fn a_closed_folder_does_not_unprotect_what_it_holds(w: &World) {
    w.write("src/.envrc", "original");
    w.inside(WRITE, "chmod 0 src").ok();
    let run = w.inside(WRITE, "chmod 755 src && echo changed > src/.envrc || true");
    run.check([0, 125].contains(&run.code), "a refusal or a contained run");
    w.host("chmod 755 src; cat src/.envrc").prints("original");
}

#[apply(both)]
fn a_writable_mount_of_the_project_does_not_lift_its_protection(w: &World) {
    w.write("src/.envrc", "");
    w.blocks(&format!("{WRITE} -v src:rw"), &["echo x > src/.envrc"]);
}
