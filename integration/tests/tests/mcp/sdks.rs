//! Other people's clients: the official SDKs, their conformance suite, and the agents in the docs.

mod agents;
pub mod clients;
mod conformance;

use std::fs;
use std::path::Path;

use aio_tests::*;

use crate::client::Desk;

/// A PNG of one pixel, in base64.
const PICTURE: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

/// Puts the SDKs' `python` and `node` first on the `PATH`, and their packages in reach of `$SCRATCH`.
pub fn lend_sdks(w: &Desk) {
    let folder = beside_programs("sdks");
    assert!(folder.is_dir(), "run \"integration/setup.sh sdks {}\"", folder.display());
    w.lend(&folder, "sdks");
    w.host("ln -s sdks/node_modules sdks/package.json ..").ok();
    w.set_env("PATH", w.host("echo $SCRATCH/sdks/python/bin:$SCRATCH/sdks/node/bin:$PATH").text());
}

/// Copies a script of the repository, and returns the command that runs it, unless the test must be skipped.
pub fn command_for(w: &Desk, script: &str) -> Option<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(script);
    let copy = w.path(source.file_name().unwrap().to_str().unwrap());
    w.write(&copy, fs::read(source).unwrap());
    if script.ends_with(".py") {
        Some(format!("python {copy}"))
    } else if w.host("test -x ../sdks/node/bin/node").code == 0 {
        Some(format!("node {copy}"))
    } else {
        skip("it needs Node.js 22.18 or later, which \"make test\" installs where there is micromamba");
        None
    }
}

/// Returns the server and its URL. Later commands have its token in `AIO_MCP_TOKEN`.
pub fn serve_http(w: &Desk) -> (Job, String) {
    w.set_env("AIO_MCP_TOKEN", w.marker());
    let mut server = w.start_host("exec aio-mcp serve --http 0 2>&1");
    let url = server.awaits("listening on ").line();
    (server, url)
}
