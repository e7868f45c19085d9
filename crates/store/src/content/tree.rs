//! Folders and files as objects. Equal trees have equal hashes.

use std::{collections::BTreeMap, io};

use belljar_protocol::tracker::{ByteBuf, CHUNK};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Hash, Objects, damaged,
    objects::{Kind, hash},
};

/// A folder with all that is in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tree {
    pub mode: u16,
    pub listing: Hash,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Folder(Tree),
    File(File),
    Symlink(ByteBuf),
    Fifo { mode: u16 },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub mode: u16,
    pub size: u64,
    /// Of its only chunk, or of the list of its chunks.
    pub content: Hash,
    /// If the tree has several names for the file and this is not the first: the first.
    pub link: Option<ByteBuf>,
}

pub(super) type Listing = BTreeMap<ByteBuf, Node>;

impl Tree {
    /// Every store has it, without keeping it.
    pub fn empty() -> Self {
        let listing = postcard::to_stdvec(&Listing::new()).expect("memory can be written");
        Self { mode: 0o755, listing: hash(Kind::Listing as u8, &listing) }
    }
}

impl Node {
    pub fn as_folder(&self) -> Option<Tree> {
        if let Self::Folder(tree) = self { Some(*tree) } else { None }
    }

    /// Equal but perhaps for hard links, which change with other paths.
    pub fn looks_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => {
                (a.mode, a.size, a.content) == (b.mode, b.size, b.content)
            }
            _ => self == other,
        }
    }
}

impl Objects {
    pub fn has_tree(&mut self, tree: Tree) -> io::Result<bool> {
        Ok(tree.listing == Tree::empty().listing || self.contains(tree.listing)?)
    }

    pub(super) fn listing(&mut self, tree: Option<Tree>) -> io::Result<Listing> {
        match tree.filter(|tree| tree.listing != Tree::empty().listing) {
            Some(tree) => self.decoded(tree.listing),
            None => Ok(Listing::new()),
        }
    }

    pub(super) fn put_listing(&mut self, mode: u16, listing: &Listing) -> io::Result<Tree> {
        match listing.is_empty() {
            true => Ok(Tree { mode, ..Tree::empty() }),
            false => Ok(Tree { mode, listing: self.encoded(Kind::Listing, listing)? }),
        }
    }

    /// `chunks` are numbered and in order, and leave out those that are all zeros.
    pub fn put_file(&mut self, mode: u16, size: u64, chunks: &[(u64, Hash)]) -> io::Result<File> {
        let content = match chunks {
            _ if size > CHUNK => self.encoded(Kind::ChunkList, &chunks)?,
            [(_, only), ..] => *only,
            [] => self.put(Kind::Chunk, &vec![0; size.try_into().expect("at most a chunk")])?,
        };
        Ok(File { mode, size, content, link: None })
    }

    pub fn chunks(&mut self, file: &File) -> io::Result<Vec<(u64, Hash)>> {
        if file.size > CHUNK { self.decoded(file.content) } else { Ok(vec![(0, file.content)]) }
    }

    /// The whole of a file that fits in memory.
    pub fn read(&mut self, file: &File) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let length = |length: u64| usize::try_from(length).map_err(io::Error::other);
        for (number, chunk) in self.chunks(file)? {
            bytes.resize(length(number * CHUNK)?, 0);
            bytes.extend(self.get(chunk)?);
        }
        bytes.resize(length(file.size)?, 0);
        Ok(bytes)
    }

    fn encoded(&mut self, kind: Kind, value: &impl Serialize) -> io::Result<Hash> {
        self.put(kind, &postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    fn decoded<T: DeserializeOwned>(&mut self, hash: Hash) -> io::Result<T> {
        postcard::from_bytes(&self.get(hash)?).map_err(damaged)
    }
}
