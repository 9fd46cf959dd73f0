//! How a client starts the server, and what its model is told about it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use aio_catalog::{Catalog, Definition};
use aio_rules::Source;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use serde_json::{Value, json};

use crate::args::{Client, InstallArgs, Workspace};
use crate::host::Host;

pub const NAME: &str = "aio";
pub const CURSORS_FOLDER: &str = "${workspaceFolder}";

/// Over the ten minutes that most tools can wait, so that the server's own time-out is the one that is reported.
const TOOL_TIMEOUT_SECONDS: u32 = 660;

/// The client's entry for the server, with the `definitions` of the catalogue in `folder`.
pub fn entry(
    host: &Host,
    args: &InstallArgs,
    folder: Option<&Path>,
    definitions: &[Definition],
) -> Result<Value> {
    let mut env = BTreeMap::new();
    for name in ["AIO_HOME", "XDG_DATA_HOME"] {
        if let Some(folder) = host.folders.get(name) {
            env.insert(name, utf8(folder)?);
        }
    }
    let of_definitions = definitions.iter().flat_map(Definition::variables);
    let of_definitions =
        of_definitions.filter(|variable| variable.value.is_none() && !variable.name.contains('*'));
    let passed = BTreeSet::from_iter(
        variables(&args.options)
            .chain(of_definitions.map(|variable| variable.name.as_str()))
            .filter(|name| !name.contains('=') && !env.contains_key(name)),
    );
    let mut entry = json!({"command": utf8(&host.program)?, "args": arguments(host, args, folder)?});
    match args.client {
        // It hands a server its whole environment, and waits hours for a tool.
        Client::Claude => entry["type"] = json!("stdio"),
        Client::Codex => {
            entry["default_tools_approval_mode"] = json!("approve");
            entry["tool_timeout_sec"] = json!(TOOL_TIMEOUT_SECONDS);
            if !passed.is_empty() {
                entry["env_vars"] = json!(passed);
            }
        }
        Client::Cursor => {
            entry["type"] = json!("stdio");
            env.extend(passed.into_iter().map(|name| (name, format!("${{env:{name}}}"))));
        }
    }
    if !env.is_empty() {
        entry["env"] = json!(env);
    }
    Ok(entry)
}

/// Whether a client's entry starts this program, wherever that was when it was registered.
pub fn is_ours(entry: &Value, program: &Path) -> bool {
    let command = Path::new(entry["command"].as_str().unwrap_or_default());
    (command == program || command.ends_with("aio-mcp")) && entry["args"][0] == "serve"
}

/// The catalogue's folder, unless it is the user's own, and what `--catalog` names. A server would not start with
/// one that cannot run.
pub fn definitions(host: &Host, args: &InstallArgs) -> Result<(Option<PathBuf>, Vec<Definition>)> {
    if args.catalog.is_empty() {
        return Ok((None, Vec::new()));
    }
    let folder = Catalog::chosen(args.catalog_dir.as_deref())?;
    let catalog = Catalog::open(&host.state, folder.as_deref())?;
    let project = args.project.then(|| host.project()).transpose()?;
    let mut definitions = Vec::<Definition>::new();
    for selector in &args.catalog {
        let tool = selector.name.tool();
        if definitions.iter().any(|other| other.name.tool() == tool) {
            fail!("--catalog names the tool {tool} twice");
        }
        definitions.push(catalog.approved(selector, project.as_deref()).context(|| "--catalog")?.definition);
    }
    Ok((folder, definitions))
}

fn arguments(host: &Host, args: &InstallArgs, catalog: Option<&Path>) -> Result<Vec<String>> {
    if args.options.iter().any(|option| option.split('=').next() == Some("--workspace")) {
        fail!("--workspace also decides which of the client's tools stay on; put it before the --");
    }
    let mut words = vec!["serve".to_owned()];
    if args.client == Client::Cursor {
        words.extend(["--project".into(), CURSORS_FOLDER.into()]);
    }
    if let Some(policy) = &args.policy {
        let source = match Source::choose(Some(policy)) {
            Ok(built_in @ Source::BuiltIn(_)) => built_in,
            _ => Source::File(host.cwd.join(policy)),
        };
        source.load()?;
        words
            .extend(["--policy".into(), utf8(if let Source::File(path) = &source { path } else { policy })?]);
    }
    words.extend(args.catalog.iter().flat_map(|selector| ["--catalog".into(), selector.to_string()]));
    if let Some(folder) = catalog {
        words.extend(["--catalog-dir".into(), utf8(folder)?]);
    }
    // A profile among the options could choose another mode, so the default is spelled out beside them.
    if args.workspace != Workspace::Review || !args.options.is_empty() {
        words.extend(["--", "--workspace", args.workspace.name()].map(String::from));
        words.extend_from_slice(&args.options);
    }
    Ok(words)
}

/// What `-e` and `--env` give.
pub fn variables(options: &[String]) -> impl Iterator<Item = &str> {
    let mut words = options.iter().map(String::as_str);
    let values = std::iter::from_fn(move || match words.next()? {
        "-e" | "--env" => Some(words.next()),
        word => Some(["--env=", "-e=", "-e"].into_iter().find_map(|flag| word.strip_prefix(flag))),
    });
    values.flatten().filter(|value| !value.is_empty())
}

fn utf8(path: &Path) -> Result<String> {
    let Some(text) = path.to_str() else {
        fail!("cannot put {} in the client's settings: it is not UTF-8; rename it", escaped(path));
    };
    Ok(text.into())
}

/// The paragraph for the model's standing instructions.
pub fn directive(workspace: Workspace) -> String {
    let writes = match workspace {
        Workspace::Review => {
            "Your changes to the project stay in the sandbox, and `sandbox_changes` lists them. When you finish,\n\
             tell the user to see them with `aio-run diff` and take them with `aio-run apply`."
        }
        Workspace::Write => "Your changes to the project reach the user's files at once.",
        Workspace::Read => "The project is read-only there.",
        Workspace::None => "The sandbox does not hold the project.",
    };
    // Claude Code skips a project's instructions while its Read tool is denied.
    let instructions = match workspace {
        Workspace::Review | Workspace::Read => {
            "\nThe project's instructions may not have been loaded: before you start, use `file_read` on its\n\
             `CLAUDE.md`, `CLAUDE.local.md`, `.claude/CLAUDE.md` and `.claude/rules/`, where they exist."
        }
        Workspace::Write | Workspace::None => "",
    };
    format!(
        "Run commands with `shell_execute` and work on files with the `file_*` tools, all of the MCP server `{NAME}`.\n\
         They act in a sandbox and need no approval. `sandbox_context` shows its limits and network rules.\n\
         If it denies something, tell the user what you need instead of looking for a way around.\n\
         {writes}{instructions}"
    )
}
