//! Profiles and the values in them, and what builds on those: the catalogue's definitions, and recipes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::LazyLock;

use aio_catalog::{Definition, Selector};
use aio_profiles::{
    Backend, Capability, Count, Cpus, EnvVar, HostName, Network, Policy, Profile, Publish, Rule, Share, Size,
    Timeout, Tmpfs, User,
};

use crate::input::{file, halves, round_trip};
use crate::recipe::{Base, Recipe, Step};

static DEFAULT: LazyLock<Policy> = LazyLock::new(|| Policy::new().unwrap());

pub fn check(input: &[u8]) {
    values(input);
    // The user's profile, and then the project's.
    let (own, project) = halves(input).unwrap_or((b"", input));
    if let Some((own, project)) = profile(own).zip(profile(project)) {
        let mut policy = DEFAULT.clone();
        if policy.apply(own).is_ok() {
            never_widens(&policy, project);
        }
    }
    let Ok(text) = str::from_utf8(input) else { return };
    if text.contains("version") {
        definition(text);
    }
    if ["base", "from", "packages", "step"].iter().any(|key| text.contains(key)) {
        recipe(input);
    }
}

fn profile(text: &[u8]) -> Option<Profile> {
    Profile::from_file(str::from_utf8(text).ok()?, Path::new("/project/aio.toml"), Path::new("/home")).ok()
}

fn never_widens(before: &Policy, untrusted: Profile) {
    fn within<T: Ord>(limit: Option<T>, ceiling: Option<T>) -> bool {
        ceiling.is_none() || limit.is_some() && limit <= ceiling
    }
    let mut after = before.clone();
    after.tighten(untrusted).unwrap();
    assert!(within(after.memory, before.memory) && within(after.cpus, before.cpus));
    assert!(within(after.pids, before.pids) && within(after.timeout, before.timeout));
    assert!(after.workspace.unwrap_or_default() <= before.workspace.unwrap_or_default());
    assert!(after.read_only >= before.read_only && after.fetch_packages <= before.fetch_packages);
    assert!(after.net <= before.net && after.allow.iter().all(|rule| before.allow.contains(rule)));
    assert!(after.host_ports.iter().all(|port| before.host_ports.contains(port)));
    assert!(after.protect.starts_with(&before.protect));
    // All else, and so any new setting, must stay as it was.
    let rest = |policy: Policy| {
        let rest = Policy {
            memory: None,
            cpus: None,
            pids: None,
            pids_requested: false,
            timeout: None,
            workspace: None,
            read_only: false,
            fetch_packages: false,
            net: Network::None,
            allow: Vec::new(),
            host_ports: Vec::new(),
            protect: Vec::new(),
            with: Vec::new(),
            ..policy
        };
        format!("{rest:?}")
    };
    assert_eq!(rest(after), rest(before.clone()));
}

fn values(input: &[u8]) {
    let bytes = OsStr::from_bytes(input);
    let guest = Share::parse(bytes).ok().and_then(|share| share.guest);
    for path in guest.into_iter().chain(Tmpfs::parse(bytes).map(|tmpfs| tmpfs.path)) {
        assert!(path.parent().is_some() && path.strip_prefix("/").is_ok_and(stays_inside));
    }
    assert!(EnvVar::parse(bytes).iter().all(|variable| !variable.name.contains(['=', '\0'])));

    let Ok(text) = str::from_utf8(input) else { return };
    // A named sandbox's rules and ports reach its supervisor as text.
    if let Some(Rule::One(pattern)) = round_trip(text) {
        assert!(pattern.covers(&pattern));
    }
    round_trip::<Publish>(text);
    round_trip::<Timeout>(text);
    round_trip::<Backend>(text);
    round_trip::<Capability>(text);
    assert!(round_trip::<HostName>(text).is_none_or(|name| name.parse::<std::net::IpAddr>().is_err()));
    assert!(text.parse().iter().all(|Size(bytes)| (1..=1 << 60).contains(bytes)));
    assert!(text.parse().iter().all(|Cpus(thousandths)| *thousandths >= 10));
    assert!(text.parse().iter().all(|Count(count)| *count > 0));
    assert!(text.parse().iter().all(|User { uid, gid }| *uid.max(gid) != u32::MAX));
    if let Ok(selector) = text.parse::<Selector>() {
        assert!(stays_inside(selector.name.as_str().as_ref()) && !selector.name.as_str().contains('/'));
    }
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// The profile that aio-run is given must be the policy that was reviewed.
fn definition(text: &str) {
    let Ok(definition) = Definition::parse(text, "definition.toml") else { return };
    assert!(!definition.summary().contains(char::is_control));
    let mut policy = DEFAULT.clone();
    policy.apply(aio_profiles::parse_toml(&definition.profile()).unwrap()).unwrap();
    assert_eq!(format!("{policy:?}"), format!("{:?}", definition.policy));
    let _ = (definition.usage(), definition.invocation(&definition.description));
}

fn recipe(text: &[u8]) {
    let Ok(recipe) = Recipe::load(&file("recipe.toml", text)) else { return };
    if let Base::Recipe(path) = &recipe.base {
        assert!(stays_inside(path));
    }
    for step in &recipe.steps {
        if let Step::Copy { from, to } = step {
            assert!(stays_inside(from) && Path::new(to).strip_prefix("/").is_ok_and(stays_inside), "{to}");
        }
    }
}
