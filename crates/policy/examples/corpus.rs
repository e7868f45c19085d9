//! Checks the parser against `bash -n` on a file of one-line commands, and times the verdicts.
//! Nothing is executed: `cargo run --release -p belljar-policy --example corpus -- FILE`

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    fs,
    process::{Command, Stdio},
    time::Instant,
};

use belljar_policy::{Policy, Profile, Scope, check_syntax};

fn main() -> Result<(), Box<dyn Error>> {
    let corpus = fs::read_to_string(env::args().nth(1).ok_or("name a file of commands")?)?;
    let start = Instant::now();
    let policy = Policy::profile(Profile::Dev);
    println!("profile loaded in {:?}", start.elapsed());

    let scope = Scope::default();
    let (mut times, mut verdicts) = (vec![], BTreeMap::<_, usize>::new());
    for line in corpus.lines() {
        let start = Instant::now();
        *verdicts.entry(policy.judge_text(&scope, line).verdict).or_default() += 1;
        times.push(start.elapsed());
    }
    times.sort();
    let at = |percent| times.get(times.len() * percent / 100).ok_or("the file is empty");
    println!("{verdicts:?}\nmedian {:?}, 99th percentile {:?}", at(50)?, at(99)?);

    let (mut valid, mut parsed, mut lenient) = (0, 0, 0);
    for line in corpus.lines() {
        let mut bash = Command::new("bash");
        bash.args(["-n", "-O", "extglob", "-c", "--", line]).stdin(Stdio::null());
        match (bash.output()?.status.success(), check_syntax(line)) {
            (true, Ok(())) => (valid, parsed) = (valid + 1, parsed + 1),
            (true, Err(error)) => {
                valid += 1;
                println!("refused ({error}): {line}");
            }
            (false, Ok(())) => {
                lenient += 1;
                println!("accepted, unlike bash: {line}");
            }
            (false, Err(_)) => {}
        }
    }
    println!("parsed {parsed} of {valid} valid lines, and {lenient} invalid ones");
    Ok(())
}
