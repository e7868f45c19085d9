//! A workspace's objects and journal, which several processes use in turn.
//!
//! A commit appends to the pack, then to the index, then one line to the journal, and syncs nothing.
//! A killed process can therefore leave only a tail that no line counts. After a power failure any
//! unsynced part can be missing, so the first use after a boot checks those parts, and drops the
//! journal's lines from the first that needs a damaged object.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use belljar_protocol::tracker::CHUNK;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Hash, Node, Objects, Tree, damaged, objects::Extent};
use crate::Format;

const FORMAT: Format = Format(1);
const JOURNAL: &str = "journal";
const SYNCED: &str = "synced";

static BOOT: LazyLock<Option<String>> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());

pub struct History<E> {
    pub objects: Objects,
    entries: Vec<E>,
    folder: PathBuf,
    lock: File,
    holds: usize,
    journal: File,
    /// How much of the journal is in `entries`.
    read: u64,
}

#[derive(Serialize, Deserialize)]
struct Line<E> {
    extent: Extent,
    entry: Option<E>,
}

/// What the disk is known to have, and since which boot the rest has been only in memory.
#[derive(Default, Serialize, Deserialize)]
struct Synced {
    boot: Option<String>,
    extent: Extent,
}

impl Synced {
    fn write(folder: &Path, extent: Extent) -> io::Result<()> {
        // One write in place, of one length, so that nobody reads half of it.
        let text = serde_json::to_string(&Self { boot: BOOT.clone(), extent })?;
        open(&folder.join(SYNCED))?.write_all_at(format!("{text:255}\n").as_bytes(), 0)
    }
}

/// All that was committed at one time. Syncing it needs no lock.
pub struct Unsynced {
    files: [File; 3],
    folder: PathBuf,
    extent: Extent,
}

impl Unsynced {
    pub fn sync(self) -> io::Result<()> {
        self.files.iter().try_for_each(File::sync_data)?;
        File::open(&self.folder)?.sync_all()?;
        Synced::write(&self.folder, self.extent)
    }
}

/// The objects that some trees need, each after those that it names.
#[derive(Default)]
pub struct Reachable {
    order: Vec<Hash>,
    seen: HashSet<Hash>,
    pub bytes: u64,
}

impl Reachable {
    pub fn add(&mut self, objects: &mut Objects, tree: Tree) -> io::Result<()> {
        if self.seen.contains(&tree.listing)
            || tree.listing == Tree::empty().listing
            || objects.inherits(tree.listing)?
        {
            return Ok(());
        }
        for node in objects.listing(Some(tree))?.into_values() {
            match node {
                Node::Folder(tree) => self.add(objects, tree)?,
                Node::File(file) if !self.seen.contains(&file.content) => {
                    if file.size > CHUNK {
                        for (_, chunk) in objects.chunks(&file)? {
                            self.add_one(objects, chunk)?;
                        }
                    }
                    self.add_one(objects, file.content)?;
                }
                _ => {}
            }
        }
        self.add_one(objects, tree.listing)
    }

    fn add_one(&mut self, objects: &mut Objects, hash: Hash) -> io::Result<()> {
        if self.seen.insert(hash) && !objects.inherits(hash)? {
            self.bytes += objects.stored_size(hash)?;
            self.order.push(hash);
        }
        Ok(())
    }
}

impl<E: Serialize + DeserializeOwned> History<E> {
    /// Opens the store in `folder`, or makes it, and [holds](Self::hold) it.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let lock = loop {
            fs::create_dir_all(folder)?;
            let lock = File::open(folder)?;
            lock.lock()?;
            // It may have been collected while we waited.
            if lock.metadata()?.nlink() > 0 {
                break lock;
            }
        };
        FORMAT.check(folder).map_err(|error| {
            io::Error::other(format!("cannot open {}: {error}", folder.display()))
        })?;
        FORMAT.mark(folder);
        recover(folder)?;
        let journal = open(&folder.join(JOURNAL))?;
        let (entries, extent, read) = read_lines(&journal, 0)?;
        let extent = extent.unwrap_or_default();
        let mut objects = Objects::open(folder, extent.generation)?;
        objects.extend_to(extent);
        Ok(Self { objects, entries, folder: folder.into(), lock, holds: 1, journal, read })
    }

    /// Waits for the workspace's lock, and reads what others have committed. Holds nest. Without
    /// one, what is known can still be read, but nothing may be added.
    pub fn hold(&mut self) -> io::Result<()> {
        if self.holds == 0 {
            self.lock.lock()?;
            self.catch_up().inspect_err(|_| _ = self.lock.unlock())?;
        }
        self.holds += 1;
        Ok(())
    }

    /// The last release drops the objects that were not committed.
    pub fn release(&mut self) {
        self.holds -= 1;
        if self.holds == 0 {
            self.objects.discard();
            self.lock.unlock().ok();
        }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        let found = self.journal.metadata()?;
        if found.nlink() == 0 {
            self.lock.unlock()?;
            *self = Self { holds: 0, ..Self::open(&self.folder)? };
        } else if found.len() > self.read {
            let (entries, extent, read) = read_lines(&self.journal, self.read)?;
            self.entries.extend(entries);
            extent.into_iter().for_each(|extent| self.objects.extend_to(extent));
            self.read = read;
        }
        Ok(())
    }

    pub fn entries(&self) -> &[E] {
        &self.entries
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Of the objects, as stored.
    pub fn bytes(&self) -> u64 {
        self.objects.extent().bytes
    }

    fn generation(&self) -> u64 {
        self.objects.extent().generation
    }

    /// Commits the objects added so far, and with them `entry`.
    pub fn commit(&mut self, entry: Option<E>) -> io::Result<()> {
        assert!(self.holds > 0, "a commit needs the lock");
        if entry.is_none() && !self.objects.has_uncommitted() {
            return Ok(());
        }
        self.objects.commit(|extent| {
            let line = encode(extent, entry.as_ref())?;
            self.journal.write_all_at(&line, self.read)?;
            self.read += line.len() as u64;
            Ok(())
        })?;
        self.entries.extend(entry);
        Ok(())
    }

    pub fn unsynced(&self) -> io::Result<Unsynced> {
        let [pack, index] = self.objects.handles()?;
        let files = [pack, index, self.journal.try_clone()?];
        Ok(Unsynced { files, folder: self.folder.clone(), extent: self.objects.extent() })
    }

    /// Replaces the journal, and with `keep` drops all other objects. Whole or not at all.
    pub fn rewrite(&mut self, entries: Vec<E>, keep: Option<&Reachable>) -> io::Result<()> {
        self.commit(None)?;
        let (old, next) = (self.generation(), self.generation() + 1);
        let copied = keep.map(|keep| self.copy(keep, next)).transpose();
        let copied = copied.inspect_err(|_| Objects::delete(&self.folder, next))?;
        let objects = copied.as_ref().unwrap_or(&self.objects);
        objects.handles()?.iter().try_for_each(File::sync_data)?;

        let mut text = encode::<E>(objects.extent(), None)?;
        for entry in &entries {
            text.extend(encode(objects.extent(), Some(entry))?);
        }
        let draft = self.folder.join("journal.new");
        let mut journal = open(&draft)?;
        journal.set_len(0)?;
        journal.write_all(&text)?;
        journal.sync_data()?;
        self.lock.sync_all()?;
        fs::rename(draft, self.folder.join(JOURNAL))?;
        (self.journal, self.read, self.entries) = (journal, text.len() as u64, entries);
        let replaced = copied.map(|copied| self.objects = copied).is_some();
        self.lock.sync_all()?;
        if replaced {
            Objects::delete(&self.folder, old);
        }
        Synced::write(&self.folder, self.objects.extent())
    }

    fn copy(&mut self, keep: &Reachable, generation: u64) -> io::Result<Objects> {
        // What a rewrite that was interrupted, before or after its rename, left behind.
        Objects::delete(&self.folder, generation);
        Objects::delete(&self.folder, generation.wrapping_sub(2));
        let mut copy = Objects::open(&self.folder, generation)?;
        for hash in &keep.order {
            copy.add(self.objects.packed(*hash)?)?;
        }
        copy.commit(|_| Ok(()))?;
        Ok(copy)
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn encode<E: Serialize>(extent: Extent, entry: Option<&E>) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Line { extent, entry })?;
    line.push(b'\n');
    Ok(line)
}

fn whole_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"))
}

/// The entries from `start` on, the last extent, and where they end. The next commit overwrites
/// half a line.
fn read_lines<E: DeserializeOwned>(
    journal: &File,
    start: u64,
) -> io::Result<(Vec<E>, Option<Extent>, u64)> {
    let length = journal.metadata()?.len().saturating_sub(start);
    let mut text = vec![0; length.try_into().map_err(io::Error::other)?];
    journal.read_exact_at(&mut text, start)?;
    let (mut entries, mut extent, mut end) = (Vec::new(), None, start);
    for line in whole_lines(&text) {
        end += line.len() as u64;
        let line: Line<E> = serde_json::from_slice(line).map_err(damaged)?;
        entries.extend(line.entry);
        extent = Some(line.extent);
    }
    Ok((entries, extent, end))
}

/// On the first use since the machine started, cuts the journal back to what is whole.
fn recover(folder: &Path) -> io::Result<()> {
    let synced = fs::read(folder.join(SYNCED)).unwrap_or_default();
    let synced: Synced = serde_json::from_slice(&synced).unwrap_or_default();
    if synced.boot.is_some() && synced.boot == *BOOT {
        return Ok(());
    }
    let path = folder.join(JOURNAL);
    let journal = open(&path)?;
    let text = fs::read(&path)?;
    let lines = whole_lines(&text).map_while(|line| {
        let parsed: Line<serde::de::IgnoredAny> = serde_json::from_slice(line).ok()?;
        Some((line.len(), parsed.extent))
    });
    let lines: Vec<_> = lines.collect();
    let (mut length, mut kept) = (0, Extent::default());
    if let Some((_, Extent { generation, .. })) = lines.first() {
        let trusted =
            if synced.extent.generation == *generation { synced.extent.objects } else { 0 };
        let whole = Objects::open(folder, *generation)?.count_whole(trusted)?;
        for (bytes, extent) in lines.iter().take_while(|(_, extent)| extent.objects <= whole) {
            (length, kept) = (length + bytes, *extent);
        }
    }
    if length < text.len() {
        journal.set_len(length as u64)?;
        journal.sync_data()?;
    }
    // Only what was synced before counts as such: the page cache may have outlived the marker.
    let still =
        synced.extent.generation == kept.generation && synced.extent.objects <= kept.objects;
    Synced::write(folder, if still { synced.extent } else { Extent::default() })
}
