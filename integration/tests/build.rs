//! Compiles the probes, statically, so that they run in any root and on a machine without a compiler.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=probes");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let mut table = String::new();
    for source in fs::read_dir("probes").unwrap().map(|entry| entry.unwrap().path()) {
        let name = source.file_stem().unwrap();
        let program = out.join(name);
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Wextra", "-Werror", "-pthread", "-static", "-s", "-o"]);
        let status = compiler.arg(&program).arg(&source).status().expect("cc is installed");
        assert!(status.success(), "cannot compile {}", source.display());
        table += &format!("({name:?}, include_bytes!({program:?})),\n");
    }
    fs::write(out.join("probes.rs"), format!("&[{table}]")).unwrap();
}
