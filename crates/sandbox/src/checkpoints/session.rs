//! One guest's use of its workspace's history: what its edits are relative to, and the records
//! that its commits become. Everything here blocks, and needs the history to be held.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
};

use belljar_protocol::{
    checkpoint::Cause,
    event::Detail,
    tracker::{Answer, Author, ByteBuf, Start, Step, UNFINISHED, split},
};
use belljar_store::content::{Change, Node, Tree};
use jiff::Timestamp;

use super::{
    Setup,
    intake::{Intake, Prepared},
    journal::{self, Entry, History, Origin, Record},
    notes::{self, Interrupted},
    renames::Rename,
    report,
};
use crate::guard::{BELLJAR, WORKLOAD};

const PATHS_IN_EVENT: usize = 20;
const MAX_OPEN_STEPS: usize = 1024;

pub struct Session {
    pub history: History,
    setup: Arc<Setup>,
    /// The tree that the guest's index describes.
    pub base: Tree,
    pub vetted: Tree,
    /// After an error, the rest of a commit's edits are dropped.
    intake: Option<io::Result<Intake>>,
    interrupted: Option<Interrupted>,
    /// The first record of each of the guest's steps, by its number.
    steps: HashMap<u64, u64>,
    /// The journal's last id at the last two commits.
    seen: [u64; 2],
    pub restoring: Option<Restoring>,
}

/// An undo that is under way.
pub struct Restoring {
    pub origin: Origin,
    pub actor: Arc<str>,
    /// What an interrupted one may have left at each path.
    pub left_behind: Option<HashMap<Vec<u8>, Vec<Option<Node>>>>,
}

impl Session {
    pub(super) fn new(history: History, setup: Arc<Setup>) -> Self {
        let empty = Tree::empty();
        Self {
            history,
            setup,
            base: empty,
            vetted: empty,
            intake: None,
            interrupted: None,
            steps: HashMap::new(),
            seen: [0; 2],
            restoring: None,
        }
    }

    pub fn hello(&mut self) -> io::Result<Start> {
        let (folder, memory) =
            (self.history.folder().to_owned(), notes::recall(self.history.folder()));
        let memory = memory.filter(|(tree, _)| self.has(*tree).unwrap_or(false));
        // Without a memory, a draft's guest starts from its lower layer.
        let lower = super::draft::base(&self.history).filter(|_| self.setup.is_draft);
        let (base, memory) = memory.unwrap_or((lower.unwrap_or_else(Tree::empty), Vec::new()));
        (self.base, self.intake, self.seen) = (base, None, [0; 2]);
        if journal::excluded(&self.history) != self.setup.exclude {
            self.history.commit(Some(Entry::Excluded(self.setup.exclude.clone())))?;
        }
        self.interrupted = self.interrupted.take().or_else(|| Interrupted::find(&folder));
        let tagged = self.history.entries().iter().filter_map(|entry| match entry {
            Entry::TaggedLate(folder) => Some(folder.clone()),
            _ => None,
        });
        let interrupted = self.interrupted.as_ref().map(|found| found.until);
        Ok(Start { memory: memory.into(), tagged_late: tagged.collect(), interrupted })
    }

    /// Asks the journal first, which spares reading the objects' index.
    fn has(&mut self, tree: Tree) -> io::Result<bool> {
        let is_recorded = journal::records(&self.history)
            .rev()
            .take(100)
            .any(|record| [record.tree, record.vetted].contains(&tree));
        Ok(is_recorded || self.history.objects.has_tree(tree)?)
    }

    pub fn add(&mut self, batches: Vec<io::Result<Prepared>>) {
        for batch in batches {
            let intake = self
                .intake
                .get_or_insert_with(|| Ok(Intake::new(self.base, self.setup.settings.max_size.0)));
            if let Ok(open) = intake
                && let Err(error) =
                    batch.and_then(|batch| open.add(&mut self.history.objects, batch))
            {
                *intake = Err(error);
            }
        }
    }

    /// Whether a commit is half received.
    pub fn is_taking(&self) -> bool {
        self.intake.is_some()
    }

    pub fn abort(&mut self) {
        self.intake = None;
    }

    pub fn commit(&mut self, author: Author) -> io::Result<Answer> {
        let intake = self.intake.take();
        // Another process has collected the store.
        if !self.has(self.base)? {
            return Ok(Answer::Lost);
        }
        if !self.has(self.vetted)? {
            self.vetted = Tree::empty();
        }
        let (mut tree, mut renamed) = (self.base, Vec::new());
        if let Some(mut intake) = intake.transpose()? {
            let tagged = std::mem::take(&mut intake.tagged);
            renamed = std::mem::take(&mut intake.renamed);
            tree = intake.finish(&mut self.history.objects)?;
            for folder in tagged.into_iter().map(ByteBuf::from) {
                if !self
                    .history
                    .entries()
                    .iter()
                    .any(|entry| matches!(entry, Entry::TaggedLate(known) if *known == folder))
                {
                    self.history.commit(Some(Entry::TaggedLate(folder)))?;
                }
            }
        }
        self.record_commit(tree, author, renamed)?;
        self.history.commit(None)?;
        (self.base, self.seen) = (tree, [self.seen[1], self.last().map_or(0, |last| last.id)]);
        Ok(Answer::Saved)
    }

    pub fn last(&self) -> Option<&Record> {
        journal::records(&self.history).next_back()
    }

    fn record_commit(
        &mut self,
        tree: Tree,
        author: Author,
        renamed: Vec<Rename>,
    ) -> io::Result<()> {
        let Some(head) = self.last().map(|last| last.tree) else {
            self.vetted = tree;
            let origin = Origin { name: Some("start".into()), ..Origin::new(Cause::Start, "") };
            return self.record([tree; 2], origin, BELLJAR).map(drop);
        };
        let is_first = self.seen[1] == 0;
        let before = if is_first {
            head
        } else {
            self.own_before(tree, matches!(author, Author::Outside { .. }))?
        };
        let before = self.record_interrupted_undo(before, tree)?;
        let outside = || Origin::new(Cause::Outside, "edits on the host");
        match author {
            Author::Earlier { recent } => {
                let before = self.record_interrupted_step(before, tree, &recent)?;
                self.vetted = tree;
                self.record_changes([before, tree], outside(), BELLJAR)?;
            }
            Author::Outside { vetted } => {
                self.vetted = if vetted { tree } else { self.vetted };
                self.record_changes([before, tree], outside(), BELLJAR)?;
            }
            Author::Step(Step { number, action, title, began }) => {
                let (actor, action) = self.setup.guard.origin(action);
                let step = self.steps.get(&number).copied();
                let origin = Origin {
                    step,
                    began,
                    action,
                    renamed,
                    ..Origin::new(Cause::Step, &self.setup.title(&title))
                };
                if let Some(id) = self.record_changes([before, tree], origin, &actor)? {
                    if self.steps.len() > MAX_OPEN_STEPS {
                        self.steps
                            .retain(|other, _| other.abs_diff(number) < MAX_OPEN_STEPS as u64 / 2);
                    }
                    self.steps.entry(number).or_insert(id);
                }
            }
            Author::Restore if self.restoring.is_some() => self.record_undo([before, tree])?,
            Author::Background | Author::Restore => {
                self.record_changes(
                    [before, tree],
                    Origin { renamed, ..Origin::new(Cause::Background, "background writes") },
                    WORKLOAD,
                )?;
            }
        }
        Ok(())
    }

    /// The base, with what the guest has found but other sandboxes have recorded as theirs.
    fn own_before(&mut self, tree: Tree, is_outside: bool) -> io::Result<Tree> {
        let recent =
            journal::records(&self.history).rev().take_while(|record| record.id > self.seen[0]);
        let others = recent.filter(|record| {
            record.sandbox != self.setup.sandbox && (is_outside || record.is_ours())
        });
        let others: Vec<_> =
            others.map(|record| (record.id > self.seen[1], record.before, record.tree)).collect();
        if others.is_empty() {
            return Ok(self.base);
        }
        let (objects, mut theirs) = (&mut self.history.objects, HashMap::new());
        for (is_new, before, after) in others {
            for change in objects.diff(before, after)? {
                theirs.entry(change.path.clone()).or_insert((is_new, change));
            }
        }
        // Our last look may have come in the midst of an older record's changes.
        let is_theirs = |ours: &&Change| {
            theirs.get(&ours.path).is_some_and(|(is_new, theirs)| {
                theirs.after == ours.after && (*is_new || theirs == *ours)
            })
        };
        let changes = objects.diff(self.base, tree)?;
        objects.graft(self.base, changes.iter().filter(is_theirs))
    }

    /// Returns the tree from which the remaining changes start.
    fn record_interrupted_step(
        &mut self,
        before: Tree,
        tree: Tree,
        recent: &[ByteBuf],
    ) -> io::Result<Tree> {
        let (origin, sandbox) = match &self.interrupted {
            Some(found) => (found.origin.clone(), found.sandbox.clone()),
            None if self.setup.project.is_some() => return Ok(before),
            None => (Origin::new(Cause::Step, "an interrupted step"), self.setup.sandbox.clone()),
        };
        let recent: HashSet<&[u8]> = recent.iter().map(|path| path.as_slice()).collect();
        let changes = self.history.objects.diff(before, tree)?;
        let after = self
            .history
            .objects
            .graft(before, changes.iter().filter(|change| !recent.contains(&*change.path)))?;
        let is_same =
            |record: &&Record| record.sandbox == sandbox && record.origin.began == origin.began;
        let step = journal::records(&self.history).rfind(is_same).map(Record::step);
        if before != after {
            self.record_as(sandbox, [before, after], Origin { step, ..origin }, WORKLOAD)?;
        }
        self.interrupted.take().into_iter().for_each(Interrupted::forget);
        Ok(after)
    }

    fn record_interrupted_undo(&mut self, before: Tree, tree: Tree) -> io::Result<Tree> {
        let Some(left) = self.restoring.as_mut().and_then(|undo| undo.left_behind.take()) else {
            return Ok(before);
        };
        let is_undos = |change: &&Change| {
            let is_left = |nodes: &Vec<Option<Node>>| {
                change.after.as_ref().is_none_or(|now| {
                    nodes.iter().flatten().any(|node| {
                        node.looks_like(now) || node.as_folder().and(now.as_folder()).is_some()
                    })
                })
            };
            left.get(&change.path).is_some_and(is_left)
                || split(&change.path).1 == UNFINISHED.as_bytes()
        };
        let changes = self.history.objects.diff(before, tree)?;
        let after = self.history.objects.graft(before, changes.iter().filter(is_undos))?;
        self.record_undo([before, after]).map(|()| after)
    }

    fn record_undo(&mut self, trees: [Tree; 2]) -> io::Result<()> {
        let Some((origin, actor)) =
            self.restoring.as_ref().map(|undo| (undo.origin.clone(), undo.actor.clone()))
        else {
            return Ok(());
        };
        if let (Some(id), Some(undo)) =
            (self.record_changes(trees, origin, &actor)?, &mut self.restoring)
        {
            undo.origin.step.get_or_insert(id);
        }
        Ok(())
    }

    fn record_changes(
        &mut self,
        trees: [Tree; 2],
        origin: Origin,
        actor: &str,
    ) -> io::Result<Option<u64>> {
        (trees[0] != trees[1]).then(|| self.record(trees, origin, actor)).transpose()
    }

    /// Returns the new checkpoint's id.
    pub fn record(&mut self, trees: [Tree; 2], origin: Origin, actor: &str) -> io::Result<u64> {
        self.record_as(self.setup.sandbox.clone(), trees, origin, actor)
    }

    fn record_as(
        &mut self,
        sandbox: String,
        [before, tree]: [Tree; 2],
        origin: Origin,
        actor: &str,
    ) -> io::Result<u64> {
        let changes =
            if before == tree { Vec::new() } else { self.history.objects.diff(before, tree)? };
        let (id, counts) = (self.last().map_or(1, |last| last.id + 1), report::counts(&changes));
        let (cause, action, time) = (origin.cause, origin.action, Timestamp::now());
        let record =
            Record { id, time, before, tree, vetted: self.vetted, counts, sandbox, origin };
        self.history.commit(Some(Entry::Record(record.into())))?;
        if !changes.is_empty() {
            let paths = changes.iter().take(PATHS_IN_EVENT).map(report::entry).collect();
            let detail = Detail::Changes { checkpoint: id.to_string(), cause, counts, paths };
            self.setup.guard.recorder.record_later(actor, action, detail);
        }
        Ok(id)
    }
}
