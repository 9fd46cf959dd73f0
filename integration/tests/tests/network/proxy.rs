//! The host's upstream proxy.

use aio_tests::*;

use crate::lab::Lab;

const LOGIN: &str = "agent:s3cret%2Fword";
/// The login, in Base64.
const TOKEN: &str = "YWdlbnQ6czNjcmV0L3dvcmQ";

#[apply(both_with_admin)]
fn connections_go_through_the_proxy_and_its_password_stays_out(w: &World) {
    let lab = Lab::new(w);
    lab.set_env("https_proxy", &format!("http://{LOGIN}@inner.test:3128"));
    let script =
        "curl -4sS https://web.test; client.py upload nowhere.example; curl -s https://other.test || env";
    let (outcome, log) = lab.logged("--allow web.test --allow nowhere.example:9", script);
    outcome.ok().shows("secure\nTrue\n").never_mentions("s3cret").says("denied other.test");
    assert_eq!(
        (lab.saw("proxy CONNECT web.test:443"), lab.saw("other.test"), lab.saw("query web")),
        (1, 0, 0)
    );
    assert!(log.iter().any(|line| line["proxied"] == true && line["address"] == "10.9.0.1:3128"), "{log:?}");
    assert!(["s3cret", TOKEN].iter().all(|secret| !format!("{log:?}").contains(secret)));

    lab.inside("--allow web.test", "client.py split_hello web.test other.test").prints("reset");
    lab.set_env("no_proxy", "example.com,.test");
    let before = lab.saw("proxy");
    lab.inside("--allow web.test", "curl -sS https://web.test").prints("secure");
    assert_eq!(lab.saw("proxy"), before);
}

#[apply(both_with_admin)]
fn plain_http_is_forwarded_where_the_proxy_opens_no_tunnel(w: &World) {
    let lab = Lab::new(w);
    lab.set_env("http_proxy", &format!("{LOGIN}@192.0.2.1:3128"));
    let outcome = lab.inside("--allow web.test", "curl -sS -H 'Host: other.test' web.test/page");
    outcome.ok().shows("GET http://web.test/page HTTP/1.1").shows("Basic ***").never_mentions(TOKEN);
    lab.blocks(
        "--allow web.test",
        &["curl -sS -x web.test:80 other.test", "curl -sS -x web.test:80 https://other.test"],
    );
    assert_eq!(lab.saw("other.test"), 0);
}

#[apply(both_with_admin)]
fn a_socks_proxy_gets_the_name(w: &World) {
    let lab = Lab::new(w);
    lab.set_env("ALL_PROXY", &format!("socks5h://{LOGIN}@[2001:db8::1]"));
    lab.inside("--allow web.test", "curl -4sS web.test https://web.test").prints("far\nsecure");
    assert_eq!(lab.saw("socks web.test:"), 2);
}

#[apply(both_with_admin)]
fn a_proxy_that_fails_is_named_and_not_bypassed(w: &World) {
    let lab = Lab::new(w);
    for (proxy, cause) in [
        ("http://agent:wr0ng@192.0.2.1:3128", "status 407"),
        ("socks5://agent:wr0ng@192.0.2.1", "other credentials"),
        ("http://agent:wr0ng@192.0.2.1:8", "Connection refused"),
        ("https://agent:wr0ng@192.0.2.1", "cannot use the proxy in $https_proxy"),
    ] {
        lab.set_env("https_proxy", proxy);
        lab.inside("--allow web.test", "curl -sS https://web.test")
            .fails()
            .says(cause)
            .never_mentions("wr0ng");
    }
    assert_eq!(lab.saw("port 443"), 0);
}
