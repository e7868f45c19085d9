//! The edits by which a guest turns one tree into another.

use std::{collections::VecDeque, io};

use belljar_protocol::tracker::{self, Batch, Edit};
use belljar_store::content::{Change, Editor, File, Hash, Node, Objects, Tree};
use bytes::Bytes;

use super::renames::Rename;

/// Gives its frames one by one, so that no file is in memory whole.
pub struct Edits {
    /// Removals from the deepest up, then the rest from the top down.
    queue: VecDeque<Change>,
    /// The file being sent, and its remaining chunks.
    sending: Option<(File, VecDeque<(u64, Hash)>)>,
    /// They come last.
    renames: VecDeque<Rename>,
    target: Editor,
    ended: bool,
}

impl Edits {
    /// From [`Tree::empty`], they fill an empty folder.
    pub fn new(objects: &mut Objects, present: Tree, target: Tree) -> io::Result<Self> {
        let mut queue = VecDeque::new();
        let is_folder = |node: &Node| node.as_folder().is_some();
        for Change { path, mut before, after } in objects.diff(present, target)? {
            // Anything else takes its place in one step.
            if let Some(old) = before
                .take_if(|old| after.as_ref().is_none_or(|new| is_folder(new) != is_folder(old)))
            {
                queue.push_front(Change { path: path.clone(), before: Some(old), after: None });
            }
            if after.is_some() {
                queue.push_back(Change { path, before, after });
            }
        }
        // A file's first name need not be first in this order.
        let is_link =
            |change: &Change| matches!(&change.after, Some(Node::File(File { link: Some(_), .. })));
        queue.make_contiguous().sort_by_key(is_link);
        Ok(Self {
            queue,
            sending: None,
            renames: VecDeque::new(),
            target: Editor::new(target),
            ended: false,
        })
    }

    /// The folders that `renames` lead into must be in the target.
    pub fn then_rename(self, renames: &[Rename]) -> Self {
        Self { renames: renames.to_vec().into(), ..self }
    }

    pub fn is_finished(&self) -> bool {
        self.ended
    }

    pub fn next_frame(&mut self, objects: &mut Objects) -> io::Result<Bytes> {
        let mut batch = Batch::default();
        while !batch.is_full() {
            if let Some((file, chunks)) = &mut self.sending {
                match chunks.pop_front() {
                    Some((number, chunk)) => batch.push(Edit::Chunk(number, &objects.get(chunk)?)),
                    None => {
                        batch.push(Edit::Close { mode: file.mode, size: file.size });
                        self.sending = None;
                    }
                }
            } else if let Some(change) = self.queue.pop_front() {
                self.begin(objects, change, &mut batch)?;
            } else if let Some(Rename { from, to }) = self.renames.pop_front() {
                batch.push(Edit::Renamed(&from, &to));
            } else {
                self.ended = true;
                return Ok([batch.take(), tracker::frame(&())].concat().into());
            }
        }
        Ok(batch.take())
    }

    fn begin(
        &mut self,
        objects: &mut Objects,
        Change { path, before, after }: Change,
        batch: &mut Batch,
    ) -> io::Result<()> {
        match after {
            None => batch.push(Edit::Remove(&path)),
            Some(Node::Folder(tree)) => batch.push(Edit::Folder(&path, tree.mode)),
            Some(Node::Symlink(target)) => batch.push(Edit::Symlink(&path, &target)),
            Some(Node::Fifo { mode }) => batch.push(Edit::Fifo(&path, mode)),
            Some(Node::File(file)) => self.begin_file(objects, &path, (before, file), batch)?,
        }
        Ok(())
    }

    fn begin_file(
        &mut self,
        objects: &mut Objects,
        path: &[u8],
        (before, file): (Option<Node>, File),
        batch: &mut Batch,
    ) -> io::Result<()> {
        // A merge can have given the first name to something else.
        let first =
            file.link.as_ref().map(|first| self.target.get(objects, first)).transpose()?.flatten();
        match (&file.link, before) {
            (Some(link), _) if first == Some(Node::File(File { link: None, ..file.clone() })) => {
                batch.push(Edit::HardLink(path, link));
            }
            (None, Some(Node::File(old))) if (File { mode: file.mode, ..old.clone() }) == file => {
                batch.push(Edit::Mode(path, file.mode));
            }
            _ => {
                batch.push(Edit::Open(path));
                let chunks = objects.chunks(&file)?.into();
                self.sending = Some((file, chunks));
            }
        }
        Ok(())
    }
}
