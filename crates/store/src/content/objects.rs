//! Compressed objects in an append-only pack, with an append-only index beside it.
//!
//! Only as much of both files counts as the journal's last [`Extent`] says. An object is always
//! appended after all that it names.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use zstd::bulk::{Compressor, Decompressor};

use super::{damaged, inherited::Inherited};

const LEVEL: i32 = 1;
/// Below this, compression costs more time than it saves space.
const WORTH_COMPRESSING: usize = 128;
const WRITE_SIZE: usize = 1 << 20;
/// A hash, a kind, then the length as stored and in full.
const INDEX_ENTRY: usize = 32 + 1 + 4 + 4;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        Compressor::new(LEVEL).expect("the level is valid").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Hash([u8; 32]);

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&blake3::Hash::from(self.0).to_hex()),
            false => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(Self);
        }
        let hash = blake3::Hash::from_hex(String::deserialize(deserializer)?);
        Ok(Self(hash.map_err(D::Error::custom)?.into()))
    }
}

/// Part of the hash, so that no file's content can stand for a folder.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Chunk = 1,
    ChunkList = 2,
    Listing = 3,
}

pub(super) fn hash(kind: u8, bytes: &[u8]) -> Hash {
    Hash(blake3::keyed_hash(&[kind; 32], bytes).into())
}

/// An object that is ready to be appended. Making it is the costly part, and needs no store.
pub struct Packed {
    hash: Hash,
    kind: u8,
    size: u32,
    /// Compressed, if that is shorter than `size`.
    stored: Vec<u8>,
}

impl Packed {
    pub fn chunk(bytes: &[u8]) -> io::Result<Self> {
        Self::new(Kind::Chunk, hash(Kind::Chunk as u8, bytes), bytes)
    }

    fn new(kind: Kind, hash: Hash, bytes: &[u8]) -> io::Result<Self> {
        let compress = || COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(bytes));
        let compressed = (bytes.len() >= WORTH_COMPRESSING).then(compress).transpose()?;
        let shorter = compressed.filter(|compressed| compressed.len() < bytes.len());
        let size = bytes.len().try_into().map_err(io::Error::other)?;
        Ok(Self { hash, kind: kind as u8, size, stored: shorter.unwrap_or_else(|| bytes.into()) })
    }

    pub fn size(&self) -> u64 {
        self.size.into()
    }

    pub fn stored_size(&self) -> u64 {
        self.stored.len() as u64
    }
}

/// How much of which pack is in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub generation: u64,
    pub objects: usize,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    kind: u8,
    stored: u32,
    size: u32,
}

pub struct Objects {
    pack: File,
    index: File,
    committed: Extent,
    /// Read on first use, which a run that changes nothing never comes to.
    places: HashMap<Hash, Place>,
    loaded: Extent,
    /// The index entries of objects that are not committed.
    new_entries: Vec<u8>,
    /// Uncommitted bytes: this many in the pack, then the buffer.
    written: u64,
    buffer: Vec<u8>,
    /// Without the lock, nothing may be written.
    in_memory: bool,
    inherited: Option<Inherited>,
}

impl Objects {
    pub(super) fn open(folder: &Path, generation: u64) -> io::Result<Self> {
        let open =
            |path| File::options().read(true).write(true).create(true).truncate(false).open(path);
        let [pack, index] = Self::files(folder, generation);
        let empty = Extent { generation, ..Extent::default() };
        Ok(Self {
            pack: open(pack)?,
            index: open(index)?,
            committed: empty,
            places: HashMap::new(),
            loaded: empty,
            new_entries: Vec::new(),
            written: 0,
            buffer: Vec::new(),
            in_memory: false,
            inherited: Inherited::of(folder)?,
        })
    }

    pub(super) fn files(folder: &Path, generation: u64) -> [PathBuf; 2] {
        ["pack", "index"].map(|name| folder.join(format!("{name}.{generation}")))
    }

    pub(super) fn delete(folder: &Path, generation: u64) {
        for file in Self::files(folder, generation) {
            fs::remove_file(file).ok();
        }
    }

    pub(super) fn extent(&self) -> Extent {
        self.committed
    }

    /// Takes note of what other processes have committed.
    pub(super) fn extend_to(&mut self, extent: Extent) {
        self.committed = extent;
    }

    pub(super) fn handles(&self) -> io::Result<[File; 2]> {
        Ok([self.pack.try_clone()?, self.index.try_clone()?])
    }

    pub fn contains(&mut self, hash: Hash) -> io::Result<bool> {
        self.load()?;
        Ok(self.places.contains_key(&hash) || self.inherits(hash)?)
    }

    /// If so, it also inherits all that the object names.
    pub(super) fn inherits(&self, hash: Hash) -> io::Result<bool> {
        self.inherited.as_ref().map_or(Ok(false), |inherited| inherited.objects().contains(hash))
    }

    pub fn add(&mut self, object: Packed) -> io::Result<Hash> {
        let Packed { hash, kind, size, stored: bytes } = object;
        if self.contains(hash)? {
            return Ok(hash);
        }
        let stored = u32::try_from(bytes.len()).expect("at most its size");
        let offset = self.committed.bytes + self.written + self.buffer.len() as u64;
        self.places.insert(hash, Place { offset, kind, stored, size });
        for field in [&hash.0[..], &[kind], &stored.to_le_bytes(), &size.to_le_bytes()] {
            self.new_entries.extend_from_slice(field);
        }
        self.buffer.extend_from_slice(&bytes);
        if self.buffer.len() >= WRITE_SIZE && !self.in_memory {
            self.flush()?;
        }
        Ok(hash)
    }

    pub(super) fn put(&mut self, kind: Kind, bytes: &[u8]) -> io::Result<Hash> {
        let hash = hash(kind as u8, bytes);
        if self.contains(hash)? { Ok(hash) } else { self.add(Packed::new(kind, hash, bytes)?) }
    }

    /// The object's bytes, which are checked against `hash`.
    pub fn get(&mut self, hash: Hash) -> io::Result<Vec<u8>> {
        let Packed { kind, size, stored, .. } = self.packed(hash)?;
        let bytes = match stored.len() == size as usize {
            true => stored,
            false => DECOMPRESSOR
                .with_borrow_mut(|zstd| zstd.decompress(&stored, size as usize))
                .map_err(damaged)?,
        };
        match self::hash(kind, &bytes) == hash {
            true => Ok(bytes),
            false => Err(damaged("an object does not match its hash")),
        }
    }

    pub(super) fn packed(&mut self, hash: Hash) -> io::Result<Packed> {
        if let (true, Some(inherited)) = (self.inherits(hash)?, &self.inherited) {
            return inherited.objects().packed(hash);
        }
        let Place { offset, kind, stored, size } = self.place(hash)?;
        let in_pack = self.committed.bytes.saturating_add(self.written);
        if offset + u64::from(stored) > in_pack.saturating_add(self.buffer.len() as u64) {
            return Err(damaged("an object lies beyond the pack"));
        }
        let mut bytes = vec![0; stored as usize];
        match offset.checked_sub(in_pack) {
            Some(start) => {
                let start = usize::try_from(start).expect("within the buffer");
                bytes.copy_from_slice(&self.buffer[start..][..stored as usize]);
            }
            None => self.pack.read_exact_at(&mut bytes, offset)?,
        }
        Ok(Packed { hash, kind, size, stored: bytes })
    }

    pub(super) fn stored_size(&mut self, hash: Hash) -> io::Result<u64> {
        Ok(u64::from(self.place(hash)?.stored) + INDEX_ENTRY as u64)
    }

    fn place(&mut self, hash: Hash) -> io::Result<Place> {
        self.load()?;
        self.places.get(&hash).copied().ok_or_else(|| damaged("an object is missing"))
    }

    fn load(&mut self) -> io::Result<()> {
        if self.loaded == self.committed {
            return Ok(());
        }
        let listed = self.index.metadata()?.len() / INDEX_ENTRY as u64;
        let count = self.committed.objects.checked_sub(self.loaded.objects);
        let count = count.filter(|_| self.committed.objects as u64 <= listed);
        let mut entries =
            vec![0; count.ok_or_else(|| damaged("its index is short"))? * INDEX_ENTRY];
        self.index.read_exact_at(&mut entries, (self.loaded.objects * INDEX_ENTRY) as u64)?;
        self.places.reserve(entries.len() / INDEX_ENTRY);
        self.places.extend(decode(&entries, self.loaded.bytes));
        self.loaded = self.committed;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pack.write_all_at(&self.buffer, self.committed.bytes + self.written)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    pub(super) fn has_uncommitted(&self) -> bool {
        !self.new_entries.is_empty()
    }

    /// Writes out the new objects, then lets `record` put their extent in the journal.
    pub(super) fn commit(
        &mut self,
        record: impl FnOnce(Extent) -> io::Result<()>,
    ) -> io::Result<()> {
        if !self.has_uncommitted() {
            return record(self.committed);
        }
        self.flush()?;
        let Extent { generation, objects, bytes } = self.committed;
        self.index.write_all_at(&self.new_entries, (objects * INDEX_ENTRY) as u64)?;
        let objects = objects + self.new_entries.len() / INDEX_ENTRY;
        let extent = Extent { generation, objects, bytes: bytes + self.written };
        record(extent)?;
        (self.committed, self.loaded, self.written) = (extent, extent, 0);
        (self.new_entries, self.buffer) = Default::default();
        Ok(())
    }

    /// Lets `work` make trees for its own use, also without the store's lock.
    pub fn scratch<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        // Only a holder of the lock can have any.
        self.in_memory = !self.has_uncommitted();
        let outcome = work(self);
        if std::mem::take(&mut self.in_memory) {
            self.forget();
        }
        outcome
    }

    /// Forgets what is not committed, and frees its space. The store's lock must be held.
    pub(super) fn discard(&mut self) {
        if self.has_uncommitted() {
            self.forget();
            self.pack.set_len(self.committed.bytes).ok();
        }
    }

    fn forget(&mut self) {
        for (hash, _) in decode(&self.new_entries, 0) {
            self.places.remove(&hash);
        }
        (self.new_entries, self.buffer, self.written) = Default::default();
    }

    /// How many objects, from the first on, are whole. The first `trusted` are not read.
    pub(super) fn count_whole(mut self, trusted: usize) -> io::Result<usize> {
        let mut entries = Vec::new();
        io::Read::read_to_end(&mut &self.index, &mut entries)?;
        let length = self.pack.metadata()?.len();
        (self.committed.bytes, self.loaded.bytes) = (length, length);
        let is_whole = |&(number, (hash, place)): &(usize, (Hash, Place))| {
            self.places = [(hash, place)].into();
            place.offset + u64::from(place.stored) <= length
                && (number < trusted || self.get(hash).is_ok())
        };
        Ok(decode(&entries, 0).enumerate().take_while(is_whole).count())
    }
}

/// Index entries, of which the first is at `offset` in the pack.
fn decode(entries: &[u8], mut offset: u64) -> impl Iterator<Item = (Hash, Place)> {
    entries.as_chunks::<INDEX_ENTRY>().0.iter().map(move |entry| {
        let [hash @ .., kind, a, b, c, d, e, f, g, h] = *entry;
        let (stored, size) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h]));
        let place = Place { offset, kind, stored, size };
        offset += u64::from(stored);
        (Hash(hash), place)
    })
}
