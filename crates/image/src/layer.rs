//! Applies an image's layers, one after the other, to one tree.

use std::{
    cell::Cell,
    collections::HashSet,
    ffi::OsStr,
    hash::{BuildHasher, RandomState},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use tar::{Entry, EntryType};

use crate::{Digest, digest::Digesting, malformed, tree::Tree};

/// Of all layers together, both as downloaded and as unpacked.
pub const MAX_BYTES: u64 = 64 << 30;
pub const MAX_FILES: u64 = 2_000_000;
/// What may lie between two files' contents. The library reads long names into memory.
const MAX_HEADERS: u64 = 1 << 20;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

pub fn too_large() -> io::Error {
    malformed(format_args!("it has over {} GiB or {MAX_FILES} files", MAX_BYTES >> 30))
}

/// Media types are often wrong, so as in Docker the first bytes decide.
pub fn decompressed<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut source = BufReader::with_capacity(128 << 10, source);
    Ok(match source.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(source)?)
        }
        _ => Box::new(source),
    })
}

pub struct Unpacker {
    tree: Tree,
    pub bytes: u64,
    files: u64,
    /// Hashes of the paths that the present layer has made. Its whiteouts spare them.
    fresh: HashSet<u64>,
    hasher: RandomState,
}

impl Unpacker {
    pub fn new(tree: Tree) -> Self {
        Self { tree, bytes: 0, files: 0, fresh: HashSet::new(), hasher: RandomState::new() }
    }

    /// `digest` is that of the uncompressed layer. After an error the tree must be thrown away.
    pub fn apply(&mut self, layer: impl Read, digest: &Digest) -> io::Result<()> {
        self.fresh.clear();
        let allowance = Cell::new(MAX_HEADERS);
        let mut source = Digesting::new(decompressed(layer)?);
        let refusal = "a layer has over 1 MiB between two files";
        let mut archive = tar::Archive::new(Rationed(&mut source, &allowance, refusal));
        for entry in archive.entries()? {
            let mut entry = entry?;
            self.files += 1;
            let headers = MAX_HEADERS - allowance.replace(entry.size());
            self.bytes = self.bytes.saturating_add(entry.size()).saturating_add(headers);
            // Through links, a layer can have more paths than files.
            let files = (self.files + self.tree.folders).max(self.fresh.len() as u64);
            if self.bytes > MAX_BYTES || files > MAX_FILES {
                return Err(too_large());
            }
            let path = entry.path()?.into_owned();
            self.entry(&path, &mut entry).map_err(|error| {
                io::Error::new(error.kind(), format!("{:.200?}: {error}", path.to_string_lossy()))
            })?;
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(MAX_HEADERS);
        }
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        digest.expect(&source.finish())
    }

    fn entry(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let (path, kind) = (plain(path)?, entry.header().entry_type());
        let Some(name) = path.file_name().filter(|_| kind != EntryType::XGlobalHeader) else {
            return Ok(());
        };
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return self.white_out(&path, hidden);
        }
        self.fresh.extend(path.ancestors().map(|above| self.hasher.hash_one(above)));
        let (place, mode) = (self.tree.prepare(&path)?, entry.header().mode()?);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => place.make_folder(mode),
            EntryType::Symlink => place.make_link(&target),
            EntryType::Link => place.make_hard_link(&self.tree.find(&plain(&target)?)?),
            // A device on the host would be a way out, and the sandbox has its own.
            EntryType::Char | EntryType::Block | EntryType::Fifo => place.remove(),
            _ if entry.path_bytes().ends_with(b"/") => place.make_folder(mode),
            _ => {
                let mut file = io::BufWriter::with_capacity(128 << 10, place.make_file(mode)?);
                io::copy(entry, &mut file)?;
                // Python's compiled files hold their sources' times.
                let age = Duration::from_secs(entry.header().mtime().unwrap_or_default());
                file.into_inner()?.set_modified(UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH))
            }
        }
    }

    fn white_out(&mut self, marker: &Path, hidden: &[u8]) -> io::Result<()> {
        let names = match hidden {
            b"" | b"." | b".." => return Err(malformed("this whiteout names no file")),
            OPAQUE => {
                self.fresh.extend(marker.ancestors().map(|above| self.hasher.hash_one(above)));
                self.tree.prepare(marker)?.neighbours()?
            }
            name => vec![OsStr::from_bytes(name).into()],
        };
        names.iter().try_for_each(|name| self.prune(&marker.with_file_name(name)))
    }

    /// Removes what earlier layers put at or below `path`.
    fn prune(&self, path: &Path) -> io::Result<()> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let place = match self.tree.find(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(()),
            place => place?,
        };
        match self.fresh.contains(&self.hasher.hash_one(path)) {
            true => place.children()?.iter().try_for_each(|name| self.prune(&path.join(name))),
            false => place.remove(),
        }
    }
}

/// `path` from the root, with names only.
fn plain(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() >= 4096 {
        return Err(malformed("the path is too long"));
    }
    let name = |part| match part {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(malformed("a path in a layer may not contain \"..\""))),
        _ => None,
    };
    path.components().filter_map(name).collect()
}

/// Fails with the text once more is read than the cell allows.
pub struct Rationed<'a, R>(pub R, pub &'a Cell<u64>, pub &'static str);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(left.ok_or_else(|| malformed(self.2))?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
