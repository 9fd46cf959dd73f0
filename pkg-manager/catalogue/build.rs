//! Compiles the small library that every package's programs load.

use std::env;
use std::path::Path;

const SOURCE: &str = "shim/paths.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let output = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("shim.so");
    let mut compiler = cc::Build::new();
    let status = std::process::Command::new(compiler.cargo_metadata(false).get_compiler().path())
        // It runs with the C library of a package, so nothing of this machine's may be linked in.
        .args(["-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-fno-stack-protector", "-s"])
        // `dlopen` relies on a tail call.
        .args(["-O2", "-foptimize-sibling-calls", "-Wall", "-Wextra", "-Wl,-z,noexecstack", SOURCE, "-o"])
        .arg(output)
        .status();
    assert!(status.expect("a C compiler is installed").success(), "cannot compile {SOURCE}");
}
