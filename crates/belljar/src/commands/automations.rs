//! `belljar automations`.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use belljar_automation::{
    Automation, Automations, Definition, MAX_DEFINITION, MAX_DELIVERY, Run, Sample,
};
use belljar_sandbox::Manager;

use crate::{
    listing::{self, word},
    terminal::{self, printable, tell},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print everything, as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List automations; the default
    #[command(visible_alias = "list")]
    Ls,
    /// Accept a copy of each file as it is now, under the file's name
    #[command(visible_alias = "accept")]
    Add {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Delete automations and cancel their runs; their history stays
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Show what an event would lead to, without running anything
    Try {
        /// A file, or the name of an automation
        automation: String,
        #[command(flatten)]
        sample: SampleArgs,
    },
    /// Queue a run for the server, whatever the trigger, and print its id
    Start {
        name: String,
        #[command(flatten)]
        sample: SampleArgs,
    },
    /// List runs, newest first
    Runs {
        /// Only this automation's
        name: Option<String>,
        #[arg(long, default_value_t = 40)]
        limit: u16,
    },
    /// Describe a run, with its answer
    Show { run: String },
    /// Take a run out of the queue, or have it stop
    Cancel { run: String },
}

#[derive(clap::Args)]
struct SampleArgs {
    /// A JSON file with the body of a delivery
    payload: Option<PathBuf>,
    /// For GitHub, the kind of event, such as pull_request
    #[arg(long, value_name = "KIND")]
    event: Option<String>,
    /// What `{{ text }}` stands for
    #[arg(long)]
    text: Option<String>,
}

impl SampleArgs {
    fn read(self) -> Result<Sample> {
        let parse = |file: PathBuf| -> Result<_> {
            let text = read(&file, MAX_DELIVERY)?;
            serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .with_context(|| format!("{} is not JSON", file.display()))
        };
        Ok(Sample {
            payload: self.payload.map(parse).transpose()?,
            event: self.event,
            text: self.text,
        })
    }
}

pub async fn run(manager: Manager, Args { command, json }: Args) -> Result<()> {
    let all = Automations::new(manager);
    let out = &mut BufWriter::new(io::stdout());
    match command.unwrap_or(Command::Ls) {
        Command::Ls => list(out, &all.list()?, json)?,
        Command::Add { files } => {
            let added = files.iter().map(|file| {
                let (name, definition, text) = load(file)?;
                let put = all.put(&name, definition, Some(text), Some(path::absolute(file)?));
                put.with_context(|| file.display().to_string())
            });
            list(out, &added.collect::<Result<Vec<_>>>()?, json)?;
        }
        Command::Rm { names } => names.iter().try_for_each(|name| all.remove(name))?,
        Command::Try { automation, sample } => {
            let (name, definition) = match automation.contains(['.', '/']) {
                true => {
                    load(automation.as_ref()).map(|(name, definition, _)| (name, definition))?
                }
                false => all.get(&automation).map(|it| (it.name, it.definition))?,
            };
            describe(out, &all.trial(&name, &definition, sample.read()?)?, json)?;
        }
        Command::Start { name, sample } => {
            let run = all.start(&name, sample.read()?, None).await?;
            if json {
                terminal::write_json(out, &run)?
            } else {
                writeln!(out, "{}", run.id)?
            }
            if !all.wake() {
                tell("no server is running; the run waits for `belljar serve`");
            }
        }
        Command::Runs { name, limit } => {
            let runs = all.runs(name.as_deref(), None, limit.into())?.items;
            let heading = ["ID", "AUTOMATION", "STATUS", "AGE", "COST", "CONVERSATION", "TITLE"];
            match json {
                true => terminal::write_json(out, &runs)?,
                false => listing::table(out, heading, runs.iter().map(run_row))?,
            }
        }
        Command::Show { run } => describe(out, &all.run(&run)?, json)?,
        Command::Cancel { run } => drop(all.cancel(&run)?),
    }
    Ok(out.flush()?)
}

/// A workload may have left a pipe, or something huge, in a file's place.
fn read(file: &Path, limit: usize) -> Result<String> {
    let read = || {
        ensure!(fs::metadata(file)?.is_file(), "it is not a file");
        let mut bytes = Vec::new();
        File::open(file)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, "it has more than {} KiB", limit >> 10);
        String::from_utf8(bytes).context("save it as UTF-8")
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// Returns its name, what it defines, and its text. Its folders are taken from the current one.
fn load(file: &Path) -> Result<(String, Definition, String)> {
    let text = read(file, MAX_DEFINITION)?;
    let mut definition =
        Definition::from_yaml(&text).with_context(|| file.display().to_string())?;
    let mounts = definition.sandbox.mounts.iter_mut().map(|mount| &mut mount.source);
    for folder in definition.project.iter_mut().chain(&mut definition.sandbox.upload).chain(mounts)
    {
        let missing = || format!("{}: cannot find {}", file.display(), folder.display());
        *folder = folder.canonicalize().with_context(missing)?;
    }
    Ok((file.file_stem().unwrap_or_default().to_string_lossy().into(), definition, text))
}

fn list(out: &mut impl Write, all: &[Automation], json: bool) -> Result<()> {
    for Automation { name, text, file, warnings, .. } in all {
        warnings.iter().for_each(|warning| tell(format_args!("{name}: {warning}")));
        if let Some(file) = file
            && read(file, MAX_DEFINITION).is_ok_and(|now| Some(&now) != text.as_ref())
        {
            tell(format_args!(
                "{0} has changed since you accepted it, so the accepted copy applies; read it, \
                 then run `belljar automations add {0}`",
                file.display()
            ));
        }
    }
    match json {
        true => terminal::write_json(out, &all)?,
        false => {
            listing::table(out, ["NAME", "SOURCE", "STARTS", "LAST RUN"], all.iter().map(row))?
        }
    }
    Ok(())
}

fn row(Automation { name, definition, hook, next_run, last_run, .. }: &Automation) -> [String; 4] {
    let starts = match hook.clone().or(next_run.map(|time| time.to_string())) {
        _ if !definition.enabled => "disabled".into(),
        starts => starts.unwrap_or("by hand".into()),
    };
    let last = |run: &Run| format!("{}, {} ago", word(run.status), listing::age(run.created_at));
    let last = last_run.as_ref().map_or("-".into(), last);
    [name.clone(), word(definition.trigger.source), starts, last]
}

fn run_row(run: &Run) -> [String; 7] {
    let cost = match (run.usage.cost, run.usage.input_tokens + run.usage.output_tokens) {
        (Some(cost), _) => format!("${cost:.2}"),
        (None, 0) => "-".into(),
        (None, tokens) => format!("{tokens} tokens"),
    };
    let conversation = run.conversation.clone().unwrap_or("-".into());
    let (age, title) = (listing::age(run.created_at), printable(&run.title));
    [run.id.clone(), run.automation.clone(), word(run.status), age, cost, conversation, title]
}

/// Each field that has a value, on a line of its own.
fn describe(out: &mut impl Write, subject: &impl serde::Serialize, json: bool) -> Result<()> {
    fn print(out: &mut impl Write, name: &str, value: &serde_json::Value) -> io::Result<()> {
        use serde_json::Value;
        match value {
            Value::Null => Ok(()),
            Value::Object(fields) => fields.iter().try_for_each(|(field, value)| {
                print(out, format!("{name}.{field}").trim_start_matches('.'), value)
            }),
            Value::Array(items) => items.iter().try_for_each(|item| print(out, name, item)),
            Value::String(text) => text.lines().enumerate().try_for_each(|(index, line)| {
                writeln!(out, "{:21} {}", if index == 0 { name } else { "" }, printable(line))
            }),
            other => writeln!(out, "{name:21} {other}"),
        }
    }
    match json {
        true => terminal::write_json(out, subject)?,
        false => print(out, "", &serde_json::to_value(subject)?)?,
    }
    Ok(())
}
