//! Reads the input as each document and name that comes from a stranger. What is accepted must be safe to use.

#![no_main]

use std::path::Component;

use aio_packages::{Index, Manifest, PREFIX, Requirement, stored};
use aio_store::{Reference, oci};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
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
    let _ = oci::Index::parse(input);
    if let Ok(manifest) = oci::Manifest::parse(input) {
        assert_eq!(oci::Manifest::parse(&oci::to_json(&manifest)).unwrap().layers, manifest.layers);
    }
    if let Ok(config) = oci::Config::parse(input) {
        assert_eq!(oci::Config::parse(&oci::to_json(&config)).unwrap().config.env, config.config.env);
    }
    let text = String::from_utf8_lossy(input);
    if let Ok(reference) = text.parse::<Reference>() {
        assert_eq!(reference.to_string().parse::<Reference>().unwrap(), reference);
        assert_eq!(reference.full().parse::<Reference>().unwrap(), reference);
    }
    if let Ok(requirement) = text.parse::<Requirement>() {
        let spelt = requirement.to_string();
        assert!(!spelt.starts_with('-') && spelt.parse::<Requirement>().unwrap().to_string() == spelt);
    }
});
