//! Versions, requirements, the resolver and the parsers, on examples and on seeded random input.

use std::collections::BTreeMap;

use aio_archive::{Digest, Item, ItemKind};
use aio_packages::resolve::{Reason, Want, resolve};
use aio_packages::stored::{Format, to_bytes};
use aio_packages::{Index, Listed, Manifest, Package, Requirement, Version};
use fastrand::Rng;

fn seeded() -> Rng {
    Rng::with_seed(std::env::var("AIO_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

/// From "NAME VERSION DEPENDENCY...".
fn package(text: &str) -> Package {
    let mut words = text.split_whitespace();
    Package {
        format: Format,
        name: words.next().unwrap().parse().unwrap(),
        version: version(words.next().unwrap()),
        architecture: aio_packages::ARCHITECTURE.parse().unwrap(),
        summary: String::new(),
        source: "dir".parse().unwrap(),
        license: String::new(),
        programs: BTreeMap::new(),
        libraries: Vec::new(),
        dependencies: words.map(|word| word.parse().unwrap()).collect(),
    }
}

fn asked(text: &str) -> Vec<Want> {
    text.split(' ').map(|word| Want::asked(word.parse().unwrap())).collect()
}

/// The chosen packages, or the explanation.
fn outcome(wants: &[Want], offers: &[impl AsRef<str>]) -> String {
    let offers: Vec<_> = offers.iter().map(|text| package(text.as_ref())).collect();
    match resolve(wants, &offers.iter().collect::<Vec<_>>()) {
        Ok(chosen) => chosen.iter().map(|at| offers[*at].title()).collect::<Vec<_>>().join(", "),
        Err(failure) => failure.to_string(),
    }
}

#[test]
fn versions_order_as_debians_do() {
    let rising =
        "0.9 1~~ 1~~a 1~ 1 1-1 1-1+b1 1-2 1-10 1a 1+x 1.0~rc1 1.0 1.2 1.10 99999999999999999999999 a 1:0 2:0";
    let rising: Vec<_> = rising.split(' ').map(version).collect();
    for (at, lower) in rising.iter().enumerate() {
        rising[at + 1..].iter().for_each(|higher| assert!(lower < higher, "{lower} < {higher}"));
    }
}

#[test]
fn the_order_of_random_versions_is_total() {
    let mut rng = seeded();
    let mut random = || {
        let rest: String =
            (0..rng.usize(..6)).map(|_| char::from(rng.choice(*b"0019a.~+-:").unwrap())).collect();
        version(&format!("{}{rest}", rng.u8(..3)))
    };
    let mut all: Vec<_> = (0..400).map(|_| random()).collect();
    all.sort();
    for (at, lower) in all.iter().enumerate() {
        for higher in &all[at..] {
            assert!(lower <= higher && lower.cmp(higher) == higher.cmp(lower).reverse(), "{lower} {higher}");
            assert_eq!(lower.cmp(higher).is_eq(), lower == higher);
        }
        assert!(format!("x={lower}").parse::<Requirement>().unwrap().allows(lower));
        assert!(version(&format!("{lower}~")) < *lower, "{lower}");
    }
}

#[test]
fn requirements_allow_what_people_mean() {
    for (text, allowed, refused) in [
        ("x=1.6", "1.6 1.6.2 1.6-2 1.6+dfsg-1 2:1.6-1", "1.60 1.7 1 1.6~rc1 11.6"),
        ("x==1:2", "1:2.1", "2.1 2:2"),
        ("x!=1.6", "1.60 1.5", "1.6 1.6.1"),
        ("x>=1,<2", "1 1.9-3 5:1.5", "0.9 2 2-1 1~rc1"),
        ("x <= 1.6", "1.6 1.6-2 1.5", "1.6.1"),
        ("x>1.6", "1.6.1 2", "1.6 1.6-2"),
        ("x>1.6-1", "1.6-2", "1.6-1 1.6"),
    ] {
        let requirement: Requirement = text.parse().unwrap();
        allowed.split(' ').for_each(|one| assert!(requirement.allows(&version(one)), "{text} {one}"));
        refused.split(' ').for_each(|one| assert!(!requirement.allows(&version(one)), "{text} {one}"));
        assert_eq!(requirement.to_string().parse(), Ok(requirement));
    }
    for bad in
        ["", "=1", "-x", "X", "a/b", "..", "x=", "x=1,", "x=1,2", "x=>1", "x!1", "x=-1", "x y", "x=1\n2"]
    {
        assert!(bad.parse::<Requirement>().is_err(), "{bad:?}");
    }
}

#[test]
fn the_resolver_agrees_with_trying_every_combination() {
    const NAMES: usize = 5;
    let (mut rng, mut solvable) = (seeded(), 0);
    for _ in 0..1500 {
        let requirement = |rng: &mut Rng| {
            let limit = rng.choice(["", "", "=1", "=2", ">=2", "<3", "!=2"]).unwrap();
            format!("p{}{limit}", rng.usize(..NAMES))
        };
        let mut offers = Vec::new();
        for (name, number) in (0..NAMES).flat_map(|name| (1..=3).map(move |number| (name, number))) {
            let needs: Vec<_> = (0..rng.usize(..3)).map(|_| requirement(&mut rng)).collect();
            offers
                .extend((rng.u8(..5) > 0).then(|| package(&format!("p{name} {number} {}", needs.join(" ")))));
        }
        rng.shuffle(&mut offers);
        let wants = asked(&[requirement(&mut rng), requirement(&mut rng)].join(" "));
        let demands = |set: &[&Package]| -> Vec<Requirement> {
            let needed = set.iter().flat_map(|package| &package.dependencies);
            wants.iter().map(|want| &want.requirement).chain(needed).cloned().collect()
        };
        let works = |set: &[&Package]| {
            demands(set).iter().all(|one| set.iter().any(|package| one.is_met_by(package)))
        };
        let mut sets = vec![Vec::new()];
        for name in 0..NAMES {
            let versions = offers.iter().filter(|offer| *offer.name == format!("p{name}"));
            let with: Vec<Vec<&Package>> = versions
                .flat_map(|offer| sets.iter().map(move |set: &Vec<_>| [set, &[offer][..]].concat()))
                .collect();
            sets.extend(with);
        }
        sets.retain(|set| works(set));
        let Ok(chosen) = resolve(&wants, &offers.iter().collect::<Vec<_>>()) else {
            assert!(sets.is_empty(), "missed {:?}", sets[0]);
            continue;
        };
        solvable += 1;
        let chosen: Vec<_> = chosen.iter().map(|at| &offers[*at]).collect();
        assert!(works(&chosen), "{chosen:?}");
        for package in &chosen {
            assert_eq!(chosen.iter().filter(|other| other.name == package.name).count(), 1);
            assert!(demands(&chosen).iter().any(|one| one.name == package.name), "{package:?} is not needed");
        }
        let first =
            |offer: &&Package| offer.name == chosen[0].name && sets.iter().any(|set| set.contains(offer));
        assert_eq!(offers.iter().find(first), Some(chosen[0]), "the first want gets its best offer");
    }
    assert!((300..1200).contains(&solvable), "{solvable} cases were solvable");
}

#[test]
fn a_failure_says_who_wants_what() {
    let offers = ["app 1 lib>=2", "old 1 lib<2", "lib 2", "lib 1", "odd 1 gone", "ripgrep 1"];
    assert_eq!(
        outcome(&asked("app old"), &offers),
        "conflict over lib: app 1 needs lib>=2, old 1 needs lib<2, and no version suits all (available: 2, 1)"
    );
    let mut pinned = asked("app lib=1");
    pinned[1].reason = Reason::Installed;
    assert!(
        outcome(&pinned, &offers)
            .contains("it is pinned to lib=1 (naming it in the install lifts that), app 1 needs lib>=2")
    );
    assert_eq!(outcome(&asked("odd"), &offers), "odd 1 needs gone, but there is no package gone");
    assert_eq!(outcome(&asked("lib=3"), &offers), "there is no package lib=3 (available: 2, 1)");
    assert_eq!(outcome(&asked("ripgerp"), &offers), "there is no package ripgerp (did you mean ripgrep?)");
}

#[test]
fn unrelated_packages_do_not_hide_a_conflict() {
    let mut offers = vec!["app 1 lib=2".to_owned(), "old 1 lib=1".into(), "lib 2".into(), "lib 1".into()];
    offers.extend((0..200).flat_map(|name| [2, 1].map(|number| format!("p{name} {number}"))));
    let others: Vec<_> = (0..200).map(|name| format!("p{name}")).collect();
    assert!(
        outcome(&asked(&format!("app {} old", others.join(" "))), &offers).starts_with("conflict over lib")
    );
}

#[test]
fn the_search_is_bounded() {
    // Twelve pigeons, each of which wants one of eleven holes for itself.
    let seats = || (0..12).flat_map(|pigeon| (0..11).map(move |hole| (pigeon, hole)));
    let offers = seats().flat_map(|(p, h)| [format!("p{p} {h} h{h}={p}"), format!("h{h} {p}")]);
    let pigeons: Vec<_> = (0..12).map(|pigeon| format!("p{pigeon}")).collect();
    assert!(outcome(&asked(&pigeons.join(" ")), &offers.collect::<Vec<_>>()).contains("in 50000 attempts"));
    let chain: Vec<_> = (0..1001).map(|link| format!("p{link} 1 p{}", (link + 1) % 1001)).collect();
    assert!(outcome(&asked("p0"), &chain).contains("limit of 1000 packages"));
    assert_eq!(outcome(&asked("a"), &["a 1 b", "b 1 a"]), "a 1, b 1");
}

fn manifest() -> Manifest {
    let file = ItemKind::File { size: 1, digest: Digest::of(b"x"), executable: true };
    let items = [("bin", ItemKind::Folder), ("bin/files", file), ("link", ItemKind::Link("bin".into()))];
    let mut package = package("x 1 y>=2");
    package.programs.insert("files".into(), "bin/files".into());
    Manifest::new(package, items.map(|(path, kind)| Item { path: path.into(), kind }).into()).unwrap()
}

#[test]
fn a_package_is_read_from_the_start_of_its_manifest_or_from_any_layout() {
    let (manifest, bytes) = (manifest(), to_bytes(&manifest()));
    assert_eq!(Manifest::parse(&bytes).unwrap(), manifest);
    assert_eq!(Package::read(&bytes[..bytes.len() - 100]).unwrap(), manifest.package);
    let sorted = serde_json::to_vec_pretty(&serde_json::to_value(&manifest).unwrap()).unwrap();
    assert_eq!(Package::read(&sorted[..]).unwrap(), manifest.package);
}

#[test]
fn a_mutated_document_is_refused_or_means_what_it_says() {
    let mut index = Index::default();
    index.insert(Listed {
        fetched: false,
        package: manifest().package,
        id: Digest::of(b""),
        archive: Digest::of(b""),
        size: 1,
    });
    index.set_expiry(std::time::UNIX_EPOCH).unwrap();
    let (mut rng, mut accepted) = (seeded(), 0);
    let mut mutated = |mut bytes: Vec<u8>| {
        let at = rng.usize(..bytes.len());
        let new = rng.choice(["", "/", "..", "\"", "\\u0000", "9", "-", " ", "\u{e9}"]).unwrap();
        bytes.splice(at..at + rng.usize(..2), new.bytes());
        bytes
    };
    for _ in 0..10_000 {
        if let Ok(parsed) = Index::parse(&mutated(to_bytes(&index))) {
            assert_eq!(Index::parse(&to_bytes(&parsed)).unwrap(), parsed);
            assert!(parsed.packages.iter().all(|listed| listed.archive_path().iter().count() == 3));
        }
        let bytes = mutated(to_bytes(&manifest()));
        let Ok(parsed) = Manifest::parse(&bytes) else { continue };
        accepted += 1;
        assert_eq!(Package::read(&bytes[..]).unwrap(), parsed.package);
        assert!(parsed.items().all(|(path, _)| path.split('/').all(|name| !["", ".", ".."].contains(&name))));
        assert!(parsed.package.programs.keys().all(|name| !name.contains(['/', '\0'])));
    }
    assert!(accepted > 100);
}
