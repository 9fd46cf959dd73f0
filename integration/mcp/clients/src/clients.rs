//! Which files each client reads, and what goes into them.

use std::path::{Path, PathBuf};

use aio_sys::{Result, fail};

use crate::args::{Client, Workspace};
use crate::format::Syntax;
use crate::host::Host;

/// Claude Code's tools that run commands or touch files on the host. It hides a denied tool from the model.
pub const CLAUDE_TOOLS: &[&str] = &[
    "Bash",
    "PowerShell",
    "Monitor",
    "Read",
    "Edit",
    "Write",
    "NotebookEdit",
    "Glob",
    "Grep",
    "LSP",
    "EnterWorktree",
    "ExitWorktree",
];

/// Entries for one list in a JSON file.
#[derive(Clone, Copy)]
pub struct List {
    pub keys: &'static [&'static str],
    pub items: &'static [&'static str],
    /// Whether they turn the client's tools off, where others approve ours.
    pub denies: bool,
}

pub enum Role {
    /// It holds the table of servers under this key.
    Servers(Syntax, &'static str),
    Lists(Vec<List>),
    /// It holds the model's instructions. A new file starts with the header.
    Instructions {
        header: &'static str,
    },
}

pub struct Target {
    pub path: PathBuf,
    pub role: Role,
    /// False for a file that only an earlier installation may have written to.
    pub in_use: bool,
}

impl Target {
    fn new(path: PathBuf, role: Role) -> Self {
        Self { path, role, in_use: true }
    }
}

const PLAIN_INSTRUCTIONS: Role = Role::Instructions { header: "" };
const JSON_SERVERS: Role = Role::Servers(Syntax::Json, "mcpServers");

const fn approval(keys: &'static [&'static str], items: &'static [&'static str]) -> List {
    List { keys, items, denies: false }
}

/// The client's files, the one with its servers first.
pub fn targets(client: Client, host: &Host, project: Option<&Path>) -> Vec<Target> {
    match client {
        Client::Claude => claude(host, project),
        Client::Codex => codex(host, project),
        Client::Cursor => cursor(host, project),
    }
}

fn claude(host: &Host, project: Option<&Path>) -> Vec<Target> {
    let mut lists = vec![
        approval(&["permissions", "allow"], &["mcp__aio"]),
        List { keys: &["permissions", "deny"], items: CLAUDE_TOOLS, denies: true },
    ];
    let [servers, settings, instructions] = if let Some(project) = project {
        lists.push(approval(&["enabledMcpjsonServers"], &["aio"]));
        // The shared settings.json would take the tools from teammates who have no sandbox.
        [".mcp.json", ".claude/settings.local.json", ".claude/rules/aio.md"].map(|name| project.join(name))
    } else {
        let moved = host.folders.get("CLAUDE_CONFIG_DIR");
        let folder = moved.cloned().unwrap_or_else(|| host.home.join(".claude"));
        let servers = moved.unwrap_or(&host.home).join(".claude.json");
        [servers, folder.join("settings.json"), folder.join("CLAUDE.md")]
    };
    vec![
        Target::new(servers, JSON_SERVERS),
        Target::new(settings, Role::Lists(lists)),
        Target::new(instructions, PLAIN_INSTRUCTIONS),
    ]
}

fn codex(host: &Host, project: Option<&Path>) -> Vec<Target> {
    let folder = match project {
        Some(project) => project.join(".codex"),
        None => host.folders.get("CODEX_HOME").cloned().unwrap_or_else(|| host.home.join(".codex")),
    };
    let [usual, overriding] =
        ["AGENTS.md", "AGENTS.override.md"].map(|name| project.unwrap_or(&folder).join(name));
    let overridden = overriding.metadata().is_ok_and(|found| found.len() > 0);
    vec![
        Target::new(folder.join("config.toml"), Role::Servers(Syntax::Toml, "mcp_servers")),
        Target { path: usual, role: PLAIN_INSTRUCTIONS, in_use: !overridden },
        Target { path: overriding, role: PLAIN_INSTRUCTIONS, in_use: overridden },
    ]
}

fn cursor(host: &Host, project: Option<&Path>) -> Vec<Target> {
    let folder = project.unwrap_or(&host.home).join(".cursor");
    let editor = approval(&["mcpAllowlist"], &["aio:*"]);
    let terminal = approval(&["permissions", "allow"], &["Mcp(aio:*)"]);
    // The terminal client's file has other required keys, so only that client creates it.
    let path = folder.join(if project.is_some() { "cli.json" } else { "cli-config.json" });
    let mut targets = vec![
        Target::new(folder.join("mcp.json"), JSON_SERVERS),
        Target::new(folder.join("permissions.json"), Role::Lists(vec![editor])),
        Target { in_use: path.exists(), path, role: Role::Lists(vec![terminal]) },
    ];
    if project.is_some() {
        let header = "---\nalwaysApply: true\n---\n";
        targets.push(Target::new(folder.join("rules/aio.mdc"), Role::Instructions { header }));
    }
    targets
}

/// Refuses a mode in which the agent would have two views of the project.
pub fn check_mode(client: Client, workspace: Workspace) -> Result<()> {
    let tools = match client {
        _ if !workspace.differs_from_host() => return Ok(()),
        Client::Claude => return Ok(()),
        Client::Codex => "apply_patch tool",
        Client::Cursor => "file and search tools",
    };
    fail!(
        "cannot install for {} with --workspace {}: no setting turns off its own {tools}, so the agent would \
         work on your files and on the sandbox's different view of them; use --workspace write, where \
         both are the same files and the sandbox's changes reach the project without review",
        client.title(),
        workspace.name()
    )
}

/// What the user still has to know or do after installing.
pub fn advice(client: Client, workspace: Workspace, in_project: bool) -> &'static [&'static str] {
    const TRUST: &str = "It starts a project's server only once you have trusted the folder.";
    const ALLOWLIST: &str = "The list in permissions.json replaces the MCP allowlist in Cursor's settings.";
    match (client, in_project) {
        (Client::Claude, true) if workspace.differs_from_host() => &[
            "Without its Read tool it loads no CLAUDE.md or rules from the project, the usage directive included.",
            TRUST,
        ],
        (Client::Claude, true) => &[TRUST],
        (Client::Claude, false) if matches!(workspace, Workspace::Review | Workspace::Read) => &[
            "Without its Read tool it does not load a project's CLAUDE.md; the directive has the agent read it.",
        ],
        (Client::Claude | Client::Codex, false) => &[],
        (Client::Codex, true) => {
            &["Codex reads a project's settings only once you have trusted the project."]
        }
        (Client::Cursor, true) => &[ALLOWLIST],
        (Client::Cursor, false) => {
            &[ALLOWLIST, "Cursor has no file for a user's rules: --project also adds the usage directive."]
        }
    }
}
