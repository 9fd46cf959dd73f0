//! The documents, names and headers of registries and package repositories. What is accepted must be safe to use.

use std::path::Component;

use aio_archive::Digest;
use aio_http::{is_loopback, parse_url, resolve, same_origin, shown};
use aio_packages::{Index, Manifest, Name, PREFIX, Requirement, Version, stored};
use aio_store::{Reference, oci};

use crate::challenge::Challenge;
use crate::input::round_trip;

pub fn check(input: &[u8]) {
    packages(input);
    images(input);
    let text = &*String::from_utf8_lossy(input);
    names(text);
    versions(text);
    challenge(text);
    addresses(text);
}

fn packages(input: &[u8]) {
    if let Ok(manifest) = Manifest::parse(input) {
        for (name, path) in manifest.package.installed_programs() {
            assert!(!name.contains('/') && path.starts_with(PREFIX));
            assert!(path.components().all(|part| part != Component::ParentDir));
        }
        assert!(Manifest::parse(&stored::to_bytes(&manifest)).unwrap().package == manifest.package);
    }
    for listed in Index::parse(input).iter().flat_map(|index| index.native()) {
        assert!(listed.archive_path().components().all(|part| matches!(part, Component::Normal(_))));
    }
    let _ = aio_keys::Signature::parse(input).map(|signature| signature.comment());
}

fn images(input: &[u8]) {
    let _ = oci::Index::parse(input);
    if let Ok(manifest) = oci::Manifest::parse(input) {
        assert_eq!(oci::Manifest::parse(&oci::to_json(&manifest)).unwrap().layers, manifest.layers);
    }
    if let Ok(config) = oci::Config::parse(input) {
        assert_eq!(oci::Config::parse(&oci::to_json(&config)).unwrap().config.env, config.config.env);
    }
}

fn names(text: &str) {
    round_trip::<Digest>(text);
    if let Some(reference) = round_trip::<Reference>(text) {
        assert_eq!(reference.full().parse::<Reference>().unwrap(), reference);
    }
    if let Some(name) = round_trip::<Name>(text).map(|name| name.to_string()) {
        assert!(!name.starts_with(['-', '.']) && !name.contains('/'));
    }
    if let Ok(requirement) = text.parse::<Requirement>() {
        let spelt = requirement.to_string();
        assert!(!spelt.starts_with('-') && spelt.parse::<Requirement>().unwrap().to_string() == spelt);
        assert_eq!(shlex::split(&requirement.for_shell()).unwrap(), [spelt]);
    }
}

/// Their order is total, which sorting relies on.
fn versions(text: &str) {
    let versions: Option<Vec<Version>> = text.splitn(3, ' ').map(round_trip).collect();
    if let Some([a, b, c]) = versions.as_deref() {
        assert_eq!(a.cmp(b), b.cmp(a).reverse());
        assert!(a.cmp(b) != b.cmp(c) || a.cmp(b) == a.cmp(c));
    }
}

fn challenge(header: &str) {
    let found = Challenge::best(header.lines());
    if let Some(Challenge::Bearer { realm, service, scope }) = &found {
        let mut written = "Bearer ".to_owned();
        for (key, value) in [("realm", Some(realm)), ("service", service.as_ref()), ("scope", scope.as_ref())]
        {
            let quoted = value.map(|value| value.replace('\\', r"\\").replace('"', "\\\""));
            written.extend(quoted.map(|value| format!("{key}=\"{value}\",")));
        }
        assert_eq!(Challenge::best([&*written].into_iter()), found);
    }
}

/// An address and a `Location`, on a line each.
fn addresses(text: &str) {
    let Some((base, location)) = text.split_once('\n') else { return };
    let Ok(base) = parse_url(base) else { return };
    assert!(!shown(&base).contains(['@', '?', '/']));
    // Only the loopback may be reached without TLS.
    if is_loopback(shown(&base)) {
        assert!(is_loopback(base.host().unwrap()), "{base}");
    }
    if let Ok(next) = resolve(&base, location) {
        assert!(same_origin(&base, &next) || location.starts_with("//") || location.contains(':'), "{next}");
    }
}
