//! Signed team repositories, as folders and over HTTP on loopback.

use aio_tests::{Job, World, apply, both, user_only};

use crate::fixtures::{installed, packages, titles};

/// Logs each request, and wants a password for `/private`, which is the same folder.
const SERVER: &str = r#"
import base64, http.server, os, ssl
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        print(self.path, file=open(os.environ["SCRATCH"] + "/requests", "a"))
        password = "Basic " + base64.b64encode(b"me:s3cret").decode()
        if self.path.startswith("/private") and self.headers["Authorization"] != password:
            return self.send_error(401)
        self.path = self.path.removeprefix("/private")
        super().do_GET()
    def log_message(*_): pass
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if os.path.exists("../tls.key"):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("../tls.pem", "../tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, "ready", flush=True)
server.serve_forever()
"#;

/// Publishes `app 1` and `lib 1` in `$TEAM`. `team COMMAND` is the publisher, and the world's own state is empty.
fn publish(w: &World) {
    w.set_env("TEAM", &w.path("team"));
    w.set_env("AIO_HOME", &w.path("publisher"));
    packages(w, &["app 1+b:1 lib", "lib 1", "private 1"]);
    w.set_env("KEY", w.host("aio-pkg keygen").text());
    w.host("aio-pkg publish $TEAM app").ok().shows("published 2 packages").shows("serial 1,");
    w.set_env("AIO_HOME", &w.path("state"));
    w.write("$SCRATCH/bin/team", "#!/bin/sh\nAIO_HOME=$SCRATCH/publisher exec \"$@\"\n");
    w.host("chmod +x $SCRATCH/bin/team").ok();
}

fn publish_and_trust(w: &World) {
    publish(w);
    w.host("aio-pkg repo add ours $TEAM --key $KEY").ok();
}

/// Serves `$TEAM` at `$ADDRESS`.
fn serve(w: &World) -> Job {
    w.write("$SCRATCH/server.py", SERVER);
    let mut server = w.start_host("cd $TEAM; exec python3 $SCRATCH/server.py");
    let port = server.awaits("ready").output();
    w.set_env("ADDRESS", &format!("127.0.0.1:{}", port.split(' ').next().unwrap()));
    server
}

#[track_caller]
fn is_refused(w: &World, cause: &str) {
    w.host("aio-pkg pull app").refused(1, cause);
    w.host("aio-pkg install --root $ROOT app").refused(1, cause);
    w.host("aio-pkg list; ls -A $ROOT/usr/local/aio-pkgs").prints("");
}

#[apply(both)]
fn pulled_packages_install_in_a_sandbox_without_a_network(w: &World) {
    publish(w);
    let _server = serve(w);
    w.host("aio-pkg repo add ours http://$ADDRESS/ --key $SCRATCH/publisher/packages/publisher.key.pub").ok();
    assert_eq!(titles(&w.host("aio-pkg search --json").json()), "app 1+b:1, lib 1");
    w.host("aio-pkg pull app").prints("pulled app 1+b:1 from ours\npulled lib 1 from ours");
    w.host("aio-pkg pull lib").prints("lib 1 is already in the local repository");
    w.host("aio-pkg pull private").refused(1, "there is no package private");
    w.inside("", "aio-pkg install app >&2; app").prints("app 1+b:1");
    w.host("aio-pkg repo remove ours >&2; aio-pkg repo list").prints("");
}

#[apply(both)]
fn https_needs_a_trusted_certificate(w: &World) {
    publish(w);
    w.host(
        "cd $SCRATCH; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=team \\
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout tls.key -out tls.pem",
    )
    .ok();
    let _server = serve(w);
    w.host("aio-pkg repo add ours https://$ADDRESS --key $KEY").ok();
    is_refused(w, "unknown authority");
    w.host("SSL_CERT_FILE=$SCRATCH/tls.pem aio-pkg pull lib").prints("pulled lib 1 from ours");
}

#[apply(both)]
fn a_sandbox_uses_the_hosts_repositories_only_for_what_is_missing(w: &World) {
    publish(w);
    let _server = serve(w);
    w.host("aio-pkg repo add ours http://$ADDRESS --key $KEY; make-package here 1").ok();
    w.inside("--net host", "aio-pkg install here").prints("installed here 1");
    w.host("test ! -e $SCRATCH/requests").ok();
    w.inside("--net host", "aio-pkg install app >&2; app; aio-pkg verify >&2").prints("app 1+b:1");
    w.host("team make-package here 2; team aio-pkg publish $TEAM here").ok();
    w.inside("--net host", "aio-pkg install here; aio-pkg upgrade").ok().shows("upgraded here 1 to 2");
    w.inside("", "aio-pkg install app").refused(1, "cannot reach the repository ours at http://127.0.0.1:");
    w.inside("", "aio-pkg install here; aio-pkg upgrade").ok().says("cannot reach the repository ours");
}

#[apply(both)]
fn a_sandbox_adds_a_repository_of_its_own(w: &World) {
    publish(w);
    w.busybox_image();
    let _server = serve(w);
    // A module of the image's C library would crash a static program.
    w.host("echo 'hosts: myhostname [!SUCCESS=return]' > $IMAGE/etc/nsswitch.conf").ok();
    for (flags, location) in
        [("-v $TEAM:/team", "/team"), ("--net host -e ADDRESS", "http://localhost:${ADDRESS#*:}")]
    {
        let script = format!("aio-pkg repo add ours {location} --key $KEY >&2; aio-pkg install app >&2; app");
        w.inside(&format!("--image $IMAGE -e KEY {flags}"), &script).prints("app 1+b:1");
    }
    w.host("aio-pkg repo list").prints("");
}

#[apply(both)]
fn neither_a_password_nor_the_secret_key_reaches_a_sandbox(w: &World) {
    publish(w);
    let server = serve(w);
    w.host("aio-pkg keygen; aio-pkg repo add ours http://me:s3cret@$ADDRESS/private --key $KEY; aio-pkg pull lib")
        .ok()
        .shows("pulled lib 1")
        .never_mentions("s3cret");
    w.host("aio-pkg repo list; aio-pkg repo list --json").ok().shows("/private").never_mentions("s3cret");
    w.inside(
        "--net host",
        "aio-pkg repo list; grep -r 's3cret\\|secret key' /sandbox/packages; aio-pkg install app",
    )
    .exits(1)
    .shows("ours (host)")
    .never_mentions("secret key")
    .never_mentions("s3cret");
    w.inside("--net host", "aio-pkg install app").refused(1, "401");
    drop(server);
    w.host("aio-pkg pull app").refused(1, "cannot reach").never_mentions("s3cret");
    w.host("cd $AIO_HOME/packages; stat -c %a remotes.json publisher.key").prints("600\n600");
}

#[apply(both)]
fn an_unsigned_or_altered_index_is_refused(w: &World) {
    publish_and_trust(w);
    w.host("cp -a $TEAM $SCRATCH/good").ok();
    let rename = "mv *.minisig index.$(sha256sum index.json | cut -c-16).minisig";
    for (change, cause) in [
        ("rm *.minisig", "unsigned or altered"),
        ("sed -i s/Says/Said/ index.json", "unsigned or altered"),
        (&format!("sed -i s/Says/Said/ index.json; {rename}"), "its index is altered"),
        ("sed -i 's/serial 1/serial 9/' *.minisig", "the signature does not match"),
        ("sed -i '4s/.*/AAAA/' *.minisig", "malformed"),
        ("truncate -s 0 *.minisig", "malformed"),
        (
            "rm -r *; aio-pkg keygen ../k &> /dev/null; team aio-pkg publish . --key ../k",
            "signed by another key",
        ),
        ("team aio-pkg publish . --renew --expires 0s", "its index expired at"),
        ("truncate -s 65M index.json", "larger than the limit of 64.0 MiB"),
        ("rm index.json; mkfifo index.json", "not a regular file"),
    ] {
        w.host(&format!("cd $TEAM; {change}")).ok();
        is_refused(w, cause);
        w.host("rm -r $TEAM; cp -a $SCRATCH/good $TEAM").ok();
    }
    w.host("aio-pkg install --root $ROOT app").ok();
    assert_eq!(installed(w), "app 1+b:1, lib 1");
}

#[apply(both)]
fn a_rolled_back_index_is_refused_on_the_host_and_in_a_fresh_sandbox(w: &World) {
    publish(w);
    let _server = serve(w);
    w.host(
        "aio-pkg repo add ours http://$ADDRESS --key $KEY; cp -a $TEAM $SCRATCH/old
        team aio-pkg publish $TEAM --withdraw app; aio-pkg search >&2; cp -a $SCRATCH/old/* $TEAM",
    )
    .ok()
    .shows("published 1 package");
    assert_eq!(w.host("aio-pkg repo list --json").json()[0]["serial"], 2);
    is_refused(w, "rolled back: serial 2 was seen before, and its serial is 1");
    w.inside("--net host", "aio-pkg install app").refused(1, "rolled back");
    // As another machine with the same key would.
    w.host("rm -r $SCRATCH/*/packages/published; team aio-pkg publish $TEAM private").ok().shows("serial 2,");
    is_refused(w, "serial 2 was seen before, with other content");
    w.host("team aio-pkg publish $TEAM --renew; aio-pkg pull app").ok().shows("pulled app");
}

#[apply(both)]
fn an_archive_that_is_not_the_signed_one_is_refused(w: &World) {
    publish_and_trust(w);
    for (change, cause) in [
        ("truncate -s -1", "its archive is truncated"),
        ("truncate -s 100G", "its archive is longer than"),
        ("shred -xn1", "its archive has the digest"),
        ("rm", "its archive is missing"),
    ] {
        w.host(&format!("{change} $TEAM/archives/*/lib_*")).ok();
        is_refused(w, cause);
        w.host("team aio-pkg publish $TEAM app").ok();
    }
    w.host("aio-pkg pull app").ok();
}

#[apply(both)]
fn keys_are_never_overwritten_published_or_mixed(w: &World) {
    publish(w);
    w.host("team aio-pkg keygen").refused(1, "never overwritten");
    w.host("aio-pkg list; aio-pkg keygen $AIO_HOME/packages/repository/key")
        .refused(1, "every sandbox reads");
    w.host("aio-pkg keygen other; team aio-pkg publish . --key other").exits(1).says("key is in it");
    w.keeps("$TEAM", || {
        w.host("team aio-pkg publish $TEAM --key other").refused(1, "signed by another key");
        w.host("team aio-pkg publish $TEAM --key other.pub").refused(1, "not a secret key");
    });
    w.host("aio-pkg repo add ours $TEAM --key other").refused(1, "neither a public key");
    w.host(r#"printf '\xef\xbb\xbf%s \r\n\r\n' $KEY > typed; aio-pkg repo add ours $TEAM --key typed; aio-pkg pull lib"#)
        .ok();
    w.host("aio-pkg repo add ours $TEAM --key other.pub").refused(1, "another location or key");
}

#[apply(user_only)]
fn a_key_with_a_password_signs_only_with_it(w: &World) {
    packages(w, &["lib 1"]);
    w.host(r"AIO_PKG_PASSWORD=$'caf\xe9' aio-pkg keygen").refused(1, "is not UTF-8");
    w.host("AIO_PKG_PASSWORD=open aio-pkg keygen").ok();
    w.host("aio-pkg publish site").refused(1, "a password goes in AIO_PKG_PASSWORD");
    w.host("AIO_PKG_PASSWORD=open aio-pkg publish site").ok();
}

#[apply(both)]
fn publishers_at_once_lose_nothing_and_readers_never_see_half(w: &World) {
    publish_and_trust(w);
    w.host(
        "for n in 1 2 3 4; do team make-package p$n 1; done
        for n in 1 2 3 4; do team aio-pkg publish $TEAM p$n & jobs+=($!); aio-pkg search; done
        for job in ${jobs[@]}; do wait $job; done",
    )
    .ok();
    assert_eq!(titles(&w.host("aio-pkg search --json p").json()), "app 1+b:1, p1 1, p2 1, p3 1, p4 1");
    assert_eq!(w.host("aio-pkg repo list --json").json()[0]["serial"], 5);
}

#[apply(both)]
fn publish_does_not_sign_a_rolled_back_folder_again(w: &World) {
    packages(w, &["app 1", "bad 1"]);
    w.host("cd $SCRATCH; aio-pkg keygen; aio-pkg publish team; cp -a team old; aio-pkg publish team --withdraw bad").ok();
    w.host("cd $SCRATCH; cp -a old/. team; aio-pkg publish team --renew").refused(1, "rolled back");
    w.host("cd $SCRATCH; rm team/index.json; aio-pkg publish team app").shows("serial 3");
}
