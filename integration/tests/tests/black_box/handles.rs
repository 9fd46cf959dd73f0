//! The workload holds no handle that leads out of the sandbox.

use aio_tests::*;

#[apply(both)]
fn only_the_standard_descriptors_are_open(w: &World) {
    for flags in ["", "--workspace write", "--profile build --timeout 1m --report $SCRATCH/report"] {
        let script =
            format!("aio-run {flags} -- sh -c 'ls /proc/$$/fd; :' 3< $OUTSIDE 7< $OUTSIDE/canary 200< .");
        w.host(&script).prints("0\n1\n2");
    }
}

#[apply(both)]
fn a_terminal_adds_no_descriptor(w: &World) {
    w.terminal("aio-run -- sh -c 'ls -m /proc/$$/fd; :'").finish().prints("0, 1, 2\r");
}

#[apply(both)]
fn closed_standard_streams_are_not_taken_by_other_files(w: &World) {
    w.host("aio-run -- sh -c 'test -c /dev/stdin -o ! -e /dev/stdin && echo y > new' <&- >&- 2>&-").ok();
    w.inside("", "cat new").prints("y");
}

#[apply(both)]
fn the_working_directory_is_inside_the_root(w: &World) {
    for mode in ["review", "write", "read", "none"] {
        let script = "test ! -e /proc/self/cwd/../outside; cd -P ../../../../../../../..; test . -ef /";
        w.inside(&format!("--workspace {mode}"), script).ok();
    }
}

#[apply(both)]
fn a_folder_as_a_stream_is_refused(w: &World) {
    w.host("aio-run -- cat /proc/self/fd/0/canary < $OUTSIDE").refused(125, "standard input");
    w.host("aio-run -- touch /proc/self/fd/1/new 1< $OUTSIDE").refused(125, "standard output");
}

#[apply(both)]
fn an_input_file_cannot_be_written_or_changed(w: &World) {
    w.host("chmod 666 $OUTSIDE/canary").ok();
    w.keeps("$OUTSIDE", || {
        let script = "head -n1; chmod 777 /proc/self/fd/0; echo x > /proc/self/fd/0; touch /dev/stdin; true";
        w.host(&format!("aio-run -- sh -c '{script}' < $OUTSIDE/canary")).prints("canary");
    });
}

#[apply(both)]
fn an_output_file_cannot_be_read_emptied_or_changed(w: &World) {
    w.host("chmod 666 $OUTSIDE/canary").ok();
    let script =
        "dd if=/proc/self/fd/3 iflag=nonblock >&2; chmod 4777 /proc/self/fd/1; echo new > /proc/self/fd/1";
    w.host(&format!("aio-run -- sh -c 'exec 3>&1; {script}' >> $OUTSIDE/canary"))
        .ok()
        .never_mentions("canary");
    w.host("cat $OUTSIDE/canary; stat -c %a $OUTSIDE/canary").prints("canary\nnew\n666");
}

#[apply(both)]
fn a_named_pipe_as_a_stream_keeps_its_mode(w: &World) {
    w.host("mkfifo -m 600 ../fifo; aio-run -- sh -c 'chmod 666 /proc/self/fd/0; echo ran' <> ../fifo")
        .prints("ran");
    w.host("stat -c %a ../fifo").prints("600");
}

#[apply(both)]
fn the_runtimes_binary_keeps_its_content_and_mode(w: &World) {
    w.write("again", "#!/proc/self/exe --report=/proc/self/exe\n");
    w.host("chmod +x again").ok();
    w.unshare_programs();
    w.keeps("$SCRATCH/bin", || {
        for flags in ["", "--profile build --cap-add SYS_PTRACE"] {
            w.blocks(
                flags,
                &["chmod 777 /proc/1/exe", "echo x >> /proc/1/exe", "cat /proc/1/exe > /dev/null"],
            );
            // Both make the runtime's own file the workload, and have it write to itself.
            w.host(&format!("aio-run {flags} -- /proc/self/exe --report /proc/self/exe"))
                .exits(125)
                .says("may not run");
            w.host(&format!("aio-run {flags} -- ./again")).exits(125).says("may not run");
        }
    });
}

#[apply(both)]
fn a_copy_of_the_runtime_that_the_sandbox_sees_still_runs(w: &World) {
    w.host("aio-run -v $SCRATCH/bin/aio-run:/shared -- /shared --version").shows("aio-run");
    w.host("cp $SCRATCH/bin/aio-run .; aio-run -- ./aio-run --version").shows("aio-run");
}

#[apply(both)]
fn pid_1_cannot_be_traced_or_looked_into(w: &World) {
    w.probe("syscall");
    let seize = format!("syscall {} {}", libc::SYS_ptrace, libc::PTRACE_SEIZE);
    for flags in ["", "--profile build", "--profile build --cap-add SYS_PTRACE"] {
        w.inside(flags, &format!("{seize} 1")).prints("EPERM");
        w.blocks(flags, &["readlink /proc/1/fd/* | grep .", "ls /proc/1/root/", "true < /proc/1/mem"]);
    }
}
