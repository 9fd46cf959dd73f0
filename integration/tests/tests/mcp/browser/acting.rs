//! Navigation, input, frames, tabs and dialogs.

use aio_tests::*;

use super::ref_of;
use crate::client::{Desk, says};
use crate::site::{PORT, SITE};

const FORM: &str = r#"<title>Form</title>
<form action=done.html><input name=firstChild type=hidden><input name=getAttribute type=hidden>
<label>Name <input name=name value=old></label> <input type=password name=word aria-label=Word>
<label><input type=checkbox name=agree style="display:none"> Agree</label> <input type=date name=day>
<select name=size><option value=s>Small<option value=l>Large</select>
<select name=many multiple><option>a<option>b<option>c</select>
<div style="height:3000px"></div><button>Send</button></form>
<div id=notes contenteditable>draft</div> <input type=file id=file hidden>
<button id=pick onclick="file.click()">Pick</button> <p id=tip onmouseover="this.textContent='over'">tip</p>
<script>
seen = [];
for (const type of ['click', 'input', 'keydown']) addEventListener(type, event => seen.push(type + event.isTrusted));
Element.prototype.getClientRects = Document.prototype.querySelectorAll = () => { throw 'forged' };
</script>"#;

#[apply(both)]
fn a_form_is_filled_and_sent(w: &Desk) {
    let mut client = w.browse("");
    client.put("done.html", "<title>Done</title>");
    let page = client.show(FORM);
    assert_eq!((&page["title"], &page["status"]), (&json!("Form"), &json!(200)));
    let outline = client.outline();
    let name = ref_of(&outline, "textbox \"Name\"");
    assert_eq!(client.call("browser_fill", json!({"target": name, "value": "Zoë 漢"}))["holds"], "Zoë 漢");
    client
        .call("browser_press", json!({"target": format!("[ref={name}]"), "text": "!x", "key": "Backspace"}));
    assert_eq!(client.value_of("seen.slice(0, 2)"), json!(["inputtrue", "keydowntrue"]));
    for (field, value) in [("word", "hunter-22"), ("agree", "true"), ("day", "2020-02-03"), ("size", "Large")]
    {
        client.call("browser_fill", json!({"target": format!("[name={field}]"), "value": value}));
    }
    client.call("browser_select", json!({"target": "//select[@multiple]", "values": ["a", "c"]}));
    client.fails("browser_fill", json!({"target": "[name=day]", "value": "May"}), "does not take that value");
    assert_eq!(client.call("browser_fill", json!({"target": "#notes", "value": "final"}))["holds"], "final");
    client.call("browser_hover", json!({"target": "#tip"}));
    assert_eq!(client.value_of("tip.textContent"), "over");
    let again = client.outline();
    assert_eq!(ref_of(&again, "Zoë 漢!"), name);
    assert!(!again.contains("hunter"), "{again}");

    client.output("cd src");
    client.call("browser_upload", json!({"target": "#file", "paths": ["main.txt"]}));
    assert_eq!(
        client.value_of("file.files[0].text().then(text => text.trim())"),
        client.output("cat main.txt")
    );
    client.call("browser_upload", json!({"target": "#pick", "path": "../README"}));
    assert_eq!(client.value_of("file.files[0].name"), "README");
    client.fails("browser_upload", json!({"target": "#file", "paths": ["absent"]}), "cannot read");
    client.value_of("document.querySelector('[name=word]').required = true; document.querySelector('[name=word]').value = ''");
    says(&client.call("browser_click", json!({"target": "text=Send"}))["notes"], "The form is not valid");
    says(&client.outline().into(), "[required] [invalid]");
    client.call("browser_fill", json!({"target": "[name=word]", "value": "hunter-22"}));
    client.fails("browser_click", json!({"target": "Send", "timeout": 2}), "text=WORDS");
    let log = w.host("aio-mcp audit --json").ok().stdout.clone();
    assert!(log.contains("2020-02-03") && !log.contains("hunter"), "{log}");

    let sent = client.click_on("text=Send");
    assert_eq!((&sent["title"], &sent["navigated"]), (&json!("Done"), &json!(true)));
    says(
        &sent["url"],
        "name=Zo%C3%AB+%E6%BC%A2%21&word=hunter-22&agree=on&day=2020-02-03&size=l&many=a&many=c",
    );
    client.outline();
    client.fails("browser_click", json!({"target": name}), "stale");
    let calls = w.records("--event call");
    let click = calls.iter().rfind(|call| call["arguments"]["target"] == "text=Send").unwrap();
    let is_load =
        |event: &&serde_json::Value| event["kind"] == "page.load" && event["data"]["title"] == "Done";
    assert_eq!(w.records("--event event").iter().find(is_load).unwrap()["request_id"], click["request_id"]);
}

#[apply(user_only)]
fn actions_wait_and_reach_into_frames_tabs_and_dialogs(w: &Desk) {
    let mut client = w.browse("");
    client.show(
        r#"<style>@keyframes go { to { margin-left: 900px } }</style>
        <button id=off disabled>Off</button> <button id=unseen hidden>Unseen</button> <input id=fixed readonly>
        <p style="position:relative"><button id=under>Under</button><b id=veil style="position:absolute;inset:0"></b>
        <p><button id=moving style="animation:go 9s linear infinite">Moving</button>"#,
    );
    let lacks = [
        ("#off", "not enabled"),
        ("#unseen", "not visible"),
        ("#under", "covered by <b id=\"veil\">"),
        ("#moving", "not stable"),
        ("#absent", "no element matches"),
        ("#fixed", "read-only"),
    ];
    for (target, lack) in lacks {
        // On a busy machine, the time may run out before the first look.
        eventually(lack, || {
            let id = match target {
                "#fixed" => {
                    client.begin("browser_fill", json!({"target": target, "value": "x", "timeout": 0.2}))
                }
                _ => client.begin("browser_click", json!({"target": target, "timeout": 0.2})),
            };
            client.receive(|message| message["id"] == id)["result"]["content"][0]["text"]
                .as_str()
                .unwrap()
                .contains(lack)
        });
    }
    client.fails("browser_click", json!({"target": "button"}), "ambiguous, as 4 elements match");
    client.fails("browser_click", json!({"target": "a:::b"}), "not a CSS selector");
    client
        .value_of("off.onclick = () => document.title = 'late'; setTimeout(() => off.disabled = false, 200)");
    assert_eq!(client.click_on("#off")["title"], "late");
    client
        .show("<input type=checkbox id=far style='position:absolute;left:-999px'><label for=far>Far</label>");
    assert_eq!(client.call("browser_fill", json!({"target": "#far", "value": true}))["holds"], "true");

    client.put(
        "inner.html",
        "<div style=height:900px></div><input id=deep><button onclick='this.append(deep.value)'>In</button>",
    );
    client.show(&format!(
        r#"<div id=host></div><div style=height:2000px></div>
        <iframe src="http://127.0.0.1:{PORT}/inner.html" style="border:9px solid;padding:20px;margin-left:200px"></iframe>
        <iframe sandbox srcdoc="<input type=checkbox id=inert>"></iframe>
        <script>host.attachShadow({{mode: 'open'}}).innerHTML = '<button id=shade onclick="this.append(1)">Shade</button>'</script>"#
    ));
    client.call("browser_fill", json!({"target": "#deep", "value": "side"}));
    let inner = ref_of(&client.outline(), "button \"In\"");
    for target in [&inner, "#shade", "#inert"] {
        client.click_on(target);
    }
    let outline = client.outline();
    assert!(
        ["\n  - button \"Inside\"", "Shade1", "[checked]"].iter().all(|text| outline.contains(text)),
        "{outline}"
    );
    let host = client.call(
        "browser_evaluate",
        json!({"target": inner, "expression": "node => location.hostname + node.tagName"}),
    );
    assert_eq!(host["value"], "127.0.0.1BUTTON");

    client.put("next.html", "<title>Next</title><button onclick='window.close()'>Close</button>");
    client.show(
        r#"<title>First</title><a href=next.html target=_blank>Open</a> <button id=say onclick="alert('hello')">Say</button>
        <button id=ask onclick="document.title = prompt('who?')">Ask</button>"#,
    );
    assert_eq!(client.click_on("#say")["closed_dialogs"], json!([{"type": "alert", "message": "hello"}]));
    assert_eq!(client.click_on("#ask")["dialog"]["message"], "who?");
    assert_eq!(client.call("browser_snapshot", json!({}))["dialog"]["type"], "prompt");
    assert_eq!(client.call("browser_dialog", json!({"text": "me"}))["title"], "me");
    client.fails("browser_dialog", json!({}), "no dialog is open");
    let opened = client.click_on("a")["new_tabs"][0].take();
    assert_eq!(opened["title"], "Next");
    client.call("browser_tabs", json!({"action": "select", "tab": opened["tab"]}));
    assert_eq!(client.click_on("button")["title"], "me");
    let tabs = client.call("browser_tabs", json!({"url": format!("localhost:{PORT}/next.html")}));
    assert_eq!(
        tabs["tabs"][1],
        json!({"tab": 3, "url": format!("{SITE}/next.html"), "title": "Next", "current": true})
    );
    assert_eq!(client.call("browser_tabs", json!({"action": "close"}))["tabs"].as_array().unwrap().len(), 1);
    client.fails("browser_tabs", json!({"tab": 3}), "there is no tab 3");

    client.value_of("onbeforeunload = event => event.preventDefault()");
    assert_eq!(client.visit("to?/next.html")["title"], "Next");
    assert_eq!(client.visit("next.html#part")["url"], format!("{SITE}/next.html#part"));
    for (action, title) in [("back", "Next"), ("back", "First"), ("reload", "First"), ("forward", "Next")] {
        assert_eq!(client.call("browser_navigate", json!({"action": action}))["title"], title);
    }
    assert_eq!(client.visit("absent")["status"], 404);
    client.put(
        "late.html",
        "<body onload=\"setTimeout(() => document.body.innerHTML = '<p id=late>here', 200)\">",
    );
    for wait in [json!({"wait_for": "#late"}), json!({"wait_until": "networkidle"})] {
        let mut arguments = wait;
        arguments["url"] = format!("{SITE}/late.html").into();
        client.call("browser_navigate", arguments);
        assert_eq!(client.value_of("late.textContent"), "here");
    }
}
