//! `apt-get install` in a real Debian root, from a repository that the test makes.

use std::fs::File;

use aio_tests::*;

/// A package that, like many real ones, has a file of another group and makes an account.
const REPOSITORY: &str = r#"
    cd $SCRATCH; mkdir -p apt tool/DEBIAN tool/usr/bin
    printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: a tool\n' > tool/DEBIAN/control
    printf '#!/bin/sh -e\nuseradd --system --create-home tool\ninstall -d -o tool -g adm -m 2750 /var/log/tool\n' > tool/DEBIAN/postinst
    printf '#!/bin/sh\necho it works\n' > tool/usr/bin/tool
    chmod 755 tool/DEBIAN/postinst tool/usr/bin/tool
    echo 2.0 > debian-binary
    tar -C tool/DEBIAN --owner 0 --group 0 -czf control.tar.gz .
    tar -C tool --owner 0 --group shadow:42 -czf data.tar.gz ./usr
    ar rc apt/tool.deb debian-binary control.tar.gz data.tar.gz
    cd apt
    { cat ../tool/DEBIAN/control; echo "Filename: ./tool.deb"; echo "Size: $(stat -c %s tool.deb)"
      echo "SHA256: $(sha256sum tool.deb | cut -c-64)"; } > Packages"#;

const INSTALL: &str = "rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] copy:/repository ./' > /etc/apt/sources.list
    apt-get update >&2; apt-get install -y tool >&2; tool; stat -c %G /usr/bin/tool; stat -c %U /var/log/tool";

fn installs(w: &World, owners: &str) {
    let Ok(archive) = File::open(beside_programs("debian.tar.gz")) else {
        return skip(
            "\"make test\" has made no Debian root, which takes Debian, and root or subordinate ids",
        );
    };
    w.start_reading(archive.into(), "aio-image import - debian").finish().ok();
    w.host(REPOSITORY).ok();
    w.inside("--image debian --profile build -v $SCRATCH/apt:/repository", INSTALL)
        .prints(&format!("it works\n{owners}"));

    w.write(
        "$SCRATCH/tool.toml",
        format!(
            "base = 'debian'\n[[step]]\ncopy = 'apt'\nto = '/repository'\n[[step]]\nrun = '''{INSTALL}'''"
        ),
    );
    w.host("aio-image build $SCRATCH/tool.toml").ok();
    w.inside(
        "--image tool",
        "tool; getent passwd tool | cut -d: -f1; test ! -e /etc/apt/apt.conf.d/99aio-one-user",
    )
    .prints("it works\ntool");
    let listing = "cd $SCRATCH; aio-image export tool - | tar -x; for blob in blobs/*/*; do tar --numeric-owner -tvf $blob usr/bin/tool 2>/dev/null || :; done";
    w.host(listing).shows(if owners == "root\nroot" { " 0/0 " } else { " 0/42 " });
}

#[apply(root_only)]
fn root_installs_with_real_owners(w: &World) {
    installs(w, "shadow\ntool");
}

#[apply(user_with_admin)]
fn a_user_with_subordinate_ids_installs_with_real_owners(w: &World) {
    w.give_ranges("tester:700000:65536");
    installs(w, "shadow\ntool");
}

#[apply(user_with_admin)]
fn a_user_without_subordinate_ids_installs_all_as_root(w: &World) {
    w.give_ranges("");
    installs(w, "root\nroot");
}
