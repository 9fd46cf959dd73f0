//! The files in `integration/docker`, under Docker Compose and runc.

use std::collections::BTreeSet;
use std::ops::Deref;

use aio_tests::{Account, Outcome, apply, beside_programs, json, root_only, skip};
use serde_json::Value;

use crate::node::{DOCKERD, Node, engines};

const ORIGIN: &str = "http://127.0.0.1:8123";
const TOKEN: &str = "the-agents-token";

/// A node with a project of uid 1000, and a copy of the shipped files in `$SCRATCH/docker`.
struct Host(Node);

impl Deref for Host {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl From<Account> for Host {
    fn from(account: Account) -> Self {
        Self(Node::from(account))
    }
}

impl Host {
    /// Returns false if the test must be skipped.
    fn start_docker(&self) -> bool {
        let compose = beside_programs("compose/bin/docker-compose");
        if !compose.exists() {
            skip("Docker Compose comes from conda-forge, which takes micromamba");
            return false;
        }
        let (world, sources) = (self.world(), env!("CARGO_MANIFEST_DIR"));
        ["aio-run", "aio-mcp", "aio-pkg", "aio-image"].into_iter().for_each(|name| world.copy_program(name));
        let (compose, engines) = (compose.display(), engines());
        let copy = format!(
            "cp -r '{sources}/../docker' '{compose}' \"$(PATH='{engines}/usr/sbin':$PATH command -v runc)\" $SCRATCH"
        );
        world.host(&copy).ok();
        world.set_env("AIO_PORT", "8123");
        world.set_env("AIO_MCP_TOKEN", TOKEN);
        // The images are in memory. The state is not, since tmpfs takes an overlay's attributes only since Linux 6.6.
        self.run(
            "install $SCRATCH/runc /usr/bin; install -D -t /usr/libexec/docker/cli-plugins $SCRATCH/docker-compose
            mkdir -p {$SCRATCH,/var/lib/docker}/volumes; mount --bind {$SCRATCH,/var/lib/docker}/volumes
            chmod 755 $HOME; mkdir $HOME/app; echo hello > $HOME/app/README; chown -R 1000:1000 $HOME/app",
        )
        .ok();
        // Where there is AppArmor, loading the profile would change the whole machine.
        self.run("! grep -qs Y /sys/module/apparmor/parameters/enabled || sed -i s/apparmor=aio-container/apparmor=unconfined/ $SCRATCH/docker/compose.yaml").ok();
        self.serve(DOCKERD, "test -S /run/docker.sock; docker version");
        true
    }

    /// Runs a script in the project, in which `compose` takes the shipped file.
    #[track_caller]
    fn in_project(&self, script: &str) -> Outcome {
        self.run(&format!(
            "compose() {{ docker compose --progress quiet -f ${{FILE:-$SCRATCH/docker/compose.yaml}} \"$@\"; }}
            cd $HOME/app; export PWD; {script}"
        ))
    }

    /// Loads the exported `all-in-one`, which on a busy machine takes longer than any one command may.
    fn load_all_in_one(&self) {
        let archive = beside_programs("all-in-one/image.tar").display().to_string();
        self.world().host(&format!("ln '{archive}' $SCRATCH || cp '{archive}' $SCRATCH")).ok();
        let mut load = self.start("trap 'touch ended' EXIT; docker load --input $SCRATCH/image.tar");
        (0..20).find(|_| self.run("timeout 30 sh -c 'until test -e ended; do sleep 0.1; done'").code == 0);
        load.finish().ok().shows("all-in-one:latest");
        // The archive is made anew only when aio-image or aio-pkg has changed.
        self.run(
            "docker run --name old --network none --security-opt apparmor=unconfined all-in-one \
                sh -ec 'for name in run mcp pkg image; do aio-$name --version; done'
            for name in run mcp; do docker cp $SCRATCH/bin/aio-$name old:/usr/bin; done
            docker commit old all-in-one",
        )
        .ok();
    }

    fn up(&self) {
        self.in_project("compose up --detach").ok();
        self.awaits(&format!("curl -fs {ORIGIN}/readyz"));
    }

    #[track_caller]
    fn post(&self, path: &str, flags: &str, body: &Value) -> Outcome {
        self.world().write("../body", body.to_string());
        self.run(&format!("curl -sS --fail-with-body {flags} --data-binary @$SCRATCH/body {ORIGIN}{path}"))
    }

    #[track_caller]
    fn request(&self, flags: &str, tool: &str, arguments: Value) -> Outcome {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
        let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
        let flags = format!(
            "-H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
            -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: {tool}' {flags}"
        );
        self.post(
            "/mcp",
            &flags,
            &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}),
        )
    }

    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        let answered = self.request(&bearer(TOKEN), tool, arguments);
        let body = answered.ok().text();
        let answer: Value = body[body.find('{').expect(body)..].parse().expect(body);
        assert_ne!(answer["result"]["isError"], true, "{body}");
        answer["result"].get("structuredContent").expect(body).clone()
    }

    #[track_caller]
    fn shell(&self, command: &str) -> String {
        let result = self.call("shell_execute", json!({"command": command}));
        assert_eq!(result["exit_code"], 0, "{result}");
        result["stdout"].as_str().unwrap().trim_end().into()
    }
}

fn bearer(token: &str) -> String {
    format!("-H 'Authorization: Bearer {token}'")
}

/// One test, because loading the image takes most of its time.
#[apply(root_only)]
fn the_exported_image_serves_an_agent(host: &Host) {
    if host.world().all_in_one().is_none() || !host.start_docker() {
        return;
    }
    host.load_all_in_one();
    host.up();
    the_container_has_no_privilege(host);
    only_the_token_on_the_loopback_gets_in(host);
    the_browser_shows_what_the_shell_serves(host);
    the_sandbox_has_no_network_until_it_is_allowed(host);
    changes_outlast_the_container_and_wait_for_the_console(host);
}

fn the_container_has_no_privilege(host: &Host) {
    host.in_project("compose exec aio grep -E '^(Uid|CapBnd|NoNewPrivs|Seccomp):' /proc/1/status | xargs")
        .prints("Uid: 1000 1000 1000 1000 CapBnd: 0000000000000000 NoNewPrivs: 1 Seccomp: 2");
    host.in_project("compose exec aio touch /var/tmp/file").fails().says("Read-only");
    host.run("ss -Hltn sport = 8123 | awk '{print $4}' | sort | xargs").prints("127.0.0.1:8123 [::1]:8123");
}

fn only_the_token_on_the_loopback_gets_in(host: &Host) {
    let touch = json!({"command": "touch /tmp/marker"});
    host.request(&bearer("wrong"), "shell_execute", touch.clone()).fails().says("401");
    for header in ["Host: rebound.example:8123", "Origin: http://other.example"] {
        let flags = format!("{} -H '{header}'", bearer(TOKEN));
        host.request(&flags, "shell_execute", touch.clone()).fails().says("403");
    }
    let seen = host.shell("env; cat /proc/*/environ || true");
    assert!(seen.contains("AIO_SANDBOX=1") && !seen.contains(TOKEN), "{seen}");
    assert_eq!(host.shell("ls -d /tmp/marker /var/lib/aio 2> /dev/null | wc -l"), "0");
    host.in_project("compose logs").ok().shows("listening on").never_mentions(TOKEN);
}

fn the_browser_shows_what_the_shell_serves(host: &Host) {
    host.shell(
        r#"mkdir /tmp/site; echo '<button onclick="document.title = 6 * 7">Go</button>' > /tmp/site/index.html
        busybox httpd -p 3000 -h /tmp/site"#,
    );
    host.call("browser_navigate", json!({"url": "http://localhost:3000/"}));
    host.call("browser_click", json!({"target": "button"}));
    assert_eq!(host.call("browser_evaluate", json!({"expression": "document.title"}))["value"], "42");
}

fn the_sandbox_has_no_network_until_it_is_allowed(host: &Host) {
    let format = "{{(index .IPAM.Config 0).Gateway}}";
    let node = host.run(&format!("docker network inspect --format '{format}' aio-sandbox_default"));
    let address = format!("{}:8124", node.ok().text());
    let fetch = format!("curl -fs http://{address}/README");
    host.serve(&format!("busybox httpd -f -p {address} -h $HOME/app"), &fetch);
    host.in_project(&format!("compose exec aio {fetch}")).prints("hello");
    assert_eq!(host.shell(&format!("{fetch} || echo refused")), "refused");

    let name = &host.call("sandbox_context", json!({}))["sandbox"];
    host.in_project(&format!("compose exec aio aio-run allow {name} {address}")).ok();
    assert_eq!(host.shell(&fetch), "hello");
}

fn changes_outlast_the_container_and_wait_for_the_console(host: &Host) {
    host.shell("echo edited >> README");
    // The supervisor is an orphan, so its end is process 1's to notice.
    let name = &host.call("sandbox_context", json!({}))["sandbox"];
    host.in_project(&format!("compose exec aio aio-run stop {name}")).ok();
    host.awaits("test $(ps -e -o stat= | grep -c ^Z) = 0");
    host.awaits("docker ps --filter health=healthy | grep aio-sandbox");

    host.in_project("compose stop; compose ps --all --format '{{.ExitCode}}'").prints("0");
    host.up();
    host.shell("echo new > added");
    host.in_project("compose kill; compose down").ok();
    host.up();
    assert_eq!(host.shell("cat README added"), "hello\nedited\nnew");
    host.in_project("cat *").prints("hello");
    host.in_project("compose exec aio aio-run diff").ok().shows("+edited");
    host.in_project("compose run --rm --no-tty aio aio-run apply").fails().says("another container");

    let link = host.in_project("compose logs | grep -o 'console: .*'");
    let link = link.ok().text();
    let key = link.strip_prefix(&format!("console: {ORIGIN}/#key=")).expect(link);
    let flags = format!("{} -H 'Origin: {ORIGIN}'", bearer(key));
    let shown = host.post("/console/api/changes", &flags, &json!({})).ok().json();
    let seen = Vec::from_iter(shown["files"].as_array().unwrap().iter().map(|file| &file["digest"]));
    host.post("/console/api/apply", &flags, &json!({"seen": seen})).ok();
    host.in_project("cat README added; stat -c %u:%g added").prints("hello\nedited\nnew\n1000:1000");
}

#[apply(root_only)]
fn each_missing_setting_is_named_and_nothing_runs(host: &Host) {
    if !host.start_docker() {
        return;
    }
    // The same programs, in an image that is quick to load.
    host.world()
        .host(
            r#"PATH=$SCRATCH/bin:$PATH; mkdir -p $IMAGE/var/lib; mkdir -m 1777 $IMAGE/var/lib/aio
            aio-image import $IMAGE small
            printf 'base = "small"\n[[step]]\nprograms = "/bin"' > all-in-one.toml
            aio-image build all-in-one.toml; aio-image export all-in-one $SCRATCH/small.tar"#,
        )
        .ok();
    host.run("docker load --input $SCRATCH/small.tar").ok();
    let with = |edit: &str, script: &str| {
        host.in_project(&format!(
            "FILE=$SCRATCH/docker/edited.yaml; sed '{edit}' $SCRATCH/docker/compose.yaml > $FILE
            compose run --rm --no-tty aio sh -c '{script}' 2>&1"
        ))
    };
    let attempts = "aio-run -- echo it-ran; echo run $?; aio-run doctor | sed s/^/doctor:/";
    with("", attempts).shows("it-ran\nrun 0").shows("doctor:ok").never_mentions("FAIL");

    for (edit, cause, fix) in [
        ("/- seccomp=/d", "a seccomp filter confines", "seccomp=seccomp.json"),
        ("/- systempaths=/d", "is masked", "systempaths=unconfined"),
        ("/- state:/d; /read_only/d", "cannot be kept on overlay", "set AIO_HOME"),
        ("/ user:/d; s,aio/state,aio/roots,", "root has no capability", "run as an ordinary user"),
    ] {
        let tried = with(edit, &format!("{attempts}; aio-mcp serve --http 0; echo serve $?"));
        tried.never_mentions("it-ran").shows("run 125").shows("serve 1");
        for speaker in ["aio-run: ", "doctor:FAIL", "aio-mcp: "] {
            let explains =
                |line: &str| line.starts_with(speaker) && line.contains(cause) && line.contains(fix);
            tried.check(tried.stdout.lines().any(explains), format!("{speaker} with {cause:?} and {fix:?}"));
        }
    }
    host.in_project("cd $HOME; compose run --rm --no-tty aio aio-run -- cat app/README")
        .fails()
        .says("home directory");
}

#[test]
fn the_containers_filter_adds_only_mounts_and_namespaces_to_the_sandboxs() {
    let allowed = |profile: Value| {
        let rules = profile["syscalls"].as_array().unwrap().iter();
        assert_eq!(profile["defaultAction"], "SCMP_ACT_ERRNO");
        let names = rules.filter(|rule| rule["action"] == "SCMP_ACT_ALLOW").map(|rule| &rule["names"]);
        BTreeSet::from_iter(
            names.flat_map(|names| names.as_array().unwrap()).map(|name| name.as_str().unwrap().to_owned()),
        )
    };
    let outer: Value = include_str!("../../../docker/seccomp.json").parse().unwrap();
    let inner = allowed(toml::from_str(include_str!("../../../../profiles/seccomp/allowed.toml")).unwrap());
    assert_eq!(Vec::from_iter(inner.difference(&allowed(outer.clone()))), [""; 0]);
    assert_eq!(
        Vec::from_iter(allowed(outer.clone()).difference(&inner)),
        [
            "fsconfig",
            "fspick",
            "mount",
            "mount_setattr",
            "move_mount",
            "open_tree",
            "pivot_root",
            "setns",
            "umount2"
        ]
    );

    // The address families, of which the sandbox's filter lists those that it refuses.
    let conditions = |profile: &Value| {
        let rules =
            profile["syscalls"].as_array().unwrap().iter().filter(|rule| rule["names"][0] == "socket");
        Vec::from_iter(rules.flat_map(|rule| rule["args"].as_array().unwrap().clone()))
    };
    let matches = |conditions: &[Value], family: u64| {
        conditions.iter().any(|condition| match condition["op"].as_str().unwrap() {
            "SCMP_CMP_EQ" => condition["value"] == family,
            "SCMP_CMP_GT" => condition["value"].as_u64().unwrap() < family,
            other => panic!("{other}"),
        })
    };
    let refused =
        conditions(&toml::from_str(include_str!("../../../../profiles/seccomp/arguments.toml")).unwrap());
    for family in 1..64 {
        assert_ne!(matches(&conditions(&outer), family), matches(&refused, family), "family {family}");
    }
}
