//! Pipes and files as standard streams.

use aio_tests::*;

#[apply(both)]
fn pipes_are_separate(w: &World) {
    let run = w.inside("", r"printf 'out\r\n\n'; printf 'err\n' >&2; test ! -t 0 -a ! -t 1");
    assert_eq!((run.code, run.stdout.as_str(), run.stderr.as_str()), (0, "out\r\n\n", "err\n"));
}

#[apply(both)]
fn every_byte_passes_through_pipes_and_files(w: &World) {
    w.host(
        "head -c 3000000 /dev/urandom > ../data
        cat ../data | aio-run -- cat | cmp - ../data
        cat ../data | aio-run -- sh -c 'cat >&2' 2>&1 > /dev/null | cmp - ../data
        aio-run -- tee /dev/stderr < ../data > ../out 2> ../err
        cmp ../out ../data
        cmp ../err ../data",
    )
    .ok();
}

#[apply(both)]
fn streams_can_be_opened_again_by_name(w: &World) {
    let command = "aio-run -- sh -ec 'cat /dev/stdin > /dev/stdout; echo err > /dev/stderr'";
    w.host(&format!("echo in | {command}")).prints("in").says("err");
    w.host(&format!("{command} < README > ../out 2> ../err; cat ../out ../err")).prints("hello\nerr");
    w.host(&format!("{command} < /dev/null &> /dev/null")).ok();
}

#[apply(both)]
fn one_file_for_both_outputs_keeps_their_order(w: &World) {
    let script = "for n in $(seq 100); do echo $n; echo $n >&2; done";
    w.host(&format!("(echo first; aio-run -- sh -c '{script}'; echo last) &> ../log; cat ../log"))
        .prints(w.host(&format!("echo first; {script} 2>&1; echo last")).text());
}

#[apply(both)]
fn input_that_the_command_leaves_is_there_for_the_next(w: &World) {
    w.host("seq 3 > ../lines; (aio-run -- sh -c 'read first'; cat) < ../lines").prints("2\n3");
}

#[apply(both)]
fn a_closed_pipe_ends_the_command_quietly(w: &World) {
    w.host("aio-run -- yes | head -n1 || echo ${PIPESTATUS[0]}").prints("y\n141").quietly();
    w.host("aio-run --dry-run -- true | true || true; aio-run --help | true || true").ok().quietly();
}

#[apply(both)]
fn output_arrives_while_the_command_runs(w: &World) {
    let mut job = w.start("", "while read line; do echo got-$line; done");
    job.send("one\n").awaits("got-one").send("two\n").awaits("got-two").finish().ok();
}

#[apply(both)]
fn arguments_arrive_unchanged(w: &World) {
    w.host(r"aio-run printf '[%s]' '' 'a b' --help -- '$x' diff").prints("[][a b][--help][--][$x][diff]");
    w.host(r"aio-run -- printf %s $'\xff\n' | od -An -tx1").prints(" ff 0a");
    w.host("aio-run -- diff README README").prints("");
}

#[apply(both)]
fn a_stalled_reader_does_not_hold_up_the_time_limit(w: &World) {
    w.host("mkfifo ../fifo; exec 7<> ../fifo; aio-run --timeout 300ms -- yes > ../fifo").exits(124);
}

#[apply(both)]
fn a_reader_sees_the_end_when_the_command_closes_its_output(w: &World) {
    let script =
        "mkfifo ../go; aio-run -- sh -c 'exec >&-; read line' <> ../go | { cat; echo > ../go; echo ended; }";
    w.host(script).prints("ended");
}
