//! The host's apt sources, and the same mirrors for an image of the same distribution.

use std::fs;
use std::path::{Path, PathBuf};

use aio_net::url::Url;
use aio_profiles::MAX_FILE_BYTES;
use aio_sys::Result;

use super::{Client, HostFiles};
use crate::image::Image;

const LIST: &str = "/etc/apt/sources.list";
const PARTS: &str = "/etc/apt/sources.list.d";
const OS_RELEASE: &str = "/etc/os-release";

/// Where the host gets its distribution's own packages.
pub struct Mirrors {
    /// As in `os-release`.
    id: String,
    main: String,
    security: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Source<'a> {
    pub uri: &'a str,
    suites: Vec<&'a str>,
    has_main: bool,
}

fn is_source_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "list" || extension == "sources")
}

/// Reads both the one-line format and deb822.
pub fn sources(text: &str) -> Vec<Source<'_>> {
    let mut found = Vec::new();
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    for line in lines.iter().filter(|line| matches!(line.split_whitespace().next(), Some("deb" | "deb-src")))
    {
        let mut words = line.split_whitespace().skip_while(|word| !word.contains(":/"));
        if let (Some(uri), Some(suite)) = (words.next(), words.next()) {
            found.push(Source { uri, suites: vec![suite], has_main: words.any(|word| word == "main") });
        }
    }
    for stanza in lines.split(|line| line.trim().is_empty()) {
        let field = |name: &str| -> Vec<&str> {
            let is_it =
                |line: &&str| line.split_once(':').is_some_and(|(key, _)| key.eq_ignore_ascii_case(name));
            let Some(at) = stanza.iter().position(is_it) else { return Vec::new() };
            let more = stanza[at + 1..].iter().copied().take_while(|line| line.starts_with([' ', '\t']));
            [&stanza[at][name.len() + 1..]].into_iter().chain(more).flat_map(str::split_whitespace).collect()
        };
        let has_main = field("Components").contains(&"main");
        let uris = field("URIs").into_iter().filter(|_| field("Enabled") != ["no"]);
        found.extend(uris.map(|uri| Source { uri, suites: field("Suites"), has_main }));
    }
    found
}

fn release_field(text: &str, name: &str) -> Option<String> {
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.trim_matches(['"', '\'']).into()))
}

pub fn client(files: &HostFiles<'_>) -> Client {
    let mut paths: Vec<_> =
        fs::read_dir(PARTS).into_iter().flatten().flatten().map(|file| file.path()).collect();
    paths.sort();
    let paths = [PathBuf::from(LIST)].into_iter().chain(paths).filter(|path| is_source_file(path));
    let texts: Vec<_> = paths.filter_map(|path| files.read(&path)).collect();
    let release = files.read(Path::new(OS_RELEASE)).unwrap_or_default();
    let [id, codename] =
        ["ID", "VERSION_CODENAME"].map(|name| release_field(&release, name).unwrap_or_default());

    let (mut client, mut mains, mut security) = (Client::default(), Vec::new(), None);
    for Source { uri, suites, has_main } in texts.iter().flat_map(|text| sources(text)) {
        let list = uri.strip_prefix("mirror+file:").and_then(|path| files.read(Path::new(path)));
        let uris = list.as_deref().unwrap_or(uri).lines().filter_map(|line| line.split_whitespace().next());
        let urls: Vec<_> = uris.filter_map(|uri| client.add_index(uri)).collect();
        let has = |ending: &str| has_main && suites.contains(&format!("{codename}{ending}").as_str());
        // Other vendors use the release's name as a suite too, but have no updates of it.
        mains.extend(
            urls.first().filter(|_| has("") || has("-updates")).map(|url| (!has("-updates"), url.clone())),
        );
        security = security.or(urls.into_iter().next().filter(|_| has("-security")));
    }
    let main = mains.into_iter().min_by_key(|(is_doubtful, _)| *is_doubtful).map(|(_, url)| url);
    client.apt = main.filter(|_| !id.is_empty()).map(|main| Mirrors { id: id.clone(), main, security });
    client.replaces = client.apt.as_ref().filter(|mirrors| mirrors.security.is_some()).map(|_| id);
    client
}

impl Mirrors {
    /// The image's source files that name the distribution's own servers, with these in their place.
    pub fn for_image(&self, image: &Image) -> Result<Vec<(PathBuf, String)>> {
        let read = |path: &Path| {
            let bytes = image.read(path, MAX_FILE_BYTES)?;
            Ok::<_, aio_sys::Error>(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default())
        };
        if release_field(&read(Path::new(OS_RELEASE))?, "ID").as_ref() != Some(&self.id) {
            return Ok(Vec::new());
        }
        let parts = image.names_in(Path::new(PARTS)).into_iter().map(|name| Path::new(PARTS).join(name));
        let mut files = Vec::new();
        for path in [PathBuf::from(LIST)].into_iter().chain(parts).filter(|path| is_source_file(path)) {
            let text = read(&path)?;
            files.extend(Some((path, self.redirect(&text))).filter(|(_, changed)| *changed != text));
        }
        Ok(files)
    }

    fn redirect(&self, text: &str) -> String {
        let mirror_for = |word: &str| {
            let url = Url::split(word);
            let is_own = ["deb.debian.org", "security.debian.org", "security.ubuntu.com", "ports.ubuntu.com"]
                .contains(&url.authority)
                || format!(".{}", url.authority).ends_with(".archive.ubuntu.com");
            let is_security = url.authority.starts_with("security.") || url.rest.contains("-security");
            let mirror = if is_security { self.security.as_ref() } else { Some(&self.main) };
            mirror.filter(|_| is_own && !url.scheme.is_empty() && !url.rest.contains("-debug"))
        };
        let redirected = |piece: &str| match mirror_for(piece.trim_end()) {
            Some(mirror) => piece.replacen(piece.trim_end(), mirror, 1),
            None => piece.into(),
        };
        text.split_inclusive(char::is_whitespace).map(redirected).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_are_read_without_what_is_turned_off() {
        let text = "deb [arch=amd64 signed-by=/k] http://a/d one main\n# deb http://off/d one main\n\n\
                    Types: deb\nURIs: http://b/d\n http://c/d\nsuites: one two\nComponents: x\n\n\
                    URIs: http://off/d\nEnabled: no\n";
        let source = |uri, suites: &[&'static str], has_main| Source { uri, suites: suites.into(), has_main };
        let both = ["one", "two"];
        assert_eq!(
            sources(text),
            [
                source("http://a/d", &["one"], true),
                source("http://b/d", &both, false),
                source("http://c/d", &both, false)
            ]
        );
    }
}
