//! Reads an address as the browser will.

use std::net::IpAddr;

/// Schemes that show the address after them.
const WRAPPERS: [&str; 3] = ["view-source:", "filesystem:", "blob:"];

/// Without what a browser ignores.
fn cleaned(typed: &str) -> String {
    typed.trim_matches(|c: char| c <= ' ' || c.is_whitespace()).replace(['\t', '\n', '\r'], "")
}

/// Gives an address the scheme that a person would mean, in lower case.
pub fn complete_url(typed: &str) -> String {
    let text = cleaned(typed);
    if text.is_empty() {
        return text;
    }
    if text.starts_with(['/', '\\']) && (!text.starts_with("//") || text.starts_with("///")) {
        return format!("file:///{}", text.trim_start_matches(['/', '\\']));
    }
    let is_in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    if let Some((scheme, rest)) = text.split_once(':')
        && scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(is_in_scheme)
        && rest.split(['/', '?', '#']).next().is_none_or(|port| port.parse::<u16>().is_err())
    {
        return format!("{}:{rest}", scheme.to_ascii_lowercase());
    }
    let text = text.trim_start_matches('/');
    let authority = text.split(['/', '?', '#']).next().unwrap_or_default();
    let (host, port) =
        authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((authority, ""));
    let is_near = !host.contains('.') || host.ends_with(".localhost") || host.parse::<IpAddr>().is_ok();
    let is_plain = port != "443" && (is_near || !port.is_empty());
    format!("{}://{text}", if is_plain { "http" } else { "https" })
}

pub fn is_file_url(typed: &str) -> bool {
    let url = complete_url(typed).to_ascii_lowercase();
    let mut rest = url.as_str();
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| rest.strip_prefix(wrapper)) {
        rest = inner.trim_start_matches(|c: char| c <= ' ' || c.is_whitespace());
    }
    // The pages of the developer tools can read files too.
    ["file:", "devtools:", "/", "\\"].iter().any(|start| rest.starts_with(start))
}
