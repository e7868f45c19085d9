//! Finds what has changed, tells whose each change is, and commits it.

use std::{collections::HashSet, io, time::Duration};

use belljar_protocol::tracker::Author;
use tokio::time::Instant;

use super::{Driver, Occasion};
use crate::tracker::{
    census::{self, Ran, Writes},
    downloads,
    index::Stamp,
    kin::Starts,
    scan::Found,
    steps::{Kind, Owner},
    workspace::Findings,
};

impl Driver {
    pub(super) async fn capture(&mut self, mut occasion: Occasion) -> io::Result<()> {
        let (was_greeted, mut writes) = (self.workspace.is_greeted(), None);
        let saved = match self.try_capture(&mut occasion, &mut writes).await {
            Err(_) if was_greeted && !self.workspace.is_greeted() => {
                self.try_capture(&mut occasion, &mut writes).await
            }
            outcome => outcome,
        };
        if occasion.recounts {
            // The count tells nothing unless all that was written until then is saved.
            self.writes = writes.filter(|_| saved.is_ok());
        }
        saved
    }

    async fn try_capture(
        &mut self,
        occasion: &mut Occasion,
        writes: &mut Option<Writes>,
    ) -> io::Result<()> {
        let must_commit = !self.workspace.is_greeted() || self.first.is_some() || occasion.restored;
        if !self.workspace.is_greeted() {
            let interrupted = self.workspace.greet().await?;
            self.first = self.first.map(|_| interrupted);
        }
        let ran = self.census.take(
            &mut self.tracker.kin.borrow_mut(),
            occasion.executing,
            &mut self.workspace.dirty.inodes,
        );
        // Before the search, so that what the search misses is younger than the count.
        *writes =
            (occasion.recounts && self.tracker.shared).then(|| self.census.writes()).flatten();
        let linked = self.tracker.linked.take();
        self.workspace.dirty.everything |= linked.everything;
        self.workspace.dirty.inodes.extend(linked.inodes);
        self.ran.other |= ran.other || ran.session && (self.typed || self.steps.last().is_some());
        self.ran.driver |= ran.driver;
        self.ran.browser |= ran.browser;
        let is_called = self.steps.any(Kind::Call) || self.steps.any(Kind::Browse);
        let worked = self.ran.other || self.ran.browser || occasion.ended.is_some() || is_called;
        if !(worked
            || must_commit
            || self.tracker.shared
            || self.owed.is_some()
            || !self.workspace.dirty.is_empty())
        {
            return Ok(());
        }

        let findings = self.find(occasion.ended.is_some(), worked).await;
        let findings = findings.map(|findings| self.without_outputs(findings, occasion));
        let mut findings = match findings {
            Ok(findings) if findings.found.is_empty() && !must_commit => {
                (self.ran, self.owed) = (Ran::default(), None);
                return Ok(());
            }
            Ok(findings) => findings,
            Err(error) => {
                self.owed = occasion
                    .ended
                    .clone()
                    .map(|ended| Author::Step(ended.step))
                    .or(self.owed.take());
                return Err(error);
            }
        };
        let (author, others) = self.attribute(occasion, &mut findings, worked);
        self.owed = Some(author.clone()).filter(|author| matches!(author, Author::Step(_)));
        let mut others = others.into_iter().filter(|(_, found)| !found.is_empty());
        while let Some((other, found)) = others.next() {
            let part = Findings { bytes: found.iter().map(|found| found.bytes).sum(), found };
            let saved = self.workspace.commit(part, other, (false, self.census.mapped()), || ());
            if let Err(error) = saved.await {
                others.for_each(|(_, found)| self.workspace.postpone(&found));
                self.workspace.postpone(&findings.found);
                return Err(error);
            }
        }
        let as_found = occasion.pending.is_some();
        let read = || drop(occasion.pending.take());
        self.workspace.commit(findings, author, (as_found, self.census.mapped()), read).await?;
        (self.ran, self.owed, self.first) = (Ran::default(), None, None);
        Ok(())
    }

    /// What the git guard is about to hold back belongs in no checkpoint, least of all a vetted one.
    /// While a step runs, the guard keeps its own pace.
    async fn find(&mut self, ended: bool, worked: bool) -> io::Result<Findings> {
        let held = self.git_guard.as_ref().map(|guard| guard.interventions());
        let began = Instant::now();
        let findings = self.workspace.find().await?;
        self.cost = if self.workspace.is_watched() { Duration::ZERO } else { began.elapsed() };
        let in_git = |path: &[u8]| memchr::memmem::find(path, b".git").is_some();
        let is_due = match worked {
            true => ended && findings.found.iter().any(|found| in_git(&found.path)),
            false => !findings.found.is_empty() && self.first.is_none(),
        };
        if let Some(guard) =
            self.git_guard.as_ref().filter(|_| is_due && self.steps.last().is_none())
        {
            guard.settle(!worked).await;
            if held != Some(guard.interventions()) {
                self.ran.other = true;
                self.workspace.postpone(&findings.found);
                return self.workspace.find().await;
            }
        }
        Ok(findings)
    }

    /// A shell empties the file behind `>` before it executes the command, whose step that belongs to.
    fn without_outputs(&mut self, mut findings: Findings, occasion: &Occasion) -> Findings {
        // By the time that a command's end is seen, its shell may be starting the next one.
        let follows_command =
            occasion.ended.as_ref().is_some_and(|ended| matches!(ended.kind, Kind::Command(_)));
        let shells = self.census.starters().filter(|_| follows_command);
        let executing: Vec<_> = shells.chain(occasion.executing).collect();
        let emptied = |found: &Found| {
            let is_empty =
                |new: &Stamp| new.kind().is_file() && new.size == 0 && new.linked_on.is_none();
            found.new.filter(is_empty).map(|new| new.inode)
        };
        let inodes: HashSet<_> =
            executing.iter().take(1).flat_map(|_| &findings.found).filter_map(emptied).collect();
        if !inodes.is_empty() {
            let outputs = census::logs(&executing, &inodes);
            let is_output =
                |found: &mut Found| emptied(found).is_some_and(|inode| outputs.contains(&inode));
            self.workspace.postpone(&findings.found.extract_if(.., is_output).collect::<Vec<_>>());
        }
        findings
    }

    /// Also takes out what was written on the host or in the background meanwhile.
    fn attribute(
        &mut self,
        occasion: &Occasion,
        findings: &mut Findings,
        worked: bool,
    ) -> (Author, Vec<(Author, Vec<Found>)>) {
        let found = &mut findings.found;
        let author = match (self.first, &self.owed) {
            (Some(interrupted), _) => {
                let is_recent = |ctime| interrupted.is_some_and(|end| ctime > end);
                let recent =
                    found.iter().filter(|found| found.new.is_some_and(|new| is_recent(new.ctime)));
                Some(Author::Earlier {
                    recent: recent.map(|found| found.path.clone().into()).collect(),
                })
            }
            _ if occasion.restored => Some(Author::Restore),
            (_, Some(owed)) if occasion.ended.is_none() => Some(owed.clone()),
            _ if self.tracker.shared && !worked && !self.ran.other => {
                Some(Author::Outside { vetted: self.steps.last().is_none() })
            }
            _ => None,
        };
        if let Some(author) = author {
            return (author, Vec::new());
        }
        let downloads = if self.ran.browser { downloads::among(found) } else { HashSet::new() };
        let (outside, outsiders) =
            (Author::Outside { vetted: false }, self.take_outsiders(occasion, found, &downloads));
        if found.is_empty() && !outsiders.is_empty() {
            *found = outsiders;
            return (outside, Vec::new());
        }
        let edits = || {
            let elders =
                self.census.workers().filter(|(_, member)| member.starts == Starts::Nothing);
            (self.tracker.next_number(), self.census.moment(), elders.map(|(pid, _)| pid).collect())
        };
        let owner = match &occasion.ended {
            Some(ended) if !ended.kind.has_edits() => Owner::Foreground(ended.clone()),
            Some(ended) => self.steps.owner_with(ended.clone(), edits),
            None => self.steps.owner(self.ran.driver.then_some(edits)),
        };
        let author = match owner {
            Owner::Foreground(running) => {
                // On a host folder, a write between steps may well be the user's.
                let noise =
                    self.steps.take_noise(&running, found, 1 + u8::from(self.tracker.shared));
                let others = vec![(outside, outsiders), (Author::Background, noise)];
                return (Author::Step(running.step), others);
            }
            Owner::Earlier(step) => Author::Step(step),
            Owner::Nobody => Author::Background,
        };
        self.steps.note_noise(found);
        if downloads.is_empty() {
            return (author, vec![(outside, outsiders)]);
        }
        let rest = found.extract_if(.., |found| !downloads.contains(&found.path)).collect();
        let step = self.steps.download(|| (self.tracker.next_number(), self.census.moment()));
        (Author::Step(step), vec![(outside, outsiders), (author, rest)])
    }

    /// Takes out what the workload cannot have written.
    fn take_outsiders(
        &self,
        occasion: &Occasion,
        found: &mut Vec<Found>,
        downloads: &HashSet<Vec<u8>>,
    ) -> Vec<Found> {
        let has_ended = occasion.ended.as_ref().is_some_and(|ended| ended.kind != Kind::Browse);
        if !self.tracker.shared || has_ended || self.steps.any(Kind::Call) {
            return Vec::new();
        }
        if !self.ran.other {
            return found.extract_if(.., |found| !downloads.contains(&found.path)).collect();
        }
        // The browser's writes are not counted.
        let before = self.writes.as_ref().filter(|_| downloads.is_empty());
        let unexplained = before.and_then(|before| {
            let now = self.census.writes()?;
            Some(before.take_unexplained(&now, found, self.workspace.counts_writes()))
        });
        unexplained.unwrap_or_default()
    }
}
