//! The back end `wasm`.

use std::fs;
use std::sync::LazyLock;

use aio_tests::*;

use crate::contract::{Rig, contract, world};

/// The two probes as modules, and a cache that holds them: the tests' build of the compiler is slow.
static PREPARED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let w = World::from(Account::User);
    ["aio-backend", "aio-wasm"].into_iter().for_each(|name| w.copy_program(name));
    w.write("act.c", include_str!("../../probes/act.c"));
    w.write("more.c", include_str!("wasm_probe.c"));
    w.host(
        "for name in act more; do clang --target=wasm32-wasi -Wl,--strip-debug -o $name.wasm $name.c; done
        aio-run --backend wasm -- act.wasm
        aio-run --backend wasm -- more.wasm list .
        tar -cf prepared.tar act.wasm more.wasm -C $AIO_HOME cache/wasm-1",
    )
    .ok();
    fs::read(w.path("project/prepared.tar")).unwrap()
});

const HEADER: &[u8] = b"\0asm\x01\0\0\0";
/// The sections that declare one function, which takes and returns nothing.
const TYPE: &[u8] = b"\x01\x04\x01\x60\0\0";
const FUNCTION: &[u8] = b"\x03\x02\x01\0";
const EXPORT_START: &[u8] = b"\x07\x0a\x01\x06_start\0\0";
const RETURNS: &[u8] = b"\x0a\x04\x01\x02\0\x0b";
const TRAPS: &[u8] = b"\x0a\x05\x01\x03\0\0\x0b";

/// Both modules are in `$SCRATCH`, and in `/bin` of the image `act`. `wasm` is `aio-run --backend wasm`.
struct Wasm(World);

impl From<Account> for Wasm {
    fn from(account: Account) -> Self {
        let w = world(account, "");
        w.copy_program("aio-wasm");
        let script = r#"cd $SCRATCH; tar -x --no-same-owner; cp -r cache state
            printf '#!/bin/sh\nexec aio-run --backend wasm "$@"\n' > bin/wasm; chmod +x bin/wasm
            rm -r $IMAGE/bin/*; cp *.wasm $IMAGE/bin; aio-image import $IMAGE act"#;
        w.start_host(script).send(&*PREPARED).finish().ok();
        Self(w)
    }
}

impl Rig for Wasm {
    const BACKEND: &str = "wasm";
    const PROGRAM: &str = "/bin/act.wasm";

    fn world(&self) -> &World {
        &self.0
    }

    fn memory_obstacle(&self) -> Option<&str> {
        None
    }
}

contract!(Wasm, both);

#[track_caller]
fn act(w: &World, flags: &str, actions: &str) -> Outcome {
    w.host(&format!("wasm {flags} -- $SCRATCH/act.wasm {actions}"))
}

#[track_caller]
fn more(w: &World, flags: &str, action: &str) -> Outcome {
    w.host(&format!("wasm {flags} -- $SCRATCH/more.wasm {action}"))
}

#[apply(both)]
fn the_project_is_open_in_its_mode(Wasm(w): &Wasm) {
    w.host("cp $SCRATCH/act.wasm src; cd src
        wasm -- act.wasm read main.txt read ../README read $PROJECT/README read /sandbox/workspace/README write new")
        .prints("code\nhello\nhello\nhello")
        .says("kept for review");
    act(w, "--workspace scratch", "read src/new write forgotten").prints("written");
    act(w, "--workspace read", "read src/new write other").exits(1).shows("written").says("cannot write");
    more(w, "", "rename README NOTES").ok();
    w.write("old/inner/file", "moved");
    more(w, "", "rename old/inner src/inner").ok();
    w.host("test ! -e src/new; aio-run apply; test ! -e forgotten; cat src/new NOTES src/inner/file")
        .shows("written\nhello\nmoved");
    act(w, "--workspace write", "write direct write .git/hooks/pre-commit")
        .exits(1)
        .says("cannot write .git");
    w.host("cat direct").prints("written");

    for flags in ["--workspace read", "--tmpfs /tmp:1M"] {
        act(w, flags, "write /tmp/private").ok().quietly();
    }
    // A module cannot tell these from /tmp/made and the image's /bin/made.
    act(w, "", "write tmp/made").ok().says("kept for review");
    w.host("aio-run apply >&2; cat tmp/*").prints("written");
    w.host("wasm --image act -- act.wasm write bin/made").exits(1).says("cannot write bin/made");
    w.write("tmp/own", "the project's");
    act(w, "", "read tmp/own").prints("the project's");
    // A module that is only a pending change.
    w.inside("", "mv src/act.wasm pending.wasm").ok();
    w.host("wasm -- ./pending.wasm print found").prints("found");
    w.host("wasm -- src/act.wasm").refused(127, "src/act.wasm: module not found");
}

#[apply(both)]
fn only_declared_folders_are_open(Wasm(w): &Wasm) {
    w.host("ln -s $OUTSIDE/canary absolute; ln -s ../outside/canary relative; ln -s README inner").ok();
    act(w, "", "read inner").prints("hello");
    w.keeps("$OUTSIDE", || {
        for path in ["absolute", "relative", "../outside/canary", "$PROJECT/../outside/canary", "/etc/passwd"]
        {
            act(w, "--workspace write", &format!("read {path}")).exits(1).says("cannot read");
        }
        act(w, "--workspace write", "write relative").exits(1);
        more(w, "--workspace write", "link ../outside way").ok();
        act(w, "--workspace write", "write way/new").exits(1);
        act(w, "--mount $OUTSIDE", "read $OUTSIDE/canary write $OUTSIDE/new").exits(1).shows("canary");
    });
    act(
        w,
        "--mount $OUTSIDE:/out:rw --mount README:/in/file --tmpfs /t",
        "write /out/new read /in/file write /t/x",
    )
    .prints("hello");
    w.host("cat $OUTSIDE/new").prints("written");
    act(w, "--mount README:/file", "").refused(125, "/file");

    // From the root, a module sees all that the sandbox around it has.
    let listing = |flags| w.host(&format!("wasm {flags} -- $SCRATCH/more.wasm list / | sort"));
    listing("--workspace none").prints(".aio-wasm\ndev\ntmp\nvar");
    more(w, "--workspace none", "list /var").prints("");
    act(w, "--workspace none", "write /lost").exits(1);
    w.host("wasm --image act --workspace none -- more.wasm list /proc").prints("");
    w.host("ln -s $SCRATCH/act.wasm out.wasm; wasm -- out.wasm").refused(127, "module not found");
}

#[apply(both)]
fn an_image_shows_its_files_and_cannot_replace_the_runtime(Wasm(w): &Wasm) {
    w.write("$IMAGE/lib/library/file", "the image's\n");
    w.write("lib/file", "the project's\n");
    w.host("wasm --image $IMAGE --entrypoint act.wasm -- read /etc/image-name read /lib/library/file read lib/file")
        .prints("busybox\nthe image's\nthe project's");
    w.host("wasm --image act --read-only -- act.wasm write /tmp/x write /etc/x")
        .exits(1)
        .says("cannot write /etc");
    w.host("ln -s bin/act.wasm $IMAGE/.aio-wasm; wasm --image $IMAGE -- act.wasm print ran").prints("ran");
    w.host("mkdir $OUTSIDE/root; cp ~/.local/bin/act $OUTSIDE/root/.aio-wasm; ln -s / $IMAGE/top").ok();
    w.host(
        "wasm --image act --workspace none --mount $OUTSIDE/root/.aio-wasm:/.aio-wasm -- act.wasm print ran",
    )
    .prints("ran");
    w.host("wasm --image $IMAGE --workspace none --mount $OUTSIDE/root:/top -- act.wasm print ran")
        .prints("ran");
}

#[apply(user_only)]
fn arguments_statuses_and_streams_arrive_exactly(Wasm(w): &Wasm) {
    w.host(
        r#"odd=$'a\xff\n"= b'
        ODD=$odd wasm -e ODD -e EMPTY= -- $SCRATCH/act.wasm print "$odd" print '' env ODD env EMPTY |
            cmp - <(printf '%s\n\n' "$odd" "$odd")"#,
    )
    .ok();
    for status in [125, 137, 255] {
        act(w, "--memory 64M", &format!("exit {status}")).exits(status).quietly();
    }
    more(w, "", "trap").refused(134, "trapped: wasm `unreachable` instruction executed, in main");
    more(w, "", "descend").refused(134, "trapped");
    w.host("wasm -- $SCRATCH/more.wasm chatter | head -1").exits(141);
    w.host("mkfifo $SCRATCH/silent; wasm --pids 1 -- $SCRATCH/more.wasm poll <> $SCRATCH/silent").ok();
    for flags in ["", "--image act --read-only"] {
        w.terminal(&format!("cp $SCRATCH/more.wasm .; wasm {flags} -- more.wasm terminal")).finish().ok();
    }
}

#[apply(user_only)]
fn what_cannot_run_is_named(Wasm(w): &Wasm) {
    let import = b"\x02\x0d\x01\x03env\x05a\x1b[2J\0\0";
    let modules: [(&[&[u8]], _); 5] = [
        (&[b"#!/bin/sh"], "not a WebAssembly module"),
        (&[b"\0asm\x0d\0\x01\0"], "a component"),
        (&[HEADER, &TYPE[..4]], "end-of-file"),
        (&[HEADER], "_start"),
        (&[HEADER, TYPE, import, EXPORT_START], "env::a"),
    ];
    for (parts, cause) in modules {
        w.write("bad.wasm", parts.concat());
        w.host("wasm -- bad.wasm").refused(126, cause).never_mentions("\x1b");
    }
    w.host("truncate -s 257M $SCRATCH/big; wasm -- ../big").refused(126, "at most 256");
    w.host("mkfifo $SCRATCH/fifo; wasm -- ../fifo").refused(126, "not a regular file");
    w.host("wasm -- src").refused(126, "not a regular file");
    w.host("wasm -- /no/such.wasm").refused(127, "/no/such.wasm: module not found");
    w.host("wasm -- sh").refused(127, "sh: module not found").never_mentions("--mount");
    for image in ["bad.wasm", "./bad.wasm"] {
        w.host(&format!("wasm --image {image}")).refused(125, "aio-run --backend wasm -- bad.wasm");
    }
    w.host("wasm").refused(125, "name a module");
    act(w, "--net host --cap-add CHOWN --user 5", "").refused(125, "--user, --cap-add, --net host");

    let doctor = || w.host("aio-backend doctor | jq -c '.[] | select(.name == \"--backend wasm\")'").json();
    w.keeps("$AIO_HOME/cache/wasm-1", || assert_eq!(doctor()["ok"], true));
    w.host("rm $SCRATCH/bin/aio-wasm").ok();
    assert_eq!(doctor()["ok"], false);
    act(w, "", "").refused(125, "aio-wasm, which is not installed");
}

#[apply(both)]
fn tables_files_and_the_compiler_count_as_memory(Wasm(w): &Wasm) {
    let runs_out = |command: &str| {
        let outcome = w.host(&format!("wasm --memory 24M --report $SCRATCH/report {command}"));
        outcome.exits(137).says("out of memory");
        assert_eq!(w.host("cat $SCRATCH/report").json()["oom_killed"], true);
        outcome
    };
    // Some eight million entries.
    let table = b"\x04\x07\x01\x70\0\xff\xff\xff\x03";
    w.write("table.wasm", [HEADER, TYPE, FUNCTION, table, EXPORT_START, RETURNS].concat());
    let _ = runs_out("-- table.wasm");
    let _ = runs_out("-- $SCRATCH/more.wasm fill /tmp/file");
    let _ = runs_out("--workspace scratch -- $SCRATCH/more.wasm fill file");
    let _ = runs_out("--image act --workspace read -- more.wasm fill /etc/file");
    w.host("truncate -s 40M table.wasm").ok();
    runs_out("-- table.wasm").says("being compiled");
}

#[apply(both)]
fn the_cache_gives_a_module_only_its_own_intact_code(Wasm(w): &Wasm) {
    w.set_env("CACHE", &w.path("state/cache/wasm-1"));
    w.keeps("$CACHE", || assert_eq!(act(w, "", "print hit").text(), "hit"));
    more(w, "--mount $SCRATCH:/all:rw", "list /all/state").prints("");
    w.write("good.wasm", [HEADER, TYPE, FUNCTION, EXPORT_START, RETURNS].concat());
    w.write("bad.wasm", [HEADER, TYPE, FUNCTION, EXPORT_START, TRAPS].concat());
    w.host("rm -r $CACHE; wasm -- bad.wasm").exits(134);
    w.host("mv $CACHE/[0-9a-f]* $SCRATCH/bad.entry").ok();
    w.host("seq 3 | xargs -P3 -n1 wasm --workspace read -- good.wasm").ok();
    w.set_env("ENTRY", w.host("cp $CACHE/[0-9a-f]* $SCRATCH/good.entry; echo $CACHE/[0-9a-f]*").text());
    for damage in [
        "cp $SCRATCH/bad.entry $ENTRY",
        "truncate -s 0 $ENTRY",
        "truncate -s -1 $ENTRY",
        r"printf '\x0f\x0b' | dd of=$ENTRY bs=1 seek=4096 conv=notrunc status=none",
    ] {
        w.host(&format!("{damage}; wasm -- good.wasm; cmp $ENTRY $SCRATCH/good.entry")).ok().quietly();
    }
    w.host("wasm -- $SCRATCH/good.entry").refused(126, "not a WebAssembly module");

    w.host(
        "cp bad.wasm good.wasm; truncate -s 1G $CACHE/old; touch -d yesterday $CACHE/old; wasm -- good.wasm",
    )
    .exits(134);
    w.host("test ! -e $CACHE/old; test -e $ENTRY").ok();

    w.probe("rogue_wasm");
    // The program's file is linked into the other tests' worlds too.
    w.host("rm -r $CACHE $SCRATCH/bin/aio-wasm; cp ~/.local/bin/rogue_wasm $SCRATCH/bin/aio-wasm").ok();
    let listing = "wasm -- bad.wasm README; ls $CACHE";
    assert_eq!(w.host(listing).text().lines().filter(|name| name.len() == 64).count(), 1);
    w.keeps("$CACHE", || assert_eq!(w.host("wasm -- bad.wasm src/main.txt").text(), ""));
}
