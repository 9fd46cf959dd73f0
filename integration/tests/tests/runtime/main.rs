//! The black-box tests of `aio-runtime`, in one executable because linking many is slow.

mod apparmor;
mod bad_config;
mod cgroups;
mod command_line;
mod conformance;
mod crashes;
mod devices;
mod exec;
mod handles;
mod hooks;
mod identity;
mod lifecycle;
mod links;
mod listing;
mod mounts;
mod namespaces;
mod process;
mod run;
mod seccomp;
mod terminal;

use aio_tests::Bundle;

/// Lets a dynamically linked program of the host run in the container.
fn lend_libraries(b: &Bundle) -> &Bundle {
    let folders = ["/lib", "/lib64", "/usr"].into_iter().filter(|folder| std::fs::exists(folder).unwrap());
    folders.fold(b, |b, folder| b.mount("bind", folder, folder, &["rbind", "rro"]))
}
