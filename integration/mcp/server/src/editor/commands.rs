//! What a command of VS Code amounts to for the policy, as far as its name and arguments tell.

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Reach {
    /// It stays in the editor.
    Editor,
    /// It amounts to this text in a shell.
    Shell(String),
    /// It starts or types into a program, or runs other commands, in a way that cannot be seen in advance.
    Unseen,
    /// Nothing is known of it.
    Unknown,
}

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

pub fn reach(command: &str, args: &[Value]) -> Reach {
    let lower = command.to_lowercase();
    let git = |name: &str| GIT.iter().find(|(start, _)| name.starts_with(start));
    if strings(args).iter().any(|text| text.trim_start().to_lowercase().starts_with("command:"))
        || args.iter().any(is_raw_uri)
    {
        Reach::Unseen
    } else if command == "workbench.action.terminal.sendSequence" {
        typed(args).map_or(Reach::Unseen, Reach::Shell)
    } else if matches!(command, "workbench.action.terminal.new" | "workbench.action.terminal.kill")
        && args.is_empty()
    {
        // Its shell runs nothing until something is typed.
        Reach::Shell("true".into())
    } else if let Some((_, text)) = command.strip_prefix("git.").and_then(git) {
        Reach::Shell((*text).into())
    } else if command.starts_with('_') || UNSEEN.iter().any(|part| lower.contains(part)) {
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
    let is_plain = !text.contains(|c: char| c.is_control() && c != '\n') && !text.contains("${");
    (is_plain && text.ends_with('\n') && !text.ends_with("\\\n")).then_some(text)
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

#[derive(Debug, PartialEq)]
pub enum Writes {
    Nothing,
    /// It may change the text of the active file.
    Active,
    SavesActive,
    SavesAll,
}

pub fn writes(command: &str) -> Writes {
    let lower = command.to_lowercase();
    if lower.contains("saveall") || lower.contains("savefiles") || lower.contains("autosave") {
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
            assert_eq!(sent(text), Reach::Unseen, "{text:?}");
        }
    }

    #[test]
    fn what_starts_programs_or_other_commands_is_never_taken_for_editing() {
        for command in [
            "workbench.action.terminal.runSelectedText",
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
        assert_eq!(reach("vscode.open", &[json!(" Command:git.push")]), Reach::Unseen);
        assert_eq!(reach("vscode.open", &[json!({"$mid": 1, "path": "git.push"})]), Reach::Unseen);
        assert_eq!(reach("workbench.action.terminal.new", &[json!({"config": {}})]), Reach::Unseen);
        assert_eq!(reach("git.pushForce", &[]), Reach::Shell("git push".into()));
        assert_eq!(reach("editor.action.formatDocument", &[]), Reach::Editor);
        assert_eq!(reach("python.execInREPL", &[]), Reach::Unknown);
    }
}
