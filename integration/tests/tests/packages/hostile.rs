//! Packages and roots that are out to do harm.

use aio_tests::{World, apply, both};

use crate::fixtures::{installed, packages, tools};

/// Each forgery is refused for its own reason, by `install` and by `add`, and nothing stays of it.
#[track_caller]
fn refuses(w: &World, forgeries: &[(&str, &str)]) {
    tools(w);
    // As deep as the root's staging folder, so that one relative name aims at the canary from both.
    w.set_env("AIO_HOME", &w.path("deep/state"));
    w.host("forge evil.tar.zst; aio-pkg install --root $ROOT evil.tar.zst; aio-pkg remove --root $ROOT evil")
        .ok();
    let listing = "find $ROOT $AIO_HOME/packages/repository | sort";
    let before = w.host(listing);
    w.keeps("$OUTSIDE", || {
        for (code, cause) in forgeries {
            w.set_env("CODE", code);
            w.host(r#"forge evil.tar.zst "$CODE"; aio-pkg install --root $ROOT evil.tar.zst"#)
                .refused(1, cause);
            w.host("aio-pkg add evil.tar.zst").refused(1, cause).never_mentions("\x1b");
        }
    });
    w.host(listing).prints(before.text());
    w.host("ls -A $AIO_HOME/packages/staging").prints("");
}

#[apply(both)]
fn a_bad_manifest_installs_nothing(w: &World) {
    refuses(
        w,
        &[
            ("manifest['name'] = '../../..' + outside", "is not a valid name"),
            (r"manifest['name'] = 'a\x1b[2J'", "is not a valid name"),
            ("manifest['version'] = '1/../..'", "is not a valid version"),
            ("manifest['architecture'] = 'vax'", "it is built for vax"),
            ("manifest['format'] = 2", "it has format 2"),
            ("manifest['postinstall'] = 'touch ' + outside + '/ran'", "unknown field `postinstall`"),
            ("manifest['programs'] = {'../../../x': 'bin/evil'}", "not a valid name for a program"),
            ("manifest['programs'] = {'x': outside + '/canary'}", "not a valid path"),
            ("manifest['programs'] = {'x': 'bin/absent'}", "no executable file or link"),
            ("manifest['files']['../x'] = describe(b'')", "not a valid path"),
            ("manifest['links']['bin/evil'] = outside", "listed twice"),
            ("manifest['links']['l'] = outside; manifest['folders'] += ['l/x']", "not in a listed folder"),
            ("manifest['files']['bin/evil']['digest'] = 'md5:00'", "is not a digest"),
            ("manifest['dependencies'] = ['--from=host']", "is not a valid name"),
            ("manifest['dependencies'] = ['a'] * 257", "the limit is 256"),
            ("manifest = b' ' * (65 << 20)", "larger than the limit of 64.0 MiB"),
            ("manifest = b'[' * 100000", "its manifest is invalid"),
            ("manifest_at = 2", "its first entry is not aio-pkg.json"),
        ],
    );
}

#[apply(both)]
fn an_archive_that_departs_from_its_manifest_leaves_the_canary_intact(w: &World) {
    refuses(
        w,
        &[
            ("entries[1] = entry('bin/evil', program.upper(), mode=0o755)", "bin/evil is altered"),
            ("entries[1][0].mode = 0o644", "bin/evil has another mode"),
            ("entries += [entry('more')]", "more is extra"),
            ("entries += [entry('aio-pkg.json', b'{}')]", "aio-pkg.json"),
            ("entries += [entry('../../../../../../outside/canary', b'x')]", "outside/canary"),
            ("entries += [entry(outside + '/canary', b'x')]", "outside/canary"),
            (
                "manifest['links']['l'] = outside
entries += [entry('l', type=tarfile.SYMTYPE, link=outside), entry('l/canary', b'x')]",
                "l/canary",
            ),
            ("entries += [entry('hard', type=tarfile.LNKTYPE, link=outside + '/canary')]", "hard"),
            ("entries += [entry('null', type=tarfile.CHRTYPE)]", "device"),
        ],
    );
}

#[apply(both)]
fn a_bomb_is_stopped_at_what_its_manifest_declares(w: &World) {
    refuses(
        w,
        &[
            ("entries[1] = entry('bin/evil', bytes(8 << 20), mode=0o755)", "more than its limit"),
            ("entries += [entry(f'f{n}') for n in range(100)]", "more entries than its limit"),
            ("manifest['files']['bin/evil']['size'] = 10 << 30", "would unpack to more than its limit"),
            ("manifest['files']['bin/evil']['size'] = 2**64 - 1", "the limit of 32.0 GiB"),
        ],
    );
}

#[apply(both)]
fn a_file_that_is_cut_short_or_no_package_installs_nothing(w: &World) {
    w.host("mkdir -p $SCRATCH/src/big-1; head -c 600000 /dev/urandom > $SCRATCH/src/big-1/noise").ok();
    packages(w, &["big 1"]);
    for make in ["head -c 0", "head -c 100", "head -c 300000", "head -c -1", "gzip -c", "sed 1s/./x/"] {
        w.host(&format!("{make} $(archive-of big) > bad.tar.zst; aio-pkg install --root $ROOT bad.tar.zst"))
            .refused(1, "cannot");
    }
    w.host("mkfifo fifo.tar.zst; aio-pkg install --root $ROOT fifo.tar.zst").refused(1, "not a regular file");
    assert_eq!(installed(w), "");
    w.host("aio-pkg install --root $ROOT $(archive-of big)").prints("installed big 1");
}

#[apply(both)]
fn an_archive_that_was_swapped_in_the_repository_is_refused(w: &World) {
    packages(w, &["evil 1"]);
    w.host("forge $(archive-of evil); aio-pkg install --root $ROOT evil")
        .refused(1, "not the one that the index lists");
}

#[apply(both)]
fn setuid_bits_never_arrive_and_a_summary_cannot_write_to_the_terminal(w: &World) {
    tools(w);
    w.host(r#"forge evil.tar.zst 'entries[1][0].mode = 0o6777; manifest["summary"] = "\x1b[2J\x9b"'"#).ok();
    w.host(
        "aio-pkg install --root $ROOT evil.tar.zst >&2; stat -c %a $ROOT/usr/local/aio-pkgs/evil/bin/evil",
    )
    .prints("755");
    for command in ["list", "info evil", "list --json"] {
        let shown = w.host(&format!("aio-pkg {command} --root $ROOT"));
        shown.ok().shows("[2J").never_mentions("\x1b").never_mentions("\u{9b}");
    }
}

#[apply(both)]
fn no_link_in_a_root_leads_out_of_it(w: &World) {
    packages(w, &["hello 1"]);
    w.host("mkdir $OUTSIDE/hello; touch $OUTSIDE/hello/file").ok();
    w.keeps("$OUTSIDE", || {
        for place in ["usr", "usr/local", "usr/bin", "usr/local/bin", "usr/local/aio-pkgs"]
            .map(String::from)
            .into_iter()
            .chain(
                [".staging", ".commit", ".hello.json", "hello"]
                    .map(|name| format!("usr/local/aio-pkgs/{name}")),
            )
        {
            for target in ["$OUTSIDE", "$(realpath -m --relative-to=$(dirname $link) $OUTSIDE)"] {
                w.host(&format!(
                    "rm -rf $ROOT; link=$ROOT/{place}; mkdir -p $(dirname $link); ln -s {target} $link
                    for command in 'install --reinstall hello=1' verify 'remove hello'; do
                        aio-pkg $command --root $ROOT
                    done"
                ))
                .ok()
                .shows("hello 1: intact");
            }
        }
    });
}

#[apply(both)]
fn a_fifo_among_the_installed_files_hangs_nothing(w: &World) {
    packages(w, &["hello 1"]);
    w.host("cd $ROOT; mkdir -p usr/local/aio-pkgs/odd; mkfifo usr/local/aio-pkgs/odd/aio-pkg.json").ok();
    w.host("aio-pkg install --root $ROOT hello; aio-pkg list --root $ROOT").ok().shows("not a regular file");
    w.host("mkfifo $ROOT/usr/local/aio-pkgs/hello/pipe; aio-pkg verify --root $ROOT hello")
        .exits(1)
        .shows("FIFO");
}
