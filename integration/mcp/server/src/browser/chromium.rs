//! Starts Chromium in the sandbox, on a pipe, so that no program there can reach its debugger.

use std::sync::Arc;
use std::time::Duration;

use aio_profiles::Size;
use aio_sys::{Error, Result};
use serde_json::json;

use super::cdp::{BROWSER, Cdp};
use crate::component::{Component, Instance, Launch, Process, Program};
use crate::hub::Hub;

/// It may have to be installed first.
const START_LIMIT: Duration = Duration::from_secs(120);
const ROOMY_PIDS: u64 = 512;
const ROOMY_BYTES: u64 = 1 << 30;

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
    // A few components update all the same. It never dials this port.
    "--component-updater=url-source=http://127.0.0.1:1",
    "--disable-sync",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-domain-reliability",
    "--disable-field-trial-config",
    "--disable-breakpad",
    "--no-default-browser-check",
    "--no-pings",
    "--password-store=basic",
    "--mute-audio",
    "--disable-features=AsyncDns,AutofillServerCommunication,DeferRendererTasksAfterInput,\
    HttpsUpgrades,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,Prerender2,Translate,\
    IsolateSandboxedIframes",
    // No tab is in front of a person, and all must keep their pace.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-gpu",
    "--disk-cache-size=33554432",
    // Otherwise it copies each console message to its output.
    "--enable-logging=stderr",
    "--log-level=2",
];

/// A profile is named for its process, so that the next start can tell those that are left over.
/// Chromium takes more authorities only from NSS, for which p11-kit's module reads the sandbox's own.
const SCRIPT: &str = r#"
for fonts in /usr/local/aio-pkgs/*/etc/fonts/packages.conf; do
  [ -f "$fonts" ] && export FONTCONFIG_FILE="${FONTCONFIG_FILE:-$fonts}"
done
for old in /dev/shm/.chromium.*; do
  [ ! -d "$old" ] || { [ "${old##*.}" != $$ ] && [ -d "/proc/${old##*.}" ]; } || rm -rf "$old"
done
profile=/dev/shm/.chromium.$$
mkdir -p "$profile/.pki/nssdb" || exit
for module in /usr/lib/*/pkcs11/p11-kit-trust.so /usr/lib*/pkcs11/p11-kit-trust.so /usr/local/aio-pkgs/*/lib/libnssckbi.so; do
  [ -f "$module" ] && [ ! -d "$HOME/.pki/nssdb" ] || continue
  paths=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}${NODE_EXTRA_CA_CERTS:+:$NODE_EXTRA_CA_CERTS}
  printf 'library=%s\nname=sandbox\nparameters=paths=%s\n\n' "$module" "$paths" >"$profile/.pki/nssdb/pkcs11.txt"
  export XDG_DATA_HOME="${XDG_DATA_HOME:-$HOME/.local/share}" HOME="$profile"
done
export TMPDIR="$profile" XDG_CONFIG_HOME="$profile" XDG_CACHE_HOME="$profile"
exec "$program" --user-data-dir="$profile" "$@" 3<&0 4<&0 </dev/null
"#;

/// Returns once it answers. It is one of `component`'s processes.
pub async fn start<T: Instance>(
    hub: &'static Hub,
    component: &Component<T>,
    more_flags: &[&str],
) -> Result<(Arc<Process>, Arc<Cdp>)> {
    let (ours, theirs) = crate::sockets::pair()?;
    let launch = Launch {
        program: &CHROMIUM,
        script: SCRIPT.into(),
        arguments: FLAGS.iter().chain(more_flags).map(Into::into).collect(),
        env: Vec::new(),
        input: Some(theirs),
        holds_project_files: false,
    };
    let (process, cdp) = (component.launch(hub, launch).await?, Cdp::over(ours));
    let answer = async {
        match cdp.send(BROWSER, "Browser.getVersion", json!({})).await {
            Ok(_) => Ok(()),
            Err(_) => Err(with_limits(hub, process.failure().await)),
        }
    };
    let late = |_| Error::new(format!("Chromium did not start within {} s", START_LIMIT.as_secs()));
    tokio::time::timeout(START_LIMIT, answer).await.map_err(late)??;
    Ok((process, cdp))
}

/// Names those of the sandbox's limits that are tight for a browser.
pub fn limits_note(hub: &Hub) -> Option<String> {
    let up = hub.sandbox.known()?;
    let pids = up.description.pids.filter(|pids| *pids < ROOMY_PIDS);
    let memory = up.description.memory_bytes.filter(|bytes| *bytes < ROOMY_BYTES);
    let limits =
        [pids.map(|pids| format!("--pids {pids}")), memory.map(|bytes| format!("--memory {}", Size(bytes)))];
    let limits = Vec::from_iter(limits.into_iter().flatten()).join(" and ");
    (!limits.is_empty()).then(|| {
        format!("The sandbox has {limits}, which only the user can raise. A browser needs about 100 threads and 300M.")
    })
}

pub fn with_limits(hub: &Hub, error: Error) -> Error {
    limits_note(hub).into_iter().for_each(|note| hub.sandbox.note(note));
    error
}
