//! A project whose changes are forgotten, and a run that shows a named sandbox's.

use aio_tests::*;

#[apply(both)]
fn writes_last_for_the_run_and_build_on_the_pending_changes(w: &World) {
    let work = "echo new > README; mv src moved; mkdir -p a/b; cat README moved/main.txt";
    w.keeps("$PROJECT", || {
        w.inside("--workspace scratch", work).prints("new\ncode").quietly();
        w.host("aio-run diff --stat").ok().never_mentions("README");
        w.inside("", "echo pending > src/main.txt").ok();
        w.inside("--workspace scratch", work).prints("new\npending").quietly();
        w.inside("", "cat README src/main.txt").prints("hello\npending");
    });
    w.host("aio-run start box --workspace scratch").refused(125, "lasts for one command");
}

#[apply(both)]
fn a_run_shows_a_sandboxs_changes_and_leaves_them_as_they_are(w: &World) {
    let (flags, work) =
        ("--workspace scratch --changes-of box", "cat src/*; test ! -e README; echo x > src/one");
    w.host("aio-run start box").ok();
    w.exec("box", "echo 1 > src/one; rm README").ok();
    w.inside(flags, work).prints("code\n1");
    w.host("aio-run snapshot box first").ok();
    w.exec("box", "echo 2 > src/two").ok();
    w.inside(flags, work).prints("code\n1\n2");
    w.host("aio-run stop box").ok();
    w.inside(flags, work).prints("code\n1\n2");
    w.host("aio-run restore box first; aio-run fork box@first twin").ok();
    w.inside("--workspace read --changes-of twin", "cat src/*").prints("code\n1");
    w.host("aio-run apply twin; cat src/one").ok().shows("1\n");

    w.inside("--changes-of box", "true").refused(125, "--workspace scratch or read");
    w.inside("--workspace read --changes-of none", "true").refused(125, "no sandbox is called none");
    w.host("cd $OUTSIDE; aio-run --workspace read --changes-of box -- true").refused(125, "does not work on");
}
