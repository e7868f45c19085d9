//! Reads what a scan found, and sends it to the owner.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    os::unix::fs::FileExt,
    thread,
    time::Duration,
};

use belljar_linux::heap;
use belljar_protocol::tracker::{Batch, CHUNK, Edit, split};
use bytes::Bytes;
use rustix::{
    fs::{FileType, readlinkat},
    io::Errno,
    time::{ClockId, clock_gettime},
};
use tokio::sync::mpsc::Sender;

use super::{
    index::{Index, Stamp},
    place::{Place, look, unless_gone},
    scan::{Found, failed, is_folder},
};
use crate::sparse;

const SECOND: i64 = 1_000_000_000;
/// No kernel's clock tick is longer.
const LONGEST_TICK: Duration = Duration::from_millis(10);
/// After reading so much, the buffers that carried it would weigh on an idle sandbox.
const MUCH: u64 = 32 << 20;

#[derive(Default)]
pub struct Sent {
    /// For the index, once the owner has kept them.
    pub stamps: Vec<(Vec<u8>, Option<Stamp>)>,
    /// They changed again after the scan.
    pub postponed: Vec<Vec<u8>>,
    pub unreadable: Vec<Vec<u8>>,
    /// Edits that are still to be sent.
    pub rest: Batch,
}

pub struct Reader<'a> {
    pub place: &'a Place,
    pub index: &'a Index,
    pub owner: &'a Sender<io::Result<Bytes>>,
    /// A file that is no longer as it was found is someone else's work, and left for later.
    pub as_found: bool,
    pub is_mapped: &'a dyn Fn(u64) -> bool,
}

#[derive(Default)]
struct Work {
    sent: Sent,
    buffer: Vec<u8>,
    /// By inode: the files of folders that are gone, which may only have moved.
    vanished: HashMap<u64, (Vec<u8>, Stamp)>,
    first_names: HashMap<(u32, u64), (Vec<u8>, Stamp)>,
}

impl Reader<'_> {
    pub fn send(&self, found: Vec<Found>, renamed: &[[Vec<u8>; 2]]) -> io::Result<Sent> {
        let mut work = Work { vanished: vanished(self.index, &found), ..Work::default() };
        let is_much = found.iter().map(|found| found.bytes).sum::<u64>() > MUCH;
        for [from, to] in renamed {
            self.push(&mut work.sent, Edit::Renamed(from, to))?;
        }
        for Found { path, new, .. } in found {
            let outcome = match new {
                None => {
                    self.push(&mut work.sent, Edit::Remove(&path))?;
                    work.sent.stamps.push((path, None));
                    continue;
                }
                Some(new) => self.entry(&path, new, &mut work),
            };
            match outcome {
                Ok(Some(stamp)) => work.sent.stamps.push((path, Some(stamp))),
                Ok(None) => work.sent.postponed.push(path),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::ACCESS) => {
                    work.sent.unreadable.push(path)
                }
                Err(error) => return Err(failed(&path, error)),
            }
        }
        if is_much {
            heap::trim();
        }
        Ok(work.sent)
    }

    fn entry(&self, path: &[u8], stamp: Stamp, work: &mut Work) -> io::Result<Option<Stamp>> {
        match stamp.kind() {
            FileType::Directory => {
                self.push(&mut work.sent, Edit::Folder(path, stamp.permissions()))?
            }
            FileType::Fifo => self.push(&mut work.sent, Edit::Fifo(path, stamp.permissions()))?,
            FileType::Symlink => {
                let ((parent, name), now) = (split(path), coarse_now());
                let target = self
                    .place
                    .folder(parent)
                    .and_then(|folder| readlinkat(folder, name, Vec::new()));
                let target = target
                    .map_err(|error| if error == Errno::INVAL { Errno::NOENT } else { error });
                let Some(target) = unless_gone(target)? else { return Ok(None) };
                self.push(&mut work.sent, Edit::Symlink(path, target.as_bytes()))?;
                return Ok(Some(Stamp { doubtful: is_racy(&stamp, now), ..stamp }));
            }
            _ => return self.file(path, stamp, work),
        }
        Ok(Some(stamp))
    }

    fn file(&self, path: &[u8], found: Stamp, work: &mut Work) -> io::Result<Option<Stamp>> {
        let identity = found.linked_on.map(|device| (device, found.inode));
        if let Some((first, stamp)) = identity.and_then(|identity| work.first_names.get(&identity))
        {
            self.push(&mut work.sent, Edit::HardLink(path, first))?;
            return Ok(Some(*stamp));
        }
        let mapped = (self.is_mapped)(found.inode);
        if let Some(from) = moved_from(&work.vanished, &found).filter(|_| !mapped) {
            self.push(&mut work.sent, Edit::Moved(path, from))?;
            return Ok(Some(found));
        }

        // Cheaper than reading it twice.
        if found.size > CHUNK && is_racy(&found, coarse_now()) {
            thread::sleep(LONGEST_TICK);
        }
        let now = coarse_now();
        let Some(file) = unless_gone(self.place.file(path))? else { return Ok(None) };
        let stamp = look(&file, b"")?.as_ref().map(Stamp::of);
        let is_meant = |stamp: &Stamp| match self.as_found {
            true => stamp.matches(&found),
            false => stamp.kind().is_file(),
        };
        let Some(stamp) = stamp.filter(is_meant) else { return Ok(None) };

        self.push(&mut work.sent, Edit::Open(path))?;
        let size = self.content(&file, stamp.size, work)?;
        self.push(&mut work.sent, Edit::Close { mode: stamp.permissions(), size })?;
        let stamp = Stamp { doubtful: mapped || is_racy(&stamp, now), ..stamp };
        if let Some(device) = stamp.linked_on {
            work.first_names.insert((device, stamp.inode), (path.into(), stamp));
        }
        Ok(Some(stamp))
    }

    /// Returns the size, which is less if the file has shrunk.
    fn content(&self, file: &File, size: u64, work: &mut Work) -> io::Result<u64> {
        let whole = std::iter::once(0..size).collect();
        let (extents, mut next) = (if size > CHUNK { sparse::extents(file)? } else { whole }, 0);
        for extent in extents {
            for number in next.max(extent.start / CHUNK)..extent.end.min(size).div_ceil(CHUNK) {
                let offset = number * CHUNK;
                let wanted = usize::try_from(CHUNK.min(size - offset)).expect("at most a chunk");
                if work.buffer.len() < wanted {
                    work.buffer.resize(wanted, 0);
                }
                let mut length = 0;
                while length < wanted
                    && let read @ 1.. =
                        file.read_at(&mut work.buffer[length..wanted], offset + length as u64)?
                {
                    length += read;
                }
                if length > 0 {
                    self.push(&mut work.sent, Edit::Chunk(number, &work.buffer[..length]))?;
                }
                if length < wanted {
                    return Ok(offset + length as u64);
                }
                next = number + 1;
            }
        }
        Ok(size)
    }

    fn push(&self, sent: &mut Sent, edit: Edit<'_>) -> io::Result<()> {
        sent.rest.push(edit);
        if sent.rest.is_full() {
            self.owner
                .blocking_send(Ok(sent.rest.take()))
                .map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }
}

/// How many bytes each finding will cost.
pub fn costs<'a>(
    index: &Index,
    found: &'a [Found],
) -> impl Iterator<Item = (&'a [u8], u64)> + use<'a> {
    let (vanished, mut linked) = (vanished(index, found), HashSet::new());
    let mut is_read = move |new: &Stamp| {
        moved_from(&vanished, new).is_none()
            && (new.linked_on.is_none() || linked.insert(new.inode))
    };
    found
        .iter()
        .filter(move |found| found.new.as_ref().is_some_and(&mut is_read))
        .map(|found| (&*found.path, found.bytes))
}

fn vanished(index: &Index, found: &[Found]) -> HashMap<u64, (Vec<u8>, Stamp)> {
    let mut files = HashMap::new();
    if found.iter().any(|found| is_folder(found.new.as_ref())) {
        for gone in found.iter().filter(|found| found.new.is_none()) {
            index.each_file_below(&gone.path, &mut |path, stamp| {
                _ = files.insert(stamp.inode, (path, *stamp))
            });
        }
    }
    files
}

fn moved_from<'a>(vanished: &'a HashMap<u64, (Vec<u8>, Stamp)>, new: &Stamp) -> Option<&'a [u8]> {
    let (path, old) = vanished.get(&new.inode)?;
    (old == new && old.linked_on.is_none()).then_some(path)
}

/// The clock that stamps come from.
fn coarse_now() -> i64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    now.tv_sec * SECOND + now.tv_nsec
}

/// Whether a write from `now` on could get the same stamp.
fn is_racy(stamp: &Stamp, now: i64) -> bool {
    // Some filesystems keep whole seconds, and FAT only even ones.
    let slack = if stamp.ctime % SECOND == 0 { 2 * SECOND } else { 0 };
    (now - slack..now + 2 * SECOND).contains(&stamp.ctime)
}
