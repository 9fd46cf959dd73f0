//! The catalogue of reviewed sandboxes.

#[allow(dead_code, reason = "the images' own tests use the rest")]
#[path = "../../images/fixtures.rs"]
mod fixtures;
mod images;
mod review;
mod running;
mod team;
mod tools;

use aio_tests::*;

use crate::client::Desk;

/// Stores BusyBox as `box:1`. Scripts get `catalog`, short for `aio-mcp catalog`, and `define NAME VERSION FLAGS`,
/// which submits and approves a shell in that image.
fn prepare(w: &Desk) {
    w.busybox_image();
    w.write("$SCRATCH/bin/catalog", "#!/bin/sh\nexec aio-mcp catalog \"$@\"\n");
    w.write(
        "$SCRATCH/bin/define",
        r#"#!/bin/sh -e
        name=$1 version=$2; shift 2
        catalog submit --name "$name" --version "$version" --image box:1 --entrypoint 'sh -c' "$@" > /dev/null
        catalog approve "$name@$version" > /dev/null"#,
    );
    w.host("chmod +x $SCRATCH/bin/{catalog,define}; aio-image import $IMAGE box:1; catalog key").ok();
}

/// Asserts that `catalog run SELECTOR` runs nothing, and says `why`.
#[track_caller]
fn never_runs(w: &World, selector: &str, why: &str) {
    w.host(&format!("catalog run {selector} -- echo ran")).refused(125, why);
}
