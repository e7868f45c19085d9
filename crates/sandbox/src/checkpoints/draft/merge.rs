//! Merges a draft's tree into its project's, down to the lines of text files.

use std::io;

use belljar_protocol::tracker::CHUNK;
use belljar_store::content::{Editor, File, Node, Objects, OnConflict, Packed, Tree};
use similar::TextMerge;

/// A larger file is a conflict if both sides changed it.
const MAX_TEXT: u64 = CHUNK;

pub struct Merged {
    pub tree: Tree,
    pub by_line: Vec<Vec<u8>>,
    pub conflicts: Vec<Vec<u8>>,
}

/// Makes in `project` the changes that lead from `common` to `wanted`.
pub fn merge(
    objects: &mut Objects,
    [common, wanted]: [Tree; 2],
    project: Tree,
    force: bool,
) -> io::Result<Merged> {
    let (kept, disputed) = objects.merge([common, wanted], project, OnConflict::Keep)?;
    let mut result = Editor::new(match force {
        true => objects.merge([common, wanted], project, OnConflict::Overwrite)?.0,
        false => kept,
    });
    let mut sides = [common, project, wanted].map(Editor::new);
    let (mut by_line, mut conflicts) = (Vec::new(), Vec::new());
    for path in disputed {
        let [a, b, c] = sides.each_mut().map(|side| side.get(objects, &path));
        let merged = match [a?, b?, c?] {
            [Some(Node::File(old)), Some(Node::File(ours)), Some(Node::File(theirs))] => {
                merge_file(objects, [old, ours, theirs])?
            }
            _ => None,
        };
        match merged {
            Some(file) => {
                result.set(objects, &path, Node::File(file))?;
                by_line.push(path);
            }
            None if force => {}
            None => conflicts.push(path),
        }
    }
    Ok(Merged { tree: result.finish(objects)?, by_line, conflicts })
}

fn merge_file(objects: &mut Objects, files: [File; 3]) -> io::Result<Option<File>> {
    let Some(mode) = changed_side(files.each_ref().map(|file| file.mode)) else { return Ok(None) };
    if let Some((content, size)) = changed_side(files.each_ref().map(|f| (f.content, f.size))) {
        return Ok(Some(File { mode, size, content, link: None }));
    }
    if files.iter().any(|file| file.size > MAX_TEXT) {
        return Ok(None);
    }
    let [old, ours, theirs] = files.map(|file| objects.read(&file));
    let texts = [old?, ours?, theirs?];
    if texts.iter().any(|text| text.contains(&0)) {
        return Ok(None);
    }
    let merge = TextMerge::from_lines(&texts[0][..], &texts[1][..], &texts[2][..]);
    if merge.is_conflicted() {
        return Ok(None);
    }
    let mut text = Vec::new();
    merge.to_writer(&mut text)?;
    store(objects, mode, &text).map(Some)
}

/// `None` if both sides changed it differently.
fn changed_side<T: PartialEq>([old, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == old { Some(theirs) } else { (theirs == old || theirs == ours).then_some(ours) }
}

pub fn store(objects: &mut Objects, mode: u16, text: &[u8]) -> io::Result<File> {
    let pieces = text.chunks(CHUNK.try_into().expect("a chunk fits in memory"));
    let chunks = (0..).zip(pieces).map(|(at, piece)| Ok((at, objects.add(Packed::chunk(piece)?)?)));
    let chunks = chunks.collect::<io::Result<Vec<_>>>()?;
    objects.put_file(mode, text.len() as u64, &chunks)
}
