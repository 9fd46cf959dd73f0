//! What a `WWW-Authenticate` header asks for.

#[derive(Clone, Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String>, scope: Option<String> },
}

impl Challenge {
    /// A token is preferred, as it keeps the password away from the registry itself.
    pub fn best<'a>(headers: impl Iterator<Item = &'a str>) -> Option<Self> {
        let offers: Vec<_> = headers.flat_map(offers).collect();
        let bearer = offers.iter().filter(|offer| offer.scheme == "bearer").find_map(|offer| {
            let value =
                |name: &str| offer.values.iter().find(|(key, _)| key == name).map(|pair| pair.1.clone());
            Some(Self::Bearer { realm: value("realm")?, service: value("service"), scope: value("scope") })
        });
        bearer.or_else(|| offers.iter().any(|offer| offer.scheme == "basic").then_some(Self::Basic))
    }
}

struct Offer {
    scheme: String,
    values: Vec<(String, String)>,
}

/// One header can hold several schemes: a word with no `=` after it starts the next.
fn offers(mut rest: &str) -> Vec<Offer> {
    let mut offers: Vec<Offer> = Vec::new();
    loop {
        let (word, after) = token(rest.trim_start_matches([' ', '\t', ',']), &[' ', '\t', ',', '=']);
        if word.is_empty() {
            return offers;
        }
        let word = word.to_ascii_lowercase();
        rest = match (after.trim_start().strip_prefix('='), offers.last_mut()) {
            (Some(after), Some(offer)) => {
                let (value, after) = value(after.trim_start());
                offer.values.push((word, value));
                after
            }
            _ => {
                offers.push(Offer { scheme: word, values: Vec::new() });
                after
            }
        };
    }
}

fn token<'a>(text: &'a str, ends: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = token(text, &[' ', '\t', ',']);
        return (value.into(), rest);
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(header: &str) -> Option<Challenge> {
        Challenge::best([header].into_iter())
    }

    #[test]
    fn a_token_is_preferred_and_quotes_may_hold_commas() {
        let header =
            r#"Basic realm="x", BEARER Realm="https://a.example/t" , service = a,scope="r:\"b\":pull,push""#;
        let (service, scope) = (Some("a".into()), Some(r#"r:"b":pull,push"#.into()));
        assert_eq!(
            best(header),
            Some(Challenge::Bearer { realm: "https://a.example/t".into(), service, scope })
        );
    }

    #[test]
    fn odd_headers_give_basic_or_nothing() {
        assert_eq!(best("Negotiate abc==, Basic"), Some(Challenge::Basic));
        for header in ["", "=", "Bearer", "realm=x", "Bearer service=\"open\\", "Digest realm=\"Basic\""] {
            assert_eq!(best(header), None, "{header}");
        }
    }
}
