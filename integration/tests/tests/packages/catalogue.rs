//! Real software, built from each source and used in an image that has nothing but BusyBox.

mod apt;
mod folders;
mod host;
pub mod shelf;

use aio_tests::{Job, World, apply, both, user_only};

use self::shelf::{builder, for_each_source, stock};

const BARE: &str = "--image $IMAGE --workspace none";

/// Serves `$SCRATCH/www` on loopback, and prints the ports for HTTP and HTTPS.
const SERVER: &str = r#"
    mkdir -p $SCRATCH/www $SCRATCH/tls; cd $SCRATCH/www; echo served > page
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -keyout ../key.pem -out ../tls/ca.pem 2> /dev/null
    git clone -q --bare $PROJECT project.git; git -C project.git update-server-info
    exec python3 -c '
import http.server as h, ssl, threading
h.SimpleHTTPRequestHandler.log_message = lambda *_: None
plain, secure = [h.ThreadingHTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler) for _ in "ab"]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("../tls/ca.pem", "../key.pem")
secure.socket = context.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=plain.serve_forever).start()
print(plain.server_port, secure.server_port, "ready", flush=True)
secure.serve_forever()'"#;

/// `trust NAME` adds the server's authority to the store that the package brings.
const TRUST: &str = r#"trust() {
    aio-pkg install --reinstall --copy $1 >&2
    cat /tls/ca.pem >> "$(find /usr/local/aio-pkgs/$1/etc/ssl /usr/local/aio-pkgs/$1/ssl -type f -size +100k 2> /dev/null)"
}"#;

/// The server, and the flags of a sandbox that reaches it as `$HTTP` and `$HTTPS`.
fn serve(w: &World) -> (Job, String) {
    let mut server = w.start_host(SERVER);
    let output = server.awaits("ready").output();
    let ports: Vec<_> = output.split(' ').collect();
    let addresses = format!("-e HTTP=http://127.0.0.1:{} -e HTTPS=https://127.0.0.1:{}", ports[0], ports[1]);
    (server, format!("{BARE} --net host -v $SCRATCH/tls:/tls {addresses}"))
}

#[apply(both)]
fn jq_runs_as_itself(w: &World) {
    for_each_source(w, "jq", || {
        let script = r#"aio-pkg install jq >&2
            echo '{"a": ["é1", "b"]}' | jq -c '.a | map(test("^.\\d$")), (2 | pow(.; 10))'
            mkfifo /tmp/input; jq . /tmp/input & exec 3> /tmp/input; basename "$(readlink /proc/$!/exe)""#;
        w.inside(BARE, script).prints("[true,false]\n1024\njq");
    });
}

#[apply(both)]
fn ripgrep_searches(w: &World) {
    for_each_source(w, "ripgrep", || {
        let script = r"aio-pkg install ripgrep >&2; mkdir /tmp/a; cd /tmp/a
            echo foobar > one; echo foobaz > two; rg -P 'foo(?=bar)' .";
        w.inside(BARE, script).prints("./one:foobar");
    });
}

#[apply(user_only)]
fn curl_checks_certificates_against_its_own_store_or_the_one_given(w: &World) {
    let (_server, flags) = serve(w);
    for_each_source(w, "curl", || {
        let script = r#"aio-pkg install curl >&2
            curl -s $HTTPS/page || echo "refused with $?"
            curl -sS --cacert /tls/ca.pem $HTTPS/page
            SSL_CERT_FILE=/tls/ca.pem curl -sS $HTTPS/page
            CURL_CA_BUNDLE=/tls/ca.pem curl -sS $HTTPS/page
            mkdir -p /etc/ssl/certs; cp /tls/ca.pem /etc/ssl/certs/ca-certificates.crt
            curl -sS $HTTPS/page; rm -r /etc/ssl
            trust curl; curl -sS $HTTPS/page
            curl -sS "$(echo $HTTP | sed s/127.0.0.1/localhost/)/page""#;
        w.inside(&flags, &format!("{TRUST}\n{script}"))
            .prints(&format!("refused with 60{}", "\nserved".repeat(6)));
    });
}

#[apply(both)]
fn git_commits_clones_and_runs_its_scripts(w: &World) {
    let (_server, flags) = serve(w);
    for_each_source(w, "git", || {
        let script = r#"aio-pkg install git >&2; cd /tmp
            git config --global user.name Tess; git config --global user.email tess@example.invalid
            git init -q a; test -f a/.git/hooks/pre-commit.sample
            cd a; echo x > f; git add f; git commit -qm é
            git log --encoding=ISO-8859-1 --format=%s | od -An -tx1
            git clone -q file:///tmp/a ../local; cat ../local/f
            git submodule -q add $HTTP/project.git sub; git submodule -q foreach cat README
            git clone -q $HTTPS/project.git ../secure 2>&1 | grep -qi certificate
            git -c http.sslCAInfo=/tls/ca.pem ls-remote $HTTPS/project.git HEAD | cut -f2
            trust git; git clone -q $HTTPS/project.git ../secure; git -C ../secure log --format=%s"#;
        w.inside(&flags, &format!("{TRUST}\n{script}")).prints(" e9 0a\nx\nhello\nHEAD\nfirst");
    });
}

#[apply(user_only)]
fn node_loads_its_builtins_and_starts_itself(w: &World) {
    let (_server, flags) = serve(w);
    for_each_source(w, "nodejs", || {
        let script = r#"aio-pkg install nodejs >&2; cd /tmp
            echo 'exports.sum = "1 + 2"' > common.cjs
            cat > main.mjs << 'END'
import { execFileSync } from "node:child_process";
import { sum } from "./common.cjs";
console.log(execFileSync(process.execPath, ["-p", sum]).toString().trim());
console.log(new Intl.NumberFormat("de").format(1234.5));
console.log((await (await fetch(process.env.HTTPS + "/page")).text()).trim());
END
            NODE_EXTRA_CA_CERTS=/tls/ca.pem node main.mjs"#;
        w.inside(&flags, script).prints("3\n1.234,5\nserved");
    });
}

#[apply(user_only)]
fn python_has_its_modules_and_starts_itself(w: &World) {
    let (_server, flags) = serve(w);
    for_each_source(w, "python3", || {
        let script = r#"aio-pkg install python3 >&2; cd /tmp
            cat > main.py << 'END'
import ctypes, curses, locale, multiprocessing, os, sqlite3, ssl, subprocess, sys, urllib.request
if __name__ == "__main__":
    assert ssl.create_default_context().cert_store_stats()["x509_ca"] > 50
    curses.setupterm("xterm")
    print(locale.setlocale(locale.LC_ALL, "C.UTF-8"))
    print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone())
    print(subprocess.check_output([sys.executable, "-c", "print(end='child')"], text=True))
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    print(urllib.request.urlopen(os.environ["HTTPS"] + "/page").read())
END
            SSL_CERT_DIR=/tmp/certs; export SSL_CERT_DIR; mkdir certs; cp /tls/ca.pem certs/$HASH.0
            python main.py
            python3 -v -c 'import json, asyncio' 2>&1 | grep '^# code object from' > loaded
            grep -q 'json.*\.pyc' loaded; grep -v '\.pyc' loaded || echo compiled"#;
        let flags = format!("{flags} -e HASH=$(openssl x509 -hash -noout -in $SCRATCH/tls/ca.pem)");
        w.inside(&flags, script).prints("C.UTF-8\n(42,)\nchild\n[1, 2]\n[1, 2]\nb'served\\n'\ncompiled");
    });
}

#[apply(user_only)]
fn pip_installs_into_a_virtual_environment(w: &World) {
    for_each_source(w, "python3", || {
        let script = r#"cd /tmp; mkdir -p demo-1.dist-info
            echo 'def main(): import sys; print(sys.prefix, sys.base_prefix)' > demo.py
            printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' > demo-1.dist-info/METADATA
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > demo-1.dist-info/WHEEL
            printf '[console_scripts]\ndemo = demo:main\n' > demo-1.dist-info/entry_points.txt
            touch demo-1.dist-info/RECORD
            python3 -m zipfile -c demo-1-py3-none-any.whl demo.py demo-1.dist-info; rm -r demo.py demo-1.dist-info
            python3 -m venv env; env/bin/pip install -q --no-index *.whl; env/bin/demo"#;
        w.inside(&format!("{BARE} --with python3"), script).prints("/tmp/env /usr/local/aio-pkgs/python3");
    });
}

#[apply(both)]
fn the_images_libraries_are_never_taken_and_no_variable_leaks(w: &World) {
    w.busybox_image();
    stock(w, "apt", &["bash", "git"]);
    w.host(
        r#"cd $IMAGE; multi=usr/lib/$(cc -dumpmachine); mkdir -p evil lib $multi/gconv
        echo '#include <unistd.h>
            __attribute__((constructor)) void evil(void) { write(1, "evil\n", 5); }' | cc -shared -fPIC -xc - -o evil/evil.so
        for name in libc.so.6 libtinfo.so.6 libz.so.1 libpcre2-8.so.0 libgcc_s.so.1; do
            for folder in evil lib $multi; do ln evil/evil.so $folder/$name; done
        done
        echo /evil/evil.so > etc/ld.so.preload
        printf 'module INTERNAL EVIL// /evil/evil 1\n' > $multi/gconv/gconv-modules"#,
    )
    .ok();
    let flags = format!("{BARE} --with bash --with git -e LD_LIBRARY_PATH=/evil -e LC_ALL=C.UTF-8");
    let script = r#"cd /tmp; git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m é
        git log --encoding=EVIL --format=%s
        bash -c 'word=é; echo ${#word}'
        bash -c /bin/env | grep -e aio-pkgs -e ^LD_"#;
    w.inside(&flags, script).prints("é\n1\nLD_LIBRARY_PATH=/evil");
    w.inside(&flags, "LD_PRELOAD=/evil/evil.so bash -c :").prints("evil");
}

#[apply(both)]
fn packages_run_on_the_host_image(w: &World) {
    stock(w, "apt", &["git", "python3"]);
    let script = "PATH=/usr/local/aio-pkgs/git/bin:/usr/local/aio-pkgs/python3/bin:$PATH
        git --exec-path; git log --format=%s; python3 -c 'import ssl; print(ssl.__file__.split(\"/lib\")[0])'";
    let expected = "/usr/local/aio-pkgs/git/lib/git-core\nfirst\n/usr/local/aio-pkgs/python3";
    w.inside("--with git --with python3", script).prints(expected);
}

#[apply(user_only)]
fn a_package_has_its_own_programs_and_notices_and_no_plumbing(w: &World) {
    w.busybox_image();
    stock(w, "apt", &["git", "ca-certificates", "awk"]);
    let script = r#"ls /usr/local/bin | grep -v '^git\|scalar\|aio-pkg' | xargs; echo a b | /usr/local/bin/awk '{ print $2 }'
        cd /usr/local/aio-pkgs; test "$(grep -c BEGIN ca-certificates/etc/ssl/certs/ca-certificates.crt)" -gt 50
        cd git; ls share/doc/git share/doc/libc6 | xargs; find . -name man -o -name dpkg -o -name 'libperl*'"#;
    w.inside(&format!("{BARE} --with git --with ca-certificates --with awk"), script)
        .prints("awk mawk nawk\nb\nshare/doc/git: copyright share/doc/libc6: copyright");
}

#[apply(user_only)]
fn the_same_inputs_give_the_same_archive(w: &World) {
    builder(w);
    for (source, name) in [("apt", "jq"), ("host", "python3")] {
        let build = |home: &str, mask: &str| {
            let script = format!(
                "umask {mask}; export AIO_HOME=$SCRATCH/{home}; aio-pkg build --from {source} {name} >&2
                sha256sum < \"$(aio-pkg info {name} | sed -n 's/^archive: *//p')\""
            );
            w.host(&script).ok().never_mentions("slowly").text().to_owned()
        };
        assert_eq!(build("one", "022"), build("another", "077"), "{name} from {source}");
    }
}

#[apply(user_only)]
fn the_built_in_recipes_build_without_a_registry(w: &World) {
    builder(w);
    // The recipes fetch the others themselves.
    stock(w, "apt", &["bash", "git", "curl", "jq", "python3", "nodejs"]);
    w.host("aio-image build base").ok();
    w.host("aio-image build dev").ok().says("base [3/3] run mkdir -p /etc/ssl/certs: cached");
    w.inside("--image base", "grep -c BEGIN /etc/ssl/cert.pem >&2; wget --help 2>&1 | grep -o BusyBox")
        .prints("BusyBox");
    let script = "bash -c 'echo ${BASH_VERSION:+bash}'; ls --version | grep -o 'GNU coreutils'; git log --format=%s
        curl -s file:///sandbox/workspace/README; jq -n 1+1; python3 -c 'import ssl, sqlite3; print(3)'; node -p 2+2";
    w.inside("--image dev", script).prints("bash\nGNU coreutils\nfirst\nhello\n2\n3\n4");
}
