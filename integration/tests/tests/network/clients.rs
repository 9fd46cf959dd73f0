//! Real programs, with no proxy variable to guide them.

use aio_tests::*;

use crate::lab::Lab;

#[apply(both_with_admin)]
fn curl_and_nodes_fetch_reach_an_allowed_name(w: &World) {
    w.isolate_network();
    w.lend_toolchains();
    let script = r#"env | grep -i proxy || curl -sS web.test https://web.test
        node -e 'fetch("https://web.test").then(reply => reply.text()).then(console.log)'"#;
    Lab::new(w).inside("--allow web.test", script).prints("far\nsecure\nsecure").never_mentions("denied");
}

#[apply(both_with_admin)]
fn git_clones_over_https_and_ssh(w: &World) {
    let lab = Lab::new(w);
    lab.host("git clone -q --bare . ../lab/www/code.git; git -C ../lab/www/code.git update-server-info").ok();
    lab.admin(
        "dropbearkey -t ed25519 -f ../lab/host-key; echo /bin/sh >> /etc/shells; echo git::$OWNER::/:/bin/sh >> /etc/passwd",
    );
    let script = format!(
        "cd /tmp; git clone -q https://web.test/code.git a; cat a/README
        GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' git clone -q git@web.test:{} b; cat b/README",
        lab.path("lab/www/code.git")
    );
    lab.inside("--allow web.test", &script).fails().shows("hello").says("--allow web.test:22");
    lab.inside("--allow web.test --allow web.test:22", &script).prints("hello\nhello");
}

#[apply(both_with_admin)]
fn an_image_with_another_resolver_works_too(w: &World) {
    let lab = Lab::new(w);
    lab.busybox_image();
    lab.inside("--image $IMAGE --read-only --allow web.test", "nslookup web.test >&2; wget -qO- web.test")
        .prints("far");
}
