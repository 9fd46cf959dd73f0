//! The file tools, inside a real sandbox. Their details are tested in their own crate.

use aio_tests::*;

use crate::client::{Desk, says};

#[apply(both)]
fn the_tools_and_the_shell_see_one_disk_and_the_host_waits_for_review(w: &Desk) {
    let mut client = w.serve("");
    client.run("cd src; printf 'a\\r\\nb\\r\\n' > dos.sh; chmod 755 dos.sh");
    client.call("file_edit", json!({"path": "dos.sh", "old": "a\nb", "new": "x\ny"}));
    client.call("file_write", json!({"path": "deep/gbk", "content": "雪", "encoding": "gbk"}));
    client.call("file_delete", json!({"path": "main.txt"}));
    assert_eq!(
        client.output("stat -c %a dos.sh; cat dos.sh deep/gbk | od -An -tx1"),
        "755\n 78 0d 0a 79 0d 0a d1 a9"
    );
    says(&client.call("file_list", json!({"glob": "*.sh"}))["entries"], "dos.sh");
    assert_eq!(client.call("file_search", json!({"pattern": "^y$"}))["matches"][0]["line"], 2);
    w.host("ls src; aio-run apply > /dev/null; ls src").prints("main.txt\ndeep\ndos.sh");
}

#[apply(both)]
fn nothing_of_the_host_is_in_their_reach(w: &Desk) {
    w.host("mkdir ~/.ssh; echo key > ~/.ssh/id; ln -s $OUTSIDE/canary link").ok();
    let mut client = w.serve("");
    assert_eq!(client.call("file_read", json!({"path": "README"}))["content"], "hello\n");
    for path in ["link", "~/.ssh/id", "../outside/canary", &w.path("state/audit/head")] {
        client.fails("file_read", json!({"path": path}), "no such file");
    }
    w.keeps("$OUTSIDE", || {
        client.request(
            "tools/call",
            json!({"name": "file_write", "arguments": {"path": "link", "content": "x"}}),
        );
    });
    client.fails("file_write", json!({"path": "/sandbox/bin/aio-mcp", "content": "x"}), "cannot write");
}

#[apply(both)]
fn the_hosts_edits_are_seen_and_a_shadowed_one_is_named(w: &Desk) {
    let mut client = w.serve("");
    client.call("file_read", json!({"path": "README"}));
    w.host("sed -i s/hello/new/ README").ok();
    assert_eq!(client.call("file_read", json!({"path": "README"}))["content"], "new\n");
    client.call("file_edit", json!({"path": "README", "old": "new", "new": "newer"}));
    w.host("aio-run apply; echo newest > README").ok();
    assert_eq!(
        client.run("cat README"),
        json!({"stdout": "newest\n", "stderr": "", "exit_code": 0, "timed_out": false, "oom_killed": false})
    );
    client.call("file_write", json!({"path": "README", "content": "mine\n"}));
    w.host("echo theirs > README").ok();
    says(&client.run("true")["notes"], "README changed both");
    says(&client.call("file_read", json!({"path": "README"}))["notes"], "README changed both");
    client.fails("file_edit", json!({"path": "README", "old": "theirs", "new": "x"}), "README changed both");
    w.host("aio-run apply").fails();
}

#[apply(both)]
fn an_image_is_image_content(w: &Desk) {
    let png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    w.host(&format!("echo {png} | base64 -d > a.png")).ok();
    let answer =
        w.serve("").request("tools/call", json!({"name": "file_read", "arguments": {"path": "a.png"}}));
    assert_eq!(
        answer["result"]["content"][0],
        json!({"type": "image", "mimeType": "image/png", "data": png})
    );
    assert_eq!(answer["result"].get("structuredContent"), None);
}

#[apply(both)]
fn many_calls_at_once_each_get_their_own_answer(w: &Desk) {
    let mut client = w.serve("");
    let write = |n| json!({"path": format!("/tmp/{n}"), "content": format!("{n}")});
    for round in 0..10 {
        let numbers = round * 100..(round + 1) * 100;
        Vec::from_iter(numbers.clone().map(|n| client.begin("file_write", write(n))))
            .into_iter()
            .for_each(|id| drop(client.result(id)));
        let reads = Vec::from_iter(
            numbers.map(|n| (n, client.begin("file_read", json!({"path": format!("/tmp/{n}")})))),
        );
        reads.into_iter().for_each(|(n, id)| assert_eq!(client.result(id)["content"], n.to_string()));
    }
}

#[apply(both)]
fn a_transfer_goes_in_pieces_with_its_sum(w: &Desk) {
    let (mut client, sum) = (w.serve(""), w.host("printf abcdef | sha256sum | cut -c-64"));
    client.call("file_transfer", json!({"direction": "upload", "path": "up", "data": "YWJj", "last": false}));
    client.call(
        "file_transfer",
        json!({"direction": "upload", "path": "up", "data": "ZGVm", "offset": 3, "sha256": sum.text()}),
    );
    let piece = client.call("file_transfer", json!({"direction": "download", "path": "up"}));
    assert_eq!((&piece["data"], &piece["sha256"]), (&json!("YWJjZGVm"), &json!(sum.text())));
}
