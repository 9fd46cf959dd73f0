//! The static programs that `build.rs` makes from `probes/`.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};

const PROBES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/probes.rs"));

#[track_caller]
pub fn program(name: &str) -> &'static [u8] {
    PROBES.iter().find(|(known, _)| *known == name).expect("the probe exists").1
}

/// `enter.c`, through which every command starts.
pub fn enter() -> Command {
    // A file on disk could not be run while a parallel test's fork held it open for writing.
    static FILE: LazyLock<File> = LazyLock::new(|| {
        let mut file = File::from(memfd_create("enter", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(program("enter")).unwrap();
        file
    });
    Command::new(format!("/proc/self/fd/{}", FILE.as_raw_fd()))
}
