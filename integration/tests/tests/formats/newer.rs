//! A file with a later version mark is refused as such, and nothing is done to it or to what it stands for.

use aio_tests::*;

use crate::release::for_each_release;

/// The files, a command that needs them, and what it says.
const REFUSALS: &[(&str, &str, &str)] = &[
    ("state/changes/plain-*/state", "cd plain; aio-run -- true", "a newer aio-run"),
    ("state/changes/plain-*/state", "cd plain; aio-run prune --yes; aio-run apply", "a newer aio-run"),
    ("state/sandboxes/box/settings", "aio-run start box", "a newer aio-run"),
    ("state/sandboxes/box/snapshots/one/record", "aio-run restore box one", "needs a newer release"),
    ("state/images/records/*", "aio-run --image base --workspace none -- true", "needs a newer release"),
    ("state/images/names/*", "aio-image prune", "needs a newer release"),
    ("state/images/steps/*", "aio-image prune", "needs a newer release"),
    ("state/packages/repository/index.json", "aio-pkg prune", "use a newer aio-pkg"),
    ("state/packages/retired.json", "aio-pkg prune", "use a newer aio-pkg"),
    ("state/packages/remotes.json", "aio-pkg repo remove team", "use a newer aio-pkg"),
    ("state/packages/published/*", "aio-pkg publish team --renew", "use a newer aio-pkg"),
    ("root/usr/local/aio-pkgs/.app.json", "aio-pkg upgrade --root root", "use a newer aio-pkg"),
    ("root/usr/local/aio-pkgs/app/aio-pkg.json", "aio-pkg install --root root app=2", "use a newer aio-pkg"),
    ("state/audit/head", "aio-mcp catalog run tool -- /data/kept", "a newer aio-mcp"),
    ("state/catalog/tool/3/definition.toml", "aio-mcp catalog approve tool@3", "needs a newer release"),
    ("state/clients/*", "aio-mcp uninstall claude", "of another version"),
    ("containers/old/state", "aio-runtime --root containers delete --force old", "its format is not"),
    ("state/trust/*", "cd trusted; aio-run --workspace read -- printenv WORD", "\"aio-run trust\" again"),
];

/// Each file's first mark becomes 9. It is written in place, since links to it count.
const RAISE: &str = r#"sed -E '0,/(format"? ?[:=] ?|"version":|^aio-[a-z]+ |^)[0-9]\b/s//\19/' $file > $SCRATCH/raised
    ! cmp -s $SCRATCH/raised $file || exit 1; cat $SCRATCH/raised > $file"#;
const SUMS: &str = "find . -path ./bin -prune -o -name cache -prune -o -name work -prune -o -type f -size +0 -exec cksum {} +";

#[apply(user_with_admin)]
fn a_newer_version_is_refused_and_left_as_it_is(w: &World) {
    w.copy_program("aio-mcp");
    w.copy_program("aio-runtime");
    for_each_release(w, || {
        // Ended runs are taken in, and the team's index is read.
        // The set of the interrupted apply goes, since a later look would still update its watch list.
        w.host("aio-run prune; aio-pkg search app; cd half-applied; aio-run discard").ok();
        for (files, command, message) in REFUSALS {
            let script = format!(
                "tar -cf $SCRATCH/saved {files}; for file in {files}; do {RAISE}; done; before=$({SUMS} | sort)
                if ({command}) >&2; then echo it succeeded; fi
                diff - <({SUMS} | sort) <<< $before
                for file in {files}; do tar -xOf $SCRATCH/saved $file > $file; done"
            );
            w.host(&script).prints("").says(message);
        }
    });
}
