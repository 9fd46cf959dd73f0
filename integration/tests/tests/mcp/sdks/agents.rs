//! The agent loops in `docs/examples`, with the test in the model's place.

use aio_tests::*;
use serde_json::Value;

use super::{PICTURE, command_for, lend_sdks};
use crate::client::{Desk, says};

#[apply(user_only)]
fn the_python_agent_does_what_the_model_says(w: &Desk) {
    converse(w, "docs/examples/agent.py");
}

#[apply(user_only)]
fn the_typescript_agent_does_what_the_model_says(w: &Desk) {
    converse(w, "docs/examples/agent.ts");
}

fn converse(w: &Desk, script: &str) {
    lend_sdks(w);
    let Some(command) = command_for(w, script) else { return };
    let mut model = w.start_host(&command_for(w, "integration/tests/sdks/model.py").unwrap());
    w.set_env("ANTHROPIC_BASE_URL", &model.line());
    w.set_env("ANTHROPIC_API_KEY", "made-up-key");
    w.set_env("ANTHROPIC_MODEL", "made-up-model");
    let mut agent = w.start_host(&format!("exec {command} 'Draw a dot'"));

    let first = request(&mut model);
    assert_eq!(first["messages"], json!([{"role": "user", "content": "Draw a dot"}]));
    says(&first["system"], "inside a sandbox");
    let shell = first["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "shell_execute");
    assert_eq!(shell.unwrap()["input_schema"]["required"], json!(["command"]));

    let draw = format!("echo {PICTURE} | base64 -d > dot.png; echo \"key=[$ANTHROPIC_API_KEY]\"");
    let calls = json!([
        {"type": "tool_use", "id": "draw", "name": "shell_execute", "input": {"command": draw}},
        {"type": "tool_use", "id": "look", "name": "file_read", "input": {"path": "dot.png"}},
        {"type": "tool_use", "id": "fail", "name": "file_read", "input": {"path": "absent"}},
        {"type": "tool_use", "id": "slip", "name": "file_read", "input": {"pth": "dot.png"}},
    ]);
    reply(&mut model, "tool_use", &calls);
    let messages = request(&mut model)["messages"].take();
    assert_eq!(messages[1], json!({"role": "assistant", "content": calls}));
    let results = &messages[2]["content"];
    let expected = [
        ("draw", false, "key=[]"),
        ("look", false, PICTURE),
        ("fail", true, "absent"),
        ("slip", true, "pth"),
    ];
    for (at, (id, is_error, text)) in expected.into_iter().enumerate() {
        assert_eq!((&results[at]["tool_use_id"], results[at]["is_error"] == true), (&json!(id), is_error));
        says(&results[at]["content"], text);
    }
    assert_eq!(
        results[1]["content"][0],
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}})
    );

    reply(&mut model, "end_turn", &json!([{"type": "text", "text": "It is drawn."}]));
    agent.finish().ok().shows("It is drawn.").quietly();
    w.host("test ! -e dot.png; aio-run apply >&2; base64 -w0 dot.png").prints(PICTURE);
}

fn request(model: &mut Job) -> Value {
    let mut request: Value = model.line().parse().unwrap();
    assert_eq!([&request["path"], &request["body"]["model"]], ["/v1/messages", "made-up-model"]);
    request["body"].take()
}

fn reply(model: &mut Job, stop_reason: &str, content: &Value) {
    let message = json!({
        "id": "reply", "type": "message", "role": "assistant", "model": "made-up-model", "content": content,
        "stop_reason": stop_reason, "usage": {"input_tokens": 1, "output_tokens": 1},
    });
    model.send(format!("{message}\n"));
}
