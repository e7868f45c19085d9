//! Turns a guest's edits into a tree. Nothing in them is trusted, and all hashes are made here.

use std::io;

use belljar_protocol::tracker::{
    CACHE_TAG, CHUNK, Edit, Edits, MAX_FILES, MAX_PATH, MODE_BITS, split,
};
use belljar_store::content::{Editor, File, Hash, Node, Objects, Packed, Tree};

use super::renames::Rename;

/// In one commit.
const MAX_RENAMED: usize = 1000;

/// Edits whose chunks are hashed and compressed. Any number of threads can do that at once.
pub struct Prepared {
    edits: Edits,
    /// For each chunk in turn; `None` if it is all zeros.
    chunks: Vec<Option<Packed>>,
}

impl Prepared {
    pub fn new(edits: Edits) -> io::Result<Self> {
        let pack = |edit| match edit {
            Edit::Chunk(_, bytes) if is_zeros(bytes) => Some(Ok(None)),
            Edit::Chunk(_, bytes) => Some(Packed::chunk(bytes).map(Some)),
            _ => None,
        };
        let chunks = edits.decode()?.into_iter().filter_map(pack).collect::<io::Result<_>>()?;
        Ok(Self { edits, chunks })
    }

    pub fn size(&self) -> usize {
        self.edits.size()
    }
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|block| block == &[0; 4096][..block.len()])
}

/// A commit in the making.
pub struct Intake {
    editor: Editor,
    /// Never edited.
    base: Editor,
    open: Option<OpenFile>,
    /// What the guest may still make us keep.
    bytes_left: u64,
    edits_left: u64,
    /// Folders that got a cache tag.
    pub tagged: Vec<Vec<u8>>,
    pub renamed: Vec<Rename>,
}

struct OpenFile {
    path: Vec<u8>,
    chunks: Vec<(u64, Hash)>,
    /// Where the last chunk ends.
    end: u64,
}

impl Intake {
    pub fn new(base: Tree, max_size: u64) -> Self {
        Self {
            editor: Editor::new(base),
            base: Editor::new(base),
            open: None,
            // The guest counts blocks, which a compressing filesystem has fewer of.
            bytes_left: max_size.saturating_mul(2),
            edits_left: 4 * MAX_FILES as u64,
            tagged: Vec::new(),
            renamed: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        objects: &mut Objects,
        Prepared { edits, chunks }: Prepared,
    ) -> io::Result<()> {
        let mut chunks = chunks.into_iter();
        for edit in edits.decode()? {
            self.edits_left =
                self.edits_left.checked_sub(1).ok_or_else(|| malformed("too many edits"))?;
            match edit {
                Edit::Chunk(number, _) => self.chunk(objects, number, chunks.next().flatten())?,
                edit => self.edit(objects, edit)?,
            }
        }
        Ok(())
    }

    fn chunk(
        &mut self,
        objects: &mut Objects,
        number: u64,
        packed: Option<Packed>,
    ) -> io::Result<()> {
        let file = self.open.as_mut().ok_or_else(|| malformed("a chunk of no file"))?;
        let Some(packed) = packed else { return Ok(()) };
        let start = number
            .checked_mul(CHUNK)
            .filter(|start| file.end.is_multiple_of(CHUNK) && *start >= file.end);
        let end = start
            .and_then(|start| start.checked_add(packed.size()))
            .filter(|_| packed.size() <= CHUNK);
        file.end = end.ok_or_else(|| malformed("a chunk out of place"))?;
        let left = self.bytes_left.checked_sub(packed.stored_size());
        self.bytes_left =
            left.ok_or_else(|| io::Error::other("it is far over checkpoints.max_size"))?;
        file.chunks.push((number, objects.add(packed)?));
        Ok(())
    }

    fn edit(&mut self, objects: &mut Objects, edit: Edit<'_>) -> io::Result<()> {
        let file_at =
            |editor: &mut Editor, objects: &mut Objects, path| match editor.get(objects, path)? {
                Some(Node::File(file)) => Ok(file),
                _ => Err(malformed("a reference to no file")),
            };
        let (path, node) = match edit {
            Edit::Remove(path) => return self.editor.remove(objects, path),
            Edit::Folder(path, mode) => return self.editor.set_folder(objects, path, mode),
            Edit::Open(path) => {
                self.open = Some(OpenFile { path: path.into(), chunks: Vec::new(), end: 0 });
                return Ok(());
            }
            Edit::Close { mode, size } => {
                let fits = |file: &OpenFile| {
                    file.end == size || file.end < size && file.end.is_multiple_of(CHUNK)
                };
                let file = self
                    .open
                    .take()
                    .filter(fits)
                    .ok_or_else(|| malformed("a file of another size"))?;
                (file.path, Node::File(objects.put_file(mode & MODE_BITS, size, &file.chunks)?))
            }
            Edit::Symlink(path, target) if target.len() <= MAX_PATH => {
                (path.into(), Node::Symlink(target.to_vec().into()))
            }
            Edit::Fifo(path, mode) => (path.into(), Node::Fifo { mode: mode & MODE_BITS }),
            Edit::HardLink(path, first) => {
                let link = Some(first.to_vec().into());
                (
                    path.into(),
                    Node::File(File { link, ..file_at(&mut self.editor, objects, first)? }),
                )
            }
            Edit::Moved(path, from) => {
                (path.into(), Node::File(file_at(&mut self.base, objects, from)?))
            }
            Edit::Renamed(from, to) => {
                // Looking them up checks that they are paths in a workspace.
                self.base.get(objects, from).and(self.base.get(objects, to))?;
                if self.renamed.len() < MAX_RENAMED {
                    self.renamed
                        .push(Rename { from: from.to_vec().into(), to: to.to_vec().into() });
                }
                return Ok(());
            }
            Edit::Symlink(..) | Edit::Chunk(..) | Edit::Mode(..) => {
                return Err(malformed("an edit that it may not"));
            }
        };
        self.editor.set(objects, &path, node)?;
        if let (folder, name) = split(&path)
            && name == CACHE_TAG.as_bytes()
        {
            self.tagged.push(folder.into());
        }
        Ok(())
    }

    pub fn finish(self, objects: &mut Objects) -> io::Result<Tree> {
        self.editor.finish(objects)
    }
}

fn malformed(what: &str) -> io::Error {
    io::Error::other(format!("the sandbox sent {what}"))
}
