//! What the fields of an OCI `linux.seccomp` object mean.

use super::*;

fn compiled(json: &str) -> Compiled {
    compile_oci(json, None).unwrap().0.unwrap()
}

fn refusal(json: &str) -> String {
    compile_oci(json, None).unwrap_err().to_string()
}

/// An object that allows by default, with these further properties.
fn allowing(properties: &str) -> String {
    format!(r#"{{"defaultAction": "SCMP_ACT_ALLOW", {properties}}}"#)
}

#[test]
fn an_empty_object_has_no_filter() {
    for json in
        ["{}", r#"{"defaultAction": "", "syscalls": null}"#, r#"{"defaultAction": null, "syscalls": []}"#]
    {
        assert_eq!(compile_oci(json, None).unwrap().0, None, "{json}");
    }
    let rules = r#"{"syscalls": [{"names": ["read"], "action": "SCMP_ACT_LOG"}]}"#;
    assert!(refusal(rules).contains("no defaultAction"));
}

#[test]
fn unknown_properties_are_ignored_and_unknown_words_are_not() {
    let rule =
        r#""x": 1, "syscalls": [{"names": ["read"], "action": "SCMP_ACT_ERRNO", "args": null, "y": {}}]"#;
    assert_eq!(call(&compiled(&allowing(rule)).program, "read", &[]), errno(libc::EPERM));
    for (json, path) in [
        (r#"{"defaultAction": "WRONG"}"#, "defaultAction"),
        (r#"{"architectures": ["SCMP_ARCH_X86", "WRONG"]}"#, "architectures[1]"),
        (r#"{"flags": ["WRONG"]}"#, "flags[0]"),
        (r#"{"syscalls": [{"action": "WRONG"}]}"#, "syscalls[0].action"),
        (r#"{"syscalls": [{"args": [{"op": "WRONG"}]}]}"#, "syscalls[0].args[0].op"),
    ] {
        let mut parser = serde_json::Deserializer::from_str(json);
        let error = serde_path_to_error::deserialize::<_, Oci>(&mut parser).unwrap_err();
        assert_eq!((&*error.path().to_string(), error.inner().line()), (path, 1));
        assert!(error.to_string().contains("WRONG"), "{error}");
    }
}

#[test]
fn two_conditions_on_one_argument_make_each_condition_enough() {
    let program = |indexes: &[u32]| {
        let condition =
            |(index, value)| format!(r#"{{"index": {index}, "value": {value}, "op": "SCMP_CMP_EQ"}}"#);
        let conditions = indexes.iter().zip(1..).map(condition).collect::<Vec<_>>().join(",");
        let rule = format!(
            r#""syscalls": [{{"names": ["kill"], "action": "SCMP_ACT_ERRNO", "args": [{conditions}]}}]"#
        );
        compiled(&allowing(&rule)).program
    };
    let denied = |program: Vec<u8>| {
        [[1, 2], [1, 0], [0, 2], [3, 0], [0, 0]].map(|pair| call(&program, "kill", &pair) != ALLOW)
    };
    assert_eq!(denied(program(&[0, 1])), [true, false, false, false, false]);
    assert_eq!(denied(program(&[0, 1, 0])), [true, true, true, true, false]);
}

#[test]
fn flags_default_to_allowing_speculation_and_wait_only_for_a_listener() {
    let all = format!(r#""flags": {:?}"#, Support::detect().known_flags);
    let notify =
        r#""listenerPath": "/agent", "syscalls": [{"names": ["mkdirat"], "action": "SCMP_ACT_NOTIFY"}]"#;
    let found = [r#""flags": null"#, r#""flags": []"#, &all, &format!("{all}, {notify}"), notify]
        .map(|properties| compiled(&allowing(properties)))
        .map(|filter| (filter.flags, filter.notifies));
    assert_eq!(found, [(4, false), (0, false), (6, false), (38, true), (4, true)]);
    assert_eq!(call(&compiled(&allowing(notify)).program, "mkdirat", &[]), SECCOMP_RET_USER_NOTIF);
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let rule = |rest| allowing(&format!(r#""syscalls": [{{"names": ["read"], "action": {rest}}}]"#));
    for (json, reason) in [
        (rule(r#""SCMP_ACT_NOTIFY""#), "no listenerPath"),
        (allowing(r#""listenerMetadata": "x""#), "no listenerPath"),
        (r#"{"defaultAction": "SCMP_ACT_NOTIFY", "listenerPath": "/a"}"#.into(), "defaultAction"),
        (rule(r#""SCMP_ACT_ERRNO", "errnoRet": 5000"#), "syscalls[0].errnoRet"),
        (rule(r#""SCMP_ACT_ERRNO", "args": [{"index": 6, "op": "SCMP_CMP_EQ"}]"#), "index 6"),
    ] {
        assert!(refusal(&json).contains(reason), "{}", refusal(&json));
    }
}

#[test]
fn a_misspelt_denial_and_an_errno_without_effect_are_warnings() {
    let rules = r#""defaultErrnoRet": 1, "syscalls": [{"names": ["raed", "chown32", "mseal"], "action": "SCMP_ACT_KILL"},
        {"names": ["wirte"], "action": "SCMP_ACT_ALLOW"}]"#;
    let warnings = compile_oci(&allowing(rules), None).unwrap().1;
    assert!(
        matches!(&warnings[..], [errno, name] if errno.contains("defaultErrnoRet") && name.contains("raed")),
        "{warnings:?}"
    );
}

#[test]
fn every_listed_abi_gets_rules_for_calls_beyond_libseccomp_and_enosys_beyond_those() {
    let json = format!(
        r#"{{"defaultAction": "SCMP_ACT_ERRNO", "architectures": {:?},
        "syscalls": [{{"names": ["readv", "mseal"], "action": "SCMP_ACT_ALLOW"}}]}}"#,
        Support::detect().architectures
    );
    let program = compiled(&json).program;
    for arch in names::compatible_abis().into_iter().chain([libseccomp::ScmpArch::native()]) {
        let abi = names::Abi::new(arch).unwrap();
        let found = [461, 462, 463, 9999].map(|number| run(&program, abi.audit, abi.base + number, [0; 6]));
        assert_eq!(found, [errno(libc::EPERM), ALLOW, errno(libc::ENOSYS), errno(libc::ENOSYS)], "{arch:?}");
    }
}
