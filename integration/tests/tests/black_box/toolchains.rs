//! Ordinary development work, with the user's own tools and the default settings.

use aio_tests::*;

#[apply(both)]
fn a_c_project_builds_and_a_later_run_finds_the_program(w: &World) {
    w.write("app.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n");
    w.write("Makefile", "app: app.c\ntest: app\n\t./app | grep built\n");
    w.keeps("$PROJECT", || {
        w.host("aio-run -- make test").ok();
        w.host("aio-run -- ./app").prints("built").quietly();
        w.host("aio-run -- make --question app").ok();
    });
}

/// A build backend of the project's own, so that pip needs no index.
const BACKEND: &str = r#"
import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "adder-1-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write("adder.py")
        wheel.writestr("adder-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: adder\nVersion: 1\n")
        wheel.writestr("adder-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("adder-1.dist-info/RECORD", "")
    return name
"#;

#[apply(both)]
fn a_python_project_installs_into_a_venv_and_passes_its_tests(w: &World) {
    w.lend_toolchains();
    w.write("lib/backend.py", BACKEND);
    w.write(
        "lib/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    w.write("lib/adder.py", "def add(a, b): return a + b");
    w.write(
        "test_adder.py",
        "import adder, unittest\nclass Sum(unittest.TestCase):\n def test(self): assert adder.add(1, 2) == 3",
    );
    w.inside("", "python3 -VV").prints(w.host("python3 -VV").text());
    w.keeps("$PROJECT", || {
        w.inside("", "python3 -m venv .venv; .venv/bin/pip install --no-index ./lib").ok();
        w.inside("", ".venv/bin/python -m unittest").ok().says("Ran 1 test");
    });
    w.host("test ! -e ~/.cache").ok();
}

#[apply(both)]
fn a_node_project_installs_and_passes_its_tests(w: &World) {
    w.lend_toolchains();
    w.write("lib/package.json", r#"{"name": "adder", "version": "1.0.0"}"#);
    w.write("lib/index.js", "exports.add = (a, b) => a + b");
    w.write(
        "package.json",
        r#"{"scripts": {"test": "node check.js"}, "dependencies": {"adder": "file:lib"}}"#,
    );
    w.write("check.js", "console.log('sum', require('adder').add(1, 2))");
    w.keeps("$PROJECT", || {
        w.inside("", "npm install --offline --no-audit; npm test").ok().shows("sum 3");
    });
    w.host("test ! -e ~/.npm").ok();
}

#[apply(both)]
fn a_rust_project_passes_its_tests_and_is_not_built_twice(w: &World) {
    w.lend_toolchains();
    w.write("Cargo.toml", "[package]\nname = 'adder'\nversion = '1.0.0'\nedition = '2021'");
    w.write("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 2, 3) }");
    w.keeps("$PROJECT", || {
        w.host("aio-run -- cargo test --offline").ok().shows("1 passed");
        w.host("aio-run -- cargo test --offline --lib").ok().never_mentions("Compiling");
    });
    w.host("ls -A ~/.cargo").prints("bin");
}

#[apply(both)]
fn the_home_and_its_toolchains_are_writable_for_one_run_only(w: &World) {
    w.write("$HOME/.local/bin/tool", "#!/bin/sh\necho original");
    w.write("$HOME/.cargo/registry/cache/crate", "cached");
    w.host("chmod +x ~/.local/bin/tool").ok();
    w.keeps("$HOME", || {
        let script =
            "echo 'echo changed' > ~/.local/bin/tool; rm -r ~/.cargo/registry/cache; touch ~/x; tool";
        w.inside("", script).prints("changed").quietly();
        w.inside("", "test ! -e ~/x; tool; cat ~/.cargo/registry/cache/crate").prints("original\ncached");
    });
}

#[apply(both)]
fn temporary_files_and_the_cache_folder_work(w: &World) {
    w.host("mkdir ~/.cache").ok();
    w.keeps("$HOME", || {
        w.inside("", "echo x > $(mktemp); mktemp -d; touch /dev/shm/x /run/x /sandbox/downloads/x").ok();
        w.inside("", "touch ~/.cache/x").ok().quietly();
    });
}

#[apply(both)]
fn sockets_shared_memory_threads_and_a_loopback_server_work(w: &World) {
    let program = r#"
import http.server, multiprocessing, os, pty, socket, threading, urllib.request
from multiprocessing import shared_memory

for address in ["/tmp/socket", "socket-in-project", "\0abstract"]:
    server = socket.socket(socket.AF_UNIX)
    server.bind(address)
    server.listen()
    socket.socket(socket.AF_UNIX).connect(address)
memory = shared_memory.SharedMemory(create=True, size=4096)
memory.unlink()
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
assert os.isatty(pty.openpty()[1])
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}/README").read().decode())
"#;
    w.write("work.py", program);
    w.host("aio-run -- python3 work.py").prints("hello");
}

#[apply(both)]
fn a_debugger_controls_its_own_child(w: &World) {
    w.write("app.c", "int answer = 42;\nint main(void) { return 0; }\n");
    let script =
        "cc -g -o app app.c; gdb -nx -batch -ex 'break main' -ex run -ex 'print answer' -ex continue ./app";
    w.inside("", script).ok().shows("= 42").shows("exited normally").never_mentions("Error disabling");
}

#[apply(both)]
fn git_commits_under_the_users_name(w: &World) {
    let script = "echo x > a; git add -A; git commit -qm second; git log -1 --format='%an %ae'";
    w.inside("", script).prints("Tess Ter tess@example.invalid");
    w.inside("", "git fsck; git log --format=%s").prints("second\nfirst");
    w.host("git log --format=%s").prints("first");
}

#[apply(both)]
fn toolchains_are_found_through_links_and_variables(w: &World) {
    w.write("$HOME/.nvm/tool", "nvm\n");
    w.write("$OUTSIDE/cargo/config.toml", "[build]\njobs = 3\n");
    let script = "ln -s $HOME ../link; HOME=$SCRATCH/link NVM_DIR=$SCRATCH/link/.nvm CARGO_HOME=$OUTSIDE/cargo \\
        aio-run -- sh -ec 'cat $NVM_DIR/tool $CARGO_HOME/config.toml'";
    w.host(script).prints("nvm\n[build]\njobs = 3");
}
