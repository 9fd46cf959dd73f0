//! Starts code-server in the sandbox, with the extension, on a port of the loopback behind a password.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;

use crate::component::{Launch, Process, Program};
use crate::hub::Hub;
use crate::{blocking, ids, sockets};

/// It may have to be installed first.
const START_LIMIT: Duration = Duration::from_secs(180);
const MAX_GREETING_BYTES: u64 = 1 << 20;

const CODE_SERVER: Program = Program {
    names: &["code-server"],
    packages: &["code-server"],
    provided_by: "aio-pkg build --from conda code-server",
};

const FLAGS: &[&str] = &[
    "--bind-addr=127.0.0.1:0",
    "--disable-telemetry",
    "--disable-update-check",
    "--disable-workspace-trust",
    "--disable-getting-started-override",
    // It would show the sandbox's ports on the editor's origin.
    "--disable-proxy",
    "--ignore-last-opened",
    // A page that has gone without a word keeps its extension host this long.
    "--reconnection-grace-time=60",
];

macro_rules! extension_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../extension/", $name)))),*] };
}

const EXTENSION: &[(&str, &str)] = &extension_files![
    "package.json",
    "settings.json",
    "commands.js",
    "disk.js",
    "documents.js",
    "editing.js",
    "inspect.js",
    "languages.js",
    "link.js",
    "main.js",
    "mirror.js"
];

pub struct CodeServer {
    pub process: Arc<Process>,
    pub port: u16,
    /// The value of [`Self::COOKIE`] that lets a request in.
    pub password: String,
}

impl CodeServer {
    pub const COOKIE: &str = "code-server-session";

    /// Each window's extension connects to the listener.
    pub async fn start(hub: &'static Hub) -> Result<(Self, UnixListener)> {
        let (up, password) = (blocking(|| hub.sandbox.up()).await?, ids::token()?);
        let state = format!("/run/aio-editor.{}", hub.id);
        let (output, theirs) = sockets::pair()?;
        let folder = up.description.project.last().unwrap_or(&up.description.cwd);
        // VS Code would watch and search all of `/`.
        let folder = folder.parent().map(|_| OsString::from(folder));
        let launch = Launch {
            program: &CODE_SERVER,
            script: include_str!("launch.sh").into(),
            arguments: [state.as_str()].iter().chain(FLAGS).map(Into::into).chain(folder).collect(),
            env: variables(&password),
            input: Some(theirs),
            holds_project_files: true,
        };
        let process = hub.editor.launch(hub, launch).await?;
        let greeting = async {
            match port_in(output).await {
                Some(port) => Ok(port),
                None => Err(process.failure().await),
            }
        };
        let late = |_| Error::new(format!("code-server did not start within {} s", START_LIMIT.as_secs()));
        let port = tokio::time::timeout(START_LIMIT, greeting).await.map_err(late)??;
        let listener = sockets::listen(hub, format!("{state}/server.sock").into()).await?;
        Ok((Self { process, port, password }, listener))
    }
}

fn variables(password: &str) -> Vec<OsString> {
    let names = Vec::from_iter(EXTENSION.iter().map(|(name, _)| *name)).join(" ");
    let files = EXTENSION
        .iter()
        .map(|(name, text)| format!("AIO_FILE_{}={text}", name.split('.').next().unwrap_or(name)));
    files.chain([format!("AIO_FILES={names}"), format!("AIO_PASSWORD={password}")]).map(Into::into).collect()
}

/// The rest of its output is read and dropped.
async fn port_in(output: tokio::net::UnixStream) -> Option<u16> {
    let mut lines = BufReader::new(output.take(MAX_GREETING_BYTES)).lines();
    loop {
        let line = lines.next_line().await.ok()??;
        if let Some((_, port)) = line.split_once("HTTP server listening on http://127.0.0.1:") {
            let mut output = lines.into_inner().into_inner().into_inner();
            tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
            return port.split('/').next()?.parse().ok();
        }
    }
}
