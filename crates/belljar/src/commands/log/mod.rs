//! `belljar log`.

mod lines;
pub mod replay;

use std::{
    env,
    io::{self, BufWriter, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use belljar_protocol::{
    Span,
    event::{Detail, Event},
};
use belljar_sandbox::{EventQuery, Manager};
use belljar_store::{Link, Selection};
use clap::builder::PossibleValuesParser;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use self::lines::{Lines, Style};
use crate::terminal::{self, printable, tell};

/// How many events a person sees without `--limit`, `--since` or `--action`.
const SCREENFUL: usize = 50;
const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// Only events of these kinds
    #[arg(short, long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Detail::KINDS))]
    kind: Vec<String>,
    /// Only actions and processes with these verdicts
    #[arg(long, value_delimiter = ',', value_parser = ["allow", "defer", "ask", "deny"])]
    verdict: Vec<String>,
    /// Only from this time on: 15m, 2d, 2027-01-31 or "2027-01-31 14:00"
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only events that contain this, in any case
    #[arg(short, long, visible_alias = "grep")]
    text: Option<String>,
    /// Everything about the action with this number
    #[arg(long, value_name = "SEQ", conflicts_with = "Place")]
    action: Option<u64>,
    /// Only the latest N events [default: 50, or all with --json or --since]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Also show every process that started
    #[arg(short, long)]
    processes: bool,
    /// Also show what commands wrote
    #[arg(short, long)]
    output: bool,
    /// Go on to show new events
    #[arg(short, long)]
    follow: bool,
    /// Print every event whole, as JSON Lines
    #[arg(long)]
    json: bool,
    /// Check the hash chain of the whole log, and print its head
    #[arg(long, conflicts_with_all = ["follow", "export"])]
    verify: bool,
    /// Also check that the chain leads through a head that was printed earlier
    #[arg(long, value_name = "SEQ:HASH", requires = "verify")]
    anchor: Vec<Link>,
    /// Send the collector at log.otlp_endpoint what it has not got yet
    #[arg(long, conflicts_with = "follow")]
    export: bool,
}

/// Whose events to read.
#[derive(clap::Args)]
#[group(multiple = false)]
struct Place {
    /// A sandbox's id, or the start of it [default: all that had this folder as their workspace]
    #[arg(short, long, value_name = "ID")]
    sandbox: Option<String>,
    /// The sandboxes that had this folder as their workspace
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Every sandbox
    #[arg(short, long)]
    all: bool,
}

impl Place {
    fn selection(&self) -> Result<Selection> {
        let folder = match &self.workspace {
            _ if self.all || self.sandbox.is_some() => None,
            // The log outlasts the folder.
            Some(folder) => Some(folder.canonicalize().or_else(|_| std::path::absolute(folder))?),
            None => Some(env::current_dir().context("cannot find the current folder")?),
        };
        let folder = folder.map(|folder| folder.to_string_lossy().into());
        Ok(Selection { sandbox_prefix: self.sandbox.clone(), folder, ..Selection::default() })
    }
}

impl Args {
    fn selection(&self) -> Result<Selection> {
        let whole = self.json || !self.kind.is_empty() || self.text.is_some();
        let quiet: &[&str] = match self.processes || self.action.is_some() {
            _ if whole => &[],
            true => &["result", "sandbox", "retention"],
            false => &["result", "sandbox", "retention", "process"],
        };
        Ok(Selection {
            kinds: self.kind.clone(),
            quiet_kinds: quiet.iter().map(|&kind| kind.into()).collect(),
            verdicts: self.verdict.clone(),
            actions: self.action.into_iter().collect(),
            since: self.since.map(Timestamp::as_millisecond),
            until: self.until.map(Timestamp::as_millisecond),
            ..if self.action.is_some() { Selection::default() } else { self.place.selection()? }
        })
    }

    fn limit(&self) -> Option<usize> {
        let all = self.json || self.since.is_some() || self.action.is_some();
        self.limit.or((!all).then_some(SCREENFUL))
    }
}

pub async fn run(manager: &Manager, args: &Args) -> Result<()> {
    if args.verify {
        return verify(manager, args);
    } else if args.export {
        return Ok(writeln!(io::stdout(), "Sent {} events.", manager.export_log().await?)?);
    }
    if args.follow {
        let manager = manager.clone();
        tokio::spawn(async move { manager.follow_machines().await });
    }
    let mut changes = args.follow.then(|| manager.watch_log()).transpose()?;
    let mut query =
        EventQuery { selection: args.selection()?, text: args.text.clone(), limit: PAGE };
    if let Some(limit) = args.limit() {
        query.selection.after = newest_left_out(manager, &query, limit)?;
        if query.selection.after.is_some() && args.limit.is_none() {
            tell(format_args!("the latest {limit} events; --limit or --since shows more"));
        }
    }

    let mut out = BufWriter::new(io::stdout().lock());
    let mut lines = Lines::new(Style {
        colour: terminal::shows_colour(),
        output: args.output || args.action.is_some(),
        whole: args.action.is_some(),
    });
    let mut found = false;
    loop {
        let page = manager.events(&query)?;
        query.selection.after = Some(page.next);
        found |= !page.events.is_empty();
        if args.json {
            page.events.iter().try_for_each(|event| terminal::write_json(&mut out, event))?;
        } else {
            let results = results(manager, lines.awaited(&page.events))?;
            lines.write(&mut out, &page.events, results)?;
        }
        if page.is_last {
            out.flush()?;
            match &mut changes {
                Some(changes) => changes.changed().await?,
                None => break,
            }
        }
    }
    if !found && !args.json {
        tell(match query.selection.folder {
            Some(folder) => format!("no such events in {folder}; --all looks in every sandbox"),
            None => "no such events".into(),
        });
    }
    Ok(())
}

/// Lets a process of its own finish the export, so that this one's exit waits for no network.
pub fn export_in_background() {
    let spawned = env::current_exe().and_then(|belljar| {
        let mut export = Command::new(belljar);
        export.args(["log", "--export"]).process_group(0);
        export.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    });
    if let Err(error) = spawned {
        tell(format_args!("cannot start the log's export: {error}"));
    }
}

/// Calls `visit` with every event that `selection` picks.
fn each_event(manager: &Manager, selection: Selection, mut visit: impl FnMut(Event)) -> Result<()> {
    let mut query = EventQuery { selection, text: None, limit: PAGE };
    loop {
        let page = manager.events(&query)?;
        page.events.into_iter().for_each(&mut visit);
        if page.is_last {
            return Ok(());
        }
        query.selection.after = Some(page.next);
    }
}

/// The `seq` after which `query` finds `limit` events, if it finds more in all.
fn newest_left_out(manager: &Manager, query: &EventQuery, mut limit: usize) -> Result<Option<u64>> {
    let mut query = query.clone();
    query.selection.newest_first = true;
    loop {
        query.limit = limit.saturating_add(1).min(PAGE);
        let page = manager.events(&query)?;
        if let Some(event) = page.events.get(limit) {
            return Ok(Some(event.seq));
        } else if page.is_last {
            return Ok(None);
        }
        limit -= page.events.len();
        query.selection.after = Some(page.next);
    }
}

fn results(manager: &Manager, actions: Vec<u64>) -> Result<Vec<Event>> {
    let mut results = Vec::new();
    if let Some(&first) = actions.iter().min() {
        let (kinds, after) = (vec!["result".into()], Some(first));
        let selection = Selection { actions, kinds, after, ..Selection::default() };
        each_event(manager, selection, |event| results.push(event))?;
    }
    Ok(results)
}

fn verify(manager: &Manager, args: &Args) -> Result<()> {
    let found = manager.verify_log(&args.anchor)?;
    let mut out = io::stdout().lock();
    if args.json {
        let report = serde_json::json!({
            "intact": found.faults.is_empty(),
            "head": found.head.to_string(),
            "events": found.events,
            "without_content": found.without_content,
            "faults": found.faults,
        });
        terminal::write_json(&mut out, &report)?;
    } else if found.faults.is_empty() {
        write!(out, "The log is intact: {} events", found.events)?;
        if found.without_content > 0 {
            write!(out, ", {} of them without content after retention", found.without_content)?;
        }
        writeln!(out, ".\nIts head, to keep elsewhere for --anchor:\n{}", found.head)?;
    } else {
        found.faults.iter().try_for_each(|fault| writeln!(out, "{}", printable(fault)))?;
    }
    if !found.faults.is_empty() {
        bail!("the log is not as it was written");
    }
    Ok(())
}

/// A time ago, or a point in time, which is local unless it has an offset.
fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let local = || text.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok();
    let ago = || Timestamp::now().checked_sub(text.parse::<Span>().ok()?.0).ok();
    let found = text.parse().ok().or_else(|| local().map(Timestamp::from)).or_else(ago);
    found.ok_or("expected a time ago such as 15m or 2d, or a date such as 2027-01-31 14:00")
}
