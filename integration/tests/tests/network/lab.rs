//! A host in namespaces of its own, and beyond its one link the servers of `lab.py`.

use std::fs;
use std::ops::Deref;

use aio_tests::*;
use serde_json::Value;

const ETC: &str = "
    rm -rf hosts resolv.conf nsswitch.conf pip.conf xdg/pip npmrc gitconfig ssh/ssh_config* apt
    mkdir -p apt/{apt.conf.d,preferences.d,sources.list.d}
    printf '127.0.0.1 localhost pinned.test x.pinned.test\\n::1 localhost\\n' > hosts
    printf 'nameserver 192.0.2.1\\nsearch corp.test\\n' > resolv.conf
    printf 'passwd: files\\ngroup: files\\nhosts: files dns\\n' > nsswitch.conf
    cd $SCRATCH/lab
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=lab \
      -addext subjectAltName=DNS:web.test,DNS:other.test,DNS:six.test,DNS:inner.test 2> /dev/null
    cp ca.pem /etc/lab.pem";

pub struct Lab<'a> {
    world: &'a World,
    _servers: Job,
}

impl<'a> Lab<'a> {
    pub fn new(world: &'a World) -> Self {
        world.isolate_network();
        world.write("$SCRATCH/lab/lab.py", include_str!("lab.py"));
        world.write("$HOME/.local/bin/client.py", include_str!("client.py"));
        world.host("chmod +x ~/.local/bin/client.py; mkdir $SCRATCH/lab/www").ok();
        world.change_etc(ETC);
        for name in ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "SSL_CERT_FILE"] {
            world.set_env(name, "/etc/lab.pem");
        }
        let mut servers = world.start_admin("cd $SCRATCH/lab; exec python3 -I lab.py");
        servers.awaits("ready");
        Self { world, _servers: servers }
    }

    /// How many of the lines that the servers have recorded contain `text`.
    pub fn saw(&self, text: &str) -> usize {
        let events = fs::read_to_string(self.path("lab/events")).unwrap();
        events.lines().filter(|line| line.contains(text)).count()
    }

    /// Like [`World::inside`], and returns the lines of `--net-log` too.
    #[track_caller]
    pub fn logged(&self, flags: &str, script: &str) -> (Outcome, Vec<Value>) {
        let outcome = self.inside(&format!("--net-log $SCRATCH/net.log {flags}"), script);
        let log = fs::read_to_string(self.path("net.log")).unwrap_or_else(|_| panic!("no log\n{outcome}"));
        (outcome, log.lines().map(|line| line.parse().unwrap()).collect())
    }
}

impl Deref for Lab<'_> {
    type Target = World;

    fn deref(&self) -> &World {
        self.world
    }
}
