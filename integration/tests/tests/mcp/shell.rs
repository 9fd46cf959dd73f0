//! The shell tools.

use aio_tests::*;

use crate::client::{Desk, says};

#[apply(both)]
fn a_command_runs_inside_and_returns_its_streams(w: &Desk) {
    w.set_env("TOKEN", "s3cret");
    let mut client = w.serve("");
    let result = client.run("echo out; echo \"$TOKEN\" > new; cat new >&2; ls /proc/self/fd | xargs; exit 3");
    assert_eq!(
        result,
        json!({"stdout": "out\n0 1 2 3\n", "stderr": "\n", "exit_code": 3, "timed_out": false, "oom_killed": false})
    );
    w.host("test ! -e new; aio-run diff --stat").shows("new");
    says(&client.run("true\nnosuchprogram")["stderr"], "line 2: nosuchprogram");
    assert_eq!(client.run("if then")["exit_code"], 2);
    assert_eq!(client.run("set -x; : 'a\nb'")["stderr"], "++ : 'a\nb'\n");
    assert_eq!(client.output(&format!("wc -c <<'EOF'\n{}\nEOF", "'$x\\".repeat(50_000))), "200001");
}

#[apply(both)]
fn the_folder_and_exported_variables_carry_over(w: &Desk) {
    w.busybox_image();
    for flags in ["", "--sandbox small -- --image $IMAGE"] {
        let mut client = w.serve(flags);
        says(&client.run("cd src; export A='it'\"'\"'s\n$two' B=b; C=c; unset USER; exit 1")["cwd"], "/src");
        assert_eq!(client.output("echo \"${PWD##*/} $A $C${USER-none}\""), "src it's\n$two none");
        client.run("trap 'echo bye' EXIT; unset B; cd ..");
        assert_eq!(
            client.call("shell_execute", json!({"command": "ls; echo ${B-gone}", "cwd": "src"}))["stdout"],
            "main.txt\ngone\n"
        );
        let job = client.call(
            "shell_execute",
            json!({"command": "cat README; echo \"$A\" ${USER-none}", "background": true}),
        );
        client.awaits(&job, "hello\nit's\n$two none");
        client.run("mkdir gone; cd gone; rmdir ../gone");
        client.fails("shell_execute", json!({"command": "touch wrong"}), "did not run");
        assert_eq!(client.output("ls"), "README\nsrc");
    }
}

#[apply(both)]
fn parallel_calls_run_at_once_and_never_mix(w: &Desk) {
    let mut client = w.serve("");
    let script = |n| {
        format!(
            "export V{n}={n}; touch /tmp/{n}; until [ $(ls /tmp/[0-9]* | wc -l) = 20 ]; do sleep 0.1; done; echo {n}"
        )
    };
    let calls = Vec::from_iter((0..20).map(|n| client.begin("shell_execute", json!({"command": script(n)}))));
    calls
        .into_iter()
        .enumerate()
        .for_each(|(n, id)| assert_eq!(client.result(id)["stdout"], format!("{n}\n")));
    assert_eq!(client.output("env | grep -c '^V[0-9]*='"), "20");
}

#[apply(both)]
fn whatever_a_command_does_to_its_shell_the_next_one_works(w: &Desk) {
    let mut client = w.serve("");
    for command in [
        "echo x; exit 0",
        "cat; read x",
        "exec true",
        "exec > /dev/null 2>&1",
        "kill -9 $$",
        "kill -9 -1",
        "pkill bash",
        "set -eu; false",
        "",
    ] {
        client.run(command);
        assert_eq!(client.output("cat README"), "hello", "after {command}");
        assert_eq!(client.call("file_read", json!({"path": "README"}))["content"], "hello\n");
    }
}

#[apply(both)]
fn a_command_that_its_shell_never_read_goes_to_another(w: &Desk) {
    // One shell loses its input before the command comes, and one is killed as it comes.
    w.write(
        "spoil.sh",
        "if mkdir /tmp/1; then exec sleep 1 <&-; elif mkdir /tmp/2; then read -rn1; kill -9 $$; fi 2>/dev/null",
    );
    let mut client = w.serve("-- -e BASH_ENV=/sandbox/workspace/spoil.sh");
    for count in ["1", "2", "3", "4"] {
        assert_eq!(client.output("echo >> /tmp/ran; wc -l < /tmp/ran"), count);
    }
    client.output("test -d /tmp/2");
}

#[apply(both)]
fn a_child_that_is_left_behind_can_be_read_and_killed(w: &Desk) {
    let mut client = w.serve("");
    let result = client.run(&format!(
        "(until [ -e /tmp/go ]; do sleep 0.05; done; echo later; setsid {}) & echo now",
        sleeper(w, "left")
    ));
    assert_eq!(
        (&result["stdout"], &result["exit_code"], &result["running"]),
        (&json!("now\n"), &json!(0), &json!(true))
    );
    client.run("touch /tmp/go");
    client.awaits(&result, "later");
    eventually("it sleeps", || is_sleeping(w, "left"));
    assert_eq!(client.call("shell_kill", json!({"job": result["job"]})).get("running"), None);
    assert!(!is_sleeping(w, "left"));
}

#[apply(both)]
fn a_time_out_and_a_cancellation_end_that_command_only(w: &Desk) {
    let mut client = w.serve("");
    client.call("shell_execute", json!({"command": sleeper(w, "other"), "background": true}));
    let command = format!("echo begun; setsid {} & sleep 600", sleeper(w, "own"));
    let result = client.call("shell_execute", json!({"command": command, "timeout": 1}));
    assert_eq!(
        (&result["timed_out"], &result["exit_code"], &result["stdout"]),
        (&json!(true), &json!(124), &json!("begun\n"))
    );
    says(&result["notes"], "timed out after 1s");
    assert!(!is_sleeping(w, "own"));

    let id = client.send(
        "tools/call",
        json!({"name": "shell_execute", "arguments": {"command": command}, "_meta": {"progressToken": 7}}),
    );
    client.receive(|message| {
        message["params"]["progressToken"] == 7 && message["params"]["message"] == "begun"
    });
    eventually("it sleeps", || is_sleeping(w, "own"));
    client.notify("cancelled", json!({"requestId": id}));
    eventually("it is gone", || !is_sleeping(w, "own"));
    eventually("the log says so", || {
        w.records("--event result").iter().any(|record| record["cancelled"] == true)
    });
    assert!(is_sleeping(w, "other"));
}

#[apply(both)]
fn the_sandboxs_time_limit_binds_commands_and_not_the_waiting_shells(w: &Desk) {
    let mut client = w.serve("-- --timeout 1s");
    let result = client.call("shell_execute", json!({"command": "sleep 600", "timeout": 600}));
    says(&result["notes"], "--timeout");
    assert_eq!(client.output("echo fine"), "fine");
}

#[apply(root_only)]
fn running_out_of_memory_is_named_and_other_jobs_live_on(w: &Desk) {
    let mut client = w.serve("-- --memory 96M");
    client.call("shell_execute", json!({"command": sleeper(w, "other"), "background": true}));
    let result = client.run("python3 -c 'x = b\"x\" * (1 << 30)'");
    assert_eq!(result["oom_killed"], true, "{result}");
    says(&result["notes"], "96M (--memory)");
    assert_eq!(client.run("false")["oom_killed"], false);
    assert!(is_sleeping(w, "other"));
    let other = client.call("shell_kill", json!({"job": 1}));
    assert_eq!(other["oom_killed"], false);
    says(&other["notes"], "this or another job");
    let piped = client.run("python3 -c 'x = b\"x\" * (1 << 30)' | cat");
    assert_eq!((&piped["exit_code"], &piped["oom_killed"]), (&json!(0), &json!(true)));
}

#[apply(both)]
fn long_output_is_cut_and_the_rest_is_paged(w: &Desk) {
    let mut client = w.serve("");
    let result = client.run("seq 30000; echo oops >&2");
    let (head, tail) = result["stdout"].as_str().unwrap().split_once("\n[").unwrap();
    assert!(
        result.to_string().len() < 11_000 && tail.ends_with("29999\n30000\n") && result["stderr"] == "oops\n"
    );
    let mut whole = head.to_owned();
    loop {
        let page = client.call("shell_output", json!({"job": result["job"]}));
        whole += page["stdout"].as_str().unwrap();
        if page.get("unread_bytes").is_none() {
            break;
        }
    }
    assert!(whole == String::from_iter((1..=30_000).map(|number| format!("{number}\n"))));
    assert_eq!(client.call("shell_output", json!({"job": result["job"], "offset": -6}))["stdout"], "30000\n");
    let flood = client.run("head -c 200M /dev/zero; echo end");
    assert!(flood.to_string().len() < 11_000 && flood["stdout"].as_str().unwrap().ends_with("end\n"));
    client.fails("shell_output", json!({"job": 99}), "no job 99");
}

#[apply(both)]
fn a_job_takes_input_through_a_pipe_or_a_terminal(w: &Desk) {
    let mut client = w.serve("");
    let job = client.call("shell_execute", json!({"command": "sort", "background": true}));
    assert_eq!((&job["exit_code"], &job["running"]), (&json!(null), &json!(true)));
    let answer = client.call("shell_input", json!({"job": job["job"], "text": "b\na\n", "close": true}));
    client.awaits(&answer, "a\nb\n");
    client.fails("shell_input", json!({"job": job["job"], "text": "more"}), "takes no input");

    let job = client.call("shell_execute", json!({"command": "python3 -q", "terminal": true}));
    client.awaits(&job, ">>> ");
    let answer = client.call(
        "shell_input",
        json!({"job": job["job"], "text": "print(6 * 7); __import__('time').sleep(600)\n"}),
    );
    client.awaits(&answer, "42");
    let answer = client.call("shell_input", json!({"job": job["job"], "text": "\u{3}"}));
    client.awaits(&answer, "KeyboardInterrupt");
    client.call("shell_kill", json!({"job": job["job"], "signal": "term"}));
    eventually("it ends", || client.call("shell_output", json!({"job": job["job"]}))["exit_code"] == 143);
}

#[apply(both)]
fn a_denial_says_what_the_user_can_do_and_that_works(w: &Desk) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut client = w.serve("--sandbox box");
    says(&client.run("curl -s https://name.invalid")["notes"], "aio-run allow box name.invalid");
    says(&client.run("unshare -U true")["notes"], "unshare");
    w.host(&format!("aio-run allow box localhost:{port}")).ok();
    client.output(&format!(": > /dev/tcp/127.0.0.1/{port}"));
    eventually("both are in the log", || {
        let verdicts =
            Vec::from_iter(w.records("--event network").iter().map(|record| record["verdict"].clone()));
        verdicts.contains(&json!("denied")) && verdicts.contains(&json!("allowed"))
    });
}

#[apply(both)]
fn nothing_but_the_command_and_the_carried_state_shapes_a_shell(w: &Desk) {
    let mut client = w.serve("");
    client.run("echo 'echo from the rc' > ~/.bashrc");
    client.call("shell_execute", json!({"command": "cd ..; cd src", "cwd": "src"}));
    client.call("shell_execute", json!({"command": "cd /", "cwd": "src"}));
    (0..4).for_each(|_| assert_eq!(client.output("ls"), "README\nsrc"));
    says(&client.run("git commit --allow-empty")["stderr"], "empty commit message");
    client.run("export PATH=/nowhere");
    let job = client.call("shell_execute", json!({"command": "echo $PATH", "background": true}));
    client.awaits(&job, "/nowhere");
}

#[apply(both)]
fn a_wait_is_for_the_chosen_stream(w: &Desk) {
    let mut client = w.serve("");
    let command = "sleep 0.3; echo noise >&2; sleep 1; echo news";
    let job = client.call("shell_execute", json!({"command": command, "background": true}))["job"].clone();
    assert_eq!(
        client.call("shell_output", json!({"job": job, "stream": "stdout", "wait": 50}))["stdout"],
        "news\n"
    );
}
