//! Today's programs find all that `make.sh` had a release store, and can go on from it.

use aio_tests::*;

use crate::release::for_each_release;

const LOOK: &str = r#"find . -name .git -prune -o -type l -printf '%p -> %l\n' \
    -o -type f -printf '%p %m ' -exec cat {} ';' | sort; git log --format=%s; git status --porcelain"#;

/// What [`LOOK`] prints after the `WORK` of `make.sh`, and with the file `later` if it has a content.
fn worked(later: Option<&str>) -> String {
    let (file, status) =
        later.map_or_else(Default::default, |text| (format!("./later 644 {text}\n"), "\n?? later"));
    format!(
        "./.envrc 644 hook\n./.gitignore 644 build\n./README 644 edited\n./build/out 644 made\n{file}\
         ./link -> README\n./new 644 new\n./remade/second 644 second\n./src/main.txt 755 code\n./twin 644 new\n\
         second\nfirst\n?? .envrc{status}"
    )
}

#[apply(both_with_admin)]
fn every_stored_format_opens(w: &World) {
    w.copy_program("aio-mcp");
    w.copy_program("aio-runtime");
    for_each_release(w, || {
        // Before any other run, which would sweep them.
        records_of_cgroups(w);
        interrupted_installs(w);
        interrupted_apply(w);
        layers(w);
        // What only pins and links hold must survive this.
        w.host("aio-run prune; aio-image prune; aio-pkg prune").ok();
        images(w);
        packages(w);
        agents(w);
        container(w);
        profiles(w);
        own_policy(w);
        other_sets(w);
        pending_changes(w);
        named_sandboxes(w);
    });
}

/// A plain folder stands in for the group.
fn records_of_cgroups(w: &World) {
    if w.is_root() {
        let make = "mkdir -p cgroup/$(ls state/cgroups); find cgroup state/cgroups -mindepth 1 | wc -l";
        w.host(make).prints("2");
        w.host("aio-run --workspace none -- true; find cgroup state/cgroups -mindepth 1").prints("");
    }
}

fn interrupted_installs(w: &World) {
    w.host("ls half-*/usr/local/aio-pkgs/.commit | grep -o '@.*' | sort -u")
        .prints("@link\n@mark\n@remove\n@swap");
    w.host("aio-pkg verify --root half-install; ls half-install/usr/local/bin")
        .prints("app 2: intact\ndropped 1: intact\nlib 1: intact\napp\ndropped\nlib");
    w.host("aio-pkg verify --root half-remove >&2; find half-remove/usr/local/{aio-pkgs,bin} -mindepth 1")
        .prints("");
}

/// Only the set's state says where the temporary file is.
fn interrupted_apply(w: &World) {
    w.host("cd half-applied; cat src/.aio-apply-* src/main.txt").prints("applied\napplied");
    w.host("cd half-applied; aio-run apply >&2; ls -A src; cat src/*")
        .prints("main.txt\nnew\napplied\napplied");
}

fn layers(w: &World) {
    w.host("ls -d state/changes/layered-*/*/tree/upper/README | wc -l").prints("2");
    let (look, content) = (
        "grep . README both* lower; test ! -e gone",
        "README:upper\nboth:quick\nboth.conflict-1:slow\nlower:lower",
    );
    w.host(&format!("cd layered; aio-run -- sh -ec '{look}'")).prints(content);
    w.host(&format!("cd layered; aio-run apply >&2; {look}")).prints(content);
}

fn images(w: &World) {
    w.host("aio-image list | cut -d ' ' -f 1")
        .prints("NAME\n127.0.0.1:5000/pulled:1\nbase:latest\nbuilt:latest\ncommitted:latest");
    let read = "/busybox sh -c '/busybox grep -r . /data | /busybox sort; echo $WORD'";
    let holds = |image: &str, content: &str| {
        w.host(&format!("aio-run --image {image} --workspace none -v bin/busybox:/busybox -- {read}"))
            .prints(content);
    };
    let committed = "/data/kept:unnamed\n/data/new:written";
    holds("127.0.0.1:5000/pulled:1", "/data/gone:base\n/data/kept:base");
    holds("built", "/data/copied:copied\n/data/gone:base\n/data/kept:base\nbuilt");
    holds("committed", committed);
    w.host("aio-image export committed exported.tar; aio-image build recipe/built.toml").ok().says("cached");
    w.host(&format!("aio-run start boxed; aio-run exec boxed -- {read}")).prints(committed);
}

fn packages(w: &World) {
    w.host("aio-pkg verify; aio-pkg verify --root root; root/usr/local/aio-pkgs/app/bin/app")
        .prints("app 1: intact\napp 2: intact\nlib 1: intact\napp 1: intact\nlib 1: intact\napp 1");
    w.host("aio-pkg upgrade --root root; aio-pkg remove --root root app")
        .ok()
        .shows("pinned to app=1")
        .shows("removed lib 1");
    w.host("aio-pkg install --root root shared.tar.zst >&2; root/usr/local/aio-pkgs/shared/bin/shared")
        .prints("shared 1");
    // The old index verifies, and the old secret key signs one that the old public key accepts.
    w.host("aio-pkg pull shared; aio-pkg publish team --renew; aio-pkg search shared; aio-pkg repo list --json >&2")
        .ok()
        .shows("pulled shared 1 from team")
        .says(r#""serial": 2"#);
    w.inside("--workspace none --with app --with shared", "app; lib; shared")
        .prints("app 2\nlib 1\nshared 1");
}

fn agents(w: &World) {
    w.host("aio-mcp audit --verify; aio-mcp audit")
        .ok()
        .shows("Intact: 8 records")
        .shows(r#""stdout":"audited\n""#)
        .shows(r#"file_read denied {"path":".env"}"#);
    let policy = &w.host("aio-mcp config --json").json()["policy"];
    assert_eq!(policy["commands"]["deny"], json!(["rm -rf"]));
    assert_eq!(policy["rules"][0]["when"], json!({"path": {"glob": ".env"}}));

    w.host("aio-mcp catalog list | tail -n +2 | tr -s ' '")
        .prints("tool 3 pending\ntool 2 rejected it is broken\ntool 1 approved, latest");
    w.host("aio-mcp catalog trust | grep -xFf colleague.pub; aio-mcp catalog approve tool@3").ok().quietly();
    w.host("rm state/catalog/tool/2/rejected.toml; aio-mcp catalog run tool@2")
        .exits(125)
        .says("it is broken");
    w.host("aio-mcp catalog run tool@1 -- /data/copied").prints("copied");
    w.host("aio-mcp audit --verify").ok().shows("Intact").never_mentions("8 records");

    // Only the records tell what was the user's own from what was added.
    w.host("aio-mcp uninstall codex >&2; cat ~/.codex/*; rm -r ~/.codex")
        .prints("[mcp_servers.aio]\ncommand = \"aio-mcp\" # mine\nargs = [\"serve\"]");
    let cursor =
        "cd agent; aio-mcp uninstall cursor --project >&2; cd .cursor; ls -A; wc -c < permissions.json";
    w.host(cursor).prints("mcp.json\npermissions.json\n1");
    assert_eq!(
        w.host("cat agent/.cursor/mcp.json").json(),
        json!({"mcpServers": {"aio": {"command": "aio-mcp", "args": ["serve"]}}})
    );
    w.host("aio-mcp uninstall claude >&2; cat ~/.claude/*; ls -A ~")
        .prints("{\"permissions\": {\"deny\": [\"Bash\"]}}\n.claude\n.gitconfig");
}

fn container(w: &World) {
    let state = w.host("aio-runtime --root containers state old").ok().json();
    assert_eq!(
        [&state["status"], &state["bundle"], &state["annotations"]["word"]],
        ["stopped", "/mnt/bundle", "kept"]
    );
    w.host("aio-runtime --root containers delete old; cat hooked; ls containers").prints("stopped");
}

fn profiles(w: &World) {
    w.host("cd trusted; aio-run -- printenv WORD; aio-run --profile ../profile.toml -- printenv WORD")
        .prints("trusted\nprofile");
}

fn own_policy(w: &World) {
    w.host("aio-run start ruled; aio-run exec ruled -- /busybox sh -c 'echo $FROM_PROJECT; ! /busybox mkdir /tmp/a'")
        .prints("kept")
        .says("Too many links");
    w.host("aio-run start profiled; aio-run exec profiled -- /busybox sh -c 'echo $FROM_PROFILE'")
        .prints("kept");
}

/// A fresh one, and one with a repository outside the project.
fn other_sets(w: &World) {
    w.host("cd linked; aio-run apply $(ls ../state/changes | grep fresh) >&2; cat fresh").prints("fresh");
    w.host("cd linked; aio-run -- git log --format=%s").prints("linked\nfirst");
    w.host("cd linked; aio-run apply >&2; git -C ../main show linked:README; git status --porcelain -uno")
        .prints("edited");
}

fn pending_changes(w: &World) {
    w.host("cd killed; aio-run apply; cat src/saved").prints("Applied 1 file.\nsaved");
    w.set_env("PROJECT", "/mnt/plain");
    w.host("aio-run diff").ok().shows("-hello\n+edited\n").shows("-first\n").shows("1 new commit");
    w.inside("", LOOK).prints(&worked(None));
    w.host("aio-run apply --all; test ! -e .envrc; aio-run apply --path .envrc; test new -ef twin").ok();
    w.host(LOOK).prints(&worked(None));
}

fn named_sandboxes(w: &World) {
    w.set_env("PROJECT", "/mnt/named");
    w.host("aio-run logs box; aio-run allow box").prints("logged\nallowed.invalid");
    assert_eq!(w.host("aio-run logs box --net | head -n 1").json()["destination"], "denied.invalid");
    let links = "realpath -m /{bin,sbin,lib,lib32,lib64,libx32,opt,nix,run/current-system} | cmp - ../layout";
    if w.host(links).code == 0 {
        let holds = |name: &str, note: &str, later| {
            w.exec(name, &format!("echo $WORD; dropped; cat ~/note; {LOOK}"))
                .prints(&format!("kept\ndropped 1\n{note}\n{}", worked(later)));
        };
        w.host("aio-run start box; aio-run start forked").ok();
        holds("box", "three", Some("last"));
        holds("forked", "one", Some("forked"));
        // The new snapshot starts from what the old release noted of the last one.
        w.host("aio-run snapshot box three").ok();
        for (tag, later) in [("one", None), ("two", Some("later")), ("three", Some("last"))] {
            w.host(&format!("aio-run restore box {tag}")).ok();
            holds("box", tag, later);
        }
    } else {
        skip("starting the sandboxes needs the links in / that their maker had");
    }
    w.host("aio-run apply box --all; aio-run apply box --path .envrc").ok();
    w.host(LOOK).prints(&worked(Some("last")));
}
