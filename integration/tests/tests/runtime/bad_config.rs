//! A bad `config.json` gets a quick error that says where the fault is.

use std::fs;

use aio_tests::*;
use serde_json::Value;

const MOST_BYTES: usize = 16 << 20;
const MOST_LEVELS: usize = 128;

fn good(b: &Bundle) -> String {
    format!("{:#}\n", b.script("echo ran").config())
}

fn run_with(b: &Bundle, text: impl AsRef<[u8]>) -> Outcome {
    fs::write(b.path("bundle/config.json"), text).unwrap();
    b.runtime("run $ID")
}

fn line_of(text: &str, word: &str) -> String {
    format!("line {}", text.lines().position(|line| line.contains(word)).unwrap() + 1)
}

#[apply(user_only)]
fn a_syntax_error_names_the_file_and_the_position(b: &Bundle) {
    let text = good(b).replace(r#""cwd":"#, r#""cwd""#);
    run_with(b, &text).rejected("config.json").says(&line_of(&text, "cwd")).says("column");
    for text in [&b""[..], b"{", b"null", b"[]", b"\xff\xfe{\0}\0", (good(b) + "more").as_bytes()] {
        run_with(b, text).rejected("config.json");
    }
}

#[apply(user_only)]
fn a_wrong_type_names_the_path_and_the_position(b: &Bundle) {
    let plain = b.script("echo ran").config();
    for (pointer, value, path) in [
        ("/process/user/uid", json!("wrong"), "process.user.uid"),
        ("/process/args", json!("wrong"), "process.args"),
        ("/process/noNewPrivileges", json!("wrong"), "process.noNewPrivileges"),
        ("/mounts/1/options/0", json!(7_654_321), "mounts[1].options[0]"),
        ("/annotations/key", json!(7_654_321), "annotations.key"),
        ("/linux/maskedPaths", json!("wrong"), "linux.maskedPaths"),
        ("/linux/resources/memory/limit", json!("wrong"), "linux.resources.memory.limit"),
        (
            "/linux/seccomp",
            json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"action": "SCMP_ACT_ERRNO", "names": "wrong"}]}),
            "linux.seccomp.syscalls[0].names",
        ),
    ] {
        let text = format!("{:#}", b.edit(|config| *config = plain.clone()).set(pointer, value).config());
        let line = line_of(&text.replace("7654321", "wrong"), "wrong");
        b.runtime("run $ID").rejected("config.json").says(path).says(&line);
    }
}

#[apply(user_only)]
fn a_process_file_is_checked_in_the_same_way(b: &Bundle) {
    b.launch().write("process.json", r#"{"args": ["true"], "cwd": "/", "user": {"uid": "wrong", "gid": 0}}"#);
    b.runtime("exec -p process.json $ID").rejected("process.json").says("user.uid").says("line 1");
}

#[apply(user_only)]
fn a_missing_or_impossible_value_is_named(b: &Bundle) {
    let plain = b.script("echo ran").config();
    for (pointer, value, cause) in [
        ("/root", json!(null), "root"),
        ("/root/path", json!("absent"), "absent"),
        ("/process", json!(null), "process"),
        ("/process/args", json!([]), "args"),
        ("/process/args", json!(["echo", "a\0b"]), "args"),
        ("/process/env", json!(["PATH=/bin", "NO_VALUE"]), "env"),
        ("/process/env", json!(["PATH=/bin", "A=a\0b"]), "env"),
        ("/ociVersion", json!("2.0.0"), "2.0.0"),
    ] {
        b.edit(|config| *config = plain.clone()).set(pointer, value).runtime("run $ID").rejected(cause);
    }
    b.host("rm config.json; $RT run $ID").rejected("config.json");
    b.is_clean();
}

#[apply(user_only)]
fn older_versions_unknown_fields_and_nulls_are_taken(b: &Bundle) {
    b.set("/ociVersion", json!("1.0.2-dev"))
        .set("/future", json!({"a": [1]}))
        .set("/linux/future", json!(true));
    b.set("/hooks", json!(null)).set("/process/rlimits", json!(null)).run("echo ran").prints("ran");
}

#[apply(user_only)]
fn a_byte_order_mark_or_crlf_changes_nothing(b: &Bundle) {
    let (clean, faulty) = (good(b), good(b).replace(r#""uid": 0"#, r#""uid": true"#));
    let message =
        |text: &str| run_with(b, text).rejected("uid").stderr.split_once("config.json").unwrap().1.to_owned();
    for dress in [|text: &str| format!("\u{feff}{text}"), |text: &str| text.replace('\n', "\r\n")] {
        run_with(b, dress(&clean)).prints("ran").quietly();
        assert_eq!(message(&dress(&faulty)), message(&faulty));
    }
}

#[apply(user_only)]
fn the_size_has_a_limit(b: &Bundle) {
    let mut text = good(b);
    text += &" ".repeat(MOST_BYTES - text.len());
    run_with(b, &text).prints("ran");
    run_with(b, text + " ").rejected("config.json").says("16 MiB");
}

#[apply(user_only)]
fn the_depth_has_a_limit_even_in_an_unknown_field(b: &Bundle) {
    let nested = |levels: usize| {
        good(b).replacen(
            '{',
            &format!(r#"{{"future": {}{},"#, "[".repeat(levels - 1), "]".repeat(levels - 1)),
            1,
        )
    };
    run_with(b, nested(MOST_LEVELS - 1)).prints("ran");
    for levels in [MOST_LEVELS + 1, 1_000_000] {
        run_with(b, nested(levels)).rejected("config.json").says("128");
    }
}

#[apply(user_only)]
fn a_fifo_a_device_or_a_folder_is_refused_at_once(b: &Bundle) {
    for make in ["mkfifo", "ln -s /dev/zero", "mkdir"] {
        b.host(&format!("rm config.json; {make} config.json; $RT run $ID")).rejected("config.json");
    }
}

fn pointers(value: &Value, here: String) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, child)| (at.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, child)| pointers(child, format!("{here}/{key}")));
    below.chain([here.clone()]).collect()
}

/// Only a user runs these, so that no mutation can ask for anything that reaches the machine.
#[apply(user_only)]
fn seeded_mutations_never_panic_or_hang(b: &Bundle) {
    b.set("/linux/seccomp", crate::seccomp::denying("swapon"))
        .grant(&["CAP_KILL"])
        .set("/hostname", json!("box"));
    b.set("/linux/seccomp/syscalls/0/args", json!([{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}]));
    b.set("/process/rlimits", json!([{"type": "RLIMIT_NOFILE", "soft": 64, "hard": 64}]));
    b.set("/linux/maskedPaths", json!(["/etc/group"])).set("/linux/sysctl", json!({"kernel.msgmax": "4444"}));
    let plain = b.set("/process/args", json!(["true"])).config();
    b.runtime("run $ID").ok();
    let places = pointers(&plain, String::new());
    let odd = json!([
        null,
        true,
        -1,
        0,
        6,
        u32::MAX,
        u64::MAX,
        1e300,
        "",
        ".",
        "é",
        "a\0b",
        "x".repeat(5000),
        [],
        [null],
        [""],
        {}
    ]);
    let mut random = seeded();
    for round in 0..rounds(150) {
        let mut config = plain.clone();
        let (place, value) =
            (random.choice(&places).unwrap(), random.choice(odd.as_array().unwrap()).unwrap());
        *config.pointer_mut(place).unwrap() = value.clone();
        let mut text = config.to_string().into_bytes();
        if round % 5 == 0 {
            let at = random.usize(..text.len());
            text[at] = random.u8(..);
        }
        let run = run_with(b, text);
        let is_orderly =
            run.code == 0 || run.code == 1 && !run.stderr.is_empty() && !run.stderr.contains("panic");
        run.check(is_orderly, format_args!("a run or an error in round {round}, with {place} = {value:.40}"));
    }
    b.is_clean();
}

#[apply(root_only)]
fn a_key_matches_in_any_case_as_it_does_in_runc(b: &Bundle) {
    b.set("/process/user", json!({"UID": 12, "Gid": 34, "additionalGIDs": [7]}));
    b.unset("/root/readonly").set("/root/readOnly", json!(true)).push("/process/env", json!("uid=kept"));
    b.run("id -u; id -G; echo $uid; awk '$2 == \"/\" { print substr($4, 1, 2) }' /proc/mounts")
        .prints("12\n34 7\nkept\nro");
    b.set("/process/user/uid", json!(5)).run("echo ran").rejected("duplicate field `uid`");
}

#[apply(user_only)]
fn an_array_is_no_object_and_a_bad_limit_has_a_position(b: &Bundle) {
    let plain = b.config();
    for (pointer, value, path) in [
        ("/linux/resources/pids", json!([5]), "linux.resources.pids"),
        ("/process/rlimits", json!([["RLIMIT_NOFILE", 9, 9]]), "process.rlimits[0]"),
        ("/linux/resources/memory/limit", json!(-5), "linux.resources.memory.limit"),
    ] {
        b.edit(|config| *config = plain.clone()).set(pointer, value);
        b.run("echo ran").rejected("config.json").says(path).says("at line");
    }
}
