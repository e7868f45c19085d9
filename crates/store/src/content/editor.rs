//! Makes a tree from another, at a cost that follows the folders that are touched.

use std::{collections::BTreeMap, io};

use belljar_protocol::tracker::{ByteBuf, MAX_DEPTH, MAX_PATH, MODE_BITS, display, split};
use serde_bytes::Bytes;

use super::{Node, Objects, Tree, tree::Listing};

const MAX_NAME: usize = 1023;

/// Paths may come from a guest: one that could lead out of a tree is an error.
pub struct Editor(Folder);

struct Folder {
    mode: u16,
    /// The listing, until it is read into `entries`.
    unread: Option<Tree>,
    entries: Listing,
    /// The folders among `entries` that have been entered.
    entered: BTreeMap<ByteBuf, Folder>,
}

impl Editor {
    pub fn new(tree: Tree) -> Self {
        Self(Folder::new(tree))
    }

    /// A folder's listing is as it was before any edit.
    pub fn get(&mut self, objects: &mut Objects, path: &[u8]) -> io::Result<Option<Node>> {
        let (parent, name) = checked(path)?;
        let folder = self.enter(objects, parent, false)?;
        Ok(folder.and_then(|folder| folder.entries.get(Bytes::new(name)).cloned()))
    }

    /// Replaces whatever is at `path`. Folders that are missing on the way are made.
    pub fn set(&mut self, objects: &mut Objects, path: &[u8], node: Node) -> io::Result<()> {
        let (parent, name) = checked(path)?;
        let folder = self.enter(objects, parent, true)?.expect("it was made");
        folder.entered.remove(Bytes::new(name));
        folder.entries.insert(ByteBuf::from(name), node);
        Ok(())
    }

    /// Makes a folder, or sets the mode of one that is there.
    pub fn set_folder(&mut self, objects: &mut Objects, path: &[u8], mode: u16) -> io::Result<()> {
        if !path.is_empty() {
            checked(path)?;
        }
        self.enter(objects, path, true)?.expect("it was made").mode = mode & MODE_BITS;
        Ok(())
    }

    pub fn remove(&mut self, objects: &mut Objects, path: &[u8]) -> io::Result<()> {
        let (parent, name) = checked(path)?;
        if let Some(folder) = self.enter(objects, parent, false)? {
            folder.entered.remove(Bytes::new(name));
            folder.entries.remove(Bytes::new(name));
        }
        Ok(())
    }

    pub(super) fn is_empty_folder(
        &mut self,
        objects: &mut Objects,
        path: &[u8],
    ) -> io::Result<bool> {
        Ok(self.enter(objects, path, false)?.is_some_and(|folder| folder.entries.is_empty()))
    }

    pub fn finish(self, objects: &mut Objects) -> io::Result<Tree> {
        self.0.finish(objects)
    }

    fn enter(
        &mut self,
        objects: &mut Objects,
        path: &[u8],
        make: bool,
    ) -> io::Result<Option<&mut Folder>> {
        let mut folder = self.0.read(objects)?;
        for name in path.split(|byte| *byte == b'/').filter(|_| !path.is_empty()).map(Bytes::new) {
            if !folder.entered.contains_key(name) {
                let tree = match folder.entries.get(name) {
                    Some(Node::Folder(tree)) => *tree,
                    _ if make => Tree::empty(),
                    _ => return Ok(None),
                };
                folder.entries.insert(name.to_owned(), Node::Folder(tree));
                folder.entered.insert(name.to_owned(), Folder::new(tree));
            }
            folder = folder.entered.get_mut(name).expect("just entered").read(objects)?;
        }
        Ok(Some(folder))
    }
}

impl Folder {
    fn new(tree: Tree) -> Self {
        Self {
            mode: tree.mode,
            unread: Some(tree),
            entries: Listing::new(),
            entered: BTreeMap::new(),
        }
    }

    fn read(&mut self, objects: &mut Objects) -> io::Result<&mut Self> {
        if self.unread.is_some() {
            self.entries = objects.listing(self.unread)?;
            self.unread = None;
        }
        Ok(self)
    }

    fn finish(mut self, objects: &mut Objects) -> io::Result<Tree> {
        if let Some(untouched) = self.unread {
            return Ok(untouched);
        }
        for (name, folder) in self.entered {
            self.entries.insert(name, Node::Folder(folder.finish(objects)?));
        }
        objects.put_listing(self.mode, &self.entries)
    }
}

fn checked(path: &[u8]) -> io::Result<(&[u8], &[u8])> {
    let is_name = |name: &[u8]| {
        !matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME && !name.contains(&0)
    };
    let mut names = path.split(|byte| *byte == b'/').enumerate();
    match path.len() <= MAX_PATH && names.all(|(depth, name)| depth < MAX_DEPTH && is_name(name)) {
        true => Ok(split(path)),
        false => {
            Err(io::Error::other(format!("{:.200} is not a path in a workspace", display(path))))
        }
    }
}
