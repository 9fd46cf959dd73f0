//! A world with all that the kinds of launch need: an image, a bundle, a web server, a named sandbox and `aio-mcp`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::ops::Deref;
use std::thread;

use aio_tests::*;
use serde_json::Value;

use crate::census::fence;

/// What every sandbox does.
const TASK: &str = "echo up; read -r number; echo answer $((number * 2))";

/// `launch KIND NUMBER`, in a subshell, does the task in a sandbox of that kind. A `writing` one leaves its number
/// in the project's file `$FILE`, and one with `limits` first prints its pid.
pub const LAUNCH: &str = r#"launch() {
    case $1 in
        project) exec aio-run -- sh -ec "grep -q hello README; $TASK" ;;
        writing) exec aio-run -- sh -ec "printf '%08d\n' $2 > $FILE; $TASK" ;;
        image) exec aio-run --image stored --workspace none -- sh -ec "echo $2 > /etc/written; $TASK" ;;
        limits) echo pid $BASHPID; exec aio-run --memory 64M --cpus 1 -- sh -ec "$TASK" ;;
        network) exec aio-run --allow-host-port $PORT -- \
            sh -ec "busybox wget -Y off -qO /dev/null http://127.0.0.1:$PORT/; $TASK" ;;
        container) exec aio-runtime --root $SCRATCH/containers run -b $SCRATCH/bundle ${SCRATCH##*/}-$2 ;;
        exec) exec aio-run exec box -- sh -ec "$TASK" ;;
        named) aio-run start n$2 < /dev/null; aio-run exec n$2 -- sh -ec "$TASK"; aio-run remove n$2 ;;
        tool) aio-mcp call shell_execute --sandbox tools "{\"command\": \"echo $2 | { $TASK; }\"}" |
            sed -n 's/.*"up\\n\(.*\)\\n".*/up\n\1/p' ;;
    esac
}"#;

pub struct Site {
    /// It ends before the world does.
    _server: Job,
    world: World,
}

impl From<Account> for Site {
    fn from(account: Account) -> Self {
        let w = World::from(account);
        w.copy_program("aio-mcp");
        w.copy_program("aio-runtime");
        fence(&w);
        w.busybox_image();
        w.set_env("TASK", TASK);
        w.set_env("PORT", &serve_http().to_string());
        w.write("$SCRATCH/bundle/config.json", bundle(&w).to_string());
        w.host("aio-image import $IMAGE stored; aio-run start box").ok();
        let server = w.start_host("exec aio-mcp serve --sandbox tools");
        // A call that found no server would start one of its own.
        eventually("the server listens", || w.host("ls $AIO_HOME/mcp/tools/socket-*").code == 0);
        Self { _server: server, world: w }
    }
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Site {
    /// The kinds that make a sandbox of their own and that this account can use, and `more`.
    pub fn kinds(&self, more: &[&'static str]) -> Vec<&'static str> {
        let limits = self.cgroup_obstacle().is_none().then_some("limits");
        let own = ["project", "writing", "image", "network", "container"];
        own.iter().chain(more).copied().chain(limits).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.host(
            "cd $SCRATCH; for id in $(ls containers); do aio-runtime --root containers delete --force $id; done",
        );
    }
}

/// Root's containers get cgroups that are named after their ids.
fn bundle(w: &World) -> Value {
    let kinds = ["pid", "mount", "ipc", "uts", "network"].into_iter().chain((!w.is_root()).then_some("user"));
    let mut linux = json!({"namespaces": Vec::from_iter(kinds.map(|kind| json!({"type": kind})))});
    if !w.is_root() {
        linux["uidMappings"] = json!([{"containerID": 0, "hostID": w.uid, "size": 1}]);
        linux["gidMappings"] = json!([{"containerID": 0, "hostID": w.gid, "size": 1}]);
    }
    json!({
        "ociVersion": "1.3.0",
        "root": {"path": w.path("image")},
        "process": {
            "args": ["sh", "-ec", TASK, w.marker()],
            "env": ["PATH=/bin"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        ],
        "linux": linux,
    })
}

/// Answers every request with an empty page, on a port of the loopback that it returns.
fn serve_http() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n");
        }
    });
    port
}
