//! Objects that many stores read and none of them owns.
//!
//! A pack only grows until it is replaced, so a second name for it and its extent are a snapshot
//! that costs nothing, and that outlives the collection of the store that it came from.

use std::{
    collections::HashMap,
    fs, io,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
    sync::{Arc, LazyLock, Mutex, MutexGuard, Weak},
};

use belljar_protocol::{lock, tracker::CHUNK};

use super::{Hash, Node, Objects, Tree, damaged, objects::Extent};

/// In a store's folder, a link to the snapshot that it inherits.
const LINK: &str = "inherited";
const EXTENT: &str = "extent";

/// By the pack's inode and length, so that a process holds one index for hundreds of heirs.
type Snapshots = HashMap<(u64, u64), Weak<Mutex<Objects>>>;
static OPEN: LazyLock<Mutex<Snapshots>> = LazyLock::new(Mutex::default);

pub(super) struct Inherited(Arc<Mutex<Objects>>);

impl Inherited {
    pub fn of(store: &Path) -> io::Result<Option<Self>> {
        let folder = store.join(LINK);
        if !folder.is_symlink() {
            return Ok(None);
        }
        let extent: Extent =
            serde_json::from_slice(&fs::read(folder.join(EXTENT))?).map_err(damaged)?;
        let [pack, _] = Objects::files(&folder, extent.generation);
        let key = (pack.metadata()?.ino(), extent.bytes);
        let known = lock(&OPEN).get(&key).and_then(Weak::upgrade);
        if let Some(objects) = known {
            return Ok(Some(Self(objects)));
        }
        let mut objects = Objects::open(&folder, extent.generation)?;
        objects.extend_to(extent);
        let (objects, mut open) = (Arc::new(Mutex::new(objects)), lock(&OPEN));
        open.retain(|_, snapshot| snapshot.strong_count() > 0);
        open.insert(key, Arc::downgrade(&objects));
        Ok(Some(Self(objects)))
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        lock(&self.0)
    }
}

impl Objects {
    /// Makes `snapshot` hold what is committed in the store in `folder`, whose lock must be held.
    pub fn snapshot(&self, folder: &Path, snapshot: &Path) -> io::Result<Self> {
        let extent = self.extent();
        let [from, to] = [folder, snapshot].map(|place| Self::files(place, extent.generation));
        from.iter().zip(&to).try_for_each(|(from, to)| fs::hard_link(from, to))?;
        fs::write(snapshot.join(EXTENT), serde_json::to_vec(&extent)?)?;
        let mut objects = Self::open(snapshot, extent.generation)?;
        objects.extend_to(extent);
        Ok(objects)
    }

    /// Lets a store that is yet to be opened in `folder` read `snapshot`, a path from there.
    pub fn inherit(folder: &Path, snapshot: &Path) -> io::Result<()> {
        symlink(snapshot, folder.join(LINK))
    }

    /// Copies from `other` what `tree` needs and this store lacks.
    pub fn import(&mut self, other: &mut Self, tree: Tree) -> io::Result<()> {
        if self.has_tree(tree)? {
            return Ok(());
        }
        for node in other.listing(Some(tree))?.into_values() {
            match node {
                Node::Folder(tree) => self.import(other, tree)?,
                Node::File(file) if !self.contains(file.content)? => {
                    if file.size > CHUNK {
                        for (_, chunk) in other.chunks(&file)? {
                            self.import_one(other, chunk)?;
                        }
                    }
                    self.import_one(other, file.content)?;
                }
                _ => {}
            }
        }
        self.import_one(other, tree.listing)
    }

    fn import_one(&mut self, other: &mut Self, hash: Hash) -> io::Result<()> {
        self.add(other.packed(hash)?).map(drop)
    }
}
