//! Snapshots, text, values, pictures, cookies and logs.

use aio_tests::*;
use serde_json::Value;

use crate::client::{Client, Desk, says};
use crate::site::SITE;

const ARTICLE: &str = r#"<script>wasOnline = navigator.onLine</script><h1>Title</h1><p>Some <b>bold</b>
 and <a href="/x">linked</a> text.<p hidden>unseen</p><ul><li>one<ol><li>inner</ol><li>two</ul>
<table><tr><th>A<th>B<tr><td>1<td>2|3</table><pre>let a;
  let b;</pre><iframe srcdoc="<p>framed"></iframe><div id=box style="width:120px;height:40px;background:red"></div>"#;
const MARKDOWN: &str = "# Title\n\nSome **bold** and [linked](http://localhost:8123/x) text.\n\n- one\n  1. inner\n- two\n\n\
    | A | B |\n| --- | --- |\n| 1 | 2\\|3 |\n\n```\nlet a;\n  let b;\n```\nframed";
const OUTLINE: &str = r#"- heading "Title" [level=1] [ref=e1]
- text: Some bold and
- link "linked" [ref=e2] -> /x
- text: text.
- list
  - listitem
    - text: one
    - list
      - listitem: inner
  - listitem: two
- table [ref=e3]
  - row: A | B
  - row: 1 | 2|3
- text: let a;
- text: let b;
- iframe [ref=e4]
  - text: framed"#;

/// Returns the result's text, and the size that the PNG itself has.
fn picture(client: &mut Client, arguments: Value) -> (Value, String) {
    let answer = client.request("tools/call", json!({"name": "browser_screenshot", "arguments": arguments}));
    let content = &answer["result"]["content"];
    assert_eq!(content[0]["mimeType"], "image/png", "{answer}");
    let head = &content[0]["data"].as_str().unwrap()[..32];
    (
        content[1]["text"].as_str().unwrap().parse().unwrap(),
        size_of(client, &format!("echo {head} | base64 -d")),
    )
}

fn size_of(client: &mut Client, command: &str) -> String {
    client.output(&format!("echo $({command} | od -An -j16 -N8 -tu4 --endian=big)"))
}

#[apply(user_only)]
fn a_page_is_read_as_an_outline_as_text_and_as_a_picture(w: &Desk) {
    let mut client = w.browse("");
    client.show(ARTICLE);
    assert_eq!(client.outline(), OUTLINE);
    assert_eq!(client.call("browser_content", json!({}))["content"], MARKDOWN);
    assert_eq!(
        client.call("browser_content", json!({"format": "html", "target": "h1"}))["content"],
        "<h1>Title</h1>"
    );
    assert_eq!(picture(&mut client, json!({})).1, "1280 720");
    assert_eq!(picture(&mut client, json!({"target": "#box"})).1, "120 40");
    assert_eq!(picture(&mut client, json!({"clip": {"x": 5, "y": 5, "width": 30, "height": 20}})).1, "30 20");
    client.fails(
        "browser_screenshot",
        json!({"clip": {"x": 5000, "y": 0, "width": 9, "height": 9}}),
        "outside the page",
    );

    let renamed = client.call("browser_evaluate", json!({"expression": "document.title = 'Renamed 漢'"}));
    assert_eq!(renamed["title"], "Renamed 漢");
    let values = [
        ("1 + 1", json!(2)),
        ("{a: [1, NaN], b: new Set('x')}", json!({"a": [1, "NaN"], "b": ["x"]})),
        ("const a = await Promise.resolve(3); a", json!(3)),
        ("const a = 4; return a", json!(4)),
        ("async () => document.querySelector('h1')", json!("<h1>Title</h1>")),
        ("const o = {}; o.o = o; o", json!({"o": "[circular]"})),
        ("'\\ud800'", json!("\u{fffd}")),
        ("undefined", Value::Null),
        ("window.f = () => 5", json!("() => 5")),
        ("// five\n(function () { return f() });", json!(5)),
        ("[wasOnline, navigator.onLine]", json!([true, true])),
    ];
    for (expression, value) in values {
        assert_eq!(client.value_of(expression), value, "{expression}");
    }
    client.fails(
        "browser_evaluate",
        json!({"expression": "absent.x"}),
        "ReferenceError: absent is not defined",
    );
    client.fails("browser_evaluate", json!({"expression": "Promise.reject(new Error('no'))"}), "Error: no");
    let long = client.call("browser_evaluate", json!({"expression": "Array(1e6).fill('word')"}));
    assert!(long.to_string().len() < 12_000);
    says(&long["notes"], "too long");

    let untitled = client.show(
        "<table style=display:grid><tr style=display:contents><td>cell</table><a href=/ aria-label=Buy>$5</a>
        <p id=half></p><script>half.append('\\ud800')</script>",
    );
    assert_eq!(untitled["title"], "");
    says(&client.call("browser_content", json!({}))["content"], "| cell |");
    says(&client.call("browser_content", json!({"format": "html"}))["content"], ">\u{fffd}</p>");
    says(&json!(client.outline()), "-> /: $5");

    client.show("<script>console.warn('careful', {a: 1}); fetch('/absent').then(() => absent())</script>");
    eventually("the error is logged", || {
        client.call("browser_logs", json!({})).to_string().contains("ReferenceError")
    });
    let logs = client.call("browser_logs", json!({"clear": true}));
    says(&logs["console"], r#""careful {a: 1}""#);
    let failed = json!({"method": "GET", "url": format!("{SITE}/absent"), "type": "fetch", "status": 404});
    assert!(logs["network"].as_array().unwrap().contains(&failed), "{logs}");
    assert_eq!(
        client.call("browser_logs", json!({"filter": "careful"})),
        json!({"console": [], "network": []})
    );

    client.visit("login");
    let jar = client.call("browser_cookies", json!({"cookies": [{"name": "theme", "value": "dark-blue"}]}));
    assert_eq!(
        (&jar["cookies"][0]["value"], &jar["cookies"][0]["httpOnly"]),
        (&json!("sesame-1234"), &json!(true))
    );
    let log = w.host("aio-mcp audit --json").ok().stdout.clone();
    assert!(log.contains("theme") && !log.contains("dark-blue") && !log.contains("\"sesame"), "{log}");
    assert_eq!(client.value_of("document.cookie"), "theme=dark-blue");
    client.call("browser_cookies", json!({"action": "clear", "name": "theme"}));
    assert_eq!(client.call("browser_cookies", json!({"url": SITE}))["cookies"].as_array().unwrap().len(), 1);

    let rows = String::from_iter((0..10_000).map(|row| format!("<tr><td>row{row};<td>{}", row * 7)));
    assert_eq!(client.show(&format!("<title>Rows</title><table>{rows}</table>"))["title"], "Rows");
    for (tool, field) in [("browser_snapshot", "snapshot"), ("browser_content", "content")] {
        let (mut whole, mut cursor) = (String::new(), json!(0));
        while !cursor.is_null() {
            let mut page = client.call(tool, json!({"cursor": cursor}));
            assert!(page.to_string().len() < 11_000);
            whole += page[field].as_str().unwrap();
            cursor = page["next_cursor"].take();
        }
        assert!(whole.matches(';').count() == 10_000 && whole.contains("row9999; | 69993"));
    }
    let (result, size) = picture(&mut client, json!({"full_page": true, "path": "shots/all.png"}));
    assert_eq!((size, size_of(&mut client, "cat shots/all.png")), ("320 2000".into(), "1280 8000".into()));
    says(&result["notes"], "clip for the rest");
    w.host("test ! -e shots").ok();
}
