//! Submitting, showing, approving and rejecting.

use aio_tests::*;

use super::{never_runs, prepare};
use crate::client::{Desk, says};

#[apply(user_only)]
fn each_decision_is_audited_and_a_broken_log_holds_up_only_what_grants(w: &Desk) {
    prepare(w);
    w.host("AIO_HOME=$SCRATCH/other catalog key > other.pub").ok();
    w.host(
        "define a 1; catalog reject a@1 --reason stale; catalog trust other.pub; catalog untrust other.pub",
    )
    .ok();
    let [approve, reject, trust, untrust] = &w.records("--event catalog")[..] else {
        panic!("expected four records")
    };
    assert_eq!(
        [approve, reject, trust, untrust].map(|record| &record["kind"]),
        ["approve", "reject", "trust", "untrust"]
    );
    assert_eq!(approve["data"]["digest"], w.host("catalog show a@1 --json").json()["digest"]);
    says(&reject["data"]["reason"], "stale");
    says(&trust["data"]["key"], w.host("cat other.pub").stdout.trim());

    w.host("define b 1; catalog submit --name c --version 1 --image box:1; rm $AIO_HOME/audit/head; mkdir $AIO_HOME/audit/head").ok();
    w.host("catalog approve c@1").refused(1, "audit log");
    w.host("catalog reject b@1 --reason stale").ok().says("audit log");
    w.host("catalog show b@1; catalog show c@1").ok().shows("b@1 is rejected").shows("c@1 is pending");
}

#[apply(user_only)]
fn a_version_runs_from_its_approval_until_its_rejection(w: &Desk) {
    prepare(w);
    let submit = "catalog submit --name py-test --description Tests --image box:1 --entrypoint 'sh -c'";
    w.host(&format!("{submit} --version 1.9 -e V=old")).ok().shows("pending").shows("box:1@sha256:");
    never_runs(w, "py-test", "py-test@1.9 is pending");
    w.host("catalog approve py-test").refused(1, "py-test@1.9");
    w.host(&format!("catalog approve py-test@1.9 --digest sha256:{}", "0".repeat(64)))
        .refused(1, "has changed");
    w.host("catalog approve py-test@1.9; define py-test 1.10-rc1 -e V=early; define py-test v1.10 -e V=new")
        .ok();
    w.host(&format!("{submit} --version 2 -e V=pending")).ok();
    let version = |selector: &str| w.host(&format!("catalog run {selector} -- 'echo $V'"));
    version("py-test").prints("new");

    w.write("aio.toml", "\u{feff}[catalog]\r\npy-test = \"1.9.0\"\r\n");
    w.host("cd src; catalog run py-test -- 'echo $V'").prints("old");
    version("py-test@latest").prints("new");
    version("py-test@1.10-rc1").prints("early");
    w.write("aio.toml", "catalog.py-test = '2'");
    never_runs(w, "py-test", "aio.toml pins py-test: py-test@2 is pending");
    w.write("aio.toml", "[catalog]\npy-test = 1.9");
    version("py-test").prints("old");
    w.write("aio.toml", "[catalog]\npy-test = 1.10\npytest = 1.9");
    version("py-test").prints("new").quietly();
    w.write("aio.toml", "[catalog]\npytest = 1.9");
    version("py-test").prints("new").says("pins pytest, which this catalogue does not have");
    w.write("aio.toml", "[catalogue]\npy-test = '1.9'");
    never_runs(w, "py-test", "line 1");
    w.host("aio-mcp audit").ok().shows("allowed version 1.9");
    w.host("rm aio.toml").ok();

    w.host(&format!("{submit} --version 1.9 -e V=old")).ok().shows("submitted before, and is approved");
    w.host(&format!("{submit} --version 1.9.0 -e V=other")).refused(1, "immutable");
    w.host("cd $AIO_HOME/catalog/py-test; cp -r 1.9 ~; rm 1.9/*.minisig; sed -i s/=old/=odd/ 1.9/*").ok();
    w.host("catalog approve py-test@1.9").refused(1, "immutable");
    w.host("cp ~/1.9/* $AIO_HOME/catalog/py-test/1.9").ok();
    w.host(&format!("{submit} --version 3 --name py_test")).refused(1, "run_sandbox_py_test");

    w.host("catalog reject py-test@1.10 --reason $'leaks\\e[2J'").ok().shows("revokes");
    w.host("rm $AIO_HOME/catalog/py-test/1.10/rejected.toml").ok();
    never_runs(w, "py-test@1.10", r"rejected: leaks\x1b[2J");
    w.host("catalog approve py-test@1.10").refused(1, "rejected");
    w.host(&format!("{submit} --version 1.10")).refused(1, "immutable");
    version("py-test").prints("early");
    w.host("catalog list").ok().shows("approved, latest").never_mentions("\x1b");
    let listed = w.host("catalog list --json").json();
    let states =
        listed.as_array().unwrap().iter().map(|row| json!([row["version"], row["state"], row["latest"]]));
    let expected = json!([
        ["2", "pending", false],
        ["1.10", "rejected", false],
        ["1.10-rc1", "approved", true],
        ["1.9", "approved", false]
    ]);
    assert_eq!(json!(Vec::from_iter(states)), expected);
    never_runs(w, "py-test@7", "it has 2, 1.10");
    never_runs(w, "other", "there is no other");
}

#[apply(user_only)]
fn show_gives_the_difference_and_what_widens_access(w: &Desk) {
    prepare(w);
    w.host("define a 1 --profile strict --allow a.test --backend oci:runsc --cpus 1 -e A=1 -v /srv:rw").ok();
    w.host("catalog show a@1").ok().shows("compared with the defaults").shows("can reach a.test");
    w.host(
        r"aio-image import $IMAGE box:2 -e X=1
        catalog submit --name a --version 2 --image box:2 --entrypoint sh --description $'x\e[2J\nnet = 1' \
            --timeout 11m --cpus 2 --allow a.test --allow b.test -e A -e B=1 -v /srv -v '~/data' --cap-add NET_RAW
        catalog submit --name a --version 3 --image box:1 --entrypoint 'sh -c' --profile strict --memory 1G \
            --backend oci:runsc --cpus 0.5",
    )
    .ok();
    let shown = w.host("catalog show a@2");
    shown.ok().shows("a@2 is pending").shows("- timeout = \"10m\"\n+ timeout = \"11m\"");
    shown.never_mentions("\x1b").never_mentions("\nnet = 1");
    let wider = w.host("catalog show a@2 --json").json()["widens"].clone();
    let keys = wider.as_array().unwrap().iter().map(|line| line.as_str().unwrap().split(':').next().unwrap());
    let expected = "image entrypoint backend workspace allow mount env cap-add read-only memory cpus timeout";
    assert_eq!(Vec::from_iter(keys).join(" "), expected);
    for words in ["limit of 2G is removed", "the caller's A", "reach b.test", "read the host's ~/data"] {
        says(&wider, words);
    }
    w.host("catalog show a").ok().shows("a@3").shows("needs no more access than a@1");

    // Access can also come of what is dropped.
    w.host(
        "define b 1 -v /srv:rw -v /srv/keys -v /opt:rw -v /opt -v /mnt --tmpfs /sandbox/workspace/private -e 'A*' -e AB=1
        catalog submit --name b --version 2 --image box:1 --entrypoint 'sh -c' -v /srv:rw -v /opt:rw -e 'A*' -e AC",
    )
    .ok();
    let wider = w.host("catalog show b --json").json()["widens"].clone();
    for words in ["change the host's /opt", "at /srv/keys", "at /sandbox/workspace/private", "caller's AB"] {
        says(&wider, words);
    }
    assert_eq!(wider.as_array().unwrap().len(), 4, "{wider}");
}

#[apply(user_only)]
fn a_file_is_read_as_people_save_it_and_a_fault_has_its_field_and_line(w: &Desk) {
    prepare(w);
    w.write("defs/filter.json", r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}"#);
    let text = "\u{feff}name = 'a' # ours\r\nversion = 1.10\r\nimage = 'box:1'\r\nentrypoint = ['sh', '-c']\r\n\
                env = 'A=1'\r\nallow = 'a.test'\r\nseccomp = 'filter.json'\r\n";
    w.write("defs/a.toml", text);
    w.host("catalog submit defs/a.toml -e B=2 --net none; catalog approve a@1.10; rm defs/filter.json").ok();
    w.host("catalog run a -- 'echo $A$B; mkdir /tmp/x'").exits(1).shows("12").says("not permitted");
    w.host("echo 'pids = 99' | catalog submit - --name a --version 2 --image box:1").ok();
    w.host("catalog submit --name a --version 2 --image box:1 --pids 99").ok().shows("submitted before");
    w.host("catalog submit --file $AIO_HOME/catalog/a/1.10/definition.toml").ok().shows("submitted before");

    for (line, fault) in [
        ("memory = 'lots'", "line 4: memory: expected a size"),
        ("allow = [\n'a.test',\n'*']", "line 6: allow: "),
        ("memroy = '1G'", "line 4: memroy: unknown field"),
        ("description = 3", "line 4: description: expected a string"),
        ("entrypoint = 'a | b'", "line 4: entrypoint: '|' needs a shell"),
        ("backend = 'vm'", "line 4: backend: expected namespace"),
        ("mount = 'data'", "line 4: mount: data would depend"),
        ("with = 'jq'", "line 4: with: "),
        ("net-log = '/tmp/log'", "line 4: net-log: "),
        ("allow = '@none'", "line 4: allow: there is no set"),
        ("seccomp = 'gone.json'", "line 4: seccomp: cannot read"),
        ("version = 2", "line 4: version = 2: duplicate"),
        ("format = 2", "needs a newer release"),
    ] {
        w.write("b.toml", format!("name = 'b'\nversion = 1\nimage = 'box:1'\n{line}\n"));
        w.host("catalog submit b.toml").refused(1, "b.toml").says(fault);
    }
    w.host("echo 'version = 1.2.3' | catalog submit -").refused(1, "line 1").says("version = \"1.2.3\"");
    w.host("echo 'version = 1' | catalog submit -").refused(1, "the field name is missing");
    let submit = |flags: &str| w.host(&format!("catalog submit --name b --version 1 --image box:1 {flags}"));
    submit("--version latest").refused(1, "--version: \"latest\"");
    submit("--name ../b").refused(1, "--name: expected");
    submit(&format!("--name {}", "b".repeat(53))).refused(1, "at most 52");
    submit("--timeout soon").refused(1, "--timeout: expected a time");
    w.write("filter.json", r#"{"defaultAction": "ALLOW"}"#);
    submit("--seccomp filter.json").refused(1, "--seccomp: defaultAction");
    w.copy_program("aio-backend");
    submit("--backend oci:/bin/true --cap-add NET_RAW").refused(1, "cannot enforce --cap-add");
    submit("--image host").refused(1, "aio-image import");
    submit("--image src").refused(1, "\"aio-image import src b:1\"");
    w.host("ls $AIO_HOME/catalog").prints("a");
}
