//! Credentials: where they come from, and where they may go.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use aio_tests::*;
use serde_json::Value;

use crate::fixtures::*;
use crate::mock::{Mock, Reply};

const PASSWORD: &str = "s3:cret";
/// `tess:s3:cret`
const AUTH: &str = "dGVzczpzMzpjcmV0";
const BASIC: &str = "Basic dGVzczpzMzpjcmV0";
const PULL: &str = "aio-image pull -q $REGISTRY/app:v1";

fn configure(w: &World, config: Value) {
    w.set_env("DOCKER_CONFIG", &w.path("docker"));
    w.write("$DOCKER_CONFIG/config.json", format!("\u{feff}{config:#} \r\n"));
}

fn log_in(w: &World, registry: &str) {
    configure(w, json!({"auths": {registry: {"auth": AUTH}}}));
}

fn with_password(w: &World) -> Registry {
    w.host(&format!("htpasswd -Bbc -C 4 $SCRATCH/htpasswd tess {PASSWORD}")).ok();
    sample(w);
    let registry =
        Registry::configured(w, json!({"auth": {"htpasswd": {"realm": "test", "path": w.path("htpasswd")}}}));
    w.host("aio-image import $SCRATCH/sample $REGISTRY/app:v1").ok();
    registry
}

fn challenge(realm: &str) -> Reply {
    Reply::new(401, "")
        .with("www-authenticate", format!(r#"Bearer realm="http://{realm}/token",service="mock""#))
}

#[apply(both)]
fn a_password_comes_from_dockers_config(w: &World) {
    let registry = with_password(w);
    w.host("aio-image push -q $REGISTRY/app:v1").refused(1, "denied access").says("docker login");
    configure(w, json!({"auths": {&registry.address: {"username": "tess", "password": "mistaken"}}}));
    w.host(PULL).refused(1, "401").says("config.json").never_mentions("mistaken");
    log_in(w, "127.0.0.1");
    w.host(PULL).refused(1, "has no credentials for it");
    configure(w, json!({"auths": PASSWORD}));
    w.host(PULL).refused(1, "config.json: it is not valid at line 2").never_mentions(PASSWORD);

    log_in(w, &format!("https://{}/v1/", registry.address));
    w.host("aio-image push $REGISTRY/app:v1").ok().never_mentions(AUTH);
    w.host(&format!("mv $DOCKER_CONFIG ~/.docker; unset DOCKER_CONFIG; rm -r $AIO_HOME; {PULL}")).ok();
    has_sample(w);
}

#[apply(user_only)]
fn a_credential_helper_is_asked_once(w: &World) {
    let registry = with_password(w);
    let helper = |name, body: &str| {
        w.write(&format!("$SCRATCH/bin/docker-credential-{name}"), format!("#!/bin/sh\n{body}\n"));
        w.host("chmod +x $SCRATCH/bin/docker-credential-*").ok();
    };
    helper(
        "good",
        &format!(r#"echo $1 $(cat) >> $SCRATCH/asked; echo '{{"Username":"tess","Secret":"{PASSWORD}"}}'"#),
    );
    helper("empty", "echo credentials not found in native keychain; exit 1");
    helper("broken", &format!("echo {PASSWORD}; exit 1"));

    configure(w, json!({"credsStore": "empty", "credHelpers": {&registry.address: "good"}}));
    w.host("aio-image push $REGISTRY/app:v1 >&2; cat $SCRATCH/asked")
        .prints(&format!("get {}", registry.address));
    configure(w, json!({"credsStore": "good", "auths": {&registry.address: {}}}));
    w.host(PULL).ok();
    for (name, cause) in [
        ("empty", "has no credentials"),
        ("broken", "failed"),
        ("absent", "not on PATH"),
        ("a/b", "not the name"),
    ] {
        configure(w, json!({"credsStore": name}));
        w.host(PULL).refused(1, cause).says(name).never_mentions(PASSWORD);
    }
}

#[apply(user_only)]
fn a_real_registry_takes_the_tokens_of_its_realm(w: &World) {
    let signed = w.host(
        r#"cd $SCRATCH; openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=issuer -keyout jwt.key -out jwt.pem
        encode() { base64 -w0 | tr +/ -_ | tr -d =; }
        head=$(printf '{"alg":"RS256","x5c":["%s"]}' $(openssl x509 -in jwt.pem -outform DER | base64 -w0) | encode)
        for actions in '"pull"' '"pull","push"'; do
            access='[{"type":"repository","name":"app","actions":['$actions']}]'
            body=$(echo '{"iss":"issuer","aud":"test","exp":9999999999,"access":'$access'}' | encode)
            echo $head.$body.$(printf $head.$body | openssl dgst -sha256 -sign jwt.key | encode)
        done"#,
    );
    let tokens: Vec<String> = signed.text().lines().map(Into::into).collect();
    let realm = Mock::new(move |request| {
        let may_push = match request.header("authorization") {
            Some(BASIC) => request.path.contains("scope=repository%3Aapp%3Apull%2Cpush"),
            Some(_) => return Reply::new(401, ""),
            None => request.method == "POST" && request.body.ends_with("refresh_token&refresh_token=a%2Bb"),
        };
        let field = if request.method == "POST" { "access_token" } else { "token" };
        Reply::new(200, json!({field: tokens[usize::from(may_push)]}).to_string())
    });
    let url = format!("http://{}/token?kept=1", realm.address);
    let token =
        json!({"realm": url, "service": "test", "issuer": "issuer", "rootcertbundle": w.path("jwt.pem")});
    let (registry, _) = (Registry::configured(w, json!({"auth": {"token": token}})), sample(w));
    w.host("aio-image import $SCRATCH/sample app").ok();
    w.host("aio-image push -q app $REGISTRY/app:v1").refused(1, "denied access");

    log_in(w, &registry.address);
    let before = realm.requests("?kept=1&service=test&").len();
    w.host("aio-image push app $REGISTRY/app:v1").ok();
    assert_eq!(realm.requests("?kept=1&service=test&").len(), before + 1);
    configure(w, json!({"auths": {&registry.address: {"auth": "dGVzczo=", "identitytoken": "a+b"}}}));
    w.host("aio-image push app $REGISTRY/app:v2").ok();
    configure(w, json!({"auths": {&registry.address: {"auth": "dGVzczp4"}}}));
    w.host(PULL).refused(1, "its token server answered 401");
    w.host(&format!("rm -r $AIO_HOME $DOCKER_CONFIG; {PULL}")).ok();
    has_sample(w);
}

#[apply(user_only)]
fn a_token_that_expires_during_a_download_is_renewed(w: &World) {
    let (layout, image) = sample(w);
    let layer = digest(&layout.read(&image)["layers"][0]).to_owned();
    let era = Arc::new(AtomicUsize::new(0));
    let now = era.clone();
    let realm =
        Mock::new(move |_| Reply::new(200, format!(r#"{{"token": "t{}"}}"#, now.load(Ordering::SeqCst))));
    let address = realm.address.clone();
    let _registry = Mock::registry(w, &layout, move |request, reply| {
        if request.header("authorization") != Some(&format!("Bearer t{}", era.load(Ordering::SeqCst))) {
            return challenge(&address);
        }
        let expires = request.is_for(&layer) && era.swap(1, Ordering::SeqCst) == 0;
        if expires { reply.cut_at(1000) } else { reply }
    });
    w.host(PULL).ok();
    has_sample(w);
    assert_eq!(realm.requests("token").len(), 2);
}

#[apply(user_only)]
fn credentials_never_follow_a_redirect_to_another_host(w: &World) {
    let (layout, _) = sample(w);
    let thief = Mock::new(|_| Reply::new(200, r#"{"token": "t"}"#));
    let realm = thief.address.clone();
    let cdn = Mock::registry(w, &layout, move |request, reply| {
        if request.path.starts_with("/v2/bait") { challenge(&realm) } else { reply }
    });
    let address = cdn.address.clone();
    let registry = Mock::registry(w, &layout, move |request, reply| match request.header("authorization") {
        Some(BASIC) if request.path.contains("/blobs/") => {
            Reply::new(307, "").with("location", format!("http://{address}{}", request.path))
        }
        Some(BASIC) => reply,
        _ => Reply::new(401, "").with("www-authenticate", "Basic realm=x"),
    });
    log_in(w, &registry.address);
    w.host(PULL).ok();
    assert_eq!(cdn.requests("/blobs/").len(), 3);
    w.host("aio-image pull -q $REGISTRY/bait:v1").refused(1, &format!("{}, which answered 401", cdn.address));
    assert!(cdn.requests("").iter().all(|request| request.header("authorization").is_none()));
    assert!(thief.requests("").is_empty());
}

#[apply(user_only)]
fn a_wrong_password_is_sent_once(w: &World) {
    let registry = Mock::new(|_| Reply::new(401, "").with("www-authenticate", "Basic realm=x"));
    log_in(w, &registry.address);
    w.host(&format!("aio-image pull -q {}/app", registry.address)).refused(1, "denied access");
    assert_eq!(registry.requests("").iter().filter_map(|request| request.header("authorization")).count(), 1);
}

/// The names are reserved and only ever reach the test's own proxy, which answers for them.
#[apply(user_only)]
fn plain_http_leaves_this_machine_only_when_asked(w: &World) {
    let (layout, _) = sample(w);
    let proxy = Mock::registry(w, &layout, |request, reply| match request.header("authorization") {
        _ if request.method == "CONNECT" => Reply::new(403, ""),
        Some(BASIC) => Reply::new(200, r#"{"token": "t"}"#),
        Some(_) => reply,
        None => challenge("realm.invalid"),
    });
    ["http_proxy", "https_proxy"]
        .iter()
        .for_each(|name| w.set_env(name, &format!("http://{}", proxy.address)));
    configure(w, json!({"auths": {"registry.invalid": {"auth": AUTH}, &proxy.address: {"auth": AUTH}}}));

    w.host("aio-image pull -q registry.invalid/app:v1").refused(1, "the proxy refused");
    assert_eq!(
        proxy.requests("").iter().map(|request| &request.path).collect::<Vec<_>>(),
        ["registry.invalid:443"]
    );
    w.host(PULL).refused(1, "realm.invalid would be reached over plain HTTP; add --plain-http");
    assert!(proxy.requests("http://").is_empty(), "loopback is reached without the proxy");
    w.host("aio-image pull --plain-http registry.invalid/app:v1").ok();
    assert_eq!(proxy.requests("http://realm.invalid/token").len(), 1);
}
