//! The browser's addresses.

use aio_rules::complete_url;
use serde_json::json;

use crate::{built_in, call, judged, load};

#[test]
fn a_file_is_refused_in_every_spelling_until_the_user_allows_it() {
    let spellings = [
        "file:///etc/passwd",
        "FiLe:/etc",
        "file:etc",
        " \u{1}file:///etc",
        "fi\tl\ne:///etc",
        "file://localhost/etc",
        "view-source:file:///etc",
        "VIEW-SOURCE: view-source:/etc",
        "filesystem:file:///a",
        "blob:file:///a",
        "view-source:file:80/../etc",
        "/etc",
        "///etc",
        "\\etc",
        "devtools://devtools/bundled/inspector.html",
    ];
    let (allowing, denying) =
        (load("p.toml", "browser.file_urls = true"), load("p.toml", "default = 'deny'"));
    let (allowing, denying) = (allowing.unwrap(), denying.unwrap());
    for url in spellings {
        for policy in [&built_in("default"), &built_in("guarded"), &denying] {
            let verdict = call(policy, "browser_download", json!({"url": url}));
            assert_eq!(verdict.rule, "browser.file_urls", "{url}");
        }
        assert!(call(&allowing, "browser_navigate", json!({"url": url})).allowed, "{url}");
    }
    assert!(call(&built_in("default"), "browser_navigate", json!({"url": "a.test/?file:///etc"})).allowed);
}

#[test]
fn a_rule_sees_the_address_with_its_scheme() {
    let completed = [
        ("example.test/a:b", "https://example.test/a:b"),
        ("//example.test", "https://example.test"),
        ("example.test:8080/a", "http://example.test:8080/a"),
        ("localhost:3000", "http://localhost:3000"),
        ("127.0.0.1", "http://127.0.0.1"),
        ("[::1]:80", "http://[::1]:80"),
        ("file:80/../etc/passwd", "http://file:80/../etc/passwd"),
        ("About:blank", "about:blank"),
    ];
    completed.into_iter().for_each(|(typed, url)| assert_eq!(complete_url(typed), url));
    let rule = "[[rules]]\naction = 'deny'\ntool = 'browser_nav*'\nwhen.url.not.glob = 'http://localhost:*'";
    let policy = load("p.toml", rule).unwrap();
    assert!(policy.has_url_rules() && !built_in("default").has_url_rules());
    assert!(call(&policy, "browser_navigate", json!({"url": "localhost:3000"})).allowed);
    assert!(!call(&policy, "browser_navigate", json!({"url": "example.test"})).allowed);
}

#[test]
fn allow_rules_confine_the_work_that_amounts_to_their_tool() {
    let rules = "default = 'deny'
        rules = [
            {action = 'allow', tool = 'browser_navigate', when = {url.glob = 'http://a.test/*', timeout.below = 9}},
            {action = 'allow', tool = 'browser_navigate', when.action.equals = 'back'},
            {action = 'allow', tool = 'file_read', when.path.glob = './src'},
        ]";
    let policy = load("p.toml", rules).unwrap();
    assert!(policy.has_url_rules());
    let cases = [
        ("browser_navigate", json!({"url": "http://a.test/b"}), None),
        ("browser_navigate", json!({"url": "about:blank"}), None),
        ("browser_navigate", json!({"url": "http://b.test/"}), Some("default")),
        ("file_read", json!({"path": "src/a"}), None),
        ("file_read", json!({"path": ".env"}), Some("default")),
        ("file_write", json!({"path": ".env"}), None),
        ("shell_execute", json!({"command": "ls"}), None),
        ("shell_execute", json!({"command": "git push"}), Some("git.remote_write")),
    ];
    for (tool, arguments, refusal) in cases {
        let verdict = judged(tool, arguments.clone(), |work| policy.judge_work(work));
        assert_eq!((!verdict.allowed).then_some(&*verdict.rule), refusal, "{tool} {arguments}");
    }
}
