//! Wrong tags and names, and layers that cannot be copied.

use aio_tests::*;

use crate::yard::Yard;

#[apply(both)]
fn a_bad_tag_or_name_is_refused_and_changes_nothing(w: &Yard) {
    w.run(&["start box", "start other", "snapshot box one", "snapshot box two"]);
    w.exec("box", "echo kept > /tmp/mark").ok();
    for (arguments, cause) in [
        ("snapshot box ../up", "not a valid tag"),
        ("snapshot box ''", "not a valid tag"),
        (&format!("snapshot box {}", "x".repeat(65)), "not a valid tag"),
        ("snapshot box one", "already has a snapshot one"),
        ("snapshot nobody one", "nobody"),
        ("restore box three", "its tags are: one, two"),
        ("restore other one", "aio-run snapshot other one"),
        ("restore nobody one", "nobody"),
        ("fork box@three new", "its tags are: one, two"),
        ("fork box@ new", "not a valid tag"),
        ("fork nobody new", "nobody"),
        ("fork box other", "other"),
        ("fork box box", "box"),
        ("fork box ../new", "../new"),
        ("remove box@three", "its tags are: one, two"),
    ] {
        w.host(&format!("aio-run {arguments}")).refused(125, cause);
    }
    assert_eq!(w.tags("box"), ["one", "two"]);
    w.host("ls $AIO_HOME/sandboxes").prints("box\nother");
    w.exec("box", "cat /tmp/mark").prints("kept");
}

#[apply(both)]
fn too_deep_a_folder_is_named_and_the_sandbox_goes_on(w: &Yard) {
    w.run(&["start box"]);
    w.exec("box", &format!("mkdir -p ~/deep{}", "/d".repeat(400))).ok();
    w.host("aio-run snapshot box one").refused(125, "nested too deeply").says("deep/d/d");
    w.exec("box", &format!("rm -r ~/deep{}", "/d".repeat(390))).ok();
    w.host("ulimit -n 1024; aio-run snapshot box one").ok();
}
