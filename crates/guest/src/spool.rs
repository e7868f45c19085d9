//! Keeps a stream of output, addressed by byte offset, in bounded memory and disk.
//!
//! Both ends stay in memory and the middle goes to an unlinked file. What finds no room becomes a
//! gap; offsets still count it. Files are touched in small pieces and never synced.

use std::{
    cell::RefCell,
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    rc::{Rc, Weak},
    time::Instant,
};

use crate::service::state_folder;

/// Kept in memory at each end of a stream.
const EDGE: usize = 32 << 10;
/// Kept on disk from the start of a stream, and from its end.
const FRONT: u64 = 128 << 20;
const RING: u64 = 32 << 20;
/// Over all streams. The one written longest ago gives way first.
const GUEST_MEMORY: u64 = 16 << 20;
const GUEST_DISK: u64 = 512 << 20;

thread_local! {
    static ALL: RefCell<Ledger> = RefCell::default();
}

#[derive(Default)]
struct Ledger {
    stores: Vec<Weak<RefCell<Store>>>,
    /// Bytes appended since the bounds were last enforced.
    unchecked: usize,
}

/// Clones share one stream.
#[derive(Clone)]
pub struct Spool(Rc<RefCell<Store>>);

/// Part of a stream: `lost` bytes that were not kept, then `bytes`.
#[derive(Debug, Default, PartialEq)]
pub struct Chunk {
    pub lost: u64,
    pub bytes: Vec<u8>,
}

impl Chunk {
    /// How far the offset moves.
    pub fn span(&self) -> u64 {
        self.lost + self.bytes.len() as u64
    }
}

/// In the order of the stream: `head`, `front`, a gap, `ring`, `tail`.
struct Store {
    folder: PathBuf,
    len: u64,
    written_at: Instant,
    head: Vec<u8>,
    file: Option<File>,
    /// In the file at their own offsets.
    front: Range<u64>,
    /// In the file after `front`, wrapping around.
    ring: Range<u64>,
    tail: Vec<u8>,
}

impl Default for Spool {
    fn default() -> Self {
        Self::in_folder(state_folder().into())
    }
}

impl Spool {
    fn in_folder(folder: PathBuf) -> Self {
        let store = Rc::new(RefCell::new(Store {
            folder,
            len: 0,
            written_at: Instant::now(),
            head: Vec::new(),
            file: None,
            front: EDGE as u64..EDGE as u64,
            ring: 0..0,
            tail: Vec::new(),
        }));
        ALL.with_borrow_mut(|all| {
            if all.stores.len() == all.stores.capacity() {
                all.stores.retain(|store| store.strong_count() > 0);
            }
            all.stores.push(Rc::downgrade(&store));
        });
        Self(store)
    }

    /// The offset of the next byte.
    pub fn len(&self) -> u64 {
        self.0.borrow().len
    }

    pub fn append(&self, bytes: &[u8]) {
        for piece in bytes.chunks(2 * EDGE) {
            self.0.borrow_mut().append(piece);
            ALL.with_borrow_mut(|all| all.count(piece.len()));
        }
    }

    /// The start of `range`: any gap there, then up to `most` bytes, which end at the next gap.
    pub fn read(&self, range: Range<u64>, most: usize) -> Chunk {
        let store = self.0.borrow();
        let end = range.end.min(store.len);
        let mut chunk = Chunk::default();
        for (part, kept) in store.parts() {
            let at = range.start + chunk.span();
            let start = kept.start.max(at);
            let stop =
                kept.end.min(end).min(start.saturating_add((most - chunk.bytes.len()) as u64));
            if start >= stop || (start > at && !chunk.bytes.is_empty()) {
                continue;
            }
            if store.copy(part, start..stop, &mut chunk.bytes) {
                chunk.lost += start - at;
            }
        }
        if chunk.bytes.is_empty() {
            chunk.lost = end.saturating_sub(range.start);
        }
        chunk
    }

    /// As [`read`](Self::read), but leaves out a last character that the stream goes on with after
    /// `most` bytes.
    pub fn read_characters(&self, range: Range<u64>, most: usize) -> Chunk {
        let mut chunk = self.read(range.clone(), most);
        if chunk.bytes.len() == most && range.start + chunk.span() < range.end {
            chunk.bytes.truncate(most - unfinished(&chunk.bytes));
        }
        chunk
    }

    /// [`len`](Self::len), less a last character that has only partly arrived.
    pub fn len_of_whole_characters(&self) -> u64 {
        let len = self.len();
        len - unfinished(&self.read(len.saturating_sub(3)..len, 3).bytes) as u64
    }
}

/// How many bytes at the end begin a UTF-8 character without completing it.
pub fn unfinished(bytes: &[u8]) -> usize {
    let incomplete = |count: &usize| {
        str::from_utf8(&bytes[bytes.len() - count..]).is_err_and(|e| e.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(incomplete).unwrap_or(0)
}

#[derive(Clone, Copy)]
enum Part {
    Head,
    Front,
    Ring,
    Tail,
}

impl Store {
    fn append(&mut self, bytes: &[u8]) {
        let in_head = self.len == self.head.len() as u64;
        let room = if in_head { EDGE - self.head.len() } else { 0 };
        let (head, rest) = bytes.split_at(bytes.len().min(room));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(rest);
        self.len += bytes.len() as u64;
        self.written_at = Instant::now();
        if self.tail.len() > 2 * EDGE {
            let mut leaving = std::mem::take(&mut self.tail);
            let start = self.len - leaving.len() as u64;
            self.tail = leaving.split_off(leaving.len() - EDGE);
            self.spill(start, &leaving);
        }
    }

    fn spill(&mut self, start: u64, bytes: &[u8]) {
        let end = start + bytes.len() as u64;
        let in_front = start == self.front.end && start < FRONT;
        let part = if in_front { Part::Front } else { Part::Ring };
        match (self.write(part, start, bytes), in_front) {
            (Some(()), true) => self.front.end = end,
            (Some(()), false) => {
                let from = if self.ring.end == start { self.ring.start } else { start };
                self.ring = from.max(end.saturating_sub(RING))..end;
            }
            (None, _) => self.ring = 0..0,
        }
    }

    fn write(&mut self, part: Part, start: u64, bytes: &[u8]) -> Option<()> {
        if self.file.is_none() {
            self.file = tempfile::tempfile_in(&self.folder).ok();
        }
        let file = self.file.as_ref()?;
        // Output never takes the room that the workload's own files need: at most half is ours.
        let disk = rustix::fs::fstatvfs(file).ok()?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < self.on_disk() + bytes.len() as u64 {
            return None;
        }
        let (position, before_wrap) = self.locate(part, start, bytes.len());
        file.write_all_at(&bytes[..before_wrap], position).ok()?;
        file.write_all_at(&bytes[before_wrap..], self.front.end).ok()
    }

    /// Where `offset` is in the file, and how many of `count` bytes follow it there.
    fn locate(&self, part: Part, offset: u64, count: usize) -> (u64, usize) {
        match part {
            Part::Ring => (self.front.end + offset % RING, count.min(index(RING - offset % RING))),
            _ => (offset, count),
        }
    }

    fn parts(&self) -> [(Part, Range<u64>); 4] {
        [
            (Part::Head, 0..self.head.len() as u64),
            (Part::Front, self.front.clone()),
            (Part::Ring, self.ring.clone()),
            (Part::Tail, self.len - self.tail.len() as u64..self.len),
        ]
    }

    /// Returns false, having added nothing, if the disk fails.
    fn copy(&self, part: Part, range: Range<u64>, into: &mut Vec<u8>) -> bool {
        let count = index(range.end - range.start);
        match part {
            Part::Head => into.extend_from_slice(&self.head[index(range.start)..][..count]),
            Part::Tail => {
                let start = self.tail.len() - index(self.len - range.start);
                into.extend_from_slice(&self.tail[start..][..count]);
            }
            Part::Front | Part::Ring => {
                let Some(file) = &self.file else { return false };
                let before = into.len();
                into.resize(before + count, 0);
                let (position, before_wrap) = self.locate(part, range.start, count);
                let (first, second) = into[before..].split_at_mut(before_wrap);
                let read = file.read_exact_at(first, position);
                if read.and_then(|()| file.read_exact_at(second, self.front.end)).is_err() {
                    into.truncate(before);
                    return false;
                }
            }
        }
        true
    }

    fn on_disk(&self) -> u64 {
        (self.front.end - self.front.start) + (self.ring.end - self.ring.start)
    }

    fn in_memory(&self) -> u64 {
        (self.head.capacity() + self.tail.capacity()) as u64
    }

    fn forget_middle(&mut self) {
        self.front.end = self.front.start;
        self.ring = 0..0;
        // Freeing a large file's pages takes a while.
        if let (Some(file), Ok(runtime)) = (self.file.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(|| drop(file));
        }
    }

    fn forget_all(&mut self) {
        self.forget_middle();
        self.head = Vec::new();
        self.tail = Vec::new();
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.forget_middle();
    }
}

impl Ledger {
    fn count(&mut self, appended: usize) {
        self.unchecked += appended;
        if self.unchecked >= 1 << 20 {
            self.unchecked = 0;
            let mut stores: Vec<_> = self.stores.iter().filter_map(Weak::upgrade).collect();
            stores.sort_by_key(|store| std::cmp::Reverse(store.borrow().written_at));
            let (mut memory, mut disk) = (0, 0);
            for store in &stores {
                let mut store = store.borrow_mut();
                memory += store.in_memory();
                disk += store.on_disk();
                if memory > GUEST_MEMORY {
                    store.forget_all();
                } else if disk > GUEST_DISK {
                    disk -= store.on_disk();
                    store.forget_middle();
                }
            }
        }
    }
}

fn index(count: u64) -> usize {
    usize::try_from(count).expect("a count of bytes that fit in memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A period that divides none of the spool's sizes, so that a misplaced byte shows.
    const PERIOD: usize = 251;

    fn pattern() -> Vec<u8> {
        (0..=250).cycle().take(PERIOD * 1000).collect()
    }

    fn filled(folder: PathBuf, at_least: u64) -> Spool {
        let (spool, pattern) = (Spool::in_folder(folder), pattern());
        while spool.len() < at_least {
            spool.append(&pattern);
        }
        spool
    }

    /// Checks every kept byte, and returns the gaps.
    fn gaps(spool: &Spool) -> Vec<Range<u64>> {
        let (mut at, mut gaps, pattern) = (0, Vec::new(), pattern());
        while at < spool.len() {
            let chunk = spool.read(at..u64::MAX, 100_000);
            gaps.extend((chunk.lost > 0).then_some(at..at + chunk.lost));
            let phase = index(at + chunk.lost) % PERIOD;
            assert!(chunk.bytes == pattern[phase..][..chunk.bytes.len()], "at {at}");
            at += chunk.span();
        }
        gaps
    }

    #[test]
    fn a_long_stream_is_whole_until_it_loses_its_middle() {
        assert_eq!(gaps(&filled(std::env::temp_dir(), 1 << 20)), []);
        let spool = filled(std::env::temp_dir(), FRONT + RING + (9 << 20));
        let [gap] = &gaps(&spool)[..] else { panic!("expected one gap") };
        assert!(gap.start >= FRONT && spool.len() - gap.end >= RING);
    }

    #[test]
    fn without_a_disk_both_ends_are_kept() {
        let spool = filled("/nonexistent".into(), 1 << 20);
        let [gap] = &gaps(&spool)[..] else { panic!("expected one gap") };
        assert!(gap.start == EDGE as u64 && spool.len() - gap.end >= EDGE as u64);
    }

    #[test]
    fn the_oldest_streams_give_way() {
        let spools: Vec<_> = (0..400).map(|_| filled("/nonexistent".into(), 1)).collect();
        assert!(spools[0].read(0..u64::MAX, 10).bytes.is_empty());
        assert_eq!(spools[399].read(0..u64::MAX, 3).bytes, [0, 1, 2]);
    }

    #[test]
    fn characters_are_not_split() {
        let spool = Spool::default();
        spool.append(&"a界界".as_bytes()[..6]);
        assert_eq!(spool.len_of_whole_characters(), 4);
        assert_eq!(spool.read_characters(0..6, 5).bytes, "a界".as_bytes());
    }
}
