//! Whole installations, on temporary folders.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use aio_sys::Result;
use aio_sys::state::StateDir;
use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::clients::CLAUDE_TOOLS;
use crate::format::Syntax;
use crate::host::Host;
use crate::{InstallArgs, UninstallArgs, plan};

const SETTINGS: &str = "home/.claude/settings.json";
const CODEX: &str = "home/.codex/config.toml";

#[derive(Parser)]
enum Command {
    Install(InstallArgs),
    Uninstall(UninstallArgs),
}

struct Scratch {
    top: TempDir,
    host: Host,
}

impl Scratch {
    fn with(files: &[(&str, &str)]) -> Self {
        let top = TempDir::new().unwrap();
        let path = |name| top.path().canonicalize().unwrap().join(name);
        for folder in ["home", "project/.git", "project/src"] {
            fs::create_dir_all(path(folder)).unwrap();
        }
        let host = Host {
            program: "/opt/aio-mcp".into(),
            home: path("home"),
            cwd: path("project/src"),
            state: StateDir::at(path("state")),
            folders: BTreeMap::new(),
        };
        let scratch = Self { top, host };
        files.iter().for_each(|(name, text)| scratch.write(name, text));
        scratch
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn get(&self, name: &str, keys: &[&str]) -> Value {
        let syntax = if name.ends_with(".toml") { Syntax::Toml } else { Syntax::Json };
        syntax.get(self.read(name).trim_start_matches('\u{feff}'), keys).unwrap().unwrap_or_default()
    }

    fn attempt(&self, line: &str) -> Result<String> {
        match Command::try_parse_from(["aio-mcp"].into_iter().chain(line.split(' '))).unwrap() {
            Command::Install(args) => plan::install(&self.host, &args),
            Command::Uninstall(args) => plan::uninstall(&self.host, &args.installed),
        }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.attempt(line).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let before = self.snapshot();
        let error = self.attempt(line).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(self.snapshot(), before);
    }

    /// The mode and content of everything but the record.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Option<String>)> {
        let (mut found, mut folders) = (BTreeMap::new(), vec![self.top.path().to_owned()]);
        while let Some(folder) = folders.pop() {
            let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            for path in paths.filter(|path| !path.ends_with("state")) {
                let metadata = path.symlink_metadata().unwrap();
                found.insert(path.clone(), (metadata.mode(), fs::read_to_string(&path).ok()));
                folders.extend(metadata.is_dir().then_some(path));
            }
        }
        found
    }

    /// Installs twice and uninstalls, and calls `check` in between.
    #[track_caller]
    fn round_trip(&self, arguments: &str, check: impl FnOnce()) {
        let before = self.snapshot();
        self.run(&format!("install --dry-run {arguments}"));
        assert_eq!(self.snapshot(), before);
        self.run(&format!("install {arguments}"));
        let installed = self.snapshot();
        assert_ne!(installed, before);
        check();
        assert!(self.run(&format!("install {arguments}")).starts_with("Nothing to change"));
        assert_eq!(self.snapshot(), installed);
        self.run(&format!("uninstall {arguments}"));
        assert_eq!(self.snapshot(), before);
        assert!(self.run(&format!("uninstall {arguments}")).starts_with("Nothing to change"));
    }
}

#[test]
fn every_client_and_scope_leaves_no_trace() {
    for client in ["claude", "claude --workspace read", "codex --workspace write", "cursor --workspace write"]
    {
        Scratch::with(&[]).round_trip(client, || ());
        Scratch::with(&[]).round_trip(&format!("{client} --project"), || ());
    }
}

#[test]
fn claude_gets_the_server_and_loses_its_own_tools() {
    let s = Scratch::with(&[]);
    assert!(s.run("install claude").contains("own shell and file tools are turned off"));
    let server = json!({"type": "stdio", "command": "/opt/aio-mcp", "args": ["serve"]});
    assert_eq!(s.get("home/.claude.json", &["mcpServers", "aio"]), server);
    let settings = json!({"permissions": {"allow": ["mcp__aio"], "deny": CLAUDE_TOOLS}});
    assert_eq!(s.read(SETTINGS), format!("{settings:#}\n"));
    assert!(s.read("home/.claude/CLAUDE.md").contains("aio-run apply"));
}

#[test]
fn json_of_any_layout_comes_back_byte_for_byte() {
    for text in [
        "",
        " \n",
        "{}",
        "{ }\n",
        r#"{"z":1e3,"permissions":{"deny":["Read",7],"allow":[]}}"#,
        "\u{feff}{\r\n\t\"z\": \"é\"\r\n}\r\n",
        "{\"permissions\": 1, \"permissions\": {\"allow\": [\"mcp__aio\"\n]}}",
    ] {
        let s = Scratch::with(&[(SETTINGS, text), ("home/.claude.json", text)]);
        s.round_trip("claude", || {
            let denied = s.get(SETTINGS, &["permissions", "deny"]);
            assert!(CLAUDE_TOOLS.iter().all(|&tool| denied.as_array().unwrap().contains(&tool.into())));
            let new = s.read(SETTINGS);
            assert!(!text.contains('\r') || new.matches('\n').count() == new.matches("\r\n").count());
        });
    }
}

#[test]
fn only_cursors_files_may_have_comments_and_trailing_commas() {
    for (text, line) in [
        ("\u{feff}{\r\n\t\"z\": \"é\" // why, though\r\n}\r\n", 2),
        (
            "// top\n{\n    \"permissions\": {\n        \"allow\": [\n            \"a\" /* a, b */ , // c\n        ],\n    },\n}",
            1,
        ),
        ("{\"permissions\": { // none\n}}", 1),
        ("{\n\"a\": 1,\n}", 2),
    ] {
        let cli = "home/.cursor/cli-config.json";
        let s = Scratch::with(&[(cli, text), ("home/.cursor/mcp.json", text)]);
        s.round_trip("cursor --workspace write", || {
            assert!(s.get(cli, &["permissions", "allow"]).to_string().contains("Mcp(aio:*)"));
        });
        for (name, scope) in [
            (SETTINGS, ""),
            ("home/.claude.json", ""),
            ("project/.mcp.json", " --project"),
            ("project/.claude/settings.local.json", " --project"),
        ] {
            let cause = format!("{name}: line {line}: Claude Code itself cannot read");
            Scratch::with(&[(name, text)]).refuses(&format!("install claude{scope}"), &cause);
        }
    }
}

#[test]
fn instructions_with_lone_carriage_returns_come_back_byte_for_byte() {
    for text in ["a\rb\r", "a\rb", "\r", "a\nb\r", "a\rb\n", "a\r\nb\r"] {
        Scratch::with(&[("home/.claude/CLAUDE.md", text)]).round_trip("claude", || ());
    }
}

#[test]
fn toml_and_markdown_come_back_byte_for_byte() {
    for text in [
        "",
        "\n",
        "model = 'x' # no final newline",
        "\u{feff}# top\r\n[mcp_servers.other]\r\ncommand = \"x\"\r\n\r\n[tui]\r\n",
        "mcp_servers.other.command = 'x'\n\n\n",
    ] {
        let s = Scratch::with(&[(CODEX, text), ("home/.codex/AGENTS.md", text)]);
        s.round_trip("codex --workspace write", || {
            assert!(s.read(CODEX).starts_with(text));
            assert_eq!(s.get(CODEX, &["mcp_servers", "aio", "tool_timeout_sec"]), 660);
        });
    }
}

#[test]
fn later_edits_survive_uninstall() {
    let s = Scratch::with(&[]);
    s.run("install codex --workspace write");
    s.write(CODEX, &(s.read(CODEX) + "# mine\n[tui]\na = 1\n\n[mcp_servers.aio.tools.x]\nb = [\n2]\n"));
    s.run("uninstall codex");
    assert_eq!(s.read(CODEX), "# mine\n[tui]\na = 1\n");

    s.run("install claude");
    s.write(SETTINGS, &s.read(SETTINGS).replace("\"mcp__aio\"", "// mine\n\"mcp__aio\", \"WebFetch\""));
    s.run("uninstall claude");
    assert_eq!(s.get(SETTINGS, &[]), json!({"permissions": {"allow": ["WebFetch"]}}));
}

#[test]
fn switching_modes_keeps_the_users_own_rule() {
    let s = Scratch::with(&[(SETTINGS, r#"{"permissions": {"deny": ["Bash"]}}"#)]);
    let before = s.snapshot();
    s.run("install claude");
    let review = s.snapshot();
    s.run("install claude --workspace write");
    assert_eq!(s.get(SETTINGS, &["permissions", "deny"]), json!(["Bash"]));
    assert!(!s.read("home/.claude/CLAUDE.md").contains("aio-run apply"));
    s.run("install claude");
    assert_eq!(s.snapshot(), review);
    s.run("uninstall claude");
    assert_eq!(s.snapshot(), before);
}

#[test]
fn a_lost_record_still_allows_uninstalling_and_switching() {
    for (first, second) in [("review", None), ("review", Some("write")), ("write", Some("review"))] {
        let s = Scratch::with(&[(SETTINGS, r#"{"permissions": {"deny": ["WebFetch"]}}"#)]);
        let before = s.snapshot();
        s.run(&format!("install claude --workspace {first}"));
        fs::remove_dir_all(s.path("state")).unwrap();
        if let Some(mode) = second {
            assert!(s.run(&format!("install claude --workspace {mode}")).contains("record was lost"));
        }
        assert!(s.run("uninstall claude").contains("record was lost"));
        assert_eq!(s.snapshot(), before);
    }
}

#[test]
fn the_users_own_entry_for_this_program_comes_back() {
    let own = r#"{"mcpServers": {"aio": {"args":["serve","--sandbox","x"],"command":"aio-mcp"}}}"#;
    Scratch::with(&[("home/.claude.json", own)]).round_trip("claude", || ());
    let approved = r#"{"permissions": {"allow": ["mcp__aio"]}}"#;
    Scratch::with(&[("home/.claude.json", own), (SETTINGS, approved)]).round_trip("claude", || ());
    let own = "[mcp_servers.aio] # mine\ncommand = 'aio-mcp' # why\nargs = ['serve']\ndefault_tools_approval_mode = 'prompt'\n";
    Scratch::with(&[(CODEX, own)]).round_trip("codex --workspace write", || ());
}

#[test]
fn variables_pass_by_name_and_folders_are_honoured() {
    let mut s =
        Scratch::with(&[("project/src/p.toml", "default = 'allow'"), ("home/.cursor/cli-config.json", "{}")]);
    let moved =
        [("AIO_HOME", "/data".into()), ("CODEX_HOME", s.path("x")), ("CLAUDE_CONFIG_DIR", s.path("c"))];
    s.host.folders.extend(moved);
    s.run("install codex --workspace write -- -e A --env=B -eC -e D=1");
    assert_eq!(s.get("x/config.toml", &["mcp_servers", "aio", "env_vars"]), json!(["A", "B", "C"]));

    s.run("install cursor --workspace write -- --env A");
    let server = s.get("home/.cursor/mcp.json", &["mcpServers", "aio"]);
    assert_eq!(server["env"], json!({"A": "${env:A}", "AIO_HOME": "/data"}));
    assert_eq!(server["args"][2], "${workspaceFolder}");
    assert_eq!(s.get("home/.cursor/cli-config.json", &["permissions", "allow"]), json!(["Mcp(aio:*)"]));

    s.run("install claude --policy p.toml -- --pids 9");
    let args =
        json!(["serve", "--policy", s.host.cwd.join("p.toml"), "--", "--workspace", "review", "--pids", "9"]);
    assert_eq!(s.get("c/.claude.json", &["mcpServers", "aio", "args"]), args);
    assert!(s.path("c/settings.json").exists() && !s.path("home/.claude").exists());
}

#[test]
fn bad_input_changes_nothing() {
    let refuses = |name, text, line, cause| Scratch::with(&[(name, text)]).refuses(line, cause);
    let codex = "install codex --workspace write";
    refuses(SETTINGS, "{\n\"a\": 1\n\"b\": 2}", "install claude", "settings.json: line ");
    refuses(SETTINGS, "{\"permissions\":\n{\"deny\": {}}}", "install claude", "line 2: expected a list");
    refuses("home/.claude.json", "[]", "install claude", "line 1: expected an object");
    refuses("home/.claude.json", r#"{"mcpServers": {"aio": 1}}"#, "install claude", "not aio-mcp");
    refuses("home/.claude/CLAUDE.md", "\n<!-- aio-mcp: begin -->\n", "install claude", "CLAUDE.md: line 2");
    refuses(CODEX, "a = 1\nb =\n", codex, "config.toml: line 2");
    refuses(CODEX, "mcp_servers = {}\n", codex, "[mcp_servers] table");
    refuses(CODEX, "[mcp_servers.aio]\ncommand = 'x'\n", codex, "not aio-mcp");
    refuses(CODEX, "", "install codex", "use --workspace write");
    refuses(CODEX, "", "install cursor --workspace read", "use --workspace write");
    refuses(CODEX, "", "install claude --policy missing", "cannot read the policy");
    refuses("project/src/p.toml", "defualt = 1", "install claude --policy p.toml", "defualt");
    refuses(CODEX, "", "install claude -- --workspace=write", "before the --");
}

#[test]
fn a_linked_dotfile_keeps_its_link_and_mode() {
    let s = Scratch::with(&[("dotfiles/claude.json", "{}\n")]);
    fs::set_permissions(s.path("dotfiles/claude.json"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("../dotfiles/claude.json", s.path("home/.claude.json")).unwrap();
    s.round_trip("claude", || assert!(s.read("dotfiles/claude.json").contains("aio-mcp")));
}

#[test]
fn a_projects_links_are_followed_only_inside_it() {
    let linked = |link: &str, to: &str| {
        let s = Scratch::with(&[("outside/file", ""), ("project/.git/config", ""), ("project/notes", "")]);
        symlink(Path::new(to), s.path("project").join(link)).unwrap();
        s
    };
    let codex = "install codex --workspace write --project";
    linked("AGENTS.md", "../outside/file").refuses(codex, "out of the project");
    linked(".codex", "../outside").refuses(codex, "out of the project");
    linked("AGENTS.md", "../outside/new").refuses(codex, "leads nowhere");
    linked("AGENTS.md", ".git/config").refuses(codex, "git's own");
    linked("AGENTS.md", "notes").round_trip("codex --workspace write --project", || ());
}

#[test]
fn a_record_does_not_outlive_its_files() {
    let s = Scratch::with(&[]);
    s.run("install claude --project");
    fs::remove_dir_all(s.path("project/.claude")).and(fs::remove_file(s.path("project/.mcp.json"))).unwrap();
    s.write("project/.claude/settings.local.json", r#"{"permissions": {"deny": ["Bash"]}}"#);
    s.round_trip("claude --project", || ());
}

#[test]
fn a_built_in_policy_is_taken_and_a_value_in_a_project_is_pointed_out() {
    let s = Scratch::with(&[]);
    assert!(s.run("install claude --project --policy guarded -- -e A=1").contains("-e NAME instead"));
    assert_eq!(s.get("project/.mcp.json", &["mcpServers", "aio", "args"])[2], "guarded");
}

#[test]
fn a_file_keeps_its_other_names_and_its_acl() {
    let s = Scratch::with(&[(SETTINGS, "{}"), ("home/.claude.json", "{}")]);
    fs::hard_link(s.path(SETTINGS), s.path("other")).unwrap();
    // The owner and the user 1234 may read and write, and the group may not.
    let entries = [(1, 6, !0), (2, 6, 1234), (4, 0, !0), (0x10, 6, !0), (0x20, 0, !0)];
    let words = entries.into_iter().flat_map(|(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id]);
    let acl = Vec::from_iter([2].into_iter().chain(words).flat_map(u32::to_le_bytes));
    let (path, name) = (s.path("home/.claude.json"), "system.posix_acl_access");
    rustix::fs::setxattr(&path, name, &acl, rustix::fs::XattrFlags::empty()).unwrap();
    s.round_trip("claude", || {
        assert!(s.read("other").contains("mcp__aio"));
        assert_eq!(rustix::fs::getxattr(&path, name, &mut [0; 100]), Ok(acl.len()));
    });
}
