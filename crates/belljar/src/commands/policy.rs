use std::{
    fs,
    io::{self, BufRead, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use belljar_policy::{Judgement, Policy, Profile, Verdict};
use belljar_protocol::sandbox::PolicyChoice;
use belljar_sandbox::{
    Home, Settings, accept_policy, default_policy, load_policy, read_policy, usual_scope,
};
use serde::{Deserialize, Serialize};

use super::log::replay;
use crate::{
    options,
    terminal::{printable, write_json},
};

#[derive(clap::Args)]
pub struct Args {
    /// A profile, a named policy or a policy file [default: what a new sandbox would get]
    #[arg(short, long, global = true, value_name = "FILE|NAME", value_parser = options::policy)]
    policy: Option<PolicyChoice>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Explain the verdict on a command, without running it; exits 126 if it would be stopped
    Check(Check),
    /// Check a file of commands against the verdicts that it expects; exits 1 if one differs
    Test {
        /// A YAML list, or JSON Lines in a .jsonl file, of {command, expect, folder}
        #[arg(required_unless_present = "against_log", conflicts_with_all = ["against_log", "Place"])]
        cases: Option<PathBuf>,
        #[command(flatten)]
        log: replay::Args,
    },
    /// Let a policy file in a workspace take effect as it now is
    Accept {
        #[arg(value_parser = |text: &str| std::path::absolute(text))]
        file: PathBuf,
    },
    /// Print the JSON Schema of policy files
    Schema,
    /// Print the rules of a built-in profile
    Show { profile: Profile },
}

#[derive(clap::Args)]
struct Check {
    /// Read objects with `command` from standard input, and print a verdict for each line
    #[arg(long, conflicts_with = "command")]
    jsonl: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    /// The working folder in the sandbox
    #[arg(long, value_name = "PATH")]
    folder: Option<String>,
    /// Shell text as one argument, or a program and its arguments
    #[arg(required_unless_present = "jsonl", trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(Deserialize)]
struct Question {
    command: String,
    folder: Option<String>,
}

#[derive(Deserialize)]
struct Case {
    command: String,
    folder: Option<String>,
    expect: Expect,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expect {
    Allow,
    Defer,
    Ask,
    Deny,
    /// `ask` or `deny`.
    Stop,
}

#[derive(Serialize)]
struct Answer<'a> {
    command: &'a str,
    #[serde(flatten)]
    judgement: Judgement,
}

/// The same exit code as `run` gives when policy stops a command.
const STOPPED: u8 = 126;

pub fn run(args: &Args) -> Result<u8> {
    let mut out = io::stdout().lock();
    match &args.command {
        Command::Check(check) if check.jsonl => {
            return check_lines(&*load(args)?, check, &mut out);
        }
        Command::Check(check) => return check_one(&*load(args)?, check, &mut out),
        Command::Accept { file } => {
            accept_policy(&Home::locate()?, file)?;
            writeln!(out, "Accepted {}", file.display())?;
        }
        Command::Test { cases: Some(cases), .. } => {
            return test(&*load(args)?, cases, &mut out);
        }
        Command::Test { cases: None, log } => {
            return replay::run(&crate::manager()?, &*load(args)?, log, &mut out);
        }
        Command::Schema => writeln!(out, "{:#}", Policy::json_schema())?,
        Command::Show { profile } => write!(out, "{}", profile.source())?,
    }
    Ok(0)
}

/// A file is read as it is, so that an edit can be tried before it is accepted.
fn load(args: &Args) -> Result<Arc<Policy>> {
    if let Some(file) = args.policy.as_ref().and_then(PolicyChoice::file) {
        return Ok(read_policy(file)?.1);
    }
    let home = Home::find()?;
    let choice = match &args.policy {
        Some(choice) => choice.clone(),
        None => default_policy(&Settings::load(&home)?),
    };
    Ok(load_policy(&home, &choice)?)
}

fn judge(policy: &Policy, command: &str, folder: Option<&String>) -> Judgement {
    policy.judge_text(&usual_scope(folder.map(String::as_str)), command)
}

fn check_one(policy: &Policy, check: &Check, out: &mut impl Write) -> Result<u8> {
    let command = match &check.command[..] {
        [text] => text.clone(),
        argv => shlex::try_join(argv.iter().map(String::as_str))?,
    };
    let judgement = judge(policy, &command, check.folder.as_ref());
    let code = if judgement.verdict.stops() { STOPPED } else { 0 };
    if check.json {
        write_json(out, &Answer { command: &command, judgement })?;
        return Ok(code);
    }
    write!(out, "{}", judgement.verdict)?;
    if judgement.verdict.stops() {
        write!(out, " ({} risk)", judgement.risk)?;
    }
    if !judgement.reason.is_empty() {
        write!(out, ": {}", printable(&judgement.reason))?;
    }
    writeln!(out)?;
    for command in &judgement.commands {
        let rule = command.rule.as_ref().map(|rule| format!("  [{rule}]")).unwrap_or_default();
        writeln!(out, "  {:5}  {}", command.verdict, printable(&(command.argv.join(" ") + &rule)))?;
        for effect in &command.effects {
            let target = printable(effect.target.as_deref().unwrap_or(""));
            let line = format!("{:5}  {} {target}", effect.verdict, effect.kind.as_str());
            writeln!(out, "         {}", line.trim_end())?;
        }
    }
    Ok(code)
}

/// A line that cannot be read is answered too, so that answers stay aligned with questions.
fn check_lines(policy: &Policy, check: &Check, out: &mut impl Write) -> Result<u8> {
    let mut code = 0;
    for (index, line) in io::stdin().lock().split(b'\n').enumerate() {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        match serde_json::from_slice(line) {
            Ok(Question { command, folder }) => {
                let judgement = judge(policy, &command, folder.as_ref().or(check.folder.as_ref()));
                write_json(out, &Answer { command: &command, judgement })?;
            }
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                let error = format!("input line {}: {error}", index + 1);
                write_json(out, &serde_json::json!({ "verdict": Verdict::Ask, "error": error }))?;
                code = 1;
            }
        }
    }
    Ok(code)
}

fn read_cases(path: &Path) -> Result<Vec<Case>> {
    let text = fs::read_to_string(path)?;
    let cases: Vec<Case> = if path.extension().is_some_and(|extension| extension == "jsonl") {
        let lines = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        lines.into_iter().collect::<Result<_, _>>()?
    } else {
        belljar_policy::from_yaml(&text)?
    };
    ensure!(!cases.is_empty(), "it holds no cases");
    Ok(cases)
}

fn test(policy: &Policy, path: &Path, out: &mut impl Write) -> Result<u8> {
    let cases = read_cases(path).with_context(|| path.display().to_string())?;
    let mut failed = 0;
    for case in &cases {
        let Judgement { verdict, rule, .. } = judge(policy, &case.command, case.folder.as_ref());
        let (passes, expected) = match case.expect {
            Expect::Allow => (verdict == Verdict::Allow, "allow"),
            Expect::Defer => (verdict == Verdict::Defer, "defer"),
            Expect::Ask => (verdict == Verdict::Ask, "ask"),
            Expect::Deny => (verdict == Verdict::Deny, "deny"),
            Expect::Stop => (verdict.stops(), "ask or deny"),
        };
        if !passes {
            failed += 1;
            let rule = rule.map(|rule| format!(" [{rule}]")).unwrap_or_default();
            let line = format!("expected {expected}, got {verdict}{rule}: {}", case.command);
            writeln!(out, "{}", printable(&line))?;
        }
    }
    writeln!(out, "{} passed, {failed} failed.", cases.len() - failed)?;
    Ok(u8::from(failed > 0))
}
