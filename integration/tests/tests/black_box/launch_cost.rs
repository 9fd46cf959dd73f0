//! Guards the launch's speed by counting its system calls, which unlike time do not depend on the load.
//!
//! A change that passes a budget must show with `make bench` that the targets still hold, and then raise it.

use aio_tests::*;

const IMAGE_BUDGET: usize = 540;
const PROJECT_BUDGET: usize = 880;

/// The calls that aio-run makes before it executes the command, on a launch that is not the first.
fn calls(w: &World, arguments: &str) -> Vec<String> {
    w.host(&format!("aio-run {arguments} && strace -f -qq -o $SCRATCH/trace aio-run {arguments}")).ok();
    let trace = w.host("cat $SCRATCH/trace");
    let mut lines: Vec<_> = trace.text().lines().skip(1).filter(|line| !line.contains("resumed>")).collect();
    lines.truncate(lines.iter().position(|line| line.contains("execve(")).expect("the command ran"));
    // How often one thread waits for another depends on the load.
    lines.retain(|line| !line.contains("futex(") && !line.contains("sched_yield("));
    // The search of /etc has a thread of its own, and is as long as this machine's /etc.
    let thread_of = |line: &str| line.split(' ').next().map(str::to_owned);
    let search = lines.iter().find(|line| line.contains("cache/etc-1")).and_then(|line| thread_of(line));
    lines.into_iter().filter(|line| thread_of(line) != search).map(str::to_owned).collect()
}

#[track_caller]
fn assert_within(calls: &[String], budget: usize) {
    assert!(calls.iter().any(|call| call.contains("pivot_root(")), "the trace missed the sandbox");
    assert!(
        calls.len() <= budget,
        "{} calls, over the budget of {budget}:\n{}",
        calls.len(),
        calls.join("\n")
    );
    for costly in ["nanosleep(", "fsync(", "fdatasync(", "syncfs("] {
        assert!(!calls.iter().any(|call| call.contains(costly)), "the launch calls {costly})");
    }
}

#[apply(both)]
fn a_launch_on_an_image_stays_within_its_budget(w: &World) {
    w.busybox_image();
    assert_within(&calls(w, "--image $IMAGE --workspace none -- /bin/true"), IMAGE_BUDGET);
}

#[apply(both)]
fn a_launch_in_a_project_stays_within_its_budget_whatever_the_projects_size(w: &World) {
    if w.host("grep -cE ' /(etc|usr|opt|nix)/' /proc/self/mountinfo || true").text() != "0" {
        return skip("this machine has mounts inside its system folders, which take many more calls to show");
    }
    w.host("mkdir -p ~/.cargo/bin ~/.cargo/registry ~/.rustup ~/.pyenv ~/.local/bin").ok();
    w.host("mkdir $(seq 50) && for d in $(seq 50); do touch $(seq -f $d/%g 40); done").ok();
    assert_within(&calls(w, "-- true"), PROJECT_BUDGET);
}
