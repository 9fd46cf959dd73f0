//! What packages are made from: ELF files, scripts, dpkg's records, and the settings of apt and pip.

use std::collections::{BTreeMap, BTreeSet};

use aio_catalogue::fuzzed::{
    Changes, Elf, Packages, Record, Shebang, anchored, commands, rewrite, without_debugging,
};
use aio_sandbox::fuzzed::{read_ini, sources};

const CHANGES: Changes<'_> =
    Changes { interpreter: Some("/new/ld.so"), run_path: "/new/lib", first_library: Some("libfirst.so") };

pub fn check(input: &[u8]) {
    match input {
        [0x7f, ..] => elf(input),
        [b'#', b'!', ..] => script(input),
        _ => {
            records(input);
            let text = &*String::from_utf8_lossy(input);
            assert!(sources(text).iter().all(|source| !source.uri.contains(char::is_whitespace)));
            let mut settings = BTreeMap::new();
            read_ini(text, &mut settings);
            assert!(settings.values().all(|value| !value.contains('\n')));
        }
    }
}

fn elf(input: &[u8]) {
    assert!(without_debugging(input).is_none_or(|stripped| stripped.len() < input.len()));
    let Ok(Some(old)) = Elf::parse(input) else { return };
    let Ok(rewritten) = rewrite(input.into(), &CHANGES) else { return };
    assert!(rewritten.len() <= 3 * input.len() + (257 << 20));
    let new = Elf::parse(&rewritten).unwrap().unwrap();
    assert_eq!(new.interpreter, old.interpreter.and(CHANGES.interpreter));
    assert_eq!(new.run_path, [CHANGES.run_path]);
    assert_eq!(new.needed, [CHANGES.first_library.as_slice(), &old.needed].concat());
}

fn script(input: &[u8]) {
    let Some(line) = Shebang::parse(input) else { return };
    let redirected = line.redirected(input, "/new/tool");
    assert_eq!(Shebang::parse(&redirected).unwrap().interpreter, "/new/tool");
    let body = |script: &[u8]| script.iter().skip_while(|byte| **byte != b'\n').copied().collect::<Vec<_>>();
    assert_eq!(body(&redirected), body(input));

    let found = commands(input);
    assert!(found.iter().all(|(at, name)| input[*at..].starts_with(name.as_bytes())));
    let names = BTreeSet::from(["tool".to_owned()]);
    let anchored = anchored(input.into(), "/new", true, &names);
    assert!(commands(&anchored).iter().all(|(_, name)| *name != "tool"));
}

fn records(input: &[u8]) {
    let packages = Packages::new(Record::parse_all(input));
    let Some(root) = packages.0.values().next() else { return };
    // Each name becomes an argument of apt, and part of a path.
    let names = Vec::from_iter(packages.parts(Some(root), &[]).into_iter().map(|part| part.name));
    assert!(names.iter().all(|name| !name.starts_with(['-', '.']) && !name.contains('/')));
    assert!(names.iter().any(|name| name == root.name()));
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
}
