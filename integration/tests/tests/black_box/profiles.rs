//! Profiles, a project's own `aio.toml`, and trust.

use aio_tests::*;

const WIDER: &str = "mount = ['../outside:/out']\nenv = ['API_TOKEN']";
const SEES_OUTSIDE: &str = "test -e /out/canary && echo yes || echo no";

#[apply(both)]
fn a_profile_says_what_the_flags_say(w: &World) {
    w.busybox_image();
    w.write("../open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    w.write(
        "../all.toml",
        "image = 'image'\nworkspace = 'read'\nmount = ['outside:/out:rw']\ntmpfs = ['/work:1M']
        read-only = true\nenv = ['A=1']\nuser = '5:6'\ncap-add = ['KILL']\nseccomp = 'open.json'
        device = ['/dev/zero']\nmemory = '64M'\ncpus = 1.5\npids = 32\ntimeout = '30s'\nnet = 'host'",
    );
    let flags = "--image $IMAGE --workspace read -v $OUTSIDE:/out:rw --tmpfs /work:1M --read-only \
        -e A=1 --user 5:6 --cap-add KILL --seccomp ../open.json --device /dev/zero \
        --memory 64M --cpus 1.5 --pids 32 --timeout 30s --net host";
    w.inside("--dry-run --profile ../all.toml", "true")
        .prints(w.inside(&format!("--dry-run {flags}"), "true").text());
}

#[apply(both)]
fn flags_override_a_profile(w: &World) {
    w.write("../own.toml", "extends = 'build'\nworkspace = 'read'\nenv = ['A=1', 'B=1']");
    w.inside("--profile ../own.toml --workspace review -e A=2", "touch new; echo $A $B $(id -u)")
        .prints("2 1 0");
}

#[apply(root_only)]
fn strict_allows_only_looking(w: &World) {
    w.inside("--profile strict", "touch /tmp/x ~/x; cat README").prints("hello");
    w.blocks("--profile strict", &["touch new", "touch /new", "test -w /usr/local/bin"]);
    assert!(w.report("--profile strict", "true").1["peak_memory_bytes"].is_u64());
}

#[apply(both)]
fn build_is_uid_0_and_can_change_an_image(w: &World) {
    w.busybox_image();
    w.host("chmod 444 $IMAGE/etc/image-name").ok();
    w.inside("--profile build --image $IMAGE", "echo x > /etc/image-name; chroot / id -u").prints("0");
}

#[apply(both)]
fn a_projects_profile_tightens_without_trust(w: &World) {
    w.write("aio.toml", "workspace = 'read'\nread-only = true");
    w.inside("", "cat README").prints("hello").quietly();
    w.blocks("", &["touch new", "touch /new"]);
    w.inside("--workspace review", "touch new").ok();
}

#[apply(both)]
fn no_setting_widens_without_trust(w: &World) {
    w.busybox_image();
    w.write("open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    let plain = w.inside("--dry-run", "true");
    for line in [
        "workspace = 'write'",
        "net = 'host'",
        "mount = ['../outside']",
        "env = ['OUTSIDE']",
        "env = ['*']",
        "cap-add = ['SYS_ADMIN']",
        "seccomp = 'open.json'",
        "device = ['/dev/zero']",
        "image = '../image'",
        "user = '7'",
        "pids = 100000",
        "tmpfs = ['/tmp:100%']",
        "extends = 'build'",
        "git-data = ['hooks']",
        "host.toolchains = ['$OUTSIDE']",
        "host.env = ['OUTSIDE']",
    ] {
        w.write("aio.toml", line);
        w.inside("--dry-run", "true").prints(plain.text()).in_one_line().says("aio-run trust");
    }
}

#[apply(both)]
fn trust_widens_until_the_file_changes_or_is_revoked(w: &World) {
    w.write("aio.toml", WIDER);
    w.inside("", SEES_OUTSIDE).prints("no").says("aio-run trust");
    w.host("cd src; aio-run trust").ok().shows("mount").shows("env");
    w.inside("", SEES_OUTSIDE).prints("yes").quietly();
    w.host("echo >> aio.toml").ok();
    w.inside("", SEES_OUTSIDE).prints("no").says("aio-run trust");
    w.host("aio-run trust; aio-run trust --revoke").ok();
    w.inside("", SEES_OUTSIDE).prints("no");
}

#[apply(both)]
fn trust_does_not_carry_over_to_a_copy_or_a_redirected_path(w: &World) {
    w.write("aio.toml", "mount = ['data:/out']");
    w.host("mkdir data; touch data/canary; aio-run trust; cp -a . ../copy").ok();
    w.inside("", SEES_OUTSIDE).prints("yes");
    w.host(&format!("cd ../copy; aio-run -- sh -c '{SEES_OUTSIDE}'")).prints("no");
    w.host("rm -r data; ln -s $OUTSIDE data").ok();
    w.inside("", SEES_OUTSIDE).prints("no");
}

#[apply(both)]
fn a_trusted_project_does_not_loosen_a_profile_asked_for_by_name(w: &World) {
    w.write("aio.toml", "workspace = 'write'");
    w.write("../tight.toml", "workspace = 'read'");
    w.host("aio-run trust").ok();
    w.blocks("--profile ../tight.toml", &["touch new"]);
}

#[apply(both)]
fn a_linked_project_profile_does_not_quote_the_hosts_files(w: &World) {
    w.host("echo private words > $OUTSIDE/file; ln -s $OUTSIDE/file aio.toml").ok();
    w.inside("", "true").never_mentions("private words");
}

#[apply(both)]
fn profiles_with_crlf_or_a_byte_order_mark_work(w: &World) {
    for start in ["", "\u{feff}"] {
        w.write("../own.toml", format!("{start}# note\r\nenv = [\r\n'A=1',\r\n]\r\n"));
        w.write("aio.toml", format!("{start}pids = 77\r\n"));
        w.write("../open.json", format!("{start}{{\r\n\"defaultAction\": \"SCMP_ACT_ALLOW\"\r\n}}\r\n"));
        w.inside("--profile ../own.toml --seccomp ../open.json", "echo $A; bash -c 'ulimit -u'")
            .prints("1\n78")
            .quietly();
    }
}

#[apply(both)]
fn an_untrusted_project_neither_sets_variables_nor_hides_files(w: &World) {
    w.write("aio.toml", "env = ['B=2']\n[host]\ncredentials = ['/etc/passwd']\n");
    w.inside("", "echo B=$B; test -e /etc/passwd").prints("B=").says("ignoring env, host");
}

#[apply(both)]
fn trust_does_not_widen_a_profile_that_was_named(w: &World) {
    w.write("aio.toml", "workspace = 'write'\n");
    w.host("aio-run trust; aio-run -- touch trusted; test -e trusted").ok();
    w.inside("--profile default", "touch named").ok().says("with --profile it can only tighten");
    w.host("test ! -e named; aio-run --fresh -- touch named").refused(125, "--fresh");
    w.host("echo '# edit' >> aio.toml; aio-run -- true").ok().says("changed since you trusted it");
}

#[apply(both)]
fn a_protect_pattern_works_as_typed_or_is_refused(w: &World) {
    w.write("ci/run.sh", "");
    for pattern in ["./ci/run.sh", "ci/", "ci/**", "**/run.sh", "*.sh"] {
        w.write("../own.toml", format!("protect = '{pattern}'"));
        w.blocks("--profile ../own.toml --workspace write", &["echo x > ci/run.sh"]);
    }
    for pattern in ["/ci", "~/ci", "../ci", "ci/**/x", "*.{sh,py}"] {
        w.write("../own.toml", format!("protect = '{pattern}'"));
        w.inside("--profile ../own.toml", "true").refused(125, pattern);
    }
}
