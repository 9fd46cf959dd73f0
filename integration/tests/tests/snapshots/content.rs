//! What a snapshot brings back, and what a fork shares with its origin.

use aio_tests::*;

use crate::packages::packages;
use crate::yard::Yard;

/// Prints all that a snapshot has to keep of the current folder.
const DESCRIBE: &str = r#"find . -name .git -prune -o -mindepth 1 ! -type s -printf '%p %y %m %U:%G %T@ %l\n' \
    -type f -readable -exec cksum {} + | sort"#;

#[apply(both)]
fn restore_brings_back_the_home_packages_and_the_project(w: &Yard) {
    packages(w, &["early 1", "late 1"]);
    w.host("mkdir -p ~/.cargo/bin; echo host > ~/.cargo/bin/tool").ok();
    let write =
        |word| format!("for file in ~/note ~/.cargo/bin/tool README {word}; do echo {word} > $file; done");
    w.keeps("$PROJECT", || {
        w.run(&["start box", "exec box -- aio-pkg install early"]);
        w.exec("box", &format!("{}; rm -r src; git commit -qam early", write("early"))).ok();
        w.run(&["snapshot box one", "exec box -- aio-pkg install late", "exec box -- aio-pkg remove early"]);
        w.exec("box", &format!("{}; mkdir src; git commit -qam late", write("late"))).ok();
        w.run(&["snapshot box two"]);
        let show = "cat ~/note ~/.cargo/bin/tool README; ls; early || late; git log -1 --format=%s";
        w.host("aio-run restore box one").ok().says("restart");
        w.exec("box", show).prints("early\nearly\nearly\nREADME\nearly\nearly 1\nearly");
        w.run(&["restore box two"]);
        w.exec("box", show).prints("late\nlate\nlate\nREADME\nearly\nlate\nsrc\nlate 1\nlate");
    });
    w.host("cat ~/.cargo/bin/tool").prints("host");
}

#[apply(both)]
fn restore_brings_back_an_images_root(w: &Yard) {
    w.busybox_image();
    w.host("aio-image import $IMAGE stored; mkdir $IMAGE/opt").ok();
    for (name, image) in [("folder", "$IMAGE"), ("layers", "stored")] {
        w.run(&[&format!("start {name} --image {image} --profile build")]);
        w.exec(name, "rm /etc/image-name; mkdir /new; echo one > /new/file").ok();
        w.run(&[&format!("snapshot {name} one")]);
        w.exec(name, "echo two > /etc/image-name; rm -r /new /bin/cat").ok();
        w.run(&[&format!("restore {name} one")]);
        w.exec(name, "test ! -e /etc/image-name; cat /new/file").prints("one");
    }
}

#[apply(both)]
fn every_kind_of_file_is_kept_whatever_its_mode(w: &Yard) {
    w.run(&["start box"]);
    let make = r#"cd; mkdir -p kinds/closed/inner kinds/fixed; cd kinds
        echo secret > closed/inner/file; echo text > "$(printf 'odd\n\377')"; echo x > fixed/file; echo y > unreadable
        ln -s $OUTSIDE link; mkfifo fifo; truncate -s 1G sparse; ln fixed/file twin; touch -d 2001-01-01 twin
        python3 -c 'import os; os.setxattr("fixed", "user.note", b"kept")'
        chmod 555 fixed; chmod 0 unreadable closed/inner closed"#;
    w.exec("box", &make.replace("$OUTSIDE", &w.path("outside"))).ok();
    let describe = format!("cd ~/kinds; {} 2>&1", DESCRIBE.replace("-readable", "-readable -size -9"));
    let before = w.exec("box", &describe);
    w.keeps("$OUTSIDE", || w.run(&["snapshot box one", "fork box@one copy"]));
    w.exec("copy", &describe).prints(before.text());
    let check = r#"cd ~/kinds; test twin -ef fixed/file; du -k sparse | cut -f1; chmod -R u+rwX closed unreadable
        cat closed/inner/file unreadable; python3 -c 'import os; print(os.getxattr("fixed", "user.note"))'"#;
    w.exec("copy", check).prints("0\nsecret\ny\nb'kept'");
    w.run(&["remove box", "remove copy"]);
    w.has_no_layers();
}

#[apply(both_with_admin)]
fn files_keep_their_owners(w: &Yard) {
    w.give_ranges("tester:200000:65536");
    w.busybox_image();
    w.run(&["start box --image $IMAGE --profile build"]);
    // The caller's own number is one more subordinate id inside.
    let owners = format!("7 {}", w.uid);
    for round in 0..10 {
        let script = format!(
            "for id in {owners}; do mkdir -pm 700 /of-$id; : > /of-$id/{round}; chown -R $id:$id /of-$id; done"
        );
        w.exec("box", &script).ok();
        w.run(&[&format!("snapshot box {round}")]);
    }
    w.run(&["fork box@9 copy"]);
    let show = "find /of-* | sort | xargs stat -c '%n %u:%g %a'";
    w.exec("copy", show).prints(w.exec("box", show).text()).shows("/of-7/9 7:7 644");
    w.run(&["remove box", "remove copy"]);
    w.has_no_layers();
}

#[apply(user_with_admin)]
fn flattening_keeps_the_owner_of_a_folder_that_anybody_can_read(w: &Yard) {
    w.give_ranges("tester:200000:65536");
    w.busybox_image();
    w.run(&["start box --image $IMAGE --profile build"]);
    for round in 1..10 {
        w.exec("box", &format!("mkdir /of-{round}; chown {round} /of-{round}")).ok();
        w.run(&[&format!("snapshot box {round}")]);
    }
    w.run(&["restore box 9"]);
    w.exec("box", "echo $(stat -c %u /of-*)").prints("1 2 3 4 5 6 7 8 9");
}

#[apply(both)]
fn forks_are_independent_and_outlive_their_origin(w: &Yard) {
    w.run(&["start origin"]);
    w.exec("origin", "echo shared | tee ~/file > file").ok();
    w.run(&["snapshot origin one"]);
    w.exec("origin", "echo later | tee -a ~/file >> file").ok();
    w.run(&["fork origin@one early", "fork origin late"]);
    for name in ["origin", "early", "late"] {
        w.exec(name, &format!("echo {name} | tee -a ~/file >> file")).ok();
    }
    let has =
        |name, lines: &str| _ = w.exec(name, "cmp file ~/file; cat file").prints(&lines.replace(' ', "\n"));
    has("origin", "shared later origin");
    w.run(&[
        "remove --force origin",
        "fork early grandchild",
        "remove --force early",
        "stop late",
        "start late",
    ]);
    has("late", "shared later late");
    has("grandchild", "shared early");
    w.run(&["remove --force late", "remove --force grandchild"]);
    w.has_no_layers();
}

#[apply(both)]
fn a_forks_changes_are_reviewed_and_applied_on_their_own(w: &Yard) {
    w.run(&["start origin"]);
    w.exec("origin", "echo changed > README; echo new > new; rm src/main.txt").ok();
    w.run(&["fork origin copy"]);
    w.host("aio-run diff copy").ok().shows("+changed").shows("+new").shows("-code");
    w.host("aio-run remove copy").fails().says("--force");
    w.run(&["discard origin", "apply copy"]);
    w.host("cat README new; test ! -e src/main.txt; aio-run diff copy").prints("changed\nnew");
    w.host("echo host > README").ok();
    w.exec("copy", "cat README").prints("host");
}

#[apply(both)]
fn nothing_that_happens_to_the_changes_later_reaches_a_snapshot(w: &Yard) {
    w.run(&["start box"]);
    w.exec("box", "mkdir new; echo one | tee new/applied new/dropped > new/edited").ok();
    w.run(&["stop box", "snapshot box sealed", "start box", "fork box copy"]);
    let before = w.host(&format!("cd $AIO_HOME/snapshots; {DESCRIBE}"));
    for name in ["box", "copy"] {
        w.exec(name, "echo two >> new/edited; chmod 700 new/edited new").ok();
        w.run(&[
            &format!("discard {name} --path new/dropped"),
            &format!("stop {name}"),
            &format!("apply {name}"),
        ]);
        w.host("echo host >> new/applied; echo host >> new/edited; test ! -e new/dropped; rm -r new").ok();
    }
    w.host(&format!("cd $AIO_HOME/snapshots; {DESCRIBE}")).prints(before.text()).shows("new/dropped");
}

#[apply(both)]
fn the_hosts_project_is_not_part_of_a_snapshot(w: &Yard) {
    w.run(&["start box"]);
    w.exec("box", "echo inside > README; echo brief > brief").ok();
    w.run(&["snapshot box one", "exec box -- rm brief", "snapshot box two"]);
    w.host("echo host | tee README brief > src/main.txt").ok();
    w.run(&["restore box two"]);
    w.exec("box", "cat README brief src/main.txt").prints("inside\nhost\nhost");
    w.host("aio-run apply box").fails();
    w.host("cat README brief").prints("host\nhost");
}

#[apply(both)]
fn a_stopped_sandbox_has_snapshots_too(w: &Yard) {
    w.run(&["start box"]);
    w.exec("box", "echo one | tee ~/file > file").ok();
    w.run(&["stop box", "snapshot box one", "fork box copy", "start box"]);
    w.exec("copy", "cat ~/file file").prints("one\none");
    w.exec("box", "echo two | tee ~/file > file").ok();
    w.run(&["stop box", "snapshot box two", "restore box one", "start box"]);
    w.exec("box", "cat ~/file file").prints("one\none");
    w.run(&["restore box two"]);
    w.exec("box", "cat ~/file file").prints("two\ntwo");
}

#[apply(both)]
fn deep_stacks_are_flattened_and_show_the_same(w: &Yard) {
    w.run(&["start box"]);
    let (mut random, mut taken) = (seeded(), Vec::new());
    let describe = format!("{DESCRIBE}; cd ~/work; {DESCRIBE}");
    for round in 0..30 {
        let mut name = || ["a", "b", "src", "a/a", "a/b", "b/a", "src/a", "README"][random.usize(..8)];
        let (one, two, three, four) = (name(), name(), name(), name());
        let edit =
            format!("rm -rf {one}; mkdir -p {two}; echo {round} > {two}/{round}; mv {three} {four}; :");
        w.exec("box", &format!("set +e; mkdir -p ~/work; {edit}; cd ~/work; {edit}")).ok();
        w.run(&[&format!("snapshot box {round}")]);
        taken.push(w.exec("box", &describe).text().to_owned());
        // A restore puts the stack beneath a new upper layer.
        if round >= 12 && round % 2 == 0 {
            w.run(&[&format!("restore box {round}")]);
        }
    }
    for round in [0, 8, 11, 20, 29] {
        w.run(&[&format!("fork box@{round} at-{round}")]);
        w.exec(&format!("at-{round}"), &describe).prints(&taken[round]);
    }
    let deepest = w.host("cd $AIO_HOME/sandboxes/box/snapshots; ls 29/held-layers | wc -l");
    deepest.check(
        deepest.text().parse::<u32>().unwrap() <= 16,
        "at most 8 layers each of the home and the project",
    );
}

#[apply(both)]
fn a_tree_as_deep_as_the_limit_is_kept(w: &Yard) {
    w.run(&["start box"]);
    let deep = "d/".repeat(390);
    // A locked folder has a child process do the work, on a stack of its own.
    w.exec("box", &format!("cd; mkdir -p {deep} locked; echo bottom > {deep}file; chmod 0 locked")).ok();
    w.run(&["fork box copy"]);
    w.exec("copy", &format!("cat ~/{deep}file")).prints("bottom");
}
