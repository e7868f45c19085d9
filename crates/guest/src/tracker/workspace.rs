//! Keeps the owner's copy of the workspace up to date: finds changes, and commits them.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    mem::take,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use belljar_linux::capabilities::{self, Power};
use belljar_protocol::{
    ByteSize,
    guard::Report,
    tracker::{
        self, Answer, Author, ByteBuf, Frame, Message, Problem, TrackerConfig, display, is_within,
    },
    wire::Body,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::{
    sync::mpsc::{Sender, UnboundedSender},
    task::spawn_blocking,
};

use super::{
    index::Index,
    lock,
    place::Place,
    read::{self, Reader},
    restore::Restorer,
    scan::{Found, Scan},
    watch::{Dirty, Hint, SMALL, Watcher},
};

/// Closing a watcher blocks for about this long, so scans must have cost as much before one pays.
const WATCHER_COST: Duration = Duration::from_millis(10);
/// After a loan was refused, scans must cost this much before the next try.
const RETRY_COST: Duration = Duration::from_millis(250);
/// From this size on, a commit is announced, and no reply waits for it.
const LARGE: u64 = 4 << 20;
const MAX_UNREADABLE_NOTICES: usize = 10;

/// What the blocking pool works on.
struct State {
    place: Place,
    index: Index,
    watcher: Option<Watcher>,
    tagged_late: Option<Vec<ByteBuf>>,
}

pub struct Workspace {
    state: Arc<Mutex<State>>,
    owner: Sender<io::Result<Bytes>>,
    answers: BoxStream<'static, io::Result<Frame<Answer>>>,
    notices: UnboundedSender<Report>,
    max_size: u64,
    pub dirty: Dirty,
    /// Counts commits.
    pub round: u64,
    /// Whether the owner knows what the index describes.
    greeted: bool,
    looked: bool,
    /// What scans may still cost before a watcher is borrowed.
    credit: Duration,
    /// Entries and bytes that a later guest would have to send again.
    unremembered: (usize, u64),
    told_unreadable: HashSet<Vec<u8>>,
}

/// Changes that are found and not yet committed.
pub struct Findings {
    pub found: Vec<Found>,
    pub bytes: u64,
}

impl Workspace {
    pub fn new(
        place: Place,
        config: &TrackerConfig,
        (owner, answers): (Sender<io::Result<Bytes>>, Body),
        notices: UnboundedSender<Report>,
    ) -> Self {
        Self {
            state: Arc::new(
                State { place, index: Index::default(), watcher: None, tagged_late: None }.into(),
            ),
            owner,
            answers: tracker::read(answers).boxed(),
            notices,
            max_size: config.max_size,
            dirty: Dirty::default(),
            round: 0,
            greeted: false,
            looked: false,
            credit: WATCHER_COST,
            unremembered: (0, 0),
            told_unreadable: HashSet::new(),
        }
    }

    pub fn is_greeted(&self) -> bool {
        self.greeted
    }

    pub fn counts_writes(&self) -> bool {
        lock(&self.state).place.counts_writes()
    }

    /// Takes over what an earlier guest knew. Returns [`tracker::Start::interrupted`].
    pub async fn greet(&mut self) -> io::Result<Option<i64>> {
        let Answer::Start(start) = self.ask(&Message::Hello).await? else { return Err(lost()) };
        let mut state = lock(&self.state);
        state.index = postcard::from_bytes(&start.memory).unwrap_or_default();
        state.tagged_late = (!self.looked).then_some(start.tagged_late);
        if state.index.entries() >= SMALL {
            self.credit = Duration::ZERO;
        }
        (self.greeted, self.dirty.everything) = (true, true);
        Ok(start.interrupted)
    }

    pub async fn find(&mut self) -> io::Result<Findings> {
        if self.credit.is_zero() && !self.is_watched() {
            self.borrow().await?;
        }
        match &lock(&self.state).watcher {
            Some(watcher) => watcher.drain(&mut self.dirty),
            None => self.dirty.everything = true,
        }
        if self.dirty.is_empty() {
            return Ok(Findings { found: Vec::new(), bytes: 0 });
        }
        let (dirty, began) = (take(&mut self.dirty), Instant::now());
        let scanned = self.blocking(move |State { place, index, watcher, tagged_late }| {
            super::draft::unfold(place, index)?;
            let scan = Scan {
                place,
                index,
                watcher: watcher.as_ref(),
                tagged_late: tagged_late.as_deref(),
            };
            let harvest = scan.run(&dirty);
            // Even after a failure: someone may be let in to add a tag before the next look.
            *tagged_late = None;
            let harvest = harvest?;
            // From one excluded name to another, it is as little seen as any other change there.
            lock(&place.left_out)
                .renamed
                .retain(|[_, to]| harvest.found.iter().any(|found| is_within(to, &found.path)));
            let bytes = read::costs(index, &harvest.found).map(|(_, bytes)| bytes).sum();
            Ok((harvest, bytes, watcher.as_ref().is_none_or(Watcher::is_complete)))
        });
        let scanned = scanned.await;
        if std::mem::replace(&mut self.looked, true) && !self.is_watched() {
            self.credit = self.credit.saturating_sub(began.elapsed());
        }
        let (harvest, bytes, is_complete) =
            scanned.inspect_err(|_| self.dirty.everything = true)?;
        if !is_complete {
            self.give_back().await;
            self.credit = RETRY_COST;
        }
        self.tell_unreadable(harvest.unreadable);
        let findings = Findings { found: harvest.found, bytes };
        if bytes > self.max_size {
            let reason = too_large(&lock(&self.state).index, &findings, self.max_size);
            self.postpone(&findings.found);
            return Err(io::Error::other(reason));
        }
        Ok(findings)
    }

    /// Leaves what was found to the next look.
    pub fn postpone(&mut self, found: &[Found]) {
        let hint = Hint { deep: true, written: true };
        if found.len() < SMALL {
            found.iter().for_each(|found| self.dirty.add(found.path.clone(), hint));
        } else {
            self.dirty.everything = true;
            let unproven = found.iter().filter(|found| found.in_place().is_some());
            unproven.for_each(|found| self.dirty.add(found.path.clone(), hint));
        }
    }

    /// `read` is called once the files can change again without effect on the commit.
    pub async fn commit(
        &mut self,
        Findings { found, bytes }: Findings,
        author: Author,
        (as_found, mapped): (bool, HashSet<u64>),
        read: impl FnOnce(),
    ) -> io::Result<()> {
        let earlier = self.dirty.clone();
        self.postpone(&found);
        let mut read = Some(read);
        let blamed = (bytes > 0).then(|| largest(&lock(&self.state).index, &found));
        let blame = |error: io::Error| match &blamed {
            Some(largest) => io::Error::other(format!("{error} {largest}")),
            None => error,
        };
        if bytes >= LARGE {
            read.take().into_iter().for_each(|read| read());
            // What was restored is in the store already, and needs no room.
            if !matches!(author, Author::Restore) {
                self.ask(&Message::Expect(bytes)).await.map_err(blame)?;
            }
        }
        let owner = self.owner.clone();
        // Each goes with the commit that has its new name, or a folder on the way to that.
        let mut renamed = lock(&lock(&self.state).place.left_out).renamed.clone();
        renamed.retain(|[_, to]| {
            found.iter().any(|found| found.new.is_some() && is_within(to, &found.path))
        });
        let told = renamed.clone();
        let sent = self.blocking(move |State { place, index, .. }| {
            let is_mapped = &|inode| mapped.contains(&inode);
            Reader { place, index, owner: &owner, as_found, is_mapped }.send(found, &told)
        });
        let sent = sent.await;
        read.into_iter().for_each(|read| read());
        let mut sent = match sent {
            Ok(sent) => sent,
            Err(error) => return self.tell(&Message::Abort).await.and(Err(error)),
        };
        if !sent.rest.is_empty() {
            self.owner.send(Ok(sent.rest.take())).await.map_err(|_| lost())?;
        }
        if let Answer::Lost = self.ask(&Message::Commit(author)).await.map_err(blame)? {
            self.greeted = false;
            return Err(lost());
        }

        (self.dirty, self.round) = (earlier, self.round + 1);
        for path in sent.postponed {
            self.dirty.add(path, Hint { deep: true, written: true });
        }
        self.tell_unreadable(sent.unreadable);
        self.unremembered = (self.unremembered.0 + sent.stamps.len(), self.unremembered.1 + bytes);
        let mut state = lock(&self.state);
        lock(&state.place.left_out).renamed.retain(|rename| !renamed.contains(rename));
        sent.stamps.into_iter().for_each(|(path, stamp)| state.index.set(&path, stamp));
        Ok(())
    }

    /// Gives the owner the index, if that is cheaper than what a later guest would send again.
    pub async fn remember(&mut self, at_end: bool) {
        let ((entries, bytes), all) = (self.unremembered, lock(&self.state).index.entries());
        let (least, share, many) = if at_end { (1, 100, LARGE) } else { (SMALL, 10, 16 * LARGE) };
        if self.greeted && (entries >= least.max(all / share) || bytes >= many) {
            let memory =
                postcard::to_stdvec(&lock(&self.state).index).expect("memory can be written");
            self.tell(&Message::Remember(memory.into())).await.ok();
            self.unremembered = (0, 0);
        }
    }

    /// Also returns the paths that had changed unseen.
    pub async fn restore(&mut self, edits: Body) -> io::Result<(Vec<Problem>, Vec<Vec<u8>>)> {
        let (mut restorer, mut frames) = (Restorer::default(), tracker::read::<()>(edits));
        let ending = loop {
            let edits = match frames.next().await {
                Some(Ok(Frame::Edits(edits))) => edits,
                Some(Ok(Frame::Value(()))) => break Ok(()),
                _ => break Err(io::Error::other("the edits were cut short")),
            };
            let applied = self.blocking(move |State { place, index, .. }| {
                edits.decode()?.into_iter().for_each(|edit| restorer.apply(place, index, edit));
                Ok(restorer)
            });
            restorer = applied.await?;
        };
        let finished = self.blocking(move |state| {
            restorer.finish(&state.place);
            Ok(restorer)
        });
        let Restorer { problems, surprises, .. } = finished.await?;
        ending.map(|()| (problems, surprises))
    }

    pub fn caches(&self) -> Vec<String> {
        lock(&self.state).place.caches()
    }

    pub fn is_watched(&self) -> bool {
        lock(&self.state).watcher.is_some()
    }

    async fn borrow(&mut self) -> io::Result<()> {
        self.credit = RETRY_COST;
        let (needed, entries, is_memory) = match &*lock(&self.state) {
            State { place, .. } if !place.can_be_watched() => return Ok(()),
            State { place, index, .. } => (index.watches(), index.entries(), place.is_memory()),
        };
        let Answer::Lent(limit @ 1..) =
            self.ask(&Message::Borrow(needed + needed / 8 + SMALL)).await?
        else {
            return Ok(());
        };
        match Watcher::new(limit, entries, is_memory) {
            Ok(watcher) => {
                (lock(&self.state).watcher, self.dirty.everything) = (Some(watcher), true)
            }
            Err(_) => self.tell(&Message::Borrow(0)).await?,
        }
        Ok(())
    }

    pub async fn give_back(&mut self) {
        let is_small = lock(&self.state).index.entries() < SMALL;
        self.credit = if is_small { WATCHER_COST } else { Duration::ZERO };
        let Some(watcher) = lock(&self.state).watcher.take() else { return };
        watcher.drain(&mut self.dirty);
        spawn_blocking(|| drop(watcher));
        self.tell(&Message::Borrow(0)).await.ok();
    }

    /// Returns once the owner has taken in all that was sent.
    pub async fn hang_up(&mut self) -> io::Result<()> {
        // Dropping either here would hold up the sandbox's end by milliseconds.
        _ = lock(&self.state).watcher.take().map(|watcher| spawn_blocking(|| drop(watcher)));
        std::mem::forget(take(&mut lock(&self.state).index));
        if take(&mut self.greeted) { self.ask(&Message::Goodbye).await.map(drop) } else { Ok(()) }
    }

    pub async fn tell(&self, message: &Message) -> io::Result<()> {
        self.owner.send(Ok(tracker::frame(message))).await.map_err(|_| lost())
    }

    async fn ask(&mut self, message: &Message) -> io::Result<Answer> {
        self.tell(message).await?;
        match self.answers.next().await {
            Some(Ok(Frame::Value(Answer::Failed(reason)))) => Err(io::Error::other(reason)),
            Some(Ok(Frame::Value(answer))) => Ok(answer),
            _ => Err(lost()),
        }
    }

    fn blocking<T: Send + 'static, F: FnOnce(&mut State) -> io::Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let state = self.state.clone();
        let done = spawn_blocking(move || {
            capabilities::with(Power::OverrideFileModes, || work(&mut lock(&state)))?
        });
        async { done.await? }
    }

    fn tell_unreadable(&mut self, paths: Vec<Vec<u8>>) {
        for path in paths {
            if self.told_unreadable.len() < MAX_UNREADABLE_NOTICES
                && !self.told_unreadable.contains(&path)
            {
                let text =
                    format!("no checkpoint holds {}, which this user cannot read.", display(&path));
                _ = self.notices.send(Report::Notice { text });
                self.told_unreadable.insert(path);
            }
        }
    }
}

fn lost() -> io::Error {
    io::Error::other("the checkpoint store cannot be reached")
}

fn too_large(index: &Index, findings: &Findings, limit: u64) -> String {
    let [size, limit] = [findings.bytes, limit].map(|bytes| ByteSize(bytes).rounded());
    format!(
        "{size} is new, over the limit of {limit} (checkpoints.max_size). {}",
        largest(index, &findings.found)
    )
}

/// Names the three entries of the workspace's top folder that hold the most new bytes.
fn largest(index: &Index, found: &[Found]) -> String {
    let mut tops = BTreeMap::<&[u8], (u64, &[u8], u64)>::new();
    for (path, bytes) in read::costs(index, found) {
        let (sum, file, most) =
            tops.entry(path.split(|byte| *byte == b'/').next().unwrap_or(path)).or_default();
        *sum += bytes;
        if bytes > *most {
            (*file, *most) = (path, bytes);
        }
    }
    let by_one_file = |(top, (sum, file, most))| (sum, if most == sum { file } else { top });
    let mut tops: Vec<(u64, &[u8])> =
        tops.into_iter().map(by_one_file).filter(|(sum, _)| *sum > 0).collect();
    tops.sort_by(|a, b| b.cmp(a));
    let named = tops
        .iter()
        .take(3)
        .map(|(sum, path)| format!("{} ({})", display(path), ByteSize(*sum).rounded()));
    format!("Largest: {}.", named.collect::<Vec<_>>().join(", "))
}
