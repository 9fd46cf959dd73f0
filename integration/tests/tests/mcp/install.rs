//! `aio-mcp install` and `uninstall`, on a scratch home.

use aio_tests::{apply, both, json};

use crate::client::Desk;

#[apply(both)]
fn claude_gets_the_server_in_place_of_its_own_tools(w: &Desk) {
    w.host("aio-mcp install claude").ok().shows("own shell and file tools are turned off");
    let server = &w.host("cat ~/.claude.json").json()["mcpServers"]["aio"];
    assert_eq!(server["command"], w.host("realpath \"$(command -v aio-mcp)\"").text());
    assert_eq!(server["args"], json!(["serve"]));
    assert_eq!(server["env"]["AIO_HOME"], w.host("echo \"$AIO_HOME\"").text());
    let permissions = &w.host("cat ~/.claude/settings.json").json()["permissions"];
    assert_eq!(permissions["allow"], json!(["mcp__aio"]));
    assert!(permissions["deny"].as_array().unwrap().contains(&json!("Bash")));
    w.host("cat ~/.claude/CLAUDE.md").ok().shows("aio-run apply");

    w.host("aio-mcp install claude").ok().shows("Nothing to change");
    w.host("aio-mcp uninstall claude").ok();
    w.host("test ! -e ~/.claude.json; test ! -e ~/.claude").ok();
}

#[apply(both)]
fn uninstall_gives_back_the_same_bytes(w: &Desk) {
    w.host(
        r#"mkdir ~/.claude ~/.codex ~/.cursor
        printf '{\r\n\t"permissions": {"deny": ["Bash"]}\r\n}' > ~/.claude/settings.json
        printf '# mine\nmodel = "x"' > ~/.codex/config.toml
        printf '{\n  // mine\n  "mcpServers": {}\n}\n' > ~/.cursor/mcp.json
        cp -a ~ "$OUTSIDE/before"
        aio-mcp install claude
        for client in claude codex cursor; do aio-mcp install $client --workspace write; done
        grep -q aio-mcp ~/.codex/config.toml
        grep -q aio-mcp ~/.cursor/mcp.json
        for client in claude codex cursor; do aio-mcp uninstall $client; done
        diff -r ~ "$OUTSIDE/before""#,
    )
    .ok();
}

#[apply(both)]
fn a_client_that_keeps_its_file_tools_is_refused_review(w: &Desk) {
    for client in ["codex", "cursor"] {
        w.host(&format!("aio-mcp install {client}")).fails().says("use --workspace write");
        w.host(&format!("test ! -e ~/.{client}")).ok();
    }
}

#[apply(both)]
fn a_file_that_does_not_parse_leaves_all_alone(w: &Desk) {
    w.host(r#"mkdir ~/.claude; printf '{\n"a": ?}' > ~/.claude/settings.json"#).ok();
    w.host("aio-mcp install claude").fails().says("settings.json: line 2");
    w.host("test ! -e ~/.claude.json; cat ~/.claude/settings.json").prints("{\n\"a\": ?}");
}

#[apply(both)]
fn settings_that_claude_would_ignore_are_refused(w: &Desk) {
    w.host(r#"mkdir ~/.claude; printf '{\n"a": 1,\n}' > ~/.claude/settings.json"#).ok();
    w.host("aio-mcp install claude").fails().says("settings.json: line 2: Claude Code itself cannot read");
    w.host("test ! -e ~/.claude.json; cat ~/.claude/settings.json").prints("{\n\"a\": 1,\n}");
}

#[apply(both)]
fn a_variable_is_passed_by_name_to_the_chosen_codex_home(w: &Desk) {
    w.host(r#"TOKEN=hush CODEX_HOME="$OUTSIDE/codex" aio-mcp install codex --workspace write -- -e TOKEN"#)
        .ok();
    w.host(r#"cat "$OUTSIDE/codex/config.toml""#)
        .ok()
        .shows(r#"env_vars = ["TOKEN"]"#)
        .never_mentions("hush");
}

#[apply(both)]
fn a_project_install_stays_in_the_project(w: &Desk) {
    w.host(r#"ln -s "$OUTSIDE" .claude; aio-mcp install claude --project"#)
        .fails()
        .says("out of the project");
    w.host(r#"ls -A "$OUTSIDE""#).prints("canary");
    w.host("rm .claude; cd src; aio-mcp install claude --project").ok();
    w.host("test -f .mcp.json; test ! -e ~/.claude.json").ok();
    w.host("aio-mcp uninstall claude --project").ok();
    w.host("git status --porcelain").prints("");
}

#[apply(both)]
fn a_write_that_fails_leaves_no_half_installation(w: &Desk) {
    w.host(r#"mkdir ~/.claude; printf '{"a": "%09000d"}' 0 > ~/.claude/settings.json"#).ok();
    w.host("trap '' XFSZ; ulimit -f 4; aio-mcp install claude").refused(1, "nothing was changed");
    w.host("ls -A ~/.claude $AIO_HOME/clients | xargs; test ! -e ~/.claude.json")
        .shows("settings.json")
        .never_mentions(".new");
}
