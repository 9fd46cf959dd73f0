//! What packages are made from: ELF files, scripts, dpkg's records, package managers' settings, and accounts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::LazyLock;

use aio_catalogue::fuzzed::{
    Changes, Elf, Packages, Record, Shebang, anchored, commands, rewrite, without_debugging,
};
use aio_net::url::Url;
use aio_sandbox::caller::Caller;
use aio_sandbox::fuzzed::{Client, HostFiles, find_ids, groups_of, read_ini, sources};
use aio_sys::state::StateDir;

use crate::input::{file, halves, scratch};

const CHANGES: Changes<'_> =
    Changes { interpreter: Some("/new/ld.so"), run_path: "/new/lib", first_library: Some("libfirst.so") };

pub fn check(input: &[u8]) {
    match input {
        [0x7f, ..] => elf(input),
        [b'#', b'!', ..] => script(input),
        _ if let Some((user, table)) = halves(input) => accounts(&String::from_utf8_lossy(user), table),
        _ => {
            records(input);
            let text = &*String::from_utf8_lossy(input);
            assert!(sources(text).iter().all(|source| !source.uri.contains(char::is_whitespace)));
            let mut settings = BTreeMap::new();
            read_ini(text, &mut settings);
            assert!(settings.values().all(|value| !value.contains('\n')));
            clients(text);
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

/// The user that an image names, and its passwd or group file. To the kernel, the highest id means "no change".
fn accounts(named: &str, table: &[u8]) {
    assert!(find_ids(named, table, table).is_none_or(|user| user.uid.max(user.gid) != u32::MAX));
    assert!(!groups_of(named, table).contains(&u32::MAX));
}

static CALLER: LazyLock<Caller> = LazyLock::new(|| {
    let [home, cwd] = ["home", "project"].map(|name| scratch().join(name));
    [&home.join(".cargo"), &home.join(".pip"), &cwd].into_iter().try_for_each(fs::create_dir_all).unwrap();
    let state = StateDir::at(scratch().join("state"));
    Caller { uid: 1, gid: 1, is_root: false, name: "user".into(), home, cwd, state }
});
static HOST_FILES: LazyLock<HostFiles<'_>> = LazyLock::new(|| HostFiles::new(&CALLER));

/// A sandbox is told the registries, and neither their passwords nor a token beside them.
fn clients(text: &str) {
    if !text.contains("://") || text.contains("hunter2") {
        return;
    }
    let (files, settings) = (&*HOST_FILES, format!("{text}\ntoken = 'hunter2'\n"));
    for (set, name) in
        [("npm", "home/.npmrc"), ("cargo", "home/.cargo/config.toml"), ("pip", "home/.pip/pip.conf")]
    {
        file(name, settings.as_bytes());
        match Client::read(set, files).map(Option::unwrap) {
            Ok(client) => {
                assert!(!format!("{:?}", (&client.variables, &client.files)).contains("hunter2"));
                for url in client.indexes.iter().map(|url| Url::split(url)) {
                    assert!(url.credentials.is_none() && !url.rest.contains('?'));
                }
                assert_eq!(client.members(Vec::new()).1.is_empty(), client.indexes.is_empty());
            }
            Err(error) => assert!(!error.to_string().contains("hunter2")),
        }
    }
}
