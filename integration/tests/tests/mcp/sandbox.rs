//! The tools that concern the whole sandbox.

use aio_tests::*;

use crate::client::{Desk, says};

#[apply(both)]
fn the_context_has_the_shared_state(w: &Desk) {
    let mut client = w.serve("-- --allow a.test -p 0:8000 --pids 100");
    let job =
        client.call("shell_execute", json!({"command": "python3 -um http.server 8000", "background": true}));
    client.awaits(&job, "Serving");
    client.run("echo x > new; cd src");
    let context = client.call("sandbox_context", json!({}));
    assert_eq!(context["cwd"], w.path("project/src"));
    assert_eq!((&context["jobs"][0]["job"], &context["jobs"][0]["running"]), (&job["job"], &json!(true)));
    assert_eq!(
        (&context["ports"]["listening"], &context["limits"]["processes"]),
        (&json!([8000]), &json!(100))
    );
    assert_eq!(
        (&context["network"]["allow"], &context["pending_changes"]["files"]),
        (&json!(["a.test"]), &json!(1))
    );
    says(&context["policy"], "default");
    let published = context["ports"]["published"][0].as_str().unwrap().strip_suffix("->8000").unwrap();
    w.host(&format!("curl -sS {published}/new")).prints("x");
}

#[apply(both)]
fn changes_are_listed_and_paged(w: &Desk) {
    let mut client = w.serve("");
    client.run("rm README; seq 5000 > src/long; touch $'odd\\xff'; cd src");
    let list = client.call("sandbox_changes", json!({}));
    assert_eq!(
        (&list["total"], &list["changes"][0]),
        (&json!(3), &json!({"path": "README", "status": "deleted"}))
    );
    let (mut patch, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = client.call("sandbox_changes", json!({"path": "long", "patch": true, "offset": offset}));
        patch += page["patch"].as_str().unwrap();
        offset = page["next_offset"].clone();
    }
    assert!(patch == w.host("aio-run diff --path src/long").stdout);
    client.fails("sandbox_changes", json!({"path": "~/long"}), "outside the project");
    client.fails("sandbox_changes", json!({"path": "/etc"}), "outside the project");
}

#[apply(both)]
fn a_checkpoint_is_restored(w: &Desk) {
    let mut client = w.serve("");
    client.run("echo one | tee ~/file > file");
    client.call("sandbox_checkpoint", json!({"tag": "good"}));
    client.run("rm file ~/file README");
    client.fails("sandbox_checkpoint", json!({"tag": "--json"}), "--json");
    client.fails("sandbox_restore", json!({"tag": "bad"}), "good");
    says(&client.call("sandbox_restore", json!({"tag": "good"}))["notes"], "restarted");
    let result = client.run("cat file ~/file README");
    assert_eq!((&result["stdout"], result.get("notes")), (&json!("one\none\nhello\n"), None));
}

#[apply(both)]
fn a_package_is_installed(w: &Desk) {
    w.write("../greet/bin/greet", "#!/bin/sh\necho greetings\n");
    w.host("chmod +x ../greet/bin/greet; aio-pkg build --from dir ../greet").ok();
    let mut client = w.serve("");
    client.call("package_install", json!({"names": ["greet"]}));
    assert_eq!(client.output("greet"), "greetings");
    client.fails("package_install", json!({"names": ["absent"]}), "absent");
    let answer = client
        .request("tools/call", json!({"name": "package_install", "arguments": {"names": ["a'; id; '"]}}));
    assert_eq!(answer["error"]["code"], -32602);
}
