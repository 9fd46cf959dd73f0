//! `diff`: a patch that git accepts, a list, and data, none of which can act on a terminal.

use serde_json::json;

use super::*;

/// Asserts that `git apply` turns the host's files into what the sandbox sees.
#[track_caller]
fn assert_git_applies(w: &World, before: &str, script: &str) {
    w.host(before).ok();
    let seen = w.inside("", &format!("{script}\n{TREE}"));
    w.host(&format!("aio-run diff > ../patch; git apply --whitespace=nowarn ../patch; {TREE}"))
        .prints(seen.text());
    assert_eq!(changes(w), "");
}

#[apply(both)]
fn git_applies_edits_deletions_and_modes(w: &World) {
    assert_git_applies(
        w,
        "seq 100 > long; echo x | tee tool both plain; chmod +x plain",
        "sed -i '1d; 20s/$/x/; 26d; 60a new' long; echo end >> long; rm -r src; mkdir -p a/b; echo y > a/b/new
        chmod +x tool both; chmod -x plain; echo y >> both",
    );
}

#[apply(both)]
fn git_applies_links(w: &World) {
    assert_git_applies(
        w,
        "for name in moved gone filled odd; do ln -s README $name; done",
        r#"ln -sfn src moved; rm gone filled README; echo x > filled; ln -s /nowhere README; ln -s 'a b' new
        ln -sfn "$(printf 'a\033b')" odd"#,
    );
}

#[apply(both)]
fn git_applies_binary_and_empty_files(w: &World) {
    assert_git_applies(
        w,
        "for name in edited gone texted tool; do head -c 3000 /bin/sh > $name; done; touch empty filled",
        "head -c 999 /dev/urandom >> edited; rm gone empty; echo x | tee texted > filled; chmod +x tool
        head -c 70000 /bin/sh > new; touch blank; : > README",
    );
}

#[apply(both)]
fn git_applies_binary_files_under_sha_256(w: &World) {
    assert_git_applies(w, "rm -rf .git; git init -q --object-format=sha256", r"printf '\0' >> README");
}

#[apply(both)]
fn git_applies_any_line_ending_and_encoding(w: &World) {
    assert_git_applies(
        w,
        r"printf 'a\r\nb\r\n' | tee dos > unix; printf 'a\nb' | tee open > closed
        printf 'caf\351\n' > latin",
        r"printf 'c\r\n' >> dos; printf 'a\nb\n' | tee unix > closed; printf c >> open; printf hello > README
        printf '\351\n' >> latin; printf '\033[2J\n\r' > escape; printf -- '-- a\n++ b\n\\ c\n\n' > marks",
    );
}

#[apply(both)]
fn git_applies_odd_names(w: &World) {
    assert_git_applies(
        w,
        "echo x > 'old name'; touch 'empty one'",
        r#"echo y >> 'old name'; chmod +x 'empty one'
        for name in ' a ' 'q"q' 'b\\s' 'tab\t' 'new\nline' 'esc\033[m' 'caf\303\251' '\377' '\055-x' '#'; do
            echo x > "./$(printf "$name")"; touch "./$(printf "$name")-empty"
        done"#,
    );
}

#[apply(both)]
fn git_applies_a_folder_replaced_by_a_file_and_the_reverse(w: &World) {
    assert_git_applies(w, "", "rm -r src README; echo file > src; mkdir README; echo x > README/in");
}

#[apply(both)]
fn git_applies_the_files_of_a_commit_and_passes_over_the_rest(w: &World) {
    assert_git_applies(w, "", "echo x >> README; git commit -qam second");
    w.inside("", "echo 'echo ran' > .git/hooks/pre-commit; echo y > new").ok();
    w.host("aio-run diff | tee ../patch; git apply ../patch; test ! -e .git/hooks/pre-commit -a -e new")
        .ok()
        .shows("# +echo ran");
}

#[apply(both)]
fn no_output_holds_a_byte_that_a_terminal_acts_on(w: &World) {
    w.inside(
        "",
        r#"bad=$(printf '\033[2J\a\b\r\302\233\342\200\256.')
        echo "$bad" | tee "$bad" .git/hooks/"$bad" > README; ln -s "$bad" link; printf '\233\n' > lone
        git add "$bad"; git commit -qm "$bad"; git branch "$(printf 'a\302\233')""#,
    )
    .ok()
    .never_mentions("\x1b");
    let commands = "aio-run diff; aio-run diff --stat; aio-run diff --json; aio-run list; aio-run apply";
    let piped = w.host(&format!("({commands}) 2>&1 | tee ../output; ! grep -qP '\\x9b' ../output"));
    w.inside("", r"printf '\033[2J' >> README").ok();
    let on_terminal = w.terminal(&format!("export NO_COLOR=1; {commands}")).finish();
    for output in [piped, on_terminal] {
        let is_raw = |c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}';
        output.ok().shows(r"\x1b[2J");
        output.check(!output.stdout.replace("\r\n", "\n").contains(is_raw), "no control character");
    }
}

#[apply(both)]
fn colour_is_for_terminals_unless_asked_for(w: &World) {
    w.inside("", "echo new > README").ok();
    w.terminal("aio-run diff").finish().ok().shows("\x1b[31m-hello").shows("\x1b[32m+new");
    w.host("aio-run diff --color=always --stat").ok().shows("\x1b[32m+1");
    w.host("aio-run diff").ok().shows("+new").never_mentions("\x1b");
    w.terminal("aio-run diff --color=never; NO_COLOR=1 aio-run diff").finish().ok().never_mentions("\x1b");
}

#[apply(both)]
fn stat_and_json_describe_each_change(w: &World) {
    w.inside("", "rm -r src; seq 2 > new; chmod 600 README; mkdir empty").ok();
    w.host("aio-run diff --stat").prints(
        "M README        (mode 0644 to 0600)\nA empty         (folder added)\nA new           +2\n\
         D src/main.txt  -1\n4 files changed, 2 insertions, 1 deletion",
    );
    let summary = w.host("cd src; aio-run diff --json --path ../new").json();
    let new = json!({"type": "file", "mode": "0644", "size": 4});
    assert_eq!(
        summary["changes"],
        json!([{"path": "new", "status": "added", "old": null, "new": new, "insertions": 2, "deletions": 0,
                "held": null, "conflict": null}])
    );
    assert_eq!(summary["project"], w.path("project"));
}

#[apply(both)]
fn no_cap_hides_a_deletion(w: &World) {
    w.host("seq 1500 | split -l1 -a3 - src/").ok();
    w.inside("", "rm -rf src; echo y > new").ok();
    w.host("aio-run diff | grep -c ^deleted; aio-run diff --stat | grep -c ^D").prints("1501\n1501");
    w.host("aio-run diff | head -n1").prints("diff --git a/new b/new").quietly();
}

#[apply(both)]
fn new_commits_are_listed_and_gits_data_is_summed_up(w: &World) {
    w.inside("", "git commit -qm second --allow-empty; git commit -qm third --allow-empty").ok();
    w.host("aio-run diff")
        .ok()
        .shows("2 new commits")
        .shows("refs/heads/main moves")
        .never_mentions("objects");
    let commits = &w.host("aio-run diff --json").json()["repositories"][0]["commits"];
    assert_eq!([&commits[0]["subject"], &commits[1]["subject"]], ["third", "second"]);
}

#[apply(both)]
fn a_folder_dressed_up_as_a_repository_hides_no_file(w: &World) {
    w.inside("", "mkdir -p tests/objects tests/refs tests/logs; touch tests/HEAD tests/logs/conftest.py")
        .ok();
    w.host("aio-run diff --stat").ok().shows("tests/logs/conftest.py");
}

#[apply(both)]
fn ignored_files_are_summed_up_in_one_line(w: &World) {
    ignore(w, "out/\n");
    w.inside("", "mkdir out; seq 3 | split -l1 - out/part").ok();
    w.host("aio-run diff --stat").prints("3 git-ignored files (6 B), held back by apply; --all lists them");
    w.host("aio-run diff --all").ok().shows("out/partab");
    w.host("aio-run diff --path out").ok().shows("out/partab");
}
