//! A web site on the sandbox's own loopback, and the programs that a test needs to visit it.

use aio_tests::*;

use crate::client::Client;

pub const PORT: u16 = 8123;
pub const SITE: &str = "http://localhost:8123";

impl Client {
    /// Serves `files`, each a name and its content, at [`SITE`] from `/tmp/site`.
    pub fn host_site(&mut self, files: &[(&str, &str)]) {
        for (name, content) in files {
            self.call("file_write", json!({"path": format!("/tmp/site/{name}"), "content": content}));
        }
        let command =
            format!("mkdir -p /tmp/site; exec python3 -u -m http.server -b 127.0.0.1 -d /tmp/site {PORT}");
        let job = self.call("shell_execute", json!({"command": command, "background": true}));
        self.awaits(&job, "Serving HTTP");
    }
}
