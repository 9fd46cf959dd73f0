//! `aio-image commit`.

use aio_tests::*;

use crate::packages::packages;
use crate::yard::Yard;

/// Puts the image `made` in `$SCRATCH/bundle/rootfs` by way of skopeo and umoci.
const UNPACK: &str = "cd $SCRATCH; aio-image export made made.tar; rm -rf layout bundle
    skopeo --insecure-policy --tmpdir . copy -q oci-archive:made.tar oci:layout:made
    umoci unpack --rootless --image layout:made bundle >&2; cd bundle/rootfs";

/// `PATH UID/GID` for these entries of the top layer of the image `made`.
fn owners(w: &Yard, paths: &[&str]) -> Vec<String> {
    let image = w.host("aio-image inspect made").ok().json();
    let digest = image["manifest"]["layers"].as_array().unwrap().last().unwrap()["digest"].as_str().unwrap();
    let listing = w.host(&format!("tar --numeric-owner -tvf $AIO_HOME/images/blobs/{}", &digest[7..]));
    let owner_of = |path: &&str| {
        let lines = listing.text().lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let found = { lines }.find(|words| words[5].trim_end_matches('/') == *path);
        found.unwrap_or_else(|| panic!("no {path}\n{listing}"))[1].to_owned()
    };
    paths.iter().map(owner_of).collect()
}

#[apply(both)]
fn an_image_has_the_snapshots_root_and_the_bases_settings(w: &Yard) {
    packages(w, &["app 1"]);
    w.busybox_image();
    w.host("aio-image import $IMAGE base -e COLOUR=red --cmd app").ok();
    w.run(&["start box --image base --profile build -- true", "exec box -- aio-pkg install app"]);
    w.exec("box", "mkdir /new; echo one | tee /new/kept /new/brief >> /etc/hosts; echo private > in-project")
        .ok();
    w.run(&["snapshot box one"]);
    w.exec("box", "rm /etc/image-name /new/brief; echo two >> /new/kept").ok();
    w.run(&["snapshot box two", "exec box -- touch /late"]);
    let digest = w.host("aio-image commit box@two made");
    assert_eq!(w.host("aio-image inspect made").json()["digest"], digest.text());

    w.run(&["remove --force box"]);
    w.host("aio-image remove base; aio-image prune; aio-pkg drop app; aio-pkg prune").ok();
    w.host("aio-run --image made").prints("app 1");
    let check = "test ! -e etc/image-name; test ! -e late; ls new; cat new/kept";
    w.inside("--image made", &format!("cd /; {check}; echo $COLOUR")).prints("kept\none\ntwo\nred");
    w.host(&format!(
        "{UNPACK}; {check}; test -f usr/local/aio-pkgs/app/bin/app; find -name in-project -o -name hosts"
    ))
    .prints("kept\none\ntwo");
    w.has_no_layers();
}

#[apply(both)]
fn a_folder_becomes_the_base_and_an_untouched_root_an_empty_layer(w: &Yard) {
    w.busybox_image();
    w.run(&["start box --image $IMAGE", "snapshot box one"]);
    w.host("aio-image commit box@one made").ok();
    w.host(&format!("{UNPACK}; cat etc/image-name")).prints("busybox");
}

#[apply(both)]
fn a_user_who_is_not_root_owns_only_what_the_base_lacks(w: &Yard) {
    w.busybox_image();
    w.host(
        "cd $IMAGE; mkdir -p usr/bin srv; chmod 777 srv; tar -cf ../base.tar --owner 0 --group 0 bin etc usr
        tar -rf ../base.tar --owner 33 --group 34 srv; aio-image import ../base.tar base",
    )
    .ok();
    w.run(&["start box --image base --user 1234:5678"]);
    w.exec("box", "touch /usr/bin/new /srv/new; chmod 0 /srv/new").ok();
    w.host("aio-run snapshot box one; aio-image commit box@one made").ok();
    assert_eq!(
        owners(w, &["usr/bin", "usr/bin/new", "srv", "srv/new"]),
        ["0/0", "1234/5678", "33/34", "1234/5678"]
    );
}

#[apply(both_with_admin)]
fn root_inside_gives_files_to_anybody(w: &Yard) {
    w.give_ranges("tester:200000:65536");
    w.busybox_image();
    w.run(&["start box --image $IMAGE --profile build"]);
    w.exec("box", "touch /own; mkdir -m 700 /given; touch /given/file; chown -R 7:8 /given").ok();
    w.host("aio-run snapshot box one; aio-image commit box@one made").ok();
    assert_eq!(owners(w, &["own", "given", "given/file"]), ["0/0", "7/8", "7/8"]);
}

#[apply(both)]
fn what_cannot_be_committed_says_why(w: &Yard) {
    w.run(&["start box", "snapshot box one"]);
    for (arguments, cause) in [
        ("box@one made", "--image"),
        ("box made", "aio-run snapshot box TAG"),
        ("box@two made", "its tags are: one"),
        ("box@../x made", "not a valid tag"),
        ("nobody@one made", "nobody"),
        ("../box@one made", "../box"),
        ("box@one 'Bad Name'", "Bad Name"),
    ] {
        w.host(&format!("aio-image commit {arguments}")).refused(1, cause);
    }
    w.host("aio-image list --json").prints("[]");
}
