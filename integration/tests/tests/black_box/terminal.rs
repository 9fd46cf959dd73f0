//! A real terminal: job control, size and modes, and no way to type into the caller's.

use aio_tests::*;

const PROMPT: &str = "host> ";

/// An interactive shell. The commands below compute what they print, so that an echo cannot pass for it.
fn shell(w: &World) -> Job {
    let mut job = w.terminal(&format!("PS1='{PROMPT}' HISTFILE= exec bash --norc --noediting -i"));
    job.awaits(PROMPT);
    job
}

#[apply(both)]
fn the_sandbox_has_a_terminal_of_its_own(w: &World) {
    let script =
        "stat -Lc %d:%i /dev/stdin; aio-run -- sh -ec 'test -t 1 -a -t 2; stat -Lc %d:%i $(tty) > /dev/tty'";
    let run = w.terminal(script).finish();
    let terminals: Vec<_> = run.text().split_whitespace().collect();
    run.check(terminals.len() == 2 && terminals[0] != terminals[1], "two different terminals");
}

#[apply(both)]
fn the_callers_terminal_is_out_of_reach_when_no_stream_is_on_it(w: &World) {
    let script = "aio-run -- sh -c 'echo forged > /dev/tty; echo ran' < /dev/null 2>&1 | cat > ../log";
    w.terminal(script).finish().prints("");
    w.host("cat ../log").shows("ran");
}

#[apply(both)]
fn typing_into_a_terminal_is_refused_under_any_filter(w: &World) {
    w.probe("syscall");
    w.write("../open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    // The first request only reads, and shows that the others reach a terminal.
    let requests = [libc::TIOCGPGRP, libc::TIOCSTI, libc::TIOCLINUX].map(|request| request as u32);
    let calls: String = ["0x", "0x1", "0xffffffff"]
        .iter()
        .flat_map(|high| requests.map(|low| format!("syscall {} 0 {high}{low:08x} buffer;", libc::SYS_ioctl)))
        .collect();
    for flags in ["", "--seccomp ../open.json --profile build"] {
        let run = w.terminal(&format!("aio-run {flags} -- sh -c '{calls}'")).finish();
        run.ok().shows(&"ok\r\nEPERM\r\nEPERM\r\n".repeat(3));
    }
}

#[apply(both)]
fn control_characters_in_names_print_escaped(w: &World) {
    let name = r#""$(printf 'red\033[31m\r\302\233end')""#;
    w.inside("", &format!("touch {name}")).ok();
    let listing = w.host("aio-run diff --stat");
    let warning = w.inside("--workspace write", &format!("mkdir {name}; touch {name}/.envrc"));
    let missing = w.host(&format!("aio-run -v {name}x -- true"));
    let flag = w.host(&format!("aio-run --memory {name} -- true"));
    w.write("aio.toml", "\"red\\u001b[31m\\r\\u009bend\" = 1");
    for run in [listing, warning, missing, flag, w.inside("", "true")] {
        run.check([&run.stdout, &run.stderr].iter().any(|text| text.contains("red")), "the name");
        run.never_mentions("\x1b").never_mentions("\r").never_mentions("\u{9b}");
    }
}

#[apply(both)]
fn the_size_is_passed_on_and_follows_the_window(w: &World) {
    let mut job =
        w.terminal("aio-run -- sh -c 'trap \"stty size; exit\" WINCH; sleep 600 & stty size; wait'");
    job.awaits("24 200").resize(31, 97).awaits("31 97");
}

#[apply(both)]
fn ctrl_c_interrupts_the_command(w: &World) {
    let mut job = shell(w);
    job.send("aio-run -- sh -c 'echo up$((1)); exec sleep 600'\n").awaits("up1");
    job.send("\x03").awaits(PROMPT).send("echo status$?\n").awaits("status130");
}

#[apply(both)]
fn ctrl_z_stops_the_run_and_fg_continues_it(w: &World) {
    let mut job = shell(w);
    job.send("aio-run -- sh -c 'echo up$((1)); read word; echo got-$word; exit 7'\n").awaits("up1");
    job.send("\x1a").awaits("Stopped").awaits(PROMPT);
    assert!(!job.is_raw());
    job.send("fg\n");
    eventually("the sandbox takes the terminal", || job.is_raw());
    job.send("back\n").awaits("got-back").awaits(PROMPT).send("echo status$?\n").awaits("status7");
}

#[apply(both)]
fn a_shell_inside_has_job_control(w: &World) {
    let mut job = w.terminal("aio-run -e 'PS1=inner> ' -- bash --norc --noediting");
    job.awaits("inner> ")
        .send("sh -c 'echo up$((1)); read word; echo got-$word; exec sleep 600'\n")
        .awaits("up1");
    job.send("\x1a").awaits("Stopped").awaits("inner> ").send("fg\n").awaits("sleep 600");
    job.send("back\n").awaits("got-back").send("\x03").awaits("inner> ");
    job.send("exit 5\n").finish().exits(5).never_mentions("no job control");
}

#[apply(both)]
fn with_no_command_it_starts_a_shell(w: &World) {
    w.terminal("aio-run").send("cat README; exit 4\n").finish().exits(4).shows("hello");
    w.host("echo cat README | aio-run").prints("hello");
}

#[apply(both)]
fn the_callers_modes_are_restored_however_the_run_ends(w: &World) {
    for run in [
        "aio-run -- stty raw -echo",
        "aio-run -- sh -c 'stty raw -echo; kill -9 $$'",
        "aio-run --timeout 300ms -- sh -c 'stty raw -echo; sleep 600'",
        "aio-run -- no-such-program",
        "aio-run -- stty raw -echo | cat",
    ] {
        w.terminal(&format!("stty erase ^H; modes=$(stty -g); {run} || true; test $modes = $(stty -g)"))
            .finish()
            .ok();
    }
}

#[apply(both)]
fn in_a_pipeline_the_pipe_is_exact_and_the_keyboard_works(w: &World) {
    let mut job = shell(w);
    job.send("aio-run -- sh -c 'echo up$((1)) >&2; head -n1; echo up$((2)) >&2; cat' | od -An -c\n")
        .awaits("up1");
    job.send("ab\n").awaits("up2").send("\x04").awaits("a   b  \\n\r\n").awaits(PROMPT);
    job.send("echo piped | aio-run -- tr a-z A-Z\n").awaits("PIPED\r\n").awaits(PROMPT);
    job.send("aio-run -- sh -c 'echo up$((2)); exec sleep 600' | aio-run -- cat\n").awaits("up2");
    job.send("\x03").awaits(PROMPT).send("echo ${PIPESTATUS[@]}\n").awaits("130 ");
    assert!(!job.is_raw());
}

#[apply(both)]
fn a_background_run_leaves_the_keyboard_to_the_shell(w: &World) {
    let mut job = shell(w);
    job.send("aio-run -- sh -c 'echo up$((1)); exec sleep 600' &\n").awaits("up1");
    job.send("echo typed$((2)); jobs\n").awaits("typed2").awaits("Running");
    job.send("kill %1; wait $!; echo status$?\n").awaits("status143");
}

#[apply(both)]
fn the_last_output_is_not_lost(w: &World) {
    let run = w.terminal("aio-run -- seq 20000").finish();
    assert_eq!(run.text().lines().count(), 20000);
}

#[apply(both)]
fn closing_the_terminal_ends_the_run(w: &World) {
    let mut job = w.terminal("exec aio-run -- sh -c 'echo y > new; echo up; exec sleep 600'");
    job.awaits("up").hang_up().exits(129);
    w.inside("", "cat new").prints("y");
}

#[apply(both)]
fn in_a_pipeline_keys_typed_ahead_keep_their_lines_and_their_end(w: &World) {
    let mut job = shell(w);
    job.send("aio-run --timeout 20s -- sh -c 'echo up$((1)) >&2; cat' | od -An -c; ");
    job.send("echo ${PIPESTATUS[@]} end$((1))\n");
    job.awaits("up1").send("ab\n\x04").awaits("end1").send("exit\n").finish().shows("a   b  \\n\r\n0 0 end1");
}

#[apply(both)]
fn a_password_prompt_works_in_a_pipeline(w: &World) {
    let script =
        "stty -echo < /dev/tty; echo up >&2; read word < /dev/tty; stty echo < /dev/tty; echo ${#word}";
    let mut job = w.terminal(&format!("true | aio-run -- sh -c '{script}' | cat"));
    job.awaits("up").send("hunter2\n").finish().ok().shows("7").never_mentions("hunter2");
}

#[apply(both)]
fn ctrl_c_also_ends_the_script_that_started_the_run(w: &World) {
    let mut job = shell(w);
    job.send("bash -c 'aio-run -- sh -c \"echo up$((1)); exec sleep 600\"; echo went-on$((1))'\n")
        .awaits("up1");
    job.send("\x03").awaits(PROMPT).send("exit\n").finish().never_mentions("went-on1");
}

#[apply(both)]
fn a_killed_full_screen_program_leaves_the_shells_screen(w: &World) {
    let script = r"aio-run -- sh -c 'printf \\033[?1049h; kill -KILL $$'";
    w.terminal(script).finish().shows("\x1b[?1049l");
}
