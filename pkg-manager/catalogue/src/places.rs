//! Paths inside a package, as text without a leading slash.

use crate::machine::LIBRARY_FOLDERS;

pub fn joined(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() { format!("{folder}{name}") } else { format!("{folder}/{name}") }
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Where `target` leads from `folder`, without a leading slash. `None` if that is above the top.
pub fn follow(folder: &str, target: &str) -> Option<String> {
    let start = if target.starts_with('/') { "" } else { folder };
    let mut names = Vec::new();
    for name in start.split('/').chain(target.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            name => names.push(name),
        }
    }
    Some(names.join("/"))
}

/// The text of a link at `path` that leads to `target`.
pub fn relative(path: &str, target: &str) -> String {
    let [from, to] = [parent(path), target].map(|path| path.split_terminator('/').collect::<Vec<_>>());
    let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let steps = [vec![".."; from.len() - shared], to[shared..].into()].concat();
    if steps.is_empty() { ".".into() } else { steps.join("/") }
}

/// The place in a package of a system's path: `/usr/bin/jq` and `/bin/jq` are both `bin/jq`.
pub fn place(path: &str, origins: &[String]) -> String {
    let path = path.trim_start_matches('/');
    let mut tops = origins.iter().map(|origin| origin.trim_start_matches('/')).chain(["usr"]);
    let below = |top| path.strip_prefix(top).filter(|rest: &&str| rest.is_empty() || rest.starts_with('/'));
    tops.find_map(below).unwrap_or(path).trim_start_matches('/').into()
}

/// Whether this is where the loader would find a library by its name.
pub fn is_shared_library(path: &str) -> bool {
    let name = base_name(path);
    (name.ends_with(".so") || name.contains(".so."))
        && LIBRARY_FOLDERS.iter().any(|folder| folder == parent(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_placed_and_never_leave_the_top() {
        assert_eq!(place("/usr/bin/jq", &[]), "bin/jq");
        assert_eq!(place("/usrx/jq", &[]), "usrx/jq");
        assert_eq!(place("/usr/local/bin/git", &["/usr/local".into()]), "bin/git");
        assert_eq!(follow("lib/a", "../../etc/./x").as_deref(), Some("etc/x"));
        assert_eq!(follow("lib", "../../etc"), None);
        assert_eq!(relative("lib/ssl/cert.pem", "etc/ca.crt"), "../../etc/ca.crt");
        assert_eq!((relative("bin/a", "bin/b"), relative("bin/a", "bin")), ("b".into(), ".".into()));
    }
}
