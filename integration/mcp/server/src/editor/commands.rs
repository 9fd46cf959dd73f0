//! What a command of VS Code amounts to for the policy, as far as its name and arguments tell.

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Reach {
    /// It stays in the editor.
    Editor,
    /// It amounts to this text in a shell.
    Shell(String),
    /// It types text into a shell, or hides another command in an address, so that neither can be judged.
    Unjudged,
    /// It starts a program or runs other commands, in a way that cannot be seen in advance.
    Unseen,
    /// Nothing is known of it.
    Unknown,
}

/// Parts of a name, in lower case.
const TYPES_INTO_SHELL: &[&str] = &[
    "terminal.sendsequence",
    "terminal.paste",
    "terminal.runselectedtext",
    "terminal.runrecentcommand",
    "terminal.chat.run",
    "terminal.chat.rerun",
    "terminal.chat.insert",
    "runinterminal",
];

/// Parts of a name, in lower case.
const UNSEEN: &[&str] = &[
    "terminal",
    "task",
    "debug",
    "repl.",
    "testing.",
    "npm.",
    "notebook",
    "interactive",
    "chat",
    "mcp",
    "runcommands",
    "installextension",
    "extensions.install",
    "extensions.action.install",
    "extensions.command.install",
    "openlink",
    "codelens",
    "tsserverrequest",
    "selecttypescriptversion",
    "github.",
    "git.",
    "scm.",
    "tunnel",
    // These choose whatever has been typed into the command palette.
    "acceptselectedquickopenitem",
    "quickinput.",
    "quickopennavigate",
    "list.select",
    "notification.accept",
];

/// Starts of a name.
const IN_EDITOR: &[&str] = &[
    "editor.",
    "cursor",
    "deleteLeft",
    "deleteRight",
    "deleteWord",
    "deleteAll",
    "undo",
    "redo",
    "type",
    "tab",
    "outdent",
    "reveal",
    "scroll",
    "expandLineSelection",
    "cancelSelection",
    "actions.find",
    "markdown.showPreview",
    "vscode.open",
    "vscode.diff",
    "vscode.execute",
    "workbench.view.",
    "workbench.actions.view.problems",
    "workbench.action.files.save",
    "workbench.action.files.revert",
    "workbench.action.files.newUntitledFile",
    "workbench.action.close",
    "workbench.action.revertAndClose",
    "workbench.action.focus",
    "workbench.action.navigate",
    "workbench.action.nextEditor",
    "workbench.action.previousEditor",
    "workbench.action.splitEditor",
    "workbench.action.toggleSidebarVisibility",
];

/// The start of the name of a command of the Git extension, and what it runs. The first that fits counts.
const GIT: &[(&str, &str)] = &[
    ("push", "git push"),
    ("publish", "git push"),
    ("sync", "git pull; git push"),
    ("deleteRemote", "git push --delete"),
    ("pull", "git pull"),
    ("fetch", "git fetch"),
    ("stage", "git add"),
    ("unstage", "git reset"),
    ("refresh", "git status"),
    ("open", "git diff"),
];

/// Starts of the names of commands that save all files before they run a program.
const SAVE_FIRST: &[&str] = &[
    "workbench.action.tasks.run",
    "workbench.action.tasks.reRun",
    "workbench.action.tasks.rerun",
    "workbench.action.tasks.restart",
    "workbench.action.tasks.build",
    "workbench.action.tasks.test",
    "workbench.action.debug.start",
    "workbench.action.debug.run",
    "workbench.action.debug.restart",
    "workbench.action.debug.selectandstart",
    "workbench.action.terminal.runActiveFile",
    "debug.start",
    "npm.run",
    "npm.debug",
    "testing.run",
    "testing.reRun",
    "testing.debug",
    "testing.coverage",
];

/// The command, and those that it lists for `runCommands`, each with its arguments.
pub fn steps<'a>(command: &'a str, args: &'a [Value]) -> Vec<(&'a str, &'a [Value])> {
    let list =
        args.first().filter(|_| command == "runCommands").and_then(|first| first["commands"].as_array());
    let listed = list.into_iter().flatten().flat_map(|step| {
        let args = match &step["args"] {
            Value::Null => &[],
            Value::Array(args) => args.as_slice(),
            only => std::slice::from_ref(only),
        };
        steps(step.as_str().or(step["command"].as_str()).unwrap_or_default(), args)
    });
    [(command, args)].into_iter().chain(listed).collect()
}

pub fn reach(command: &str, args: &[Value]) -> Reach {
    let lower = command.to_lowercase();
    let git = |name: &str| GIT.iter().find(|(start, _)| name.starts_with(start));
    if args.iter().any(has_command_address) {
        Reach::Unjudged
    } else if command == "workbench.action.terminal.sendSequence" {
        typed(args).map_or(Reach::Unjudged, Reach::Shell)
    } else if TYPES_INTO_SHELL.iter().any(|part| lower.contains(part)) {
        Reach::Unjudged
    } else if command == "github.publish" {
        Reach::Shell("git push".into())
    } else if matches!(command, "workbench.action.terminal.new" | "workbench.action.terminal.kill")
        && args.is_empty()
    {
        // Its shell runs nothing until something is typed.
        Reach::Shell("true".into())
    } else if let Some((_, text)) = command.strip_prefix("git.").and_then(git) {
        Reach::Shell((*text).into())
    } else if command.starts_with('_')
        || args.iter().any(is_raw_uri)
        || UNSEEN.iter().any(|part| lower.contains(part))
    {
        Reach::Unseen
    } else if IN_EDITOR.iter().any(|start| command.starts_with(start)) && !command.starts_with("typescript") {
        Reach::Editor
    } else {
        Reach::Unknown
    }
}

/// Only whole lines can be judged: keys edit or recall a line, and VS Code fills in `${...}`.
fn typed(args: &[Value]) -> Option<String> {
    let text = args.first()?.get("text")?.as_str()?.replace("\r\n", "\n").replace('\r', "\n");
    if text == "\u{3}" {
        // Ctrl+C runs nothing.
        return Some("true".into());
    }
    let is_plain = !text.contains(|c: char| c.is_control() && c != '\n') && !text.contains("${");
    (is_plain && text.ends_with('\n') && !text.ends_with("\\\n")).then_some(text)
}

fn has_command_address(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            let text = text.trim_start().to_lowercase();
            text.strip_prefix("command:").is_some_and(|name| name.starts_with(|c: char| !c.is_whitespace()))
        }
        Value::Array(items) => items.iter().any(has_command_address),
        Value::Object(fields) => {
            value["scheme"].as_str().is_some_and(|scheme| scheme.eq_ignore_ascii_case("command"))
                || fields.values().any(has_command_address)
        }
        _ => false,
    }
}

/// VS Code makes an address of such an object.
fn is_raw_uri(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_raw_uri),
        Value::Object(fields) => {
            fields.contains_key("$mid") || fields.contains_key("scheme") || fields.values().any(is_raw_uri)
        }
        _ => false,
    }
}

fn strings(values: &[Value]) -> Vec<&str> {
    let (mut found, mut left) = (Vec::new(), Vec::from_iter(values));
    while let Some(value) = left.pop() {
        match value {
            Value::String(text) => found.push(text.as_str()),
            Value::Array(items) => left.extend(items),
            Value::Object(fields) => left.extend(fields.values()),
            _ => {}
        }
    }
    found
}

/// The paths that the extension will turn into addresses.
pub fn files_in(args: &[Value]) -> Vec<&str> {
    strings(args)
        .into_iter()
        .filter_map(|text| text.strip_prefix("file://").filter(|path| path.starts_with('/')))
        .collect()
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    Nothing,
    /// It may change the text of the active file.
    Active,
    SavesActive,
    SavesAll,
}

pub fn writes(command: &str) -> Writes {
    let lower = command.to_lowercase();
    if ["saveall", "savefiles", "autosave"].iter().any(|part| lower.contains(part))
        || SAVE_FIRST.iter().any(|start| command.starts_with(start))
    {
        Writes::SavesAll
    } else if lower.contains("save") {
        Writes::SavesActive
    } else if ["workbench.", "vscode.", "cursor", "reveal", "scroll"]
        .iter()
        .any(|start| lower.starts_with(start))
    {
        Writes::Nothing
    } else {
        Writes::Active
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_whole_plain_lines_for_a_terminal_are_judged_as_text() {
        let sent = |text: &str| reach("workbench.action.terminal.sendSequence", &[json!({"text": text})]);
        assert_eq!(sent("git push\r"), Reach::Shell("git push\n".into()));
        for text in
            ["git pu", "git pu\\\n", "git pux\u{7f}sh\n", "\u{1b}[A\n", "${selectedText}\n", "git pus\t\n"]
        {
            assert_eq!(sent(text), Reach::Unjudged, "{text:?}");
        }
        assert_eq!(sent("\u{3}"), Reach::Shell("true".into()));
        assert_eq!(reach("workbench.action.terminal.runSelectedText", &[]), Reach::Unjudged);
    }

    #[test]
    fn each_listed_command_is_a_step() {
        let inner = json!({"command": "runCommands", "args": {"commands": ["git.push"]}});
        let args = [json!({"commands": ["undo", inner]})];
        let names = Vec::from_iter(steps("runCommands", &args).into_iter().map(|(name, _)| name));
        assert_eq!(names, ["runCommands", "undo", "runCommands", "git.push"]);
    }

    #[test]
    fn what_starts_programs_or_other_commands_is_never_taken_for_editing() {
        for command in [
            "workbench.action.terminal.focus",
            "workbench.action.tasks.runTask",
            "workbench.action.debug.start",
            "editor.debug.action.runToCursor",
            "workbench.action.createTerminalEditor",
            "runCommands",
            "npm.runScript",
            "git.commit",
            "_workbench.open",
            "workbench.extensions.installExtension",
            "workbench.action.acceptSelectedQuickOpenItem",
        ] {
            assert_eq!(reach(command, &[]), Reach::Unseen, "{command}");
        }
        assert_eq!(reach("vscode.open", &[json!(" Command:git.push")]), Reach::Unjudged);
        assert_eq!(reach("vscode.open", &[json!({"scheme": "command"})]), Reach::Unjudged);
        assert_eq!(reach("type", &[json!({"text": "command: make"})]), Reach::Editor);
        assert_eq!(reach("git.push", &[json!({"scheme": "file"})]), Reach::Shell("git push".into()));
        assert_eq!(reach("vscode.open", &[json!({"$mid": 1, "path": "git.push"})]), Reach::Unseen);
        assert_eq!(reach("workbench.action.terminal.new", &[json!({"config": {}})]), Reach::Unseen);
        assert_eq!(reach("git.pushForce", &[]), Reach::Shell("git push".into()));
        assert_eq!(reach("editor.action.formatDocument", &[]), Reach::Editor);
        assert_eq!(reach("python.execInREPL", &[]), Reach::Unknown);
    }
}
