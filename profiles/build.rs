//! Compiles the built-in seccomp filters, and turns the built-in profiles into JSON, which a launch parses
//! several times faster than TOML.

use std::path::Path;
use std::{env, fs};

#[allow(dead_code, reason = "shared with the library")]
#[path = "src/seccomp"]
mod seccomp {
    pub mod bpf;
    pub mod compile;
    pub mod format;
    pub mod names;
}

use seccomp::format::{Machine, Profile};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=seccomp");
    println!("cargo::rerun-if-changed=builtin");
    if env::var("CARGO_CFG_TARGET_ARCH")? != env::consts::ARCH {
        return Err("the seccomp filters must be compiled on the architecture that will run them".into());
    }
    let out = env::var("OUT_DIR")?;
    for name in ["terminal", "shares", "arguments", "allowed", "renames"] {
        let profile: Profile = toml::from_str(&fs::read_to_string(format!("seccomp/{name}.toml"))?)?;
        let mut rules = profile.resolve(&Machine { capabilities: Vec::new(), kernel: (0, 0) })?;
        // These also go with the user's filters, which may allow other ABIs.
        if matches!(name, "terminal" | "shares") {
            rules.other_abis = seccomp::names::compatible_abis();
        }
        let program = if name == "renames" { rules.compile_plain()? } else { rules.compile()? };
        fs::write(Path::new(&out).join(name), program)?;
    }
    for name in ["default", "strict", "build"] {
        let profile: toml::Table = fs::read_to_string(format!("builtin/{name}.toml"))?.parse()?;
        fs::write(Path::new(&out).join(name).with_extension("json"), serde_json::to_string(&profile)?)?;
    }
    Ok(())
}
