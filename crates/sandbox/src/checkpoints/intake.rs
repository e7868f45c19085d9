//! Turns a guest's edits into a tree. Nothing in them is trusted, and all hashes are made here.

use std::io;

use belljar_protocol::tracker::{
    CACHE_TAG, CHUNK, Edit, Edits, MAX_FILES, MAX_PATH, MODE_BITS, split,
};
use belljar_store::content::{Editor, File, Hash, Node, Objects, Packed, Tree};

use super::renames::Rename;

/// In one commit.
const MAX_RENAMED: usize = 1000;
/// Of the paths and link targets in one commit, which stay in memory until its end.
const MAX_NAMES: usize = 1 << 30;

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
    names_left: usize,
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
            names_left: MAX_NAMES,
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
        let decoded = edits.decode()?;
        let content =
            |edit: &Edit<'_>| if let Edit::Chunk(_, bytes) = edit { bytes.len() } else { 0 };
        let names = edits.size() - decoded.iter().map(content).sum::<usize>();
        self.names_left =
            self.names_left.checked_sub(names).ok_or_else(|| malformed("over 1 GiB of paths"))?;
        for edit in decoded {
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

#[test]
fn fuzz_edits_make_a_whole_tree_that_stays_in_the_workspace() {
    use belljar_protocol::{
        tracker::{self, Batch, Frame, Message},
        wire,
    };
    use futures_util::{FutureExt, StreamExt};

    let folder = tempfile::tempdir().unwrap();
    let objects =
        &mut belljar_store::content::History::<Tree>::open(folder.path()).unwrap().objects;
    let take = |objects: &mut Objects, base, payload: &[u8]| {
        let length = u32::try_from(payload.len() + 1).unwrap().to_be_bytes();
        let mut frames =
            tracker::read::<Message>(wire::full([&length[..], &[0], payload].concat()));
        let Some(Some(Ok(Frame::Edits(edits)))) = frames.next().now_or_never() else {
            unreachable!()
        };
        let mut intake = Intake::new(base, 1 << 30);
        intake.add(objects, Prepared::new(edits)?)?;
        intake.finish(objects)
    };
    let payload = |edits: &[Edit<'_>]| {
        let mut batch = Batch::default();
        edits.iter().for_each(|edit| batch.push(*edit));
        batch.take().slice(5..)
    };
    let close = |size| Edit::Close { mode: 0o644, size };
    let seeds = [
        payload(&[
            Edit::Folder(b"dir", 0o755),
            Edit::Open(b"dir/a"),
            Edit::Chunk(0, b"text"),
            close(4),
        ]),
        payload(&[Edit::Open(b"sparse"), Edit::Chunk(2, b"end"), close(2 * CHUNK + 3)]),
        payload(&[Edit::Symlink(b"dir/link", b"../.."), Edit::Fifo(b"dir/link/pipe", 0o600)]),
        payload(&[
            Edit::HardLink(b"b", b"dir/a"),
            Edit::Moved(b"c/d", b"dir/a"),
            Edit::Remove(b"dir"),
        ]),
        payload(&[Edit::Renamed(b"dir", b"other"), Edit::Open(b"dir/CACHEDIR.TAG"), close(0)]),
    ];
    let base = take(objects, Tree::empty(), &seeds[0]).unwrap();
    belljar_fuzz::bytes(&seeds, |payload| {
        objects.scratch(|objects| {
            let Ok(tree) = take(objects, base, payload) else { return };
            // The first change is the workspace's own mode.
            for change in objects.diff(base, tree).unwrap().iter().filter(|it| !it.path.is_empty())
            {
                let mut names = change.path.split(|byte| *byte == b'/');
                assert!(
                    names.all(|name| !matches!(name, b"" | b"." | b"..") && !name.contains(&0))
                );
                if let Some(Node::File(file)) = &change.after {
                    assert_eq!(file.mode & !MODE_BITS, 0);
                    for (number, chunk) in objects.chunks(file).unwrap() {
                        assert!(
                            number * CHUNK + objects.get(chunk).unwrap().len() as u64 <= file.size
                        );
                    }
                }
            }
        });
    });
}
