//! A conversation as text for people, whether it is happening or over.

use belljar_protocol::{
    approval::{Approval, ApprovalState},
    checkpoint::{Cause, ChangedEntry},
    conversation::{Delta, Entry, Stop, Update, Usage},
    event::{Detail, Event},
};

use crate::{
    approval::{answered, state},
    changes::{WORDS, one_line},
    colour::{self, BOLD, DIM, GREEN, PLAIN, RED, YELLOW},
    terminal::{duration, printable},
};

/// Of an outcome, the last so many are shown.
const OUTCOME_LINES: usize = 6;
const LONGEST_LINE: usize = 160;
const CHANGED_PATHS: usize = 5;
// Places in `streamed`.
const THOUGHT: usize = 0;
const REPLY: usize = 1;

#[derive(Default)]
pub struct Transcript {
    colour: bool,
    /// With the user's messages, and the numbers that a rewind takes.
    is_replay: bool,
    /// What deltas have shown of the thought and of the reply that are to come.
    streamed: [String; 2],
    /// Which of those two was written last, if nothing else since.
    open: Option<usize>,
    is_within_line: bool,
    /// Whether a step has begun, and nothing of it is shown yet.
    is_new_step: bool,
    has_begun: bool,
    text: String,
}

impl Transcript {
    pub fn new(colour: bool, is_replay: bool) -> Self {
        Self { colour, is_replay, ..Self::default() }
    }

    /// The text that `update` adds.
    pub fn add(&mut self, update: &Update) -> String {
        match update {
            Update::Delta(Delta::Thought { text }) => self.stream(THOUGHT, text),
            Update::Delta(Delta::Reply { text }) => self.stream(REPLY, text),
            Update::Event(event) => self.event(event),
        }
        std::mem::take(&mut self.text)
    }

    fn event(&mut self, event: &Event) {
        match &event.detail {
            Detail::Conversation { entry, .. } => self.entry(event.seq, entry),
            Detail::Approval { approval } => self.line(YELLOW, &request(approval)),
            Detail::Changes { cause: Cause::Step | Cause::Background, counts, paths, .. } => {
                for ChangedEntry { path, change } in paths.iter().take(CHANGED_PATHS) {
                    self.line(GREEN, &format!("  {} {path}", WORDS[*change as usize]));
                }
                let all = counts.added + counts.modified + counts.deleted;
                if let Some(more @ 1..) = all.checked_sub(CHANGED_PATHS as u64) {
                    self.line(GREEN, &format!("  and {more} more"));
                }
            }
            _ => {}
        }
    }

    fn entry(&mut self, seq: u64, entry: &Entry) {
        match entry {
            Entry::Message { text } if self.is_replay => {
                self.paragraph();
                self.line(BOLD, &format!("[{seq}] > {}", text.trim()));
            }
            Entry::Step { .. } if self.is_replay => {
                self.paragraph();
                self.line(DIM, &format!("[{seq}]"));
                self.is_new_step = false;
            }
            Entry::Thought { text } => self.complete(THOUGHT, text),
            Entry::Reply { text } => self.complete(REPLY, text),
            Entry::Call { title, .. } => {
                self.begin_step();
                self.line(BOLD, &one_line(&title.trim().replace('\n', " ⏎ ")));
            }
            Entry::Outcome { text, failed, .. } => self.outcome(text, *failed),
            Entry::Plan { items } => {
                for item in items {
                    let mark = if item.status == "completed" { 'x' } else { ' ' };
                    self.line(DIM, &format!("  [{mark}] {}", item.text));
                }
            }
            Entry::Nudge { text } => self.line(YELLOW, &format!("To the agent: {text}")),
            Entry::Notice { text } => {
                self.streamed = Default::default();
                self.line(YELLOW, text);
            }
            Entry::Condensed { .. } => self.line(DIM, "Older steps were condensed to a summary."),
            Entry::TurnEnded { stop, error, usage, duration_ms, .. } => {
                self.paragraph();
                let colour = if *stop == Stop::Finished { DIM } else { RED };
                let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                let spent = format!("{}{}", duration(*duration_ms), spent(usage));
                self.line(colour, &format!("{}{error} ({spent})", ending(*stop)));
            }
            Entry::Rewound { to } => self.line(YELLOW, &format!("Rewound to before [{to}].")),
            Entry::Forked { from } => self.line(YELLOW, &format!("Forked from {from}.")),
            _ => {}
        }
    }

    fn outcome(&mut self, text: &str, failed: bool) {
        let text = text.strip_suffix("[exit code 0]").unwrap_or(text);
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let skipped = lines.len().saturating_sub(OUTCOME_LINES);
        if skipped > 0 {
            self.line(DIM, &format!("  │ ({skipped} more above)"));
        }
        for line in &lines[skipped..] {
            // A reason is worth reading whole.
            let shown = match line.char_indices().nth(LONGEST_LINE).filter(|_| !failed) {
                Some((end, _)) => format!("  │ {}…", &line[..end]),
                None => format!("  │ {line}"),
            };
            self.line(if failed { RED } else { DIM }, &shown);
        }
        self.is_new_step = true;
    }

    fn stream(&mut self, which: usize, text: &str) {
        if self.open != Some(which) {
            self.end_line();
            self.begin_step();
        }
        self.streamed[which] += text;
        self.open = Some(which);
        self.write([DIM, PLAIN][which], text);
    }

    /// Shows as much of `whole` as its deltas have not.
    fn complete(&mut self, which: usize, whole: &str) {
        let streamed = std::mem::take(&mut self.streamed[which]);
        let rest = match whole.strip_prefix(&streamed) {
            Some(rest) => rest,
            None if whole.contains("[redacted]") => "",
            None => {
                self.end_line();
                whole
            }
        };
        if !rest.is_empty() {
            self.stream(which, rest.trim_end());
            self.streamed[which].clear();
        }
        if self.open == Some(which) {
            self.end_line();
        }
    }

    fn begin_step(&mut self) {
        if std::mem::take(&mut self.is_new_step) {
            self.paragraph();
        }
    }

    fn paragraph(&mut self) {
        self.end_line();
        if self.has_begun {
            self.text.push('\n');
        }
    }

    fn end_line(&mut self) {
        if self.open.take().is_some() && self.is_within_line {
            self.write(PLAIN, "\n");
        }
    }

    fn line(&mut self, colour: &str, text: &str) {
        self.end_line();
        self.write(colour, text);
        self.write(PLAIN, "\n");
    }

    fn write(&mut self, colour: &str, text: &str) {
        let text = text.replace('\t', "    ").replace('\r', "");
        let text = text.split('\n').map(printable).collect::<Vec<_>>().join("\n");
        if text.is_empty() {
            return;
        }
        (self.has_begun, self.is_within_line) = (true, !text.ends_with('\n'));
        match self.colour && colour != PLAIN {
            true => self.text += &colour::paint(colour, &text),
            false => self.text += &text,
        }
    }
}

fn request(approval: &Approval) -> String {
    match approval.state {
        ApprovalState::Pending => {
            format!(
                "  waiting for approval of request {}: {}",
                approval.id,
                one_line(&approval.subject)
            )
        }
        _ => format!("  {} {}", state(approval), answered(approval).unwrap_or_default()),
    }
}

pub fn ending(stop: Stop) -> &'static str {
    match stop {
        Stop::Finished => "Finished",
        Stop::Interrupted => "Interrupted",
        Stop::Paused => "Paused",
        Stop::StepBudget => "Stopped at its step budget",
        Stop::CostBudget => "Stopped at its cost budget",
        Stop::TimeBudget => "Stopped at its time budget",
        Stop::Stuck => "Stopped for repeating itself",
        Stop::Refused => "Declined by the model",
        Stop::Failed => "Failed",
    }
}

/// Each part that is known, after a comma.
fn spent(usage: &Usage) -> String {
    let Usage { steps, input_tokens, cached_tokens, output_tokens, cost, .. } = *usage;
    let cached = Some(format!(" with {cached_tokens} cached")).filter(|_| cached_tokens > 0);
    let parts = [
        (steps > 0).then(|| format!("{steps} step{}", if steps == 1 { "" } else { "s" })),
        (input_tokens > 0).then(|| {
            format!(
                "{input_tokens} tokens in{} and {output_tokens} out",
                cached.unwrap_or_default()
            )
        }),
        cost.map(|cost| format!("${cost:.*}", if cost < 0.1 { 4 } else { 2 })),
    ];
    parts.into_iter().flatten().fold(String::new(), |all, part| all + ", " + &part)
}
