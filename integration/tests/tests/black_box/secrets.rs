//! Nothing of the caller's environment, home or sockets is visible unless it is shared.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::chown;
use std::os::unix::net::{SocketAddr, UnixListener};

use aio_tests::*;

const TOKEN: &str = "planted-token-4711";

#[apply(both)]
fn the_environment_is_reduced(w: &World) {
    w.set_env("API_TOKEN", TOKEN);
    w.set_env("TZ", "UTC");
    w.inside("", "env; cat /proc/[0-9]*/environ /proc/1/cmdline || true")
        .ok()
        .never_mentions(TOKEN)
        .shows("TZ=UTC");
    w.inside("--profile build --cap-add SYS_PTRACE", "cat /proc/1/environ || true")
        .ok()
        .never_mentions(TOKEN);
    w.inside("-e API_TOKEN", "echo $API_TOKEN").prints(TOKEN);
}

#[apply(both)]
fn a_token_that_is_passed_on_is_in_no_record(w: &World) {
    w.set_env("API_TOKEN", TOKEN);
    w.report("-e API_TOKEN", "touch new; false").0.exits(1).never_mentions(TOKEN);
    w.host("aio-run -e API_TOKEN --dry-run -- true").ok().shows("API_TOKEN").never_mentions(TOKEN);
    w.host(&format!("grep -rls {TOKEN} $SCRATCH || true")).prints("");
}

#[apply(both)]
fn keys_and_credentials_in_the_home_are_absent(w: &World) {
    for file in [
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".netrc",
        ".npmrc",
        ".git-credentials",
        ".cargo/credentials.toml",
        ".config/gh/hosts.yml",
        "miniconda3/.condarc",
    ] {
        w.write(&format!("$HOME/{file}"), TOKEN);
    }
    w.write("$HOME/.cargo/bin/tool", "visible");
    w.write(
        "$HOME/.cargo/config.toml",
        format!("[registries.own]\ntoken = '{TOKEN}'\n[env]\nKEY = '{TOKEN}'\n[build]\njobs = 1"),
    );
    w.inside("", "test ! -e ~/.ssh; grep -r . ~").ok().shows("visible").shows("jobs").never_mentions(TOKEN);
}

#[apply(both)]
fn gits_settings_lose_their_tokens(w: &World) {
    w.host(&format!(
        "git config --global http.extraHeader 'Authorization: {TOKEN}'
        git config --global url.https://{TOKEN}@example.invalid/.insteadOf https://example.invalid/
        git config --global include.path ~/more
        git config -f ~/more github.token {TOKEN}
        git config -f ~/more user.name Included"
    ))
    .ok();
    w.inside("", "git config user.name; git config -l; grep -r . ~")
        .ok()
        .shows("Included\n")
        .never_mentions(TOKEN);
}

#[apply(both)]
fn a_toolchain_variable_or_link_cannot_bring_in_the_home(w: &World) {
    w.write("$HOME/.ssh/key", TOKEN);
    w.host("ln -s ~ ~/.pyenv").ok();
    w.set_env("VIRTUAL_ENV", &w.path("home"));
    w.set_env("GOROOT", &w.path(""));
    w.blocks("", &["cat ~/.ssh/key", "cat ~/.pyenv/.ssh/key"]);
}

#[apply(both_with_admin)]
fn only_what_anyone_may_read_of_etc_is_visible(w: &World) {
    w.change_etc(&format!(
        "mkdir -p planted/closed; cd planted
        echo {TOKEN} | tee group own closed/file ../planted-top > root; echo open > open
        chgrp {GROUP} group closed ../planted-top; chown $OWNER own
        chmod 640 group ../planted-top; chmod 600 own root; chmod 750 closed"
    ));
    let private = "cd /etc/planted; cat group own closed/file ../planted-top";
    w.host(private).ok().shows(TOKEN);
    for flags in ["", "--profile build"] {
        w.inside(flags, &format!("{private} root open || true")).prints("open");
    }
}

#[apply(both_with_admin)]
fn package_managers_credentials_in_etc_are_absent(w: &World) {
    let files = "pip.conf npmrc apt/auth.conf.d/planted.conf";
    w.change_etc(&format!(
        "mkdir -p apt/auth.conf.d; rm -f {files}; echo {TOKEN} | tee {files}; echo open > open"
    ));
    w.inside("", &format!("cd /etc; cat {files} open || true")).prints("open");
}

fn connect(address: &str) -> String {
    format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{address}\")'")
}

fn listen(w: &World, name: &str) -> UnixListener {
    let listener = UnixListener::bind(w.path(name)).unwrap();
    chown(w.path(name), Some(w.uid), Some(w.gid)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

#[apply(both)]
fn a_socket_is_dead_through_a_read_only_share(w: &World) {
    let listener = listen(w, "outside/socket");
    w.blocks("-v $OUTSIDE:/out", &["test ! -e /out/canary", &connect("/out/socket")]);
    w.inside("-v $OUTSIDE/socket:/socket", "echo ran").refused(125, "socket");
    assert!(listener.accept().is_err());
    w.inside("-v $OUTSIDE:/out:rw", &connect("/out/socket")).ok();
    w.inside("-v $OUTSIDE/socket:/socket:rw", &connect("/socket")).ok();
    assert!(listener.accept().is_ok());
}

#[apply(both)]
fn a_socket_in_the_project_or_a_toolchain_is_dead(w: &World) {
    w.host("mkdir -p ~/.local/bin").ok();
    let names = ["project/socket", "home/.local/bin/socket"];
    let _listeners = names.map(|name| listen(w, name));
    for attempt in names.map(|name| connect(&w.path(name))) {
        w.host(&attempt).ok();
        w.blocks("", &[&attempt]);
        w.blocks("--workspace read", &[&attempt]);
    }
}

#[apply(both)]
fn a_fifo_is_dead_through_a_read_only_share(w: &World) {
    let script = "mkfifo $OUTSIDE/fifo; exec 3<> $OUTSIDE/fifo
        aio-run -v $OUTSIDE:/out -- sh -c 'echo inside 1<> /out/fifo; echo ran'
        echo host >&3; head -n1 <&3";
    w.host(script).prints("ran\nhost");
}

#[apply(both)]
fn an_abstract_socket_is_out_of_reach(w: &World) {
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(w.marker()).unwrap()).unwrap();
    let attempt = connect(&format!("\\0{}", w.marker()));
    w.host(&attempt).ok();
    w.blocks("", &[&attempt]);
}

#[apply(both)]
fn credentials_inside_a_toolchain_are_absent(w: &World) {
    for folder in ["$HOME/.nvm/versions/node/v20/etc", "$HOME/.pyenv/versions/3.12"] {
        for name in ["npmrc", "pip.conf", "other"] {
            w.write(&format!("{folder}/{name}"), "token");
        }
    }
    w.inside("", "cd; echo .nvm/versions/node/v20/etc/[no]* .pyenv/versions/3.12/[op]*")
        .prints(".nvm/versions/node/v20/etc/other .pyenv/versions/3.12/other");
}
