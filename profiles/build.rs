//! Compiles the built-in seccomp filters, and turns the built-in profiles into JSON, which a launch parses
//! several times faster than TOML.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs};

#[allow(dead_code, reason = "shared with the library")]
#[path = "src/seccomp"]
mod seccomp {
    pub mod bpf;
    pub mod compile;
    pub mod format;
    pub mod names;
    pub mod words;
}

use seccomp::format::{Machine, Profile};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=seccomp");
    println!("cargo::rerun-if-changed=builtin");
    if env::var("CARGO_CFG_TARGET_ARCH")? != env::consts::ARCH {
        return Err("the seccomp filters must be compiled on the architecture that will run them".into());
    }
    // Cached filters are valid for as long as the code that compiled them stays the same.
    let mut compiler = DefaultHasher::new();
    for name in ["bpf", "cache", "compile", "names", "oci", "words"] {
        println!("cargo::rerun-if-changed=src/seccomp/{name}.rs");
        fs::read(format!("src/seccomp/{name}.rs"))?.hash(&mut compiler);
    }
    println!("cargo::rustc-env=SECCOMP_COMPILER={}-{:x}", env::consts::ARCH, compiler.finish());
    let out = env::var("OUT_DIR")?;
    for name in ["terminal", "shares", "arguments", "allowed", "owners", "renames"] {
        let profile: Profile = toml::from_str(&fs::read_to_string(format!("seccomp/{name}.toml"))?)?;
        let mut rules = profile.resolve(&Machine { capabilities: Vec::new(), kernel: (0, 0) })?;
        // These also go with the user's filters, which may allow other ABIs.
        if matches!(name, "terminal" | "shares") {
            rules.other_abis = seccomp::names::compatible_abis();
        }
        if matches!(name, "owners" | "renames") {
            rules.unlisted_abi = rules.default;
        }
        fs::write(Path::new(&out).join(name), rules.compile()?)?;
    }
    for name in ["default", "strict", "build", "sets"] {
        let profile: toml::Table = fs::read_to_string(format!("builtin/{name}.toml"))?.parse()?;
        fs::write(Path::new(&out).join(name).with_extension("json"), serde_json::to_string(&profile)?)?;
    }
    Ok(())
}
