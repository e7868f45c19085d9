//! Which steps are running, and whose work a change is.

use std::collections::{HashMap, HashSet};

use belljar_protocol::tracker::{Moment, Step};
use rustix::process::{Pid, test_kill_process};

use super::{census, scan::Found};

const MAX_NOISY: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// The guest does the work itself.
    Call,
    /// A call to the browser that names no file to write.
    Browse,
    /// Shell text from a caller, which is one step whatever it starts.
    Script,
    /// It may be an agent, or a person's shell: its commands are steps, and so are its own edits.
    Program,
    /// Like a program, but it is never in the foreground, and a pause ends its edits' step.
    Editor,
    /// A command that one of those two starts.
    Command(Pid),
}

impl Kind {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::Browse)
    }

    /// Whether what it writes itself makes steps of their own.
    pub fn has_edits(self) -> bool {
        matches!(self, Self::Program | Self::Editor)
    }
}

#[derive(Clone)]
pub struct Running {
    pub step: Step,
    pub kind: Kind,
    /// Processes that were there before it, and are none of its own.
    pub elders: Vec<Pid>,
}

#[derive(Default)]
pub struct Steps {
    /// In the order in which they began.
    open: Vec<Running>,
    /// The number of the step that began last.
    latest: u64,
    /// What a program has edited since its last command.
    edits: Option<Running>,
    /// What has been downloaded since the last step began.
    download: Option<Step>,
    /// How often each file was written while no step was in the foreground.
    noisy: HashMap<Vec<u8>, u8>,
}

pub enum Owner {
    Foreground(Running),
    /// A step that later ones have overtaken, such as a server.
    Earlier(Step),
    Nobody,
}

impl Steps {
    pub fn begin(&mut self, running: Running) {
        if running.kind != Kind::Editor {
            (self.latest, self.edits) = (running.step.number, None);
        }
        self.download = None;
        self.open.push(running);
    }

    pub fn end(&mut self, number: u64) -> Option<Running> {
        Some(self.open.remove(self.open.iter().position(|running| running.step.number == number)?))
    }

    pub fn has(&self, number: u64) -> bool {
        self.open.iter().any(|running| running.step.number == number)
    }

    /// Ends the latest step, if it is a command whose process is gone already.
    pub fn end_brief(&mut self) -> Option<Running> {
        let is_gone = |pid| test_kill_process(pid).is_err();
        self.open.pop_if(|running| matches!(running.kind, Kind::Command(pid) if is_gone(pid)))
    }

    /// [`Self::owner`], for the last changes of a program that has ended.
    pub fn owner_with(
        &mut self,
        ended: Running,
        edits: impl FnOnce() -> (u64, Moment, Vec<Pid>),
    ) -> Owner {
        self.open.push(ended);
        let owner = self.owner(Some(edits));
        self.open.pop();
        owner
    }

    /// The next edits are a new step, as when those so far were taken back.
    pub fn break_off(&mut self) {
        (self.latest, self.edits, self.download) = (0, None, None);
    }

    /// The step of the downloads that end while none is in the foreground.
    pub fn download(&mut self, begin: impl FnOnce() -> (u64, Moment)) -> Step {
        let step = || {
            let (number, began) = begin();
            Step { number, action: None, title: "a download".into(), began }
        };
        self.download.get_or_insert_with(step).clone()
    }

    /// Nothing was written for a while, so an editor's save is whole.
    pub fn note_pause(&mut self) {
        let editing = self.open.iter().rfind(|running| running.kind.has_edits());
        if editing.is_some_and(|running| running.kind == Kind::Editor) {
            self.edits = None;
        }
    }

    pub fn last(&self) -> Option<&Running> {
        self.open.last()
    }

    pub fn any(&self, kind: Kind) -> bool {
        self.open.iter().any(|running| running.kind == kind)
    }

    /// `edits` makes the number, start and elders of a new step, if a program that starts commands has run.
    pub fn owner(&mut self, edits: Option<impl FnOnce() -> (u64, Moment, Vec<Pid>)>) -> Owner {
        let is_foreground =
            |running: &&Running| running.step.number == self.latest || running.kind.is_call();
        if let Some(running) = self.open.iter().rfind(is_foreground) {
            return Owner::Foreground(running.clone());
        }
        if let (Some(program), Some(edits)) =
            (self.open.iter().rfind(|running| running.kind.has_edits()), edits)
        {
            let begin = || {
                let (number, began, elders) = edits();
                let title = format!("edits by {}", program.step.title);
                Running {
                    step: Step { number, title, began, ..program.step },
                    elders,
                    kind: Kind::Program,
                }
            };
            return Owner::Foreground(self.edits.get_or_insert_with(begin).clone());
        }
        let earlier = self.open.iter().rfind(|running| !running.kind.has_edits());
        earlier.map_or(Owner::Nobody, |running| Owner::Earlier(running.step.clone()))
    }

    pub fn note_noise(&mut self, found: &[Found]) {
        for found in found
            .iter()
            .filter(|found| found.in_place().is_some_and(|(old, new)| !old.matches(&new)))
        {
            if self.noisy.len() < MAX_NOISY || self.noisy.contains_key(&found.path) {
                let count = self.noisy.entry(found.path.clone()).or_default();
                *count = count.saturating_add(1);
            }
        }
    }

    /// Takes out what older processes wrote during `running`: their logs, and files that they were
    /// seen to write `often` enough before.
    pub fn take_noise(
        &mut self,
        running: &Running,
        found: &mut Vec<Found>,
        often: u8,
    ) -> Vec<Found> {
        let overtaken =
            |other: &Running| other.kind == Kind::Script && other.step.number < running.step.number;
        if running.elders.is_empty() && !self.open.iter().any(overtaken) {
            self.noisy.clear();
            return Vec::new();
        }
        let grown =
            found.iter().filter_map(Found::in_place).filter(|(old, new)| new.size > old.size);
        let grown: HashSet<_> = grown.map(|(_, new)| new.inode).collect();
        let logs = if grown.is_empty() { grown } else { census::logs(&running.elders, &grown) };
        let is_noise = |found: &mut Found| {
            found.in_place().is_some_and(|(old, new)| {
                let is_noisy = self.noisy.get(&found.path).is_some_and(|count| *count >= often);
                old.linked_on.or(new.linked_on).is_none() && (is_noisy || logs.contains(&new.inode))
            })
        };
        if running.kind.is_call() { Vec::new() } else { found.extract_if(.., is_noise).collect() }
    }
}
