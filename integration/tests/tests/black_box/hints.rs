//! When the sandbox may have caused a failure, it names the setting; otherwise it keeps quiet.

use aio_tests::*;

#[apply(both)]
fn a_write_to_a_read_only_project_names_the_mode(w: &World) {
    w.inside("--workspace read", "touch new").exits(1).says("--workspace review");
}

#[apply(both)]
fn an_unshared_path_names_the_mount(w: &World) {
    w.host("aio-run -- cat $OUTSIDE/canary").exits(1).says(&format!("--mount {}", w.path("outside")));
}

#[apply(both)]
fn an_unshared_program_names_the_mount(w: &World) {
    w.host("cp /bin/true $OUTSIDE/tool").ok();
    let mount = format!("--mount {}", w.path("outside"));
    w.host("PATH=$PATH:$OUTSIDE aio-run -- tool").refused(127, &mount);
    w.host("PATH=$PATH:$OUTSIDE aio-run -- sh -c tool").exits(127).says(&mount);
    w.host(&format!("PATH=$PATH:$OUTSIDE aio-run {mount} -- tool")).ok();
}

#[apply(both)]
fn a_full_tmpfs_names_its_flag(w: &World) {
    w.inside("--tmpfs /tmp:1M", "head -c 2M /dev/zero > /tmp/big").exits(1).says("--tmpfs /tmp:");
}

#[apply(both)]
fn a_refused_call_names_the_filter(w: &World) {
    w.host("aio-run -- unshare --user true").exits(1).says("refused unshare").says("--seccomp");
}

#[apply(both)]
fn a_refused_setuid_bit_names_the_writable_share(w: &World) {
    w.inside("--workspace write", "chmod u+s README").exits(1).says("setuid");
}

#[apply(both)]
fn write_mode_says_that_it_hides_pending_changes(w: &World) {
    w.inside("", "touch new").ok();
    w.inside("--workspace write", "test ! -e new").ok().says("pending changes");
}

#[apply(both)]
fn an_ordinary_failure_or_a_success_gets_no_hint(w: &World) {
    w.host("aio-run -- grep absent README /etc/passwd").exits(1).quietly();
    w.inside("", "unshare --user true 2> /dev/null || true").ok().quietly();
}

#[apply(both)]
fn slips_on_the_command_line_get_their_remedy(w: &World) {
    w.host("aio-run 'make && make test'").refused(127, "sh -c");
    w.host("aio-run docter").refused(127, "aio-run doctor");
    w.host("aio-run --memory 512 true").refused(125, "512M");
    w.host(r"printf '#!/bin/sh\r\ntrue\r\n' > crlf; chmod +x crlf; aio-run ./crlf").refused(126, "CRLF");
}
