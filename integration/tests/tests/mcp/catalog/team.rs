//! A catalogue that two people share through git.

use aio_tests::*;

use super::{never_runs, prepare};
use crate::client::Desk;

#[apply(user_only)]
fn a_clone_runs_only_what_a_trusted_key_has_signed_as_it_is(w: &Desk) {
    prepare(w);
    w.set_env("AIO_CATALOG", &w.path("first"));
    w.host(
        r#"define a 1 -e V=1; define a 2 -e V=2 --description $'two\nlines'
        aio-image export box:1 ../box.tar; catalog key > ../first.pub
        cd ../first; echo ours > README.md; git init -q -b main --template=; git add .; git commit -qm first
        git clone -q -c core.autocrlf=true . ../second; grep -q $'\r' ../second/a/2/definition.toml"#,
    )
    .ok();
    w.host("grep -rF -f <(tail -1 $AIO_HOME/catalog-state/secret.key) ../first").exits(1);
    let first = format!("AIO_HOME={} AIO_CATALOG={}", w.path("state"), w.path("first"));
    w.set_env("AIO_HOME", &w.path("other"));
    w.set_env("AIO_CATALOG", &w.path("second"));

    never_runs(w, "a", &format!("catalog trust {}", w.host("cat ../first.pub").text()));
    w.host("catalog trust nonsense").refused(1, "neither a public key");
    w.host("catalog trust ../first.pub").ok();
    never_runs(w, "a", "aio-image export box:1@sha256:");
    w.host("aio-image import ../box.tar any:name").ok();
    w.host("catalog run a -- 'echo $V'").prints("2");

    // Neither a change, nor a copy under another name or version, nor a link gets past the signature.
    for (change, selector) in [
        ("sed -i s/V=2/V=3/ a/2/definition.toml", "a"),
        ("rm a/2/definition.toml", "a"),
        ("echo > a/2/*.minisig", "a"),
        ("sed -i 2s/..../RUAA/ a/2/*.minisig", "a"),
        ("cp -r a/1 a/3", "a"),
        ("cp -r a b", "b"),
        ("cp a/1/* a/2", "a"),
        ("ln -sf $SCRATCH/first/a/2/definition.toml a/2", "a"),
        ("rm a/2/definition.toml; mkfifo a/2/definition.toml", "a"),
    ] {
        w.host(&format!("cd ../second; {change}")).ok();
        never_runs(w, selector, "is altered");
        w.host("cd ../second; git clean -qfd; git checkout -qf").ok();
    }
    w.keeps("$OUTSIDE", || {
        w.host("ln -s $OUTSIDE ../second/out; catalog submit --name out --version 1 --image any:name").ok();
    });
    w.host("cd ../second; git clean -qfd").ok();

    // Both work at once, and git merges it.
    w.host(&format!(
        "define a 3 --image any:name -e V=3; catalog approve a@1
        cd ../second; git add . 2> /dev/null; git commit -qm second
        export {first}; catalog reject a@2 --reason broken; define b 1
        cd ../first; git add .; git commit -qm more; git pull -q --no-rebase --no-edit ../second main
        cd ../second; git pull -q ../first main"
    ))
    .ok();
    w.host(&format!("{first} catalog run a -- echo ran")).refused(125, "a@3 is untrusted");
    w.host(&format!("export {first}; catalog approve a@3 > /dev/null; catalog run a -- 'echo $V'"))
        .prints("3");
    never_runs(w, "a@2", "rejected: broken");
    w.host("rm ../second/a/2/rejected.toml").ok();
    never_runs(w, "a@2", "rejected: broken");
    w.host("catalog run b -- true; catalog untrust $(cat ../first.pub)").ok();
    never_runs(w, "b", "untrusted");
    w.host("catalog run a@1 -- 'echo $V'").prints("1");
}
