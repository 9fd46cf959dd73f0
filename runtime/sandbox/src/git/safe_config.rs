//! The configuration that a repository gets on the host when a sandbox has created it.

use super::config::{self, Setting};

pub const MAX_BYTES: u64 = 1 << 20;

/// The settings that describe the repository or its user, and that make git run nothing.
const PLAIN: [&str; 16] = [
    "core.repositoryformatversion",
    "core.filemode",
    "core.bare",
    "core.logallrefupdates",
    "core.symlinks",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.autocrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "extensions.objectformat",
    "extensions.refstorage",
    "init.defaultbranch",
    "pull.rebase",
    "user.name",
    "user.email",
];

pub struct SafeConfig {
    pub text: Vec<u8>,
    /// Whether it has every setting of the sandbox's.
    pub is_whole: bool,
}

pub fn generate(sandboxes: &[u8]) -> SafeConfig {
    let (settings, mut text) = (config::parse(sandboxes), Vec::new());
    settings.iter().filter(|setting| is_safe(setting)).for_each(|setting| setting.write(&mut text));
    SafeConfig { text, is_whole: settings.iter().all(is_safe) }
}

fn is_safe(setting: &Setting) -> bool {
    let value = setting.value.as_slice();
    let is_word = |extra: &[u8]| {
        !value.starts_with(b"-")
            && value
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(byte) || extra.contains(byte))
    };
    match (setting.section.as_str(), setting.name.as_str(), &setting.subsection) {
        // Other transports, ext:: above all, name a program, and a path would name a repository of the host's.
        ("remote", "url", Some(_)) => {
            ["https://", "ssh://git@", "git@"].iter().any(|start| value.starts_with(start.as_bytes()))
                && is_word(b":@~%+")
                && !value.windows(2).any(|pair| matches!(pair, b"::" | b"@-"))
        }
        ("remote", "fetch", Some(_)) | ("branch", "merge", Some(_)) => is_word(b"+*:"),
        ("branch", "remote", Some(_)) => is_word(b"") && !value.contains(&b'/'),
        _ => PLAIN.iter().any(|key| setting.is(key)) && !value.iter().any(u8::is_ascii_control),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_describes_the_repository_and_nothing_that_runs() {
        let plain = "[core]\nbare = false\n[remote \"origin\"]\nurl = git@example.com:a/b.git\nfetch = +refs/heads/*:refs/remotes/origin/*\n";
        assert!(generate(plain.as_bytes()).is_whole);
        for hostile in [
            "[core]\nfsmonitor = x",
            "[core] hooksPath = x",
            "[include]\npath = x",
            "[remote \"a\"]\nurl = ext::x",
            "[alias]\nst = !x",
            "[branch \"a\"]\nremote = ext::x",
        ] {
            let generated = generate(format!("{plain}{hostile}").as_bytes());
            assert_eq!(
                (generated.text, generated.is_whole),
                (generate(plain.as_bytes()).text, false),
                "{hostile}"
            );
        }
    }
}
