//! The targets by name. `seed.sh` makes the first inputs of each.

mod bundles;
mod control;
mod extractor;
mod git;
mod greetings;
mod manifests;
mod packets;
mod policies;
mod profiles;
mod server;
mod software;
mod texts;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 10] = [
    ("extractor", extractor::check),
    ("manifests", manifests::check),
    ("profiles", profiles::check),
    ("policies", policies::check),
    ("greetings", greetings::check),
    ("control", control::check),
    ("bundles", bundles::check),
    ("git", git::check),
    ("software", software::check),
    ("texts", texts::check),
];
