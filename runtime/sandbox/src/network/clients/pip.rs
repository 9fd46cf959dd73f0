//! The indexes that pip and uv use on the host.

use std::collections::BTreeMap;
use std::env;

use super::{Client, HostFiles};

/// Later ones override earlier ones.
const FILES: [&str; 6] = [
    "/etc/xdg/pip/pip.conf",
    "/etc/pip.conf",
    "~/.pip/pip.conf",
    "~/.config/pip/pip.conf",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "$PIP_CONFIG_FILE",
];
const CERTIFICATES: &str = "/run/aio-pip-ca.pem";

/// pip's settings by section and key. An indented line continues a value.
pub fn read_ini(text: &str, settings: &mut BTreeMap<(String, String), String>) {
    let (mut section, mut last) = (String::new(), None);
    for line in
        text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';']))
    {
        let indent = line.len() - line.trim_start().len();
        if let Some(value) =
            last.as_ref().filter(|(_, own)| indent > *own).and_then(|(key, _)| settings.get_mut(key))
        {
            value.extend([" ", line.trim()]);
        } else if let Some(name) = line.trim().strip_prefix('[') {
            (section, last) = (name.trim_end_matches(']').into(), None);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = (section.clone(), key.trim().to_ascii_lowercase().replace('_', "-"));
            settings.insert(key.clone(), value.trim().into());
            last = Some((key, indent));
        }
    }
}

pub fn client(files: &HostFiles<'_>) -> Client {
    let (mut settings, mut client) = (BTreeMap::new(), Client::default());
    if env::var_os("PIP_CONFIG_FILE").is_none_or(|file| file != "/dev/null") {
        files.read_each(&FILES).iter().for_each(|text| read_ini(text, &mut settings));
    }
    let setting = |key: &str| {
        let variable = env::var(format!("PIP_{}", key.to_ascii_uppercase().replace('-', "_"))).ok();
        let in_section = |section: &str| settings.get(&(section.into(), key.into())).cloned();
        let found = variable.filter(|value| !value.is_empty()).or_else(|| in_section("install"));
        found.or_else(|| in_section("global")).unwrap_or_default()
    };
    let of_uv =
        ["UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().find_map(|name| client.add_index(&env::var(name).ok()?));
    let index = client.add_index(&setting("index-url"));
    client.replaces = index.as_ref().map(|_| String::new());
    client.set(&["PIP_INDEX_URL"], index.as_deref().unwrap_or_default());
    client.set(&["UV_DEFAULT_INDEX"], &of_uv.or(index).unwrap_or_default());
    for (key, names) in [
        ("extra-index-url", &["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"][..]),
        ("find-links", &["PIP_FIND_LINKS"]),
    ] {
        let urls: Vec<_> = setting(key).split_whitespace().filter_map(|url| client.add_index(url)).collect();
        client.set(names, &urls.join(" "));
    }
    client.set(&["PIP_TRUSTED_HOST"], setting("trusted-host").trim());
    client.pass_certificates(files, &setting("cert"), "PIP_CERT", CERTIFICATES);
    client
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_pip_goes_on_over_indented_lines() {
        let mut settings = BTreeMap::new();
        read_ini(
            "[global]\n  Extra_Index_URL =\n    http://a\n# x\n    http://b\n  timeout: 5",
            &mut settings,
        );
        assert_eq!(settings.into_values().collect::<Vec<_>>(), [" http://a http://b", "5"]);
    }
}
