//! Rewritten files run, and damaged ones are refused.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::*;

/// It fails unless the kernel told it where its segments really are, and unless its zeroed data is zero.
const PROGRAM: &str = r#"
    #include <link.h>
    #include <stdio.h>
    #include <sys/auxv.h>
    int answer(void);
    volatile char zeros[ZEROS];
    int main(void) {
        ElfW(Phdr) *segments = (void *)getauxval(AT_PHDR);
        printf("%d", answer() + zeros[0] + zeros[ZEROS - 1] + (segments->p_type != PT_PHDR));
    }"#;

struct Workshop(TempDir);

impl Workshop {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn compile(&self, name: &str, source: &str, flags: &str) -> Vec<u8> {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("source.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["source.c", "-o", name]).args(flags.split_whitespace()).current_dir(&self.0);
        assert!(compiler.status().unwrap().success());
        fs::read(self.path(name)).unwrap()
    }

    fn library(&self, folder: &str, answer: u32) -> Vec<u8> {
        let source = format!("int abs(int); int answer(void) {{ return abs({answer}); }}");
        self.compile(&format!("{folder}/libanswer.so"), &source, "-shared -fPIC -fno-builtin -g")
    }

    /// Its run path leads to a library that answers 1.
    fn program(&self, flags: &str) -> Vec<u8> {
        self.library("old", 1);
        self.compile("program", PROGRAM, &format!("-Lold -lanswer -Wl,-rpath,$ORIGIN/old {flags}"))
    }

    fn run(&self, program: &[u8]) -> String {
        fs::write(self.path("changed"), program).unwrap();
        // Another process copies: a fork by a parallel test would hold the file open, and exec would fail.
        let mut shell = Command::new("sh");
        shell.args(["-c", "install changed run && exec ./run"]).env("LD_LIBRARY_PATH", self.path("old"));
        let output = shell.current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn parsed(data: &[u8]) -> Elf<'_> {
    Elf::parse(data).unwrap().unwrap()
}

#[test]
fn programs_of_every_layout_run_with_a_long_interpreter_and_run_path() {
    let shop = Workshop::new();
    let folder = vec!["f".repeat(200); 10].join("/");
    let library = shop.library(&folder, 42);
    let run_path = format!("{}:{}", "/none:".repeat(1000), text(&shop.path(&folder)));
    let changed = rewrite(library, &Changes { run_path: "/none", ..Changes::default() }).unwrap();
    fs::write(shop.path(&folder).join("libanswer.so"), changed).unwrap();
    let loader = shop.path(&folder).join("loader");
    for layout in
        ["-pie -fPIE", "-no-pie", "-no-pie -Wl,-z,max-page-size=0x200000", "-Wl,--disable-new-dtags -s"]
    {
        for zeros in [8, 500_000, 500_000_000] {
            let before = shop.program(&format!("{layout} -DZEROS={zeros}"));
            assert_eq!(shop.run(&before), "1");
            let _ = std::os::unix::fs::symlink(parsed(&before).interpreter.unwrap(), &loader);
            let changes =
                Changes { interpreter: Some(text(&loader)), run_path: &run_path, first_library: None };
            let after = rewrite(before.clone(), &changes).unwrap();
            assert_eq!(shop.run(&after), "42", "{layout} {zeros}");
            assert_eq!(shop.run(&rewrite(after.clone(), &changes).unwrap()), "42");
            assert!(after.len() < before.len() + (2 << 20));

            // The sum that Linux 5.15 hands over as AT_PHDR.
            let file = parsed(&after);
            assert_eq!(file.interpreter, Some(text(&loader)));
            let of_type =
                |kind| file.segments.iter().find(|segment| segment.p_type(file.endian) == kind).unwrap();
            let base =
                of_type(elf::PT_LOAD).p_vaddr(file.endian) - of_type(elf::PT_LOAD).p_offset(file.endian);
            assert_eq!(base + file.header.e_phoff(file.endian), of_type(elf::PT_PHDR).p_vaddr(file.endian));
        }
    }
}

#[test]
fn a_first_library_stands_in_front_of_the_others() {
    let shop = Workshop::new();
    shop.compile("old/libfirst.so", "int answer(void) { return 7; }", "-shared -fPIC");
    let changes = Changes { first_library: Some("libfirst.so"), ..Changes::default() };
    assert_eq!(shop.run(&rewrite(shop.program("-DZEROS=8"), &changes).unwrap()), "7");
}

#[test]
fn a_rewritten_library_can_still_be_linked_to() {
    let shop = Workshop::new();
    let library = without_debugging(&shop.library("old", 5)).unwrap();
    let changes = Changes { run_path: "/somewhere", ..Changes::default() };
    fs::write(shop.path("old/libanswer.so"), rewrite(library, &changes).unwrap()).unwrap();
    assert_eq!(shop.run(&shop.compile("program", PROGRAM, "-Lold -lanswer -DZEROS=8")), "5");
}

#[test]
fn static_programs_are_left_alone() {
    let shop = Workshop::new();
    for flags in ["-static", "-static-pie"] {
        let before = shop.compile("program", "int main(void) {}", flags);
        let changes = Changes { interpreter: Some("/x"), run_path: "/y", first_library: Some("z") };
        assert!(is_native(&before) && rewrite(before.clone(), &changes).unwrap() == before, "{flags}");
    }
}

#[test]
fn debugging_information_goes_unless_a_payload_follows() {
    let shop = Workshop::new();
    let before = shop.program("-g -DZEROS=8");
    let after = without_debugging(&before).unwrap();
    assert!(after.len() < before.len() && shop.run(&after) == "1");
    assert_eq!(without_debugging(&[&before[..], b"payload"].concat()), None);
}

#[test]
fn mutated_files_are_rewritten_or_refused() {
    let setting = |name, usual| env::var(name).map_or(usual, |value| value.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(setting("AIO_TEST_SEED", 1));
    let shop = Workshop::new();
    let samples = [shop.program("-g -DZEROS=8"), shop.program("-no-pie -DZEROS=8"), shop.library("old", 1)];
    let changes =
        Changes { interpreter: Some("/new/loader"), run_path: "/new", first_library: Some("libnew.so") };
    let (mut rewritten, mut refused) = (0, 0);
    for _ in 0..setting("AIO_TEST_ROUNDS", 20_000) {
        let sample = random.choice(&samples).unwrap();
        let file = parsed(sample);
        let dynamic =
            file.segments.iter().find(|segment| segment.p_type(file.endian) == elf::PT_DYNAMIC).unwrap();
        let tables = [0, dynamic.p_offset(file.endian) as usize, file.header.e_shoff(file.endian) as usize];
        let mut data = sample.clone();
        for _ in 0..random.usize(1..4) {
            let at = (random.choice(tables).unwrap() + random.usize(..800)).min(data.len() - 8) & !7;
            let extremes = [0, u64::MAX, 1 << 63, random.u64(..), random.u64(..1 << 16), data.len() as u64];
            match random.bool() {
                true => data[at..at + 8].copy_from_slice(&random.choice(extremes).unwrap().to_ne_bytes()),
                false => data[at + random.usize(..8)] = random.u8(..),
            }
        }
        if random.u8(..10) == 0 {
            data.truncate(random.usize(..data.len()));
        }
        let _ = without_debugging(&data);
        let is_linked = Elf::parse(&data).is_ok_and(|file| file.is_some());
        match rewrite(data, &changes) {
            Ok(after) if is_linked => {
                assert!(after.len() < 300 << 20);
                rewritten += usize::from(
                    Elf::parse(&after).is_ok_and(|file| file.is_some_and(|file| file.run_path == ["/new"])),
                );
            }
            Ok(_) => {}
            Err(_) => refused += 1,
        }
    }
    assert!(rewritten > refused && refused > 0, "{rewritten} rewritten, {refused} refused");
}
