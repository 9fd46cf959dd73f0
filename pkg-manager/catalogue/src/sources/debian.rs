//! What apt's and dpkg's packages have in common: their records, and what their scripts would have made.

use std::collections::BTreeMap;

use aio_sys::Result;

use crate::bundle::PROGRAM_FOLDERS;
use crate::offer::{self, Offer, Part, Role};
use crate::places::{follow, parent, place};
use crate::rules::{RULES, matches};
use crate::tree::{Node, Tree};

const CERTIFICATES: &str = "share/ca-certificates";
const CERTIFICATE_STORE: &str = "etc/ssl/certs/ca-certificates.crt";

/// A paragraph of a control file. Of each field it keeps the first line.
#[derive(Clone, Default)]
pub struct Record(BTreeMap<String, String>);

impl Record {
    pub fn parse_all(text: &[u8]) -> Vec<Self> {
        let fields = |paragraph: &str| {
            let lines = paragraph.lines().filter(|line| !line.starts_with([' ', '\t']));
            Self(
                lines
                    .filter_map(|line| line.split_once(':'))
                    .map(|(key, value)| (key.into(), value.trim().into()))
                    .collect(),
            )
        };
        String::from_utf8_lossy(text)
            .split("\n\n")
            .map(fields)
            .filter(|record| !record.0.is_empty())
            .collect()
    }

    pub fn get(&self, field: &str) -> &str {
        self.0.get(field).map_or("", String::as_str)
    }

    pub fn name(&self) -> &str {
        self.get("Package")
    }

    /// Without the epoch, which means nothing outside the distribution.
    pub fn version(&self) -> &str {
        let whole = self.get("Version");
        whole.split_once(':').map_or(whole, |(_, version)| version)
    }

    pub fn fits(&self, wanted: Option<&str>) -> bool {
        offer::fits(self.version(), wanted)
    }

    pub fn source(&self) -> &str {
        self.get("Source").split_whitespace().next().unwrap_or(self.name())
    }

    /// The lists of alternatives in a field of relations.
    fn relations(&self, field: &str) -> impl Iterator<Item = Vec<&str>> {
        self.get(field).split(',').map(|choices| {
            choices.split('|').filter_map(|choice| choice.trim().split([' ', '(', ':']).next()).collect()
        })
    }
}

/// Packages that can be installed together, by name.
pub struct Packages(pub BTreeMap<String, Record>);

impl Packages {
    pub fn new(records: impl IntoIterator<Item = Record>) -> Self {
        let valid = records.into_iter().filter(|record| offer::check_name(record.name()).is_ok());
        Self(valid.map(|record| (record.name().into(), record)).collect())
    }

    fn provider(&self, name: &str) -> Option<&Record> {
        let provides =
            |record: &&Record| record.relations("Provides").flatten().any(|provided| provided == name);
        self.0.get(name).or_else(|| self.0.values().find(provides)).filter(|_| !name.is_empty())
    }

    fn depends(&self, name: &str) -> Vec<String> {
        let relations = self
            .0
            .get(name)
            .into_iter()
            .flat_map(|record| record.relations("Pre-Depends").chain(record.relations("Depends")));
        relations
            .filter_map(|choices| choices.iter().find_map(|name| self.provider(name)))
            .map(|record| record.name().into())
            .collect()
    }

    /// The parts, still without files, for `root` and for the `supplies` that it may turn out to need.
    pub fn parts(&self, root: Option<&Record>, supplies: &[String]) -> Vec<Part> {
        let name = root.map(Record::name).unwrap_or_default();
        let added: Vec<_> = RULES.for_package(name).flat_map(|rule| rule.add.clone()).collect();
        let proper = offer::closure(&[name.into()], |name| self.depends(name));
        let is_own = |record: &Record| {
            let mut family = RULES.for_package(name).flat_map(|rule| &rule.family);
            root.is_some_and(|root| root.source() == record.source())
                || family.any(|pattern| matches(pattern, record.name()))
        };
        let all = offer::closure(&[&proper, &added, supplies].concat(), |name| self.depends(name));
        let part = |record: &Record| {
            let name = record.name().to_owned();
            let role = match added.contains(&name) {
                _ if proper.contains(&name) && is_own(record) => Role::Own,
                true => Role::Added,
                false => Role::Supply,
            };
            Part { depends: offer::needed_by(&name, self.depends(&name)), name, role, files: Tree::default() }
        };
        all.iter().filter_map(|name| self.0.get(name)).map(part).collect()
    }
}

/// The link that is at the system's `path`, as a node of a package.
pub fn link(path: &str, target: &str) -> Option<Node> {
    Some(Node::Link(place(&follow(parent(path), target)?, &[])))
}

/// Adds what installing the package would have made. `postinst` is read, never run.
pub fn configure(files: &mut Tree, postinst: &str) -> Result<()> {
    let words = postinst.split_whitespace().filter(|&word| word != "\\");
    let words: Vec<_> = words.map(|word| word.trim_matches(['"', '\'', '\\', ';'])).collect();
    for window in words.windows(4) {
        if let ["--install" | "--slave", path, _, target] = *window
            && let Some([path, target]) =
                follow("", path).zip(follow("", target)).map(|(one, other)| [one, other])
        {
            let [path, target] = [path, target].map(|path| place(&path, &[]));
            if PROGRAM_FOLDERS.contains(&parent(&path))
                && files.file(&target).is_some()
                && !path.contains('$')
            {
                files.add(&path, Node::Link(target));
            }
        }
    }

    let mut content = Vec::new();
    for (_, certificate) in
        files.below(CERTIFICATES).filter(|(path, node)| path.ends_with(".crt") && node.is_file())
    {
        content.extend(certificate.content()?.trim_ascii_end().iter().chain(b"\n"));
    }
    if !content.is_empty() {
        files.retain(|path| !matches(CERTIFICATES, path));
        files.add(CERTIFICATE_STORE, Node::Made { content, executable: false });
    }
    Ok(())
}

pub fn offer(name: &str, root: &Record, parts: Vec<Part>) -> Result<Offer> {
    let summary =
        [root.get("Description"), root.get("Description-en")].into_iter().find(|text| !text.is_empty());
    let own = parts.iter().filter(|part| part.role == Role::Own);
    let mut notices = own.filter_map(|part| part.files.file(&format!("share/doc/{}/copyright", part.name)));
    let license = match notices.next() {
        Some((path, notice)) => license(&notice.content()?).unwrap_or(format!("see {path}")),
        None => String::new(),
    };
    let (name, version, summary) = (name.into(), root.version().into(), summary.unwrap_or_default().into());
    Ok(Offer { name, version, summary, license, parts, ..Offer::default() })
}

/// The main licence of a copyright file in the machine-readable format.
fn license(notice: &[u8]) -> Option<String> {
    let records = Record::parse_all(notice);
    let main = records.iter().find(|record| record.get("Files") == "*")?;
    Some(main.get("License").to_owned()).filter(|license| !license.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_packages_are_own_and_dependencies_are_not() {
        let packages = Packages::new(Record::parse_all(
            b"Package: a\nVersion: 2:1.5-1\nDepends: a-bin (= 1), gone | awk:any, debconf\n\n\
              Package: a-bin\nSource: a (1)\n\nPackage: mawk\nProvides: awk\n\nPackage: debconf\n\nPackage: other\n",
        ));
        let parts = packages.parts(packages.0.get("a"), &[]);
        let roles: Vec<_> = parts.iter().map(|part| (part.name.as_str(), part.role == Role::Own)).collect();
        assert_eq!(roles, [("a", true), ("a-bin", true), ("mawk", false)]);
        assert_eq!(packages.0["a"].version(), "1.5-1");
    }

    #[test]
    fn alternatives_are_read_from_the_script() {
        let mut files = Tree::default();
        files.add("bin/mawk", Node::Made { content: Vec::new(), executable: true });
        let script = "update-alternatives --install /usr/bin/awk awk /usr/bin/mawk 5 \\\n --slave /etc/x x /usr/bin/mawk";
        configure(&mut files, script).unwrap();
        assert_eq!(files.iter().map(|(path, _)| path).collect::<Vec<_>>(), ["bin/awk", "bin/mawk"]);
    }
}
