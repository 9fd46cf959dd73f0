//! Policy files: their rules, their errors, and editing them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use aio_rules::{ConfigArgs, Policy, Source};
use clap::Parser;
use serde_json::json;

use crate::{built_in, call, load, run};

#[test]
fn no_spelling_of_a_path_dodges_a_rule() {
    let rule = |glob| format!("[[rules]]\naction = 'deny'\ntool = 'file_*'\nwhen.path.glob = '{glob}'\n");
    let policy = load("p.toml", &[".env", "~/.ssh", "keys/*.pem"].map(rule).concat()).unwrap();
    let denied = ".env ./.env a/../.env a/.env .env/ ~/app/.env ../.ssh/id /home/u//.ssh keys/a.pem \
        /sandbox/workspace/keys/a.pem /sandbox/workspace/../.ssh /../sandbox/./workspace/keys/a.pem";
    for (paths, allowed) in [(denied, false), (".envrc a.env .env/../a a/keys/a.pem keys/a.txt .ssh", true)] {
        for path in paths.split(' ') {
            assert_eq!(call(&policy, "file_read", json!({ "path": path })).allowed, allowed, "{path}");
        }
    }
}

#[test]
fn deny_wins_and_the_default_takes_the_rest() {
    let text = json!({ "default": "deny", "rules": [
        { "action": "allow", "tool": "shell_*" },
        { "action": "deny", "tool": "shell_execute", "when": { "timeout": { "above": 60 } } },
        { "action": "allow", "tool": "package_install", "when": { "names": { "regex": "^lib" } } },
        { "action": "allow", "tool": "file_list", "when": { "path": { "not": { "glob": "/etc" } } } },
        { "action": "allow", "tool": "browser_click", "when": { "target": { "equals": "a" } } },
    ]});
    let policy = load("p.json", &format!("\u{feff}{text}\r\n")).unwrap();
    for (tool, arguments, rule) in [
        ("shell_execute", json!({ "command": "ls" }), "rules[0]"),
        ("shell_execute", json!({ "command": "ls", "timeout": 61 }), "rules[1]"),
        ("shell_execute", json!({ "command": "git push" }), "git.remote_write"),
        ("package_install", json!({ "names": ["liba"] }), "rules[2]"),
        ("package_install", json!({ "names": ["liba", "b"] }), "default"),
        ("file_list", json!({}), "rules[3]"),
        ("file_list", json!({ "path": "/etc/a" }), "default"),
    ] {
        let verdict = call(&policy, tool, arguments);
        assert_eq!(verdict.rule, rule);
        assert_eq!(verdict.allowed, ["rules[0]", "rules[2]", "rules[3]"].contains(&rule));
    }
}

#[test]
fn an_error_names_the_file_line_and_field() {
    let rule = "[[rules]]\r\naction = 'deny'\r\n";
    for (name, text, wanted) in [
        ("p.toml", " \n".into(), "p.toml is empty"),
        ("p.toml", "\n[git".into(), "p.toml, line 2:"),
        ("p.toml", "\nbass = 1".into(), "line 2: bass: unknown field"),
        ("p.toml", "\nbase = 'x'".into(), "line 2: base:"),
        ("p.toml", "[git]\npush = true".into(), "line 2: git.push:"),
        ("p.toml", "[groups]\n\nruby = true".into(), "line 3: groups.ruby:"),
        ("p.toml", format!("{rule}tool = '*'\n{rule}tool = 'file_red'"), "line 6: rules[1].tool:"),
        ("p.toml", format!("{rule}tool = 'file_*'\nwhen.job.equals = 1"), "line 4: rules[0].when.job:"),
        (
            "p.toml",
            format!("{rule}tool = '*'\nwhen.path.regex = '('"),
            "line 4: rules[0].when.path.regex: bad regex",
        ),
        (
            "p.toml",
            "\ncommands.deny = ['curl | sh']".into(),
            "line 2: commands.deny: \"curl | sh\" holds the",
        ),
        ("p.toml", "commands.allow = ['a&&b']".into(), "shell operator '&'"),
        ("p.toml", "lists.mine = ['a > b']".into(), "shell operator '>'"),
        ("p.toml", "base\u{a0}= 'default'".into(), "a no-break space (U+00A0)"),
        ("p.json", "{\"base\": \"default\",}".into(), "line 1: trailing comma"),
        ("p.json", "{\"git\": {\"local_read\": true,}}".into(), "line 1: git: trailing comma"),
        ("p.json", "// mine\n{}".into(), "line 1: JSON has no comments"),
        ("p.json", "{\n\"base\": \"default\" /* mine */}".into(), "line 2: JSON has no comments"),
        ("p.json", "{}\n// mine".into(), "line 2: JSON has no comments"),
        ("p.json", "{\"base\": null}".into(), "line 1: base: null is not a value"),
        ("p.json", "{\n\"default\": \"no\"}".into(), "p.json, line 2: default:"),
        (
            "p.json",
            "{\"rules\": [\n{\"tool\": \"x\",\n\"action\": \"deny\"}]}".into(),
            "line 2: rules[0].tool:",
        ),
    ] {
        let error = load(name, &text).unwrap_err().to_string();
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn the_flag_is_a_built_in_name_or_a_file_that_exists() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("p.toml");
    assert_eq!(Source::choose(Some(Path::new("guarded"))).unwrap(), Source::BuiltIn("guarded"));
    assert!(Source::choose(Some(&missing)).is_err());
    assert!(Source::File(missing).load().is_err());
}

#[test]
fn without_the_flag_the_source_is_the_users_own_file() {
    // The test runs itself again, since its threads share one environment.
    let Some(home) = env::var_os("AIO_RULES_TEST_HOME") else {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", "files::without_the_flag_the_source_is_the_users_own_file"])
            .envs(["AIO_RULES_TEST_HOME", "AIO_HOME", "HOME"].map(|name| (name, &home)))
            .output()
            .unwrap();
        assert!(output.status.success() && home.join("policy.toml").exists(), "{output:?}");
        return;
    };
    let (source, path) = (Source::choose(None).unwrap(), Path::new(&home).join("policy.toml"));
    assert_eq!(source, Source::File(path.clone()));
    assert_eq!(source.load().unwrap().describe(), built_in("default").describe());
    fs::write(path, "base = 'guarded'").unwrap();
    assert!(run(&source.load().unwrap(), "make").reason.contains("`aio-mcp config add commands.allow make`"));
}

#[test]
fn the_description_has_the_switches_and_the_lists_that_apply() {
    let git = json!({ "local_read": true, "local_write": true, "remote_read": true, "remote_write": false });
    let mut wanted = json!({
        "base": "default", "default": "allow", "git": git, "publish": false,
        "browser": {"file_urls": false},
        "unlisted_commands": "allow", "denied_commands": [], "tool_rules": 0,
    });
    assert_eq!(built_in("default").describe(), wanted);

    let text = "base = 'guarded'\ngroups.go = true\nrules = [{ action = 'deny', tool = 'file_*' }]\n\
        commands = { publish = true, allow = ['make'], deny = ['rm -rf'] }";
    wanted["git"]["remote_read"] = false.into();
    let wanted = json!({
        "base": "guarded", "default": "allow", "git": wanted["git"], "publish": true,
        "browser": {"file_urls": false},
        "unlisted_commands": "deny", "denied_commands": ["rm -rf"], "tool_rules": 1,
        "groups": ["basic", "go"], "extra_commands": ["make"],
    });
    assert_eq!(load("p.toml", text).unwrap().describe(), wanted);
}

fn config(path: &Path, words: &str) -> aio_sys::Result<()> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: ConfigArgs,
    }
    let line = ["config", "--policy", path.to_str().unwrap()].into_iter().chain(words.split_whitespace());
    aio_rules::config(Line::try_parse_from(line).unwrap().args)
}

#[test]
fn config_edits_every_kind_of_key() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["new/p.toml", "p.json"] {
        let path = folder.path().join(name);
        let edit = |words: &str| {
            config(&path, words).unwrap();
            Policy::load(&path).unwrap()
        };
        assert!(run(&edit("set git.remote_write true"), "git push").allowed);
        assert!(!run(&edit("unset git.remote_write"), "git push").allowed);
        assert!(!run(&edit("set base guarded"), "make").allowed);
        assert!(run(&edit("add commands.allow make"), "make").allowed);
        assert!(!run(&edit("remove commands.allow make"), "make").allowed);
        assert!(run(&edit("set groups.go on"), "go test").allowed);
        assert!(!run(&edit("set default deny"), "ls").allowed);
        assert!(run(&edit("allow shell_* --when timeout.not.above=60"), "ls").allowed);
        assert!(!run(&edit("deny shell_execute --when command.glob=l* --reason no"), "ls").allowed);
        assert!(run(&edit("remove rules 1"), "ls").allowed);
        edit("");
        edit("--json");
    }
}

#[test]
fn config_cites_a_line_only_for_a_fault_in_the_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, faulty) in [("p.toml", "\nbase = 'x'"), ("p.json", "{\n\"base\": \"x\"}")] {
        let path = folder.path().join(name);
        let error = |words| config(&path, words).unwrap_err().to_string();
        for (words, wanted) in [
            (
                "set git.remote_write yes",
                "git.remote_write: invalid type: string \"yes\", expected true or false",
            ),
            (
                "deny shell_execute --when timeout.above=long",
                "rules[0].when.timeout.above: invalid type: string \"long\", expected a number",
            ),
            ("set default off", "default: unknown variant `off`, expected `allow` or `deny`"),
            ("add commands.deny curl|sh", "commands.deny: \"curl|sh\" holds the shell operator '|'"),
        ] {
            assert!(
                error(words).starts_with(&format!("cannot change the policy: {wanted}")),
                "{}",
                error(words)
            );
        }
        fs::write(&path, faulty).unwrap();
        assert!(error("set git.remote_write true").contains("line 2: base:"));
    }
}

#[test]
fn config_keeps_comments_and_writes_nothing_invalid() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.toml");
    let text = "# mine\r\n[git]\r\n# why\r\nremote_write = false # for now\r\n";
    fs::write(&path, text).unwrap();
    for words in
        ["set git.push true", "set base x", "add default a", "deny nothing", "remove rules 0", "set a.b.c 1"]
    {
        assert!(config(&path, words).is_err(), "{words}");
    }
    config(&path, "set git.remote_write true").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), text.replace("false", "true"));
}
