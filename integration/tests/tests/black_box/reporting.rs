//! `--dry-run`, `--report` and `doctor`.

use aio_tests::*;
use serde_json::json;

#[apply(both)]
fn a_dry_run_prints_the_plan_and_has_no_effect(w: &World) {
    w.write("../open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    let dry_runs = || {
        for flags in [
            "",
            "--fresh",
            "--workspace write -v $SCRATCH:rw",
            "--memory 64M --seccomp ../open.json --report ../report",
        ] {
            let plan = w.host(&format!("aio-run --dry-run {flags} -- touch made")).ok().json();
            assert_eq!(plan["process"]["argv"], json!(["touch", "made"]));
        }
    };
    w.unshare_programs();
    w.keeps("$SCRATCH", dry_runs);
    w.inside("", "touch new").ok();
    w.host("chmod -R u+rX $AIO_HOME").ok();
    w.keeps("$SCRATCH", dry_runs);
}

#[apply(both)]
fn the_report_has_every_field(w: &World) {
    let (run, report) = w.report("", "echo y > new; rm README; exit 3");
    run.exits(3);
    let expected = json!({"exit_code": 3, "signal": null, "timed_out": false, "oom_killed": false,
        "changed_files": ["README", "new"], "denied": []});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(report.get(key), Some(value), "{key} in {report}");
    }
    assert!(report["duration_ms"].is_u64() && report.get("peak_memory_bytes").is_some(), "{report}");
}

#[apply(both)]
fn the_report_names_a_signal_and_a_refused_call(w: &World) {
    let (_, report) = w.report("", "kill -TERM $$");
    assert_eq!((&report["exit_code"], &report["signal"]), (&json!(143), &json!(15)));
    assert_eq!(w.report("", "unshare --user true || true").1["denied"], json!(["syscall unshare"]));
}

#[apply(both)]
fn the_report_is_written_when_the_sandbox_fails(w: &World) {
    assert_eq!(w.report("-v missing", "true").1["exit_code"], 125);
}

#[apply(both)]
fn the_workload_cannot_redirect_or_forge_the_report(w: &World) {
    w.keeps("$OUTSIDE", || {
        w.inside("--workspace write -e OUTSIDE --report report", "ln -sf $OUTSIDE/canary report || true")
            .ok();
    });
    w.inside("--workspace write --report second", "seq 1000 > second || true").ok();
    assert_eq!(w.host("cat second").json()["exit_code"], 0);
}

#[apply(both)]
fn doctor_passes_and_leaves_nothing_to_review(w: &World) {
    w.keeps("$PROJECT", || _ = w.host("aio-run doctor").ok().shows("sandbox").never_mentions("FAIL"));
    w.host("aio-run diff --stat; find $SCRATCH -maxdepth 1 -name '.*'").prints("");
}

#[apply(both)]
fn doctor_agrees_with_a_real_run_about_limits(w: &World) {
    let checks = w.host("aio-run doctor --json").ok().json();
    for (flag, value) in [("--memory", "64M"), ("--cpus", "1"), ("--pids", "16")] {
        let check = checks.as_array().unwrap().iter().find(|check| check["name"] == flag).unwrap();
        assert_eq!(check["ok"], w.inside(&format!("{flag} {value}"), "true").code == 0, "{check}");
    }
}

#[apply(both)]
fn the_report_follows_no_link_of_the_projects(w: &World) {
    w.host("ln -s $OUTSIDE/canary file; ln -s $OUTSIDE folder").ok();
    w.keeps("$OUTSIDE", || {
        for path in ["file", "folder/canary"] {
            w.inside(&format!("--report {path}"), "true").refused(125, "symbolic link");
        }
    });
    w.host("echo before > ../log; aio-run --report /dev/stdout -- echo during >> ../log; head -3 ../log")
        .prints("before\nduring\n{");
}
