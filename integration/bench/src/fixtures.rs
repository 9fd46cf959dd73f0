//! Generates what the suites run in: a developer's home, a small image and git projects.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::job::Job;
use crate::scratch::{create_folder, remove_tree};
use crate::tools::{compile, copy_into, system_program};

pub const C_FILES: usize = 200;

/// `-pipe` keeps the compiler out of `/tmp`, which is memory in a sandbox and may be a disk outside.
const MAKEFILE: &str = "\
CFLAGS = -pipe -MMD
program: $(patsubst %.c,%.o,$(wildcard src/*.c))
\t$(CC) -o $@ $^
clean:
\trm -f program src/*.o src/*.d
";

/// Each toolchain folder costs a launch one more mount, so an empty home would flatter it.
pub fn furnish_home(home: &Path) -> Result<()> {
    write(&home.join(".gitconfig"), "[user]\n\tname = A Developer\n\temail = developer@example.com\n")?;
    for folder in [".cargo/bin", ".cargo/registry", ".rustup", ".pyenv", ".local/bin"] {
        for index in 0..5 {
            write(&home.join(folder).join(format!("item-{index}")), "placeholder\n")?;
        }
    }
    Ok(())
}

/// A root filesystem of busybox and its applets.
pub fn image(bench: &Bench) -> Result<PathBuf> {
    once(bench, bench.account.folder.join("image"), |root| {
        for folder in ["dev", "etc", "proc", "run", "sys", "tmp"] {
            create_folder(&root.join(folder))?;
        }
        let busybox = copy_into(&bench.tools.busybox, &root.join("bin"))?;
        for applet in Job::new(busybox).args(["--list"]).output()?.lines().filter(|name| *name != "busybox") {
            symlink("busybox", root.join("bin").join(applet))?;
        }
        Ok(())
    })
}

pub fn small_project(bench: &Bench, copy: usize) -> Result<PathBuf> {
    project(bench, &format!("small-{copy}"), |root| text_files(root, 100))
}

pub fn large_project(bench: &Bench) -> Result<PathBuf> {
    project(bench, "large", |root| {
        eprintln!("aio-bench: generating 100,000 files as {}", bench.account.label);
        text_files(root, 100_000)
    })
}

/// Sources that `make` compiles and links, and that `make clean` restores.
pub fn c_project(bench: &Bench) -> Result<PathBuf> {
    project(bench, "c", |root| {
        write(&root.join("Makefile"), MAKEFILE)?;
        write(&root.join("src/main.c"), "int main(void) { return 0; }\n")?;
        for index in 1..C_FILES {
            let signature = format!("size_t part{index}(const char *text)");
            write(&root.join(format!("src/part{index}.h")), &format!("#include <string.h>\n{signature};\n"))?;
            let body =
                format!("#include \"part{index}.h\"\n{signature} {{ return strlen(text) + {index}; }}\n");
            write(&root.join(format!("src/part{index}.c")), &body)?;
        }
        Ok(())
    })
}

/// Holds the CPU-bound program `spin STEPS`.
pub fn spin_project(bench: &Bench) -> Result<PathBuf> {
    project(bench, "spin", |root| compile(include_str!("../c/spin.c"), &root.join("spin")))
}

/// A hundred files and the program `renames PATH COUNT`. Git ignores the folder `ignored`.
pub fn review_project(bench: &Bench, name: &str) -> Result<PathBuf> {
    project(bench, name, |root| {
        text_files(root, 100)?;
        write(&root.join(".gitignore"), "/ignored\n")?;
        compile(include_str!("../c/renames.c"), &root.join("renames"))
    })
}

/// The pages `form.html` and `rows.html`. Each has the same form, and `seen` tells what has been done to it.
pub fn site_project(bench: &Bench) -> Result<PathBuf> {
    const FORM: &str = r#"<!doctype html><meta charset=utf-8><title>Orders</title><link rel=icon href="data:,">
<script>var seen = { clicks: 0, keys: 0 }; addEventListener("keydown", () => seen.keys++)</script>
<h1>Orders</h1><label>Customer <input id=customer></label><button id=add onclick="seen.clicks++">Add order</button>
"#;
    project(bench, "site", |root| {
        let row = |at| format!("<tr><td>{at}<td>Customer {at}<td><a href=#{at}>Open</a>\n");
        let table = |rows| format!("{FORM}<table>{}</table>", String::from_iter((0..rows).map(row)));
        write(&root.join("form.html"), &table(3))?;
        write(&root.join("rows.html"), &table(10_000))?;
        write(&root.join("notes.txt"), "Opened in the editor\n")
    })
}

/// A hundred files to a folder. Contents repeat, which spares git writing an object for each file.
fn text_files(root: &Path, count: usize) -> Result<()> {
    for folder in 0..count / 100 {
        let folder = root.join(format!("module-{}/part-{}", folder / 25, folder % 25));
        create_folder(&folder)?;
        for file in 0..100 {
            let path = folder.join(format!("file-{file}.txt"));
            fs::write(&path, format!("This is file {file}.\n"))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// A git work tree with all that `fill` writes committed.
fn project(bench: &Bench, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    once(bench, bench.account.home().join("projects").join(name), |root| {
        fill(root)?;
        let git = bench.account.job(system_program("git")?, root);
        git.clone().args(["init", "--quiet"]).run()?;
        git.clone().args(["add", "--all"]).run()?;
        // Maintenance would carry on in the background of the measurements.
        git.args(["-c", "maintenance.auto=false", "commit", "--quiet", "--message=Start"]).run()?;
        Ok(())
    })
}

/// Generates `folder` unless an earlier suite or run finished doing so.
fn once(bench: &Bench, folder: PathBuf, generate: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let stamp = bench.account.folder.join("finished").join(folder.file_name().unwrap_or_default());
    if !stamp.exists() || !folder.exists() {
        remove_tree(&folder)?;
        create_folder(&folder)?;
        generate(&folder)?;
        // Otherwise the kernel would write the new files out during the measurements.
        rustix::fs::syncfs(File::open(&folder)?)?;
        write(&stamp, "")?;
    }
    Ok(folder)
}

fn write(file: &Path, text: &str) -> Result<()> {
    file.parent().map_or(Ok(()), create_folder)?;
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}
