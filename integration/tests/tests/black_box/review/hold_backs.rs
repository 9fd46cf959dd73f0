//! What `apply` keeps pending unless it is named, and what never arrives.

use super::*;

/// Asserts that what `script` does to `path` is held back, and arrives once it is named.
#[track_caller]
fn assert_held_back(w: &World, script: &str, path: &str) {
    let state = format!("stat -c '%F %a' {path} 2>&1 || true; readlink {path} || cat {path} 2>&1 || true");
    let before = w.host(&state);
    let seen = w.inside("", &format!("echo x >> control; {script}; {state}"));
    for flags in ["", "--all", "--force --path ."] {
        w.host(&format!("aio-run apply {flags}")).ok().says(&format!("held back {path}"));
    }
    w.host(&format!("test -e control; {state}")).prints(before.text());
    w.host("aio-run diff --stat").ok().shows(path).shows("protected");
    w.host(&format!("aio-run apply --path {path} > /dev/null; {state}")).prints(seen.text());
    w.host("rm control; aio-run discard").ok();
}

#[track_caller]
fn assert_writes_held_back(w: &World, paths: &[&str]) {
    for path in paths {
        assert_held_back(w, &format!("mkdir -p $(dirname {path}); echo '# x' >> {path}"), path);
    }
}

#[apply(both)]
fn hooks_and_gits_settings_are_held_back(w: &World) {
    let paths = ["hooks/pre-commit", "config", "info/attributes", "objects/info/alternates", "commondir"];
    paths.iter().for_each(|path| assert_writes_held_back(w, &[&format!(".git/{path}")]));
}

#[apply(both)]
fn other_tools_settings_are_held_back(w: &World) {
    assert_writes_held_back(w, &[".envrc", "src/.mcp.json", ".vscode/tasks.json", "aio.toml"]);
    assert_held_back(w, "rm .envrc", ".envrc");
    assert_held_back(w, "ln -s src .claude", ".claude");
}

#[apply(both)]
fn what_the_hosts_settings_and_links_lead_to_is_held_back(w: &World) {
    w.host(
        "git config core.hooksPath tools/hooks; git config include.path ../team.conf
        ln -s src/env .envrc; ln -s ../../check .git/hooks/pre-push",
    )
    .ok();
    assert_held_back(w, "ln -s src tools", "tools");
    w.host("rm tools").ok();
    assert_writes_held_back(w, &["tools/hooks/pre-commit", "team.conf", "src/env", "check"]);
}

#[apply(both)]
fn a_profiles_protected_names_are_held_back(w: &World) {
    w.write("../own.toml", "protect = ['deploy.sh']");
    w.inside("--profile ../own.toml", "touch deploy.sh").ok();
    w.host("aio-run apply; test ! -e deploy.sh").ok().says("held back deploy.sh");
}

#[apply(both)]
fn links_in_a_git_folder_and_pointers_to_one_are_held_back(w: &World) {
    assert_held_back(w, "ln -s ../../src .git/objects/link", ".git/objects/link");
    assert_held_back(w, "ln -s ../README .git/ORIG_HEAD", ".git/ORIG_HEAD");
    assert_held_back(w, "echo gitdir: ../other > src/.git", "src/.git");
}

#[apply(both)]
fn removing_or_replacing_the_git_folder_is_held_back(w: &World) {
    for script in ["rm -rf .git", "mv .git g; ln -s g .git", "rm -rf .git; echo gitdir: g > .git"] {
        w.inside("", &format!("echo x >> README; {script}")).ok();
        w.keeps("$PROJECT/.git", || _ = w.host("aio-run apply").ok().says("held back .git"));
        w.host("aio-run discard; git status --porcelain -uno; git checkout -q .; rm -rf g")
            .prints(" M README");
    }
    w.host("aio-run -- rm -rf .git; aio-run apply --path .git; test ! -e .git").ok();
}

const HOSTILE: &str = "git config core.fsmonitor 'touch $SCRATCH/ran'; git config alias.st '!false'";

#[apply(both)]
fn a_new_repository_arrives_with_a_safe_config(w: &World) {
    w.inside(
        "",
        &format!(
            "git init -q new; cd new; touch file; git add .; git commit -qm inner
            git remote add origin https://example.invalid/a; echo false > .git/hooks/pre-commit; {HOSTILE}"
        ),
    )
    .ok();
    w.host("aio-run apply").ok().shows("new/.git/config: generated").says("new/.git/hooks/pre-commit");
    w.host("cd new; git status --short; git fsck; git log --format=%s; git remote; test ! -e $SCRATCH/ran")
        .prints("inner\norigin");
    assert_eq!(changes(w), "modified new/.git/config, added new/.git/hooks/pre-commit");
    w.host("aio-run apply --path new/.git/config; git -C new status; test -e $SCRATCH/ran").ok();
}

#[apply(both)]
fn git_init_in_a_plain_project_leaves_nothing_pending(w: &World) {
    w.host("rm -rf .git").ok();
    w.inside("", "git init -q; git add .; git commit -qm first").ok();
    w.host("aio-run apply").ok().quietly();
    w.host("git fsck; git status --short; aio-run -- git log --format=%s").prints("first");
    assert_nothing_pending(w);
}

#[apply(both)]
fn an_embedded_bare_repository_arrives_without_its_settings(w: &World) {
    w.inside("", &format!("git init -q --bare docs; cd docs; {HOSTILE}; git config core.worktree .")).ok();
    w.host("aio-run apply > /dev/null; cat docs/config").ok().shows("bare").never_mentions("fsmonitor =");
}

#[apply(both)]
fn a_folder_with_settings_in_it_does_not_become_a_repository(w: &World) {
    w.inside("", "mkdir -p docs/hooks; echo false > docs/hooks/post-index-change").ok();
    w.host("aio-run apply; test -e docs/hooks").ok();
    w.inside("", "cd docs; mkdir objects refs; echo ref: refs/heads/main > HEAD; chmod +x hooks/*").ok();
    w.host("aio-run apply; test ! -e docs/HEAD").ok().says("held back docs/HEAD");
}

#[apply(both)]
fn ignored_files_are_held_back_until_named(w: &World) {
    ignore(w, "out/\n*.log\n");
    w.host("echo host > src/old.log").ok();
    w.inside("", "mkdir out; touch out/app new.log new; rm -r src").ok();
    w.host("aio-run apply --path .").ok().says("3 git-ignored files").says("--all");
    w.host("ls . src").prints(".:\nREADME\nnew\nsrc\n\nsrc:\nold.log");
    w.inside("", "test -e out/app -a ! -e src").ok();
    w.host("aio-run apply --path out; test -e out/app -a ! -e new.log").ok();
    w.host("aio-run apply --all; test -e new.log -a ! -e src").ok();
    assert_nothing_pending(w);
}

#[apply(both)]
fn setuid_bits_and_sockets_never_arrive(w: &World) {
    let bind = "import socket; socket.socket(socket.AF_UNIX).bind('socket')";
    w.inside("", &format!("cp /bin/true tool; chmod 6755 tool README; python3 -c \"{bind}\"")).ok();
    w.host("aio-run diff --stat").ok().shows("setuid");
    w.host("aio-run apply --path tool --path README").ok().shows("without its setuid");
    w.host("aio-run apply > /dev/null; test ! -e socket; stat -c %a tool README").prints("755\n755");
    assert_nothing_pending(w);
}
