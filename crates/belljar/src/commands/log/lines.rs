//! Events as lines for people. An action shares its line with its result.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Write},
};

use belljar_protocol::{
    ByteSize,
    approval::Approval,
    checkpoint::Cause,
    conversation::Entry,
    event::{Detail, Event},
    guard::Ending,
    network::{Endpoint, Way},
    verdict::Verdict,
};
use jiff::{civil::Date, tz::TimeZone};
use serde_json::Value;

use crate::{
    approval::{answered, state},
    changes::counted,
    colour::{self, DIM, PLAIN, RED, YELLOW},
    terminal::{duration, printable, shell_words},
};

/// In characters. `--action` shows all of it.
const LONGEST_SUBJECT: usize = 300;
/// When following, so many unfinished actions are looked after.
const MAX_OPEN: usize = 1000;
const INDENT: &str = "              ";

pub struct Style {
    pub colour: bool,
    pub output: bool,
    /// Nothing is shortened, and an action shows its circumstances.
    pub whole: bool,
}

pub struct Lines {
    style: Style,
    zone: TimeZone,
    /// What the last heading said.
    heading: Option<(Date, String)>,
    /// Actions that were shown without a result.
    open: BTreeSet<u64>,
    /// Results that were shown with their action, and may yet come by themselves.
    merged: BTreeSet<u64>,
}

/// The columns of a line after the time and number.
struct Line {
    label: String,
    colour: &'static str,
    outcome: String,
    subject: String,
}

impl Lines {
    pub fn new(style: Style) -> Self {
        let (open, merged) = Default::default();
        Self { style, zone: TimeZone::system(), heading: None, open, merged }
    }

    /// The actions whose results [`write`](Self::write) wants.
    pub fn awaited(&self, events: &[Event]) -> Vec<u64> {
        let actions = events.iter().filter(|event| matches!(event.detail, Detail::Action { .. }));
        actions.map(|event| event.seq).chain(self.open.iter().copied()).collect()
    }

    pub fn write(
        &mut self,
        out: &mut impl Write,
        events: &[Event],
        results: Vec<Event>,
    ) -> io::Result<()> {
        self.merged.extend(results.iter().map(|result| result.seq));
        let (late, results): (Vec<_>, Vec<_>) = results
            .into_iter()
            .partition(|result| result.action.is_some_and(|action| self.open.remove(&action)));
        let results: HashMap<_, _> = results.iter().map(|event| (event.action, event)).collect();
        let fresh = events.iter().filter(|event| !self.merged.contains(&event.seq));
        let mut all: Vec<_> = fresh.chain(&late).collect();
        all.sort_by_key(|event| event.seq);
        for event in all {
            let result = results.get(&Some(event.seq)).copied();
            if result.is_none() && matches!(event.detail, Detail::Action { .. }) {
                self.open.insert(event.seq);
            }
            self.write_event(out, event, result)?;
        }
        if let Some(last) = events.last() {
            self.merged = self.merged.split_off(&last.seq);
        }
        while self.open.len() > MAX_OPEN {
            self.open.pop_first();
        }
        Ok(())
    }

    fn write_event(
        &mut self,
        out: &mut impl Write,
        event: &Event,
        result: Option<&Event>,
    ) -> io::Result<()> {
        // The rest is in `belljar conversations show`, and an agent's actions have their own events.
        if matches!(&event.detail, Detail::Conversation { entry, .. } if said(entry).is_none()) {
            return Ok(());
        }
        let time = event.time.to_zoned(self.zone.clone());
        let heading = Some((time.date(), event.sandbox.clone()));
        if self.heading != heading {
            let mut text = time.date().to_string();
            if !event.sandbox.is_empty() {
                text += &format!("  sandbox {}", event.sandbox);
            }
            text.extend(event.workspace.iter().map(|folder| format!("  {}", folder.display())));
            writeln!(out, "{}", self.paint(DIM, &text))?;
            self.heading = heading;
        }

        let Line { label, colour, outcome, subject } = line(event, result);
        let start = format!("{} {:>5}", time.strftime("%H:%M:%S%.3f"), event.seq);
        let (start, label) = (self.paint(DIM, &start), self.paint(colour, &format!("{label:8}")));
        let mut shown = subject.trim_end().replace('\n', " ⏎ ").replace('\t', " ");
        if let Some((end, _)) = shown.char_indices().nth(LONGEST_SUBJECT)
            && !self.style.whole
        {
            shown.replace_range(end.., "…");
        }
        writeln!(out, "{start}  {label} {}", printable(&format!("{outcome:16} {shown}")))?;

        if let Detail::Action { operation, folder, judgement, .. } = &event.detail {
            if self.style.whole {
                let folder = folder.as_ref().map(|folder| format!(" in {folder}"));
                let about = format!("{operation} by {}{}", event.actor, folder.unwrap_or_default());
                writeln!(out, "{INDENT}{}", self.paint(DIM, &about))?;
            }
            if self.style.whole && !judgement.reason.is_empty() {
                writeln!(out, "{INDENT}{}", self.paint(DIM, &judgement.reason))?;
            }
        }
        if let Detail::Result { ending, .. } = &result.unwrap_or(event).detail
            && self.style.output
        {
            for line in ending.output.lines() {
                writeln!(out, "{INDENT}│ {}", printable(&line.replace('\t', "    ")))?;
            }
        }
        Ok(())
    }

    fn paint(&self, colour: &str, text: &str) -> String {
        let text = printable(text);
        if self.style.colour { colour::paint(colour, &text) } else { text }
    }
}

fn line(event: &Event, result: Option<&Event>) -> Line {
    let plain = |outcome: &str, subject: String| Line {
        label: event.detail.kind().into(),
        colour: DIM,
        outcome: outcome.into(),
        subject,
    };
    let judged = |verdict: Verdict, rule: &Option<String>, outcome, subject: String| Line {
        label: verdict.to_string(),
        colour: match verdict {
            Verdict::Allow | Verdict::Defer => PLAIN,
            Verdict::Ask => YELLOW,
            Verdict::Deny => RED,
        },
        outcome,
        subject: match rule {
            Some(rule) if verdict.stops() => format!("[{rule}] {subject}"),
            _ => subject,
        },
    };
    let of_action = event.action.map(|action| format!("of {action}")).unwrap_or_default();
    match &event.detail {
        Detail::Action { operation, command, parameters, judgement, .. } => {
            let outcome = match result.map(|result| &result.detail) {
                Some(Detail::Result { ending, duration_ms }) => outcome(ending, *duration_ms),
                _ => "no result".into(),
            };
            let subject =
                command.clone().unwrap_or_else(|| format!("{operation}{}", fields(parameters)));
            judged(judgement.verdict, &judgement.rule, outcome, subject)
        }
        Detail::Process { process, verdict, rule } => {
            let subject = format!("└ {}", shell_words(&process.argv));
            judged(*verdict, rule, format!("process {}", process.pid), subject)
        }
        Detail::Lookup { name, verdict } => {
            judged(*verdict, &None, "look-up".into(), format!("└ {name}"))
        }
        Detail::Connection { way, host, port, verdict, reason } => {
            let way = match way {
                Way::Out => "connection",
                Way::HostPort => "host port",
                Way::In => "published port",
            };
            let to = Endpoint { host: host.clone(), port: *port };
            judged(
                *verdict,
                &None,
                way.into(),
                format!("└ {to} {}", reason.as_deref().unwrap_or("")),
            )
        }
        Detail::Transfer { destination, error: Some(error), .. } => {
            plain("failed", format!("└ {destination} {error}"))
        }
        Detail::Transfer { destination, sent, received, duration_ms, .. } => {
            let [sent, received] = [sent, received].map(|bytes| ByteSize(*bytes).rounded());
            plain(
                &duration(*duration_ms),
                format!("└ {destination} sent {sent}, received {received}"),
            )
        }
        Detail::Secret { name, destination, request } => {
            plain(name, format!("└ {destination} {request}"))
        }
        Detail::Signature { key, purpose } => Line {
            label: "signed".into(),
            colour: YELLOW,
            ..plain("SSH agent", format!("{purpose}, with {key}"))
        },
        Detail::Result { ending, duration_ms } => plain(&outcome(ending, *duration_ms), of_action),
        Detail::Approval { approval } => {
            Line { colour: YELLOW, ..plain(state(approval), settlement(approval)) }
        }
        Detail::Policy { source, error: Some(error), .. } => {
            Line { colour: RED, ..plain("edit refused", format!("{source}: {error}")) }
        }
        Detail::Changes { checkpoint, cause, counts, .. } => {
            let whose = if *cause == Cause::Outside { "on the host: " } else { "└ " };
            plain(&format!("checkpoint {checkpoint}"), format!("{whose}{}", counted(*counts)))
        }
        Detail::Conversation { conversation, entry } => {
            let (label, text) = said(entry).unwrap_or_default();
            Line { label: label.into(), ..plain(conversation, text.into()) }
        }
        Detail::Policy { source, .. } => plain("loaded", source.clone()),
        Detail::Sandbox { change } => plain(change, format!("by {}", event.actor)),
        Detail::Input { text } | Detail::Notice { text } => plain("", text.clone()),
        Detail::Dropped { was, verdict } => plain(verdict.as_deref().unwrap_or(""), was.clone()),
        other => {
            let mut all = serde_json::to_value(other).unwrap_or_default();
            all["kind"].take();
            plain("", fields(&all).trim_start().into())
        }
    }
}

fn said(entry: &Entry) -> Option<(&'static str, &str)> {
    match entry {
        Entry::Message { text } => Some(("message", text)),
        Entry::Reply { text } => Some(("reply", text)),
        _ => None,
    }
}

fn outcome(ending: &Ending, duration_ms: u64) -> String {
    let how = match (ending.status.as_str(), ending.exit_code) {
        ("completed", Some(code)) => format!("exit {code}"),
        ("completed", None) => "done".into(),
        (status, _) => status.into(),
    };
    format!("{how:8} {:>7}", duration(duration_ms))
}

/// Those that say something, as ` name=value`.
fn fields(object: &Value) -> String {
    let field = |(name, value): (&String, &Value)| match value {
        Value::Null | Value::Bool(false) => None,
        Value::Array(items) if items.is_empty() => None,
        Value::String(text) => Some(format!(" {name}={}", shell_words([text]))),
        other => Some(format!(" {name}={other}")),
    };
    object.as_object().into_iter().flatten().filter_map(field).collect()
}

fn settlement(approval: &Approval) -> String {
    format!("{} {}", approval.id, answered(approval).as_ref().unwrap_or(&approval.subject))
}
