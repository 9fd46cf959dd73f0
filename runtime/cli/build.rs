//! Links a program for a quick start: statically, and with the code of a launch in one place.
//!
//! `+crt-static` would need flags from outside the package, which `cargo install` does not read. So the
//! linker is instead given a folder in which each library that rustc names is a script for its archive.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

const LIBC: &str = "GROUP(-l:libc.a -l:libgcc.a -l:libgcc_eh.a)";
/// In the package's folder, if `make hot` has written one. A line that no longer matches only costs time.
const HOT: &str = "hot.ld";

fn main() -> io::Result<()> {
    // A file that each package with this script has. One that is missing would rebuild the package every time.
    println!("cargo::rerun-if-changed=Cargo.toml");
    if env::var("CARGO_CFG_TARGET_ENV").as_deref() != Ok("gnu") {
        return Ok(());
    }
    let out = env::var("OUT_DIR").map_err(io::Error::other)?;
    for (library, script) in
        [("c", LIBC), ("gcc_s", LIBC), ("m", "INPUT(-l:libm.a)"), ("seccomp", "INPUT(-l:libseccomp.a)")]
    {
        fs::write(Path::new(&out).join(format!("lib{library}.so")), script)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{out}");
    println!("cargo::rustc-link-arg-bins=-static-pie");
    // Start-up reads every relocation, and packed ones take a fortieth of the pages.
    if env::var("HOST") == env::var("TARGET") && glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    if env::var("PROFILE").as_deref() == Ok("release") && Path::new(HOT).exists() {
        gather_hot_code(&out)?;
    }
    Ok(())
}

/// Puts the code that a launch runs in one place. Each 64 KiB that holds any of it costs each process a page fault.
fn gather_hot_code(out: &str) -> io::Result<()> {
    println!("cargo::rerun-if-changed={HOT}");
    let script =
        format!("SECTIONS {{ .text.hot : {{\n{}}} }} INSERT BEFORE .text;", fs::read_to_string(HOT)?);
    fs::write(Path::new(out).join(HOT), script)?;
    if !links_with(&format!("-T{out}/{HOT}"), out)? {
        return Ok(());
    }
    println!("cargo::rustc-link-arg-bins=-T{out}/{HOT}");
    // For `make hot`, since the program has no symbols.
    println!("cargo::rustc-link-arg-bins=-Wl,-Map={out}/link.map");
    Ok(())
}

/// The user may have chosen mold or gold, which read no script that inserts a section.
fn links_with(argument: &str, out: &str) -> io::Result<bool> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    fs::write(Path::new(out).join("trial.rs"), "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.arg(format!("{out}/trial.rs")).args(["--out-dir", out, "--target", &variable("TARGET")?]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.arg(format!("-Clink-arg={argument}")).output()?.status.success())
}

fn glibc_version() -> Option<(u32, u32)> {
    let printed =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = printed.trim().strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
