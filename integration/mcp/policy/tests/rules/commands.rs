//! Verdicts on shell commands.

use serde_json::json;

use crate::{ALLOWED, built_in, call, expect, load, run};

#[test]
fn a_push_is_found_wherever_it_is() {
    let table = r#"
        git push
        a | b && c || git push &
        (git push)
        ( (git push) )
        ((git push) )
        { git push; }
        f() { git push; }
        function f { git push; }
        if a; then b; elif c; then d; else git push; fi
        while a; do git push; done
        for x in a b; do git push; done
        for ((i=0;i<2;i++)); do git push; done
        select x in a; do git push; done
        case a in a|b) x;; (c) git push;; esac
        echo $(case a in a) git push;; esac)
        echo "$(git push)"
        echo `git push`
        echo ${x:-$(git push)}
        echo $((1 + $(git push)))
        a=(1 $(git push))
        [[ -n $(git push) ]]
        [[ a < b ]] && git push
        cat <(git push)
        echo > >(git push)
        echo > $(git push)
        cat <<E⏎$(git push)⏎E
        cat <<E $(git push)⏎x⏎E
        cat <<-'E'⏎x⏎E⏎git push
        bash <<E⏎git push⏎E
        sh <<< 'git push'
        sh -c -- '-x; git push'
        bash -c - '+x; git push'
        echo "git push" | bash
        echo -e 'cd a\ngit push' | tee log | sudo sh -s
        printf 'git push\n' | sh
        printf '%s\n' 'cd a' 'git push' | sh
        printf 'git %s origin\n' push | sh
        cat <<E | sh⏎git push⏎E
        "$(which git)" push
        $(command -v git) push
        sudo `type -P git` push
        ${GIT:-git} push
        "${GIT-/usr/bin/git}" push
        uv run git push
        uv --directory a run --with b -- git push
        poetry run git push
        pipenv run git push
        bundle exec git push
        mise exec -- git push
        mise x node@22 -- git push
        direnv exec . git push
        A=1 2>/dev/null git push
        ! time git push
        time -p { git push; }
        if [[ a ]] then git push; fi
        coproc git push
        env -i -u X A=1 git push
        env -S 'git push'
        sudo -u me nice -n 5 nohup timeout -s KILL 5 setsid stdbuf -oL git push
        command exec -a x busybox env git push
        echo | xargs -n1 git push
        find . -exec true \; -exec git push {} +
        bash -euo pipefail -c 'sh -lc "git push $x"'
        eval git push
        eval -- git push
        eval '-x; git push'
        trap 'git push' EXIT
        npx -y -c 'git push'
        pnpm exec git push
        g"i"t p\ush
        $'\x67it' $'pu\163h'
        gi\⏎t push
        /usr/bin/git push
        "$HOME/bin/git" push
        /usr/lib/git-core/git-push
        git -C a -c b=c --git-dir d --no-pager push
        git -c alias.p=push p
        git -c alias.p='!git push' p
        git -c alias.a=b -c alias.b=push a
        git submodule foreach --recursive 'git push'
        git rebase -x 'git push' main
        git subtree push --prefix a b c
        git subtree -P a push b c
        git svn --username a dcommit
        git push -o -n
        git push -von
        git push -vo --help
        git push origin -- --help
        git push -n --no-dry-run
        git push⏎fi )
        git push⏎echo 'open
    "#;
    expect(&built_in("default"), "git.remote_write", table);
    let guarded = built_in("guarded");
    for line in table.trim().lines() {
        assert!(!run(&guarded, &line.replace('⏎', "\n")).allowed, "{line}");
    }
}

#[test]
fn publishing_is_refused() {
    let table = r#"
        npm publish
        npm pub
        npm --registry http://r -w a publish
        npm publish --dry-run=false
        npm publish --dry-run false
        pnpm -r --filter a publish
        pnpm -w publish
        npm --fetch-retries 3 publish
        npm --omit dev --fetch-retries 3 --json pub
        pnpm -r -c exec "npm publish"
        pnpm exec --shell-mode 'cd a && npm publish'
        pnpm changeset publish
        yarn lerna publish from-git
        npx lerna publish
        npx changeset publish
        npx changeset publish --dry-run
        npx @changesets/cli@2 publish
        yarn npm publish
        yarn workspace a publish
        npx npm@10 publish
        corepack pnpm publish
        rustup run stable cargo publish
        cargo +nightly --color never -q publish -p a
    "#;
    expect(&built_in("default"), "commands.publish", table);
}

#[test]
fn ordinary_work_runs_by_default() {
    let table = r#"
        echo git push
        git commit -m "git push"
        git commit -m "$(cat <<'E'⏎don't (git push) `git push`⏎git push⏎E⏎)"
        cat > a <<E⏎git push⏎E
        echo '$(git push)' "\$(git push)" # ; git push
        git stash push
        git push --dry-run
        git push --help
        git push -nv
        git push -ofoo -n
        git push origin main --help
        git subtree split --prefix push
        git subtree --prefix push split
        git lfs track push
        echo 'git push' | cat; sh
        echo 'git push' | sh a.sh
        echo 'git push' | grep -v push | sh
        echo 'git push' | cat a.sh | sh
        echo 'git push' | sh <<< ls
        printf 'echo %s\n' 'git push' | sh
        $(which echo) git push
        ${GIT:-git} stash push
        uv run pytest -k push
        uv add git push
        npm --if-present run publish
        npm --json view publish
        bun --watch a.ts publish
        pnpm -r -c exec 'echo npm publish'
        pnpm changeset version
        npx lerna run publish
        git log --grep push
        command -v git push
        cargo publish --dry-run
        npm publish --dry-run
        npm run publish
        cargo test publish
        a=(git push)
        for x in git push; do :; done
        case $x in git) push;; esac
        [[ $x =~ (git push) ]]
        $CC -o a a.c
        curl localhost | sh
        echo $((1 << 2)) 99999999999999999999>a
        cat <<''
        if then
    "#;
    expect(&built_in("default"), ALLOWED, table);
}

#[test]
fn each_git_switch_covers_its_class() {
    let classes = [
        (
            "local_read",
            "status,branch -a,branch --list a,tag,tag -l a,stash list,remote -v,config a.b,submodule",
        ),
        (
            "local_write",
            "add .,branch a,branch -D a,tag v1,stash,remote add a b,config a.b c,pull,some-alias",
        ),
        (
            "remote_read",
            "fetch,pull,clone a,ls-remote,remote update,submodule update,archive --remote=a,push -n",
        ),
        ("remote_write", "push,send-pack a,lfs push a,svn dcommit"),
    ];
    for (off, _) in classes {
        let switches = classes.map(|(class, _)| format!("git.{class} = {}\n", class != off)).concat();
        let policy = load("p.toml", &switches).unwrap();
        for (class, commands) in classes {
            for command in commands.split(',') {
                let in_two_classes = ["pull", "clone a", "submodule update"].contains(&command);
                if in_two_classes && class != off {
                    continue;
                }
                assert_eq!(run(&policy, &format!("git {command}")).allowed, class != off, "{off}: {command}");
            }
        }
    }
}

#[test]
fn guarded_runs_listed_commands() {
    let table = r#"
        ls -la | grep a > out 2>&1 && cat "$f" ${g:-a}
        git -C a status; git commit -m "$(cat <<'E'⏎a⏎E⏎)"
        find . -name '*.rs' -o -name "$x"
        if [[ a ]] then ls; fi
        rg -n a ./*.rs
        for f in *.rs; do wc -l "$f"; done
        if [ -f "$f" ]; then echo $((1 + 2)); fi
        case a in a) ls;; *) pwd;; esac
        while read -r line; do echo "$line"; done < a
        CI=1 timeout 5 bash -c '/bin/ls'
        ( (ls) ) |& { cat; }
        [[ -f a && -d b ]]
        ls | xargs wc -l
    "#;
    expect(&built_in("guarded"), ALLOWED, table);
}

#[test]
fn guarded_fails_closed() {
    let guarded = built_in("guarded");
    let unlisted = r#"
        curl a
        ./ls
        /tmp/git status
        $x
        l? a
        {ls,a}
        "$(echo ls)"
        "$(which ls)"
        ${x:-ls}
        cat <(ls)
        echo ls | sh
        bash script.sh
        bash -c "$x"
        bash -ic ls
        env --chd ls curl
        eval ls
        ls; fi
        echo 'open
        find . $x
        find . -{exec,ok} a
        ls | xargs find
        git -c core.pager=a log
        git config core.pager a
        git $x
        git some-alias
        pnpm dlx a
        echo $((x))
        echo ${x@P}
        echo ${-:x}
        rg -e -- "$x"
        echo ${a[x]}
        echo "${x:-'$(curl a)'}"
        printf -v PATH a
        test -v 'a[$(curl a)]'
    "#;
    expect(&guarded, "commands.unlisted", unlisted);
    expect(
        &guarded,
        "refused_flags",
        "find . -exec ls \\;\nrg --pre=a b\nsort --compress a\ngit grep -nOa b",
    );
    let variables =
        "PATH=. ls\nexport GIT_PAGER=a\nenv LD_PRELOAD=a ls\nfor PATH in a; do ls; done\nread PATH";
    expect(&guarded, "commands.variables", variables);
    expect(&guarded, "groups.cargo", "cargo build");
}

#[test]
fn groups_and_extra_commands_widen_guarded() {
    let text = "base = 'guarded'\ngroups = { go = true, pnpm = true, cargo = true, python = true }\n\
        commands = { allow = ['make test', './ci.sh'], allow_flags = ['find -exec'] }";
    let policy = load("p.toml", text).unwrap();
    let allowed = "go test ./...\npnpm -r test\ncargo -q build\npython3 a.py\nmake test\nsh ci.sh\nfind . -exec ls {} +";
    expect(&policy, ALLOWED, allowed);
    expect(&policy, "groups.go_generate", "go generate\ngo -C a generate");
    expect(
        &policy,
        "commands.unlisted",
        "pnpm dlx a\npnpm --new test dlx a\npnpm exec curl\nmake install\nfind . -exec curl {} +",
    );
    expect(&policy, "refused_flags", "go test -exec a\ngo build --toolexec=a\ncargo --config a build");
}

#[test]
fn a_denied_command_matches_its_flags_in_any_order() {
    let policy = load("p.toml", "commands.deny = ['rm -rf', 'git reset --hard']").unwrap();
    expect(&policy, "commands.deny", "rm -rf a\nsudo /bin/rm a -f -r\ngit -C a reset HEAD --hard");
    expect(&policy, ALLOWED, "rm -f a\ngit reset\necho rm -rf");
    assert!(run(&policy, "rm -r -f zz").reason.contains("`rm -r -f zz` matches the denied command `rm -rf`"));
}

#[test]
fn input_is_judged_only_for_a_shell() {
    let policy = built_in("default");
    for (job, allowed) in
        [("bash", false), ("cd a && exec /bin/sh -i", false), ("cat", true), ("bash a.sh", true)]
    {
        let verdict = call(&policy, "shell_input", json!({ "text": "git push\n", "job_command": job }));
        assert_eq!(verdict.allowed, allowed, "{job}");
    }
}

#[test]
fn a_refusal_names_the_command_that_lifts_it() {
    assert!(
        run(&built_in("default"), "git push").reason.contains("`aio-mcp config set git.remote_write true`")
    );
    assert!(run(&built_in("guarded"), "make").reason.contains("`aio-mcp config add commands.allow make`"));
}
