//! The local repository, on the host.

use aio_tests::{World, apply, both, json};

use crate::fixtures::{packages, titles, tools};

#[apply(both)]
fn a_package_is_the_same_bytes_whenever_and_wherever_it_is_built(w: &World) {
    packages(w, &["hello 1.0"]);
    w.host(
        r#"first=$(archive-of hello)
        cp -r $SCRATCH/src/hello-1.0 $SCRATCH/elsewhere
        find $SCRATCH/elsewhere -exec touch -d 2001-01-01 {} +
        chmod -R go= $SCRATCH/elsewhere
        export AIO_HOME=$SCRATCH/other
        (umask 077; aio-pkg build $SCRATCH/elsewhere)
        cmp $first $(archive-of hello)
        test -z "$(find $AIO_HOME/packages/repository ! -perm -o=r)"
        echo changed > $SCRATCH/elsewhere/share/data; aio-pkg build $SCRATCH/elsewhere
        if cmp -s $first $(archive-of hello); then exit 1; fi"#,
    )
    .ok()
    .shows("built hello 1.0 from dir");
}

#[apply(both)]
fn a_package_is_a_tar_zst_that_starts_with_its_manifest(w: &World) {
    packages(w, &["hello 1.0 lib>=2"]);
    w.host("basename $(archive-of hello)").prints(&format!("hello_1.0_{}.tar.zst", std::env::consts::ARCH));
    w.host("tar --zstd -tf $(archive-of hello) | sed -n 1p").prints("aio-pkg.json");
    let manifest = w.host("tar --zstd -xOf $(archive-of hello) aio-pkg.json").json();
    let sum = w.host("tar --zstd -xOf $(archive-of hello) bin/hello | sha256sum | cut -c-64");
    assert_eq!(manifest["files"]["bin/hello"]["digest"], format!("sha256:{}", sum.text()));
    assert_eq!(manifest["programs"], json!({"hello": "bin/hello"}));
    assert_eq!((&manifest["dependencies"], &manifest["license"]), (&json!(["lib>=2"]), &json!("MIT")));
}

#[apply(both)]
fn versions_coexist_and_a_rebuild_replaces_its_own(w: &World) {
    packages(w, &["hello 1.9", "hello 1.10", "other 1 hello"]);
    w.host("echo new > $SCRATCH/src/hello-1.9/share/data; make-package hello 1.9").ok();
    assert_eq!(titles(&w.host("aio-pkg list --json").json()), "hello 1.10, hello 1.9, other 1");
    let stored =
        "cd $AIO_HOME/packages; ls repository/unpacked | wc -l; ls repository/archives | wc -l; ls staging";
    w.host(stored).prints("3\n3");
    w.host("aio-pkg drop hello=1.9").prints("dropped hello 1.9").quietly();
    w.host("aio-pkg drop hello nothing").refused(1, "has no package nothing");
    w.host("aio-pkg drop hello").prints("dropped hello 1.10").says("other 1 needs hello");
    w.host(stored).prints("1\n1");
}

#[apply(both)]
fn a_plain_folder_takes_its_version_from_the_command(w: &World) {
    w.write("plain/bin/data", "");
    w.host("aio-pkg build ./plain=1.5; aio-pkg build --from dir plain=2").ok();
    assert_eq!(titles(&w.host("aio-pkg list --json").json()), "plain 2, plain 1.5");
}

#[apply(both)]
fn a_file_is_added_whole_or_not_at_all(w: &World) {
    tools(w);
    w.host("forge good.tar.zst; forge bad.tar.zst 'manifest[\"name\"] = \"bad\"; entries.pop()'").ok();
    w.host("aio-pkg add good.tar.zst bad.tar.zst").refused(1, "bin/evil is missing");
    w.host("aio-pkg list").prints("");
    w.host("aio-pkg add good.tar.zst; aio-pkg verify").prints("added evil 1\nevil 1: intact");
}

#[apply(both)]
fn search_and_info_find_names_programs_and_summaries(w: &World) {
    w.write("$SCRATCH/src/ripgrep-1/bin/rg", "#!/bin/sh\n");
    packages(w, &["ripgrep 1", "jq 1.6", "jq 1.7"]);
    let found = |words: &str| titles(&w.host(&format!("aio-pkg search --json {words}")).ok().json());
    assert_eq!([found("rg"), found("SAYS jq"), found("nothing")], ["ripgrep 1", "jq 1.7, jq 1.6", ""]);
    w.host("aio-pkg info jq").ok().shows("version:      1.7").shows("license:      MIT");
    assert_eq!(w.host("aio-pkg info --json $(archive-of jq=1.6)").json()["version"], "1.6");
    w.host("aio-pkg info rg").refused(1, "did you mean ripgrep?");
}

#[apply(both)]
fn verify_finds_damage_in_the_repository_and_a_rebuild_repairs_it(w: &World) {
    packages(w, &["hello 1"]);
    w.host("echo x | tee -a $AIO_HOME/packages/repository/unpacked/*/share/data $(archive-of hello)").ok();
    w.host("aio-pkg verify").exits(1).shows("hello 1: share/data is altered").shows(".tar.zst is altered");
    w.host("make-package hello 1; aio-pkg verify").prints("hello 1: intact");
}

#[apply(both)]
fn a_dropped_copy_stays_while_any_sandbox_that_could_see_it_runs(w: &World) {
    packages(w, &["hello 1", "later 1"]);
    let mut early = w.start("", "aio-pkg install hello later; echo ready; read _; hello; later");
    early.awaits("ready");
    w.host("echo rebuilt > $SCRATCH/src/hello-1/share/data; make-package hello 1").ok();
    let mut late = w.start("", "aio-pkg install hello; echo ready; read _; hello");
    late.awaits("ready");
    w.host("aio-pkg drop hello later").ok();
    w.host("aio-pkg prune").prints(
        "deleted the cached downloads and 0 dropped packages, and kept 3 that running sandboxes may use",
    );
    early.send("\n").finish().ok().shows("ready\nhello 1\nlater 1\n");
    w.host("aio-pkg prune").prints(
        "deleted the cached downloads and 1 dropped package, and kept 2 that running sandboxes may use",
    );
    late.send("\n").finish().ok().shows("hello 1 rebuilt");
    w.host("aio-pkg prune; cd $AIO_HOME/packages; find retired repository/*/ -mindepth 1")
        .prints("deleted the cached downloads and 2 dropped packages");
}

#[apply(both)]
fn each_command_says_where_it_works(w: &World) {
    packages(w, &["hello 1"]);
    for command in ["install", "remove", "upgrade"] {
        w.host(&format!("aio-pkg {command} hello")).refused(1, "this is the host").says("--root DIR");
    }
    w.inside("", "aio-pkg build jq").refused(1, "run \"aio-pkg build\" on the host");
    w.host("aio-pkg instal hello").refused(2, "did you mean install?");
    w.host("aio-pkg build -- -oops").refused(1, "is not a valid name");
}

#[apply(both)]
fn a_newer_format_is_refused_by_name(w: &World) {
    packages(w, &["hello 1"]);
    w.host(r#"echo '{"format": 2, "shelves": []}' > $AIO_HOME/packages/repository/index.json"#).ok();
    w.host("aio-pkg list").refused(1, "it has format 2").says("use a newer aio-pkg");
    w.keeps("$AIO_HOME/packages/repository/unpacked", || _ = w.host("aio-pkg prune").refused(1, "format 2"));
}
