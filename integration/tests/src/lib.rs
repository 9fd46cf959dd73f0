//! The harness of the black-box tests, which run the built programs on the real kernel.
//!
//! ```text
//! #[apply(both)]
//! fn a_write_stays_off_the_host(w: &World) {
//!     w.inside("--memory 64M", "echo x > new").ok().says("kept for review");
//!     w.host("test ! -e new").ok();
//! }
//! ```
//!
//! A test of `aio-runtime` takes a [`Bundle`] in place of the [`World`].
//!
//! The programs come from `$AIO_BIN_DIR`, or else from `cargo build --profile tested`.

mod account;
mod all_in_one;
mod bundle;
mod chance;
mod fixtures;
mod inbox;
mod job;
mod killer;
mod machine;
mod outcome;
mod probes;
mod programs;
mod world;

pub use account::{Account, GROUP, run_as, skip};
pub use bundle::Bundle;
pub use chance::{rounds, seeded, seeds};
pub use inbox::Inbox;
pub use job::Job;
pub use killer::Killer;
pub use machine::{cgroups_of, eventually, is_sleeping, processes_naming, sleeper};
pub use macro_rules_attribute::apply;
pub use outcome::Outcome;
pub use programs::beside_programs;
pub use serde_json::json;
pub use world::World;

/// Runs a test as root and as an unprivileged user.
#[macro_export]
macro_rules! both {
    ($($test:tt)*) => { $crate::variants! { [as_root Root false, as_user User false] $($test)* } };
}

/// Like [`both`], for a test whose set-up calls [`World::admin`] and so needs root.
#[macro_export]
macro_rules! both_with_admin {
    ($($test:tt)*) => { $crate::variants! { [as_root Root true, as_user User true] $($test)* } };
}

#[macro_export]
macro_rules! root_only {
    ($($test:tt)*) => { $crate::variants! { [as_root Root true] $($test)* } };
}

#[macro_export]
macro_rules! user_only {
    ($($test:tt)*) => { $crate::variants! { [as_user User false] $($test)* } };
}

#[macro_export]
macro_rules! user_with_admin {
    ($($test:tt)*) => { $crate::variants! { [as_user User true] $($test)* } };
}

#[doc(hidden)]
#[macro_export]
macro_rules! variants {
    ([$($variant:ident $account:ident $admin:literal),*] $(#[$meta:meta])* fn $name:ident $($rest:tt)*) => {
        $(#[$meta])*
        fn $name $($rest)*

        mod $name {
            $(#[test]
            fn $variant() {
                $crate::run_as($crate::Account::$account, $admin, super::$name);
            })*
        }
    };
}
