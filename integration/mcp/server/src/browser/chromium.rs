//! Starts Chromium in the sandbox, on a pipe, so that no program there can reach its debugger.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Context, Error, Result};
use serde_json::json;

use super::cdp::{BROWSER, Cdp};
use crate::component::{Component, Instance, Launch, Process, Program};
use crate::hub::Hub;

/// It may have to be installed first.
const START_LIMIT: Duration = Duration::from_secs(120);

const CHROMIUM: Program = Program {
    names: &[
        "chromium-headless-shell",
        "chromium",
        "chromium-browser",
        "google-chrome",
        "google-chrome-stable",
    ],
    packages: &["chromium-headless-shell"],
    provided_by: "aio-pkg build --from apt chromium-headless-shell",
};

/// Its own sandbox needs user namespaces, which this one refuses.
const FLAGS: &[&str] = &[
    "--headless",
    "--no-sandbox",
    "--remote-debugging-pipe",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

const SCRIPT: &str = r#"
for fonts in /usr/local/aio-pkgs/*/etc/fonts/packages.conf; do
  [ -f "$fonts" ] && export FONTCONFIG_FILE="${FONTCONFIG_FILE:-$fonts}"
done
profile=$(mktemp -d /run/chromium.XXXXXX) || exit
exec "$program" --user-data-dir="$profile" "$@" 3<&0 4<&0 </dev/null
"#;

/// Returns once it answers. It is one of `component`'s processes.
pub async fn start<T: Instance>(
    hub: &'static Hub,
    component: &Component<T>,
    more_flags: &[&str],
) -> Result<(Arc<Process>, Arc<Cdp>)> {
    let pair = UnixStream::pair().and_then(|(ours, theirs)| {
        ours.set_nonblocking(true)?;
        Ok((tokio::net::UnixStream::from_std(ours)?, theirs))
    });
    let (ours, theirs) = pair.context(|| "cannot make a socket pair")?;
    let launch = Launch {
        program: &CHROMIUM,
        script: SCRIPT.into(),
        arguments: FLAGS.iter().chain(more_flags).map(Into::into).collect(),
        env: Vec::new(),
        input: Some(theirs.into()),
        holds_project_files: false,
    };
    let (process, cdp) = (component.launch(hub, launch).await?, Cdp::over(ours));
    let answer = async {
        match cdp.send(BROWSER, "Browser.getVersion", json!({})).await {
            Ok(_) => Ok(()),
            Err(_) => Err(process.failure().await),
        }
    };
    let late = |_| Error::new(format!("Chromium did not start within {} s", START_LIMIT.as_secs()));
    tokio::time::timeout(START_LIMIT, answer).await.map_err(late)??;
    Ok((process, cdp))
}
