//! The lower layers of drafts: one for each state of a project, written once from its checkpoint.
//!
//! A base is written from the store into a folder that no sandbox has yet, so no workload controls
//! a path here. Whoever writes, joins or removes one holds its folder's lock.

use std::{
    collections::HashSet,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use belljar_protocol::{
    ByteSize, Error, Result,
    tracker::{CHUNK, display},
};
use belljar_store::{
    SandboxRecord,
    content::{Change, Node, Objects, Tree},
};
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid, chmodat, chownat,
    linkat, mkdirat, mknodat, openat, statat, symlinkat, syncfs, utimensat,
};
use tokio::runtime::Handle;

use super::{BASE, CACHES, LAYER, keeper::Keeper, progress::Writing};
use crate::{Manager, checkpoints::draft, disk, project, runtime::native::host_id, step};

pub const FILES: &str = "files";
/// Holds the tree, and is written last.
const READY: &str = "tree";
const HASH_DIGITS: usize = 32;
const SECOND: i64 = 1_000_000_000;

impl Manager {
    /// Makes a new sandbox a draft of its project as that is now. Blocks.
    pub(super) fn give_base(&self, record: &SandboxRecord) -> Result<()> {
        let project = record.spec.workspace.as_deref().expect("a draft has a project");
        let keeper = self.keeper_for(&record.spec)?;
        let (progress, present) =
            (&self.0.draft_progress, keeper.checkpoints.present(&keeper.visit));
        let (tree, caches) =
            Handle::current().block_on(progress.follow(&keeper.checkpoints, present))?;
        let family = project::digest(project);
        let hash = blake3::hash(&serde_json::to_vec(&tree).map_err(Error::failed)?).to_hex();
        let name = format!("{family}-{}", &hash[..HASH_DIGITS]);
        let base = self.home().bases().join(&name);

        let _lock = step(lock(&base), "lock the draft's base")?;
        if tree_of(&base).is_none() {
            let written = self.write_base(&keeper, &base, tree, &family);
            written.inspect_err(|_| drop(disk::remove(&base)))?;
            for (older, _lock) in self.unused_bases(&family) {
                remove(&older).ok();
            }
        }
        let folder = self.folder(&record.id);
        let join = || {
            symlink(Path::new("../../bases").join(name), folder.join(BASE))?;
            fs::write(folder.join(CACHES), serde_json::to_vec(&caches)?)?;
            // An overlay's top folder has the mode of its upper layer's.
            let (layer, upper) = (folder.join("layers").join(LAYER), "upper");
            fs::create_dir_all(layer.join(upper))?;
            fs::set_permissions(layer.join(upper), Permissions::from_mode(tree.mode.into()))?;
            for made in [layer.join(upper), layer] {
                lchown(made, host_id(), host_id())?;
            }
            draft::begin(
                &self.history_folder(record),
                &Path::new("..").join(BASE),
                tree,
                &record.id,
            )
        };
        step(join(), "make the draft")
    }

    /// Those whose names start with `family` and that no sandbox has, each with its lock.
    pub(crate) fn unused_bases(&self, family: &str) -> Vec<(PathBuf, File)> {
        let locked = self.bases_of(family).filter_map(|base| {
            let lock = disk::try_lock(&base).ok()??;
            Some((base, lock))
        });
        let mut locked: Vec<_> = locked.collect();
        let links = disk::children(&self.home().sandboxes()).filter_map(|folder| {
            Some(fs::read_link(folder.join(BASE)).ok()?.file_name()?.to_owned())
        });
        let used: HashSet<_> = links.collect();
        locked.retain(|(base, _)| base.file_name().is_some_and(|name| !used.contains(name)));
        locked
    }

    /// The state may share a folder with the user's own `bases`.
    fn bases_of(&self, family: &str) -> impl Iterator<Item = PathBuf> {
        disk::children(&self.home().bases()).filter(move |base| {
            let name = base.file_name().unwrap_or_default().to_string_lossy();
            let is_hex = |part: &str| part.bytes().all(|digit| digit.is_ascii_hexdigit());
            name.starts_with(family)
                && name.split('-').map(str::len).eq([12, HASH_DIGITS])
                && name.split('-').all(is_hex)
        })
    }

    fn write_base(&self, keeper: &Keeper, base: &Path, tree: Tree, family: &str) -> Result<()> {
        const WHAT: &str = "write the draft's base";
        let latest = self
            .bases_of(family)
            .filter_map(|base| Some((base.join(READY).metadata().ok()?.modified().ok()?, base)))
            .max();
        let open = || {
            // What an interrupted attempt left.
            disk::remove(&base.join(FILES))?;
            disk::children(base).try_for_each(fs::remove_file)?;
            let mut objects = Handle::current().block_on(keeper.checkpoints.snapshot(base))?;
            let entries = objects.diff(Tree { mode: tree.mode, ..Tree::empty() }, tree)?;
            let earlier = latest.and_then(|(_, base)| Earlier::open(&mut objects, &base, tree));
            fs::create_dir(base.join(FILES))?;
            Ok((Writer { root: File::open(base.join(FILES))?, objects, earlier }, entries))
        };
        let (mut writer, entries) = step(open(), WHAT)?;
        self.check_room(&writer, &entries)?;
        let writing = self.0.draft_progress.begin_writing(entries.iter().map(size).sum());
        let paths: Vec<_> = entries.iter().map(|entry| display(&entry.path)).collect();
        let times = Handle::current().block_on(keeper.checkpoints.times(&paths))?;
        let mut write = || {
            writer.write_all(&entries, &times, &writing)?;
            writer.finish(b".", Some(tree.mode), None)?;
            syncfs(&writer.root)?;
            fs::write(base.join(READY), serde_json::to_vec(&tree)?)?;
            File::open(base.join(READY))?.sync_all()
        };
        step(write(), WHAT)
    }

    fn check_room(&self, writer: &Writer, entries: &[Change]) -> Result<()> {
        let disk =
            step(rustix::fs::fstatvfs(&writer.root).map_err(Into::into), "measure the disk")?;
        let keep_free = self.settings().budget.keep_free_disk.0;
        let room = (disk.f_bavail * disk.f_frsize).saturating_sub(keep_free);
        let is_new = |path| writer.earlier.as_ref().is_none_or(|old| old.changed.contains(path));
        let needed = entries.iter().filter(|entry| is_new(&entry.path)).map(size);
        match needed.sum::<u64>() {
            needed if needed > room => Err(Error::unavailable(format_args!(
                "a draft of this project needs {}, and the disk has {} to spare",
                ByteSize(needed).rounded(),
                ByteSize(room).rounded()
            ))),
            _ => Ok(()),
        }
    }
}

fn size(entry: &Change) -> u64 {
    match &entry.after {
        // A larger one may be mostly holes.
        Some(Node::File(file)) => file.size.min(1024 * CHUNK),
        _ => 0,
    }
}

/// One that is half removed must not pass for whole.
pub fn remove(base: &Path) -> io::Result<()> {
    fs::remove_file(base.join(READY)).ok();
    disk::remove(base)
}

fn lock(base: &Path) -> io::Result<File> {
    loop {
        let lock = disk::open_folder(base)?;
        lock.lock()?;
        // It may have been collected while we waited.
        if lock.metadata()?.nlink() > 0 {
            return Ok(lock);
        }
    }
}

fn tree_of(base: &Path) -> Option<Tree> {
    serde_json::from_slice(&fs::read(base.join(READY)).ok()?).ok()
}

/// An earlier base of the project, whose unchanged files the new one shares.
struct Earlier {
    root: File,
    changed: HashSet<Vec<u8>>,
}

impl Earlier {
    fn open(objects: &mut Objects, base: &Path, tree: Tree) -> Option<Self> {
        let changes = objects.diff(tree_of(base)?, tree).ok()?;
        let changed = changes.into_iter().map(|change| change.path).collect();
        Some(Self { root: File::open(base.join(FILES)).ok()?, changed })
    }

    fn lend(&self, path: &[u8], time: Option<i64>, to: &File) -> bool {
        let has_time = |old: rustix::fs::Stat| {
            let nanoseconds = old.st_mtime_nsec.try_into().unwrap_or(0_i64);
            Some(old.st_mtime.wrapping_mul(SECOND).wrapping_add(nanoseconds)) == time
        };
        !self.changed.contains(path)
            && statat(&self.root, path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(has_time)
            && linkat(&self.root, path, to, path, AtFlags::empty()).is_ok()
    }
}

struct Writer {
    root: File,
    objects: Objects,
    earlier: Option<Earlier>,
}

impl Writer {
    fn write_all(
        &mut self,
        entries: &[Change],
        times: &[Option<i64>],
        writing: &Writing<'_>,
    ) -> io::Result<()> {
        let mut folders = Vec::new();
        for (entry @ Change { path, after, .. }, time) in entries.iter().zip(times) {
            match after {
                Some(Node::Folder(tree)) => {
                    mkdirat(&self.root, &path[..], Mode::RWXU)?;
                    folders.push((path, tree.mode, *time));
                }
                Some(node) => self.write(path, node, *time)?,
                None => {}
            }
            writing.advance(size(entry));
        }
        let mut inner_first = folders.into_iter().rev();
        inner_first.try_for_each(|(path, mode, time)| self.finish(path, Some(mode), time))
    }

    /// A file's other names become copies: an overlay would part them at the first write anyway.
    fn write(&mut self, path: &[u8], node: &Node, time: Option<i64>) -> io::Result<()> {
        let mode = match node {
            Node::File(_)
                if self.earlier.as_ref().is_some_and(|old| old.lend(path, time, &self.root)) =>
            {
                return Ok(());
            }
            Node::File(file) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let (copy, mut end) = (File::from(openat(&self.root, path, flags, Mode::WUSR)?), 0);
                for (number, chunk) in self.objects.chunks(file)? {
                    let bytes = self.objects.get(chunk)?;
                    copy.write_all_at(&bytes, number * CHUNK)?;
                    end = number * CHUNK + bytes.len() as u64;
                }
                if end != file.size {
                    copy.set_len(file.size)?;
                }
                Some(file.mode)
            }
            Node::Symlink(target) => symlinkat(&target[..], &self.root, path).map(|()| None)?,
            Node::Fifo { mode } => {
                mknodat(&self.root, path, FileType::Fifo, Mode::empty(), 0).map(|()| Some(*mode))?
            }
            Node::Folder(_) => return Ok(()),
        };
        self.finish(path, mode, time)
    }

    fn finish(&self, path: &[u8], mode: Option<u16>, time: Option<i64>) -> io::Result<()> {
        if let Some(id) = host_id() {
            let (user, group) = (Some(Uid::from_raw(id)), Some(Gid::from_raw(id)));
            chownat(&self.root, path, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let Some(time) = time {
            let times = Timestamps {
                last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                last_modification: Timespec {
                    tv_sec: time.div_euclid(SECOND),
                    tv_nsec: time.rem_euclid(SECOND),
                },
            };
            utimensat(&self.root, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let Some(mode) = mode {
            chmodat(&self.root, path, Mode::from_raw_mode(mode.into()), AtFlags::empty())?;
        }
        Ok(())
    }
}
