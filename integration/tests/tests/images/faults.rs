//! Faulty and hostile registries, kills and full disks.

use std::fs;
use std::time::{Duration, Instant};

use aio_tests::*;
use rustix::process::Signal;
use serde_json::Value;

use crate::fixtures::*;
use crate::mock::{Mock, Reply, Request};

const PULL: &str = "aio-image pull -q $REGISTRY/app:v1";

/// Serves the sample, with `alter` on its large layer. Returns that layer's digest too.
fn with_faulty_layer(
    w: &World,
    alter: impl Fn(&Request, Reply) -> Reply + Send + Sync + 'static,
) -> (Mock, String) {
    let (layout, image) = sample(w);
    let layer = digest(&layout.read(&image)["layers"][0]).to_owned();
    let faulty = layer.clone();
    let alter =
        move |request: &Request, reply| if request.is_for(&faulty) { alter(request, reply) } else { reply };
    (Mock::registry(w, &layout, alter), layer)
}

fn partial_file(w: &World, layer: &str) -> String {
    w.path(&format!("state/images/downloads/{}.part", &layer["sha256:".len()..]))
}

/// Starts a pull from a server that stalls at byte 300,000.
fn stalled_pull(w: &World, layer: &str) -> Job {
    let job = w.start_host(&format!("exec {PULL}"));
    eventually("it stalls", || fs::metadata(partial_file(w, layer)).is_ok_and(|file| file.len() == 300_000));
    job
}

fn stall_first(request: &Request, reply: Reply) -> Reply {
    if request.repeats == 0 { reply.stall_at(300_000) } else { reply }
}

#[apply(user_only)]
fn a_download_that_keeps_breaking_goes_on_where_it_stopped(w: &World) {
    let (mock, layer) = with_faulty_layer(w, |_, reply| reply.cut_at(160_000));
    w.host("aio-image pull $REGISTRY/app:v1").ok().says("truncated at 160000").says("trying again");
    has_sample(w);
    let resumed = (1..7).map(|step| format!("bytes={}-", step * 160_000));
    assert_eq!(mock.ranges(&layer), [String::new()].into_iter().chain(resumed).collect::<Vec<_>>());
}

#[apply(user_only)]
fn a_server_may_ignore_or_botch_a_range(w: &World) {
    let file = w.path("first.tar.gz");
    let (mock, layer) = with_faulty_layer(w, move |request, reply| match request.repeats {
        0 | 2 => reply.cut_at(1000),
        1 => Reply::new(206, "xx").with("content-range", "bytes 5-6/7"),
        _ => Reply::new(200, fs::read(&file).unwrap()),
    });
    w.host(PULL).ok();
    has_sample(w);
    assert_eq!(mock.ranges(&layer), ["", "bytes=1000-", "", "bytes=1000-"]);
}

#[apply(both)]
fn the_next_run_resumes_a_killed_one(w: &World) {
    let (mock, layer) = with_faulty_layer(w, stall_first);
    stalled_pull(w, &layer).signal(Signal::KILL).finish().exits(137);
    w.host("aio-image list --json").prints("[]");
    w.host(PULL).ok();
    has_sample(w);
    assert_eq!(mock.ranges(&layer), ["", "bytes=300000-"]);
}

#[apply(user_only)]
fn a_download_outlives_a_registry_that_goes_away(w: &World) {
    let (mock, layer) = with_faulty_layer(w, |_, reply| reply.cut_at(1000));
    let mut job = w.start_host(PULL);
    eventually("it has begun", || !mock.requests(&layer).is_empty());
    drop(mock);
    job.finish().refused(1, "gave up after 5 tries").says("connection refused");
    let back = Mock::registry(w, &Layout::at(w, "sample"), |_, reply| reply);
    w.host(PULL).ok();
    assert!(back.ranges(&layer)[0].ends_with("000-"));
}

#[apply(user_only)]
fn corrupt_leftovers_do_not_poison_a_pull(w: &World) {
    let (mock, layer) = with_faulty_layer(w, stall_first);
    stalled_pull(w, &layer).signal(Signal::KILL).finish().exits(137);
    let part = partial_file(w, &layer);
    w.host(&format!("part={part}; echo spoilt | tee ${{part%.part}} > $part; {PULL}")).ok();
    has_sample(w);
    assert_eq!(mock.ranges(&layer), ["", "bytes=7-", ""]);
}

#[apply(user_only)]
fn a_stuck_pull_does_not_block_another(w: &World) {
    let (_mock, layer) = with_faulty_layer(w, stall_first);
    let _stuck = stalled_pull(w, &layer);
    w.host(PULL).ok();
    has_sample(w);
}

#[apply(user_only)]
fn a_truncated_download_is_an_error_that_stores_no_image(w: &World) {
    let (mock, layer) =
        with_faulty_layer(w, |request, reply| reply.cut_at(if request.repeats == 0 { 500 } else { 0 }));
    w.host(PULL).refused(1, "gave up after 5 tries: truncated at 500 of").says(&layer);
    assert_eq!(mock.requests(&layer).len(), 5);
    assert!(stored_files(w).lines().all(|file| file.starts_with("./downloads/")));
    w.host("aio-image prune").ok();
    assert_eq!(stored_files(w), "");
}

#[apply(user_only)]
fn a_busy_server_is_tried_again_when_it_says(w: &World) {
    let (layout, _) = sample(w);
    let _mock = Mock::registry(w, &layout, |request, reply| match request.repeats {
        _ if request.is_for("later") => {
            Reply::new(429, r#"{"errors": [{"message": "slow\u001bdown"}]}"#).with("retry-after", "3600")
        }
        0 if request.is_for("v1") => Reply::new(429, "").with("retry-after", "1"),
        0 => Reply::new(503, ""),
        _ => reply,
    });
    let started = Instant::now();
    w.host("aio-image pull $REGISTRY/app:v1").ok().says("trying again in 1s").says("503");
    assert!(started.elapsed() >= Duration::from_secs(1));
    w.host("aio-image pull -q $REGISTRY/app:later").refused(1, r"slow\x1bdown; it asks to try again in 1h");
}

#[apply(user_only)]
fn a_push_is_tried_again_and_keeps_its_login_from_an_upload_host(w: &World) {
    let uploads = Mock::new(|request| Reply::new(if request.repeats == 0 { 502 } else { 201 }, ""));
    let place = format!("http://{}/upload?state=1", uploads.address);
    let registry = Mock::new(move |request| match request.method.as_str() {
        _ if request.header("authorization").is_none() => {
            Reply::new(401, "").with("www-authenticate", "Basic")
        }
        "HEAD" => Reply::new(404, ""),
        "POST" => Reply::new(202, "").with("location", &place),
        _ => Reply::new(if request.repeats < 1 { 500 } else { 201 }, ""),
    });
    w.write("$HOME/.docker/config.json", json!({"auths": {&registry.address: {"auth": "YTpi"}}}).to_string());
    sample(w);
    w.host(&format!("aio-image import $SCRATCH/sample app; aio-image push app {}/app", registry.address))
        .ok();
    let sent = uploads.requests("/upload?state=1&digest=sha256");
    assert_eq!((sent.len(), registry.requests("/manifests/latest").len()), (6, 2));
    assert!(sent.iter().all(|request| request.header("authorization").is_none()));
}

#[apply(both)]
fn content_with_a_wrong_digest_is_never_stored(w: &World) {
    let (layout, image) = sample(w);
    let index = layout.tag("all", layout.index(std::slice::from_ref(&image)));
    let manifest = layout.read(&image);
    let pin = format!("aio-image pull -q $REGISTRY/app@{}", digest(&index));
    for blob in [&index, &image, &manifest["config"], &manifest["layers"][0], &manifest["layers"][1]] {
        let altered = digest(blob).to_owned();
        let _mock = Mock::registry(w, &layout, move |request, mut reply| {
            if request.is_for(&altered) {
                reply.body[20] ^= 1;
            }
            reply
        });
        w.host(&pin).refused(1, "wrong digest").says(digest(blob));
        assert_eq!(stored_files(w), "");
    }
    let _lying = Mock::registry(w, &layout, |_, reply| {
        reply.with("docker-content-digest", format!("sha256:{:064}", 0))
    });
    w.host(PULL).refused(1, "wrong digest");
    let _honest = Mock::registry(w, &layout, |_, reply| reply);
    w.host(&pin).ok();
}

#[apply(user_only)]
fn one_layers_failure_ends_the_wait_for_the_others(w: &World) {
    let (layout, image) = sample(w);
    let layers = layout.read(&image)["layers"].clone();
    let _mock = Mock::registry(w, &layout, move |request, reply| match request.repeats {
        _ if request.is_for(digest(&layers[0])) => reply.stall_at(10),
        0 if request.is_for(digest(&layers[1])) => Reply::new(503, ""),
        _ if request.is_for(digest(&layers[1])) => Reply::new(404, ""),
        _ => reply,
    });
    w.host(&format!("timeout 30 {PULL}")).refused(1, "404");
    assert_eq!(stored_files(w), "");
}

#[apply(user_only)]
fn hostile_manifests_are_refused_by_name(w: &World) {
    let (layout, image) = sample(w);
    let outsider = Mock::new(|_| Reply::new(200, ""));
    let _mock = Mock::registry(w, &layout, |request, reply| match request.path.rsplit('/').next().unwrap() {
        "huge" => Reply::new(200, vec![b' '; (4 << 20) + 1]),
        "loop" => Reply::new(302, "").with("location", "loop"),
        "file" => Reply::new(302, "").with("location", "file:///etc/passwd"),
        _ => reply,
    });
    let refuses = |tag: &str, cause: &str| {
        w.host(&format!("aio-image pull -q $REGISTRY/app:{tag}")).refused(1, cause);
        assert_eq!(stored_files(w), "");
    };
    refuses("huge", "larger than the limit");
    refuses("loop", "redirected more than 10 times");
    refuses("file", "not an http or https URL");
    let manifest = layout.read(&image);
    let absent = format!("sha256:{:064}", 0);
    let foreign = json!({"digest": absent, "size": 1, "urls": [format!("http://{}/", outsider.address)]});
    let changes: [(&str, Value, &str); 8] = [
        ("/layers/0/digest", json!("sha256:../../../../outside/canary"), "is not a digest"),
        ("/layers/0/size", json!(1000), "wrong size"),
        ("/layers/0/size", json!(1_u64 << 60), "no space left"),
        ("/layers/0", foreign, "404"),
        ("/layers/0", manifest["layers"][1].clone(), "wrong digest: the tar stream"),
        ("/layers", json!([]), "its manifest has 0 layers"),
        ("/config/mediaType", json!("application/vnd.cncf.helm.config.v1+json"), "not an image"),
        ("", json!({"schemaVersion": 1, "fsLayers": []}), "schema 1"),
    ];
    for (at, (pointer, value, cause)) in changes.into_iter().enumerate() {
        let mut changed = manifest.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        layout.tag(&at.to_string(), layout.document(MANIFEST, &changed));
        refuses(&at.to_string(), cause);
    }
    layout.tag("deep", (0..9).fold(image, |inner, _| layout.index(&[inner])));
    refuses("deep", "nested more than 8 deep");
    assert!(outsider.requests("").is_empty());
    w.host(PULL).ok();
}

#[apply(both)]
fn a_kill_at_any_instant_leaves_the_image_whole_or_absent(w: &World) {
    let (layout, _) = sample(w);
    let _mock = Mock::registry(w, &layout, |_, reply| reply);
    w.host("cd $SCRATCH; tar -C sample -cz . > sample.tgz; aio-image import second kept; aio-image prune")
        .ok();
    let (before, mut random, mut killer) = (stored_files(w), seeded(), Killer::default());
    let scripts = ["aio-image import - $REGISTRY/app:v1 < $SCRATCH/sample.tgz", PULL];
    for round in 0..rounds(24) {
        let script = scripts[round / 12 % 2];
        let _ = killer.run(w, script, (round % 12 != 0).then(|| random.f64()));
        // What the kill left must serve the next run as well as a prune.
        if random.bool() {
            w.host(script).ok();
        }
        if w.host("aio-image list").ok().shows("kept").stdout.contains("app:v1") {
            w.host(
                "cmp $AIO_HOME/images/layers/*/noise $SCRATCH/first/noise; aio-image remove $REGISTRY/app:v1",
            )
            .ok();
        }
        w.host("aio-image prune").ok();
        assert_eq!(stored_files(w), before, "in round {round}");
    }
}

#[apply(both_with_admin)]
fn a_full_disk_leaves_the_store_as_it_was(w: &World) {
    let (layout, _) = sample(w);
    let _mock = Mock::registry(w, &layout, |_, reply| reply);
    w.admin("mkdir $AIO_HOME; mount -t tmpfs -o size=512k,mode=700 full $AIO_HOME; chown $OWNER $AIO_HOME");
    w.host("cd $SCRATCH; tar -C sample -cz . > sample.tgz; aio-image import second kept").ok();
    let before = stored_files(w);
    let imports = ["sample", "sample.tgz", "first.tar.gz", "first"]
        .map(|name| format!("aio-image import $SCRATCH/{name} new"));
    // Too small for the blob, and then for the blob with its files.
    for size in ["512k", "1600k"] {
        w.admin(&format!("mount -o remount,size={size} $AIO_HOME"));
        for script in imports.iter().map(String::as_str).chain([PULL]) {
            w.host(script).refused(1, "no space left on device");
            assert_eq!(stored_files(w), before, "after {script}");
        }
    }
    w.admin("mount -o remount,size=2800k $AIO_HOME");
    w.host(PULL).ok();
    w.host("aio-image export $REGISTRY/app:v1 $AIO_HOME/out.tar").refused(1, "no space left on device");
    w.host("ls -A $AIO_HOME").prints("images");
}
