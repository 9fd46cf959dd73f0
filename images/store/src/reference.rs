//! An image's name, by Docker's rules.

use std::fmt;
use std::str::FromStr;

use aio_archive::Digest;
use aio_sys::Error;

const DEFAULT_REGISTRY: &str = "docker.io";
const OFFICIAL: &str = "library/";
const DEFAULT_TAG: &str = "latest";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`. It displays in the short form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// `latest` where there is neither a tag nor a digest.
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    pub fn full(&self) -> String {
        format!("{}/{}{}", self.registry, self.repository, self.suffix())
    }

    fn suffix(&self) -> String {
        let tag = self.tag.iter().map(|tag| format!(":{tag}"));
        tag.chain(self.digest.map(|digest| format!("@{digest}"))).collect()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = self.repository.strip_prefix(OFFICIAL).filter(|name| !name.contains('/'));
        match short.unwrap_or(&self.repository) {
            name if self.registry == DEFAULT_REGISTRY && split_registry(name).is_none() => {
                f.pad(&format!("{name}{}", self.suffix()))
            }
            _ => f.pad(&self.full()),
        }
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |why: &str| Error::new(format!("\"{text:.300}\" is not an image's name: {why}"));
        if text.contains("://") {
            return Err(bad("it must not start with a scheme such as https://"));
        }
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse()?)),
            None => (text, None),
        };
        let (name, tag) = match rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => (name, Some(tag)),
            None => (rest, digest.is_none().then_some(DEFAULT_TAG)),
        };
        let (registry, repository) = match split_registry(name) {
            None => (DEFAULT_REGISTRY, name),
            Some((host, repository)) if is_docker_hub(host) => (DEFAULT_REGISTRY, repository),
            Some(parts) => parts,
        };
        if !is_registry(registry) {
            return Err(bad("its registry must be HOST or HOST:PORT"));
        }
        if !repository.split('/').all(is_component) || name.len() > MAX_NAME_BYTES {
            return Err(bad(
                "expected up to 255 lower-case letters and digits, with . _ - or / between them",
            ));
        }
        if tag.is_some_and(|tag| !is_tag(tag)) {
            return Err(bad("a tag has up to 128 letters, digits and . _ -, and does not start with . or -"));
        }
        let official = if registry == DEFAULT_REGISTRY && !repository.contains('/') { OFFICIAL } else { "" };
        Ok(Self {
            registry: registry.to_ascii_lowercase(),
            repository: format!("{official}{repository}"),
            tag: tag.map(Into::into),
            digest,
        })
    }
}

fn split_registry(name: &str) -> Option<(&str, &str)> {
    name.split_once('/').filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
}

fn is_docker_hub(host: &str) -> bool {
    [DEFAULT_REGISTRY, "index.docker.io"].iter().any(|name| name.eq_ignore_ascii_case(host))
}

fn is_registry(text: &str) -> bool {
    let (host, port) = text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((text, "1"));
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    let address = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let is_host =
        address.map_or(host.split('.').all(is_label), |text| text.parse::<std::net::Ipv6Addr>().is_ok());
    is_host && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

fn is_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_separator)
}

fn is_tag(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.starts_with(is_word)
        && text.len() <= MAX_TAG_BYTES
        && text.chars().all(|c| is_word(c) || ".-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does_and_both_forms_parse_back() {
        let pinned = format!("a/b@sha256:{}", "0".repeat(64));
        for (text, short, full) in [
            ("python:3.12-slim", "python:3.12-slim", "docker.io/library/python:3.12-slim"),
            ("index.docker.io/library/a", "a:latest", "docker.io/library/a:latest"),
            ("Docker.io/a", "a:latest", "docker.io/library/a:latest"),
            ("INDEX.docker.io/a/b", "a/b:latest", "docker.io/a/b:latest"),
            ("docker.io/a.b/c", "docker.io/a.b/c:latest", "docker.io/a.b/c:latest"),
            ("localhost/a__b", "localhost/a__b:latest", "localhost/a__b:latest"),
            ("[::1]:5000/a/b--c:V1", "[::1]:5000/a/b--c:V1", "[::1]:5000/a/b--c:V1"),
            (&pinned, &pinned, &format!("docker.io/{pinned}")),
        ] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!((reference.to_string().as_str(), reference.full().as_str()), (short, full));
            assert_eq!(
                [short, full].map(|form| form.parse::<Reference>().unwrap()),
                [reference.clone(), reference]
            );
        }
    }

    #[test]
    fn what_could_change_a_path_or_an_address_is_refused() {
        for text in [
            "", "A", "../a", "a/../b", "/a", "a/", "a:", "a:-b", "a b", "a.b:c/d", "a@b", "u@h.x/a", "h.x?/a",
        ] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }
}
