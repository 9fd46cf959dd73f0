//! Oversized and random commands, which are judged and never run.

use std::time::{Duration, Instant};

use crate::{built_in, run};

#[test]
fn what_is_over_a_limit_is_refused_on_a_small_stack() {
    let check = || {
        let policy = built_in("default");
        let openers = "$( ( ${a:- \"$( $(( <( a=($( {_ if_ case_a_in_a)_ env_ eval_ f(){_ a; $[ while_";
        for opener in openers.split(' ').map(|opener| opener.replace('_', " ")) {
            for count in [30_000, 1 << 20] {
                assert_eq!(run(&policy, &opener.repeat(count)).rule, "limits", "{opener}");
            }
        }
        run(&policy, &"if [[ a ]] fi; ".repeat(3000));
        run(&policy, &"( case a in a) b;; esac ) ".repeat(1500));
        let repeated = format!("printf '{}%s' {}| sh", "a".repeat(400_000), "b ".repeat(19_000));
        assert_eq!(run(&policy, &repeated).rule, "limits");
        assert_eq!(run(&policy, "git -c alias.a=a a").rule, "limits");
        assert_eq!(run(&policy, &format!("{}{}", "env ".repeat(20), "a ".repeat(19_000))).rule, "default");
        let deepest = format!("{}git push{}", "if a; then ".repeat(24), "; fi".repeat(24));
        assert_eq!(run(&policy, &deepest).rule, "git.remote_write");
        assert!(run(&policy, &format!("cat <<E\n{}E", "a line\n".repeat(60_000))).allowed);
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_syntax_error_deep_inside_costs_little() {
    let policy = built_in("default");
    for (open, close, levels) in
        [("(", ") ", 23), ("case a in a) ", " esac\n", 4), ("f() { ", "; }", 23), ("function f ( ", " )", 23)]
    {
        let start = Instant::now();
        run(&policy, &format!("{}a && && b\n{}", open.repeat(levels), close.repeat(levels)));
        assert!(start.elapsed() < Duration::from_secs(10), "{open}");
    }
}

#[test]
fn random_text_never_panics_and_guarded_is_never_looser() {
    let pieces: Vec<_> =
        "git push ls env sh -c xargs -I find -exec npm é \\ ' \" ` $ $( ${ $(( $' ( ) )) { } [[ ]] \
        < > << <<- <<< & | ; ;; \n \t # = a=( 9 E case in esac if then fi for do done function time ! - + \0"
            .split(' ')
            .collect();
    let (default, guarded) = (built_in("default"), built_in("guarded"));
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let mut text = String::new();
        for _ in 0..random.usize(1..16) {
            text += pieces[random.usize(..pieces.len())];
            text += if random.bool() { " " } else { "" };
        }
        assert!(run(&default, &text).allowed >= run(&guarded, &text).allowed, "{text:?}");
    }
}

#[test]
fn wrapping_changes_no_verdict() {
    let wraps: [fn(&str) -> String; 8] = [
        |inner| format!("( {inner} )"),
        |inner| format!("echo \"$( {inner} )\""),
        |inner| format!("if true; then {inner}; fi"),
        |inner| format!("for x in a; do {inner}; done"),
        |inner| format!("ls | {{ {inner}; }} 2>&1"),
        |inner| format!("echo ${{x:-$( {inner} )}}"),
        |inner| format!("case a in a) {inner};; esac"),
        |inner| format!("env sh -c '{}'", inner.replace('\'', r"'\''")),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for policy in [built_in("default"), built_in("guarded")] {
        for _ in 0..1000 {
            let (core, rule) =
                if random.bool() { ("git push", "git.remote_write") } else { ("echo git push", "default") };
            let text = (0..4).fold(core.to_owned(), |text, _| wraps[random.usize(..wraps.len())](&text));
            assert_eq!(run(&policy, &text).rule, rule, "{text}");
        }
    }
}
