//! Packs a host folder. A workload may be changing it, so no link in it is ever followed.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use belljar_protocol::{ByteSize, Error, Result, sandbox::SandboxSpec, tracker::CACHE_TAG, wire};
use bytes::Bytes;
use rustix::fs::{CWD, Dir, Mode, OFlags, ResolveFlags, openat2, readlinkat};
use tokio::sync::mpsc::Sender;

use super::Archive;
use crate::{Manager, blocking, guard::policies};

const CHUNK: usize = 256 << 10;

impl Manager {
    /// The folder `spec.upload`, without what the policy hides. It is read as the bytes are taken.
    pub(crate) async fn pack(&self, spec: &SandboxSpec) -> Result<Option<Archive>> {
        let Some(folder) = spec.upload.clone() else { return Ok(None) };
        let policy = policies::chosen(spec.policy.as_ref(), self.settings());
        let hidden = policies::load(self.home(), &policy)?.hidden().to_vec();
        let limit = self.settings().checkpoints.max_size;
        let project = blocking(move || Project::survey(&folder, &hidden, limit)).await?;
        let (sender, bytes) = wire::channel();
        let source = blocking(move || match project.write(Pipe(sender.clone())) {
            // The taker knows why it has left.
            Err(_) if sender.is_closed() => Ok(()),
            Err(error) => {
                sender.blocking_send(Err(io::Error::other(error.to_string()))).ok();
                Err(error)
            }
            Ok(()) => Ok(()),
        });
        Ok(Some(Archive { bytes, source: Box::pin(source) }))
    }
}

struct Project {
    root: File,
    /// Relative, each folder before what is in it.
    paths: Vec<PathBuf>,
}

impl Project {
    fn survey(folder: &Path, hidden: &[String], limit: ByteSize) -> Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        let root = root.map_err(|error| at(folder, &error.into()))?.into();
        let mut project = Self { root, paths: Vec::new() };

        let patterns: Vec<_> = hidden.iter().map(|it| tidy(it)).collect();
        // As in a sandbox, a hidden name that is a link hides what it leads to.
        let behind = |path: &Path| {
            Some(folder.join(path).canonicalize().ok()?.strip_prefix(folder).ok()?.to_owned())
                .filter(|real| !real.as_os_str().is_empty())
        };
        let mut covered: Vec<_> = patterns.iter().filter_map(|it| behind(it.as_ref())).collect();
        let (mut pending, mut size) = (vec![PathBuf::new()], 0);
        while let Some(parent) = pending.pop() {
            for path in project.children(&parent).map_err(|error| at(&parent, &error))? {
                if patterns.iter().any(|pattern| matches(pattern, &path)) {
                    covered.extend(behind(&path));
                    continue;
                }
                let found = project.open(&path, OFlags::PATH).and_then(|it| it.metadata());
                let found = found.map_err(|error| at(&path, &error))?;
                if found.is_dir() && project.open(&path.join(CACHE_TAG), OFlags::PATH).is_ok() {
                    continue;
                } else if found.is_dir() {
                    pending.push(path.clone());
                } else if found.is_file() {
                    size += found.len();
                } else if !found.is_symlink() {
                    continue;
                }
                if size > limit.0 {
                    let cause = format!("it has more than {limit} (checkpoints.max_size)");
                    return Err(Error::invalid("upload", cause));
                }
                project.paths.push(path);
            }
        }
        project.paths.retain(|path| !covered.iter().any(|hidden| path.starts_with(hidden)));
        Ok(project)
    }

    /// With `OFlags::PATH`, a link is itself opened.
    fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(openat2(&self.root, Path::new(".").join(path), flags, Mode::empty(), resolve)?.into())
    }

    fn children(&self, parent: &Path) -> io::Result<Vec<PathBuf>> {
        let mut children = Vec::new();
        for entry in Dir::new(self.open(parent, OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            children.extend((name != "." && name != "..").then(|| parent.join(name)));
        }
        Ok(children)
    }

    fn write(&self, out: Pipe) -> Result<()> {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK, out));
        for path in &self.paths {
            if let Err(error) = self.append(&mut archive, path) {
                // Dropping it would add the mark of a whole archive.
                archive.get_mut().get_mut().spoil();
                return Err(at(path, &error));
            }
        }
        archive.into_inner().and_then(|mut out| out.flush()).map_err(Error::failed)
    }

    fn append(&self, archive: &mut tar::Builder<impl Write>, path: &Path) -> io::Result<()> {
        let handle = self.open(path, OFlags::PATH)?;
        // It may have become a pipe, whose opening would wait.
        let readable = || self.open(path, OFlags::NONBLOCK | OFlags::NOCTTY);
        let file = if handle.metadata()?.is_file() { readable()? } else { handle };
        let (found, mut header) = (file.metadata()?, tar::Header::new_gnu());
        header.set_metadata(&found);
        if found.is_symlink() {
            let target = readlinkat(&file, "", Vec::new())?;
            archive.append_link(&mut header, path, OsStr::from_bytes(target.to_bytes()))
        } else if found.is_dir() {
            archive.append_data(&mut header, path, io::empty())
        } else {
            let mut content = file.take(found.len());
            archive.append_data(&mut header, path, &mut content)?;
            let is_whole = found.is_file() && content.limit() == 0;
            is_whole.then_some(()).ok_or_else(|| io::Error::other("it changed while it was read"))
        }
    }
}

fn tidy(pattern: &str) -> &str {
    pattern.trim_start_matches("./").trim_end_matches('/')
}

/// The slashes keep a pattern's `!` from negating it.
fn matches(pattern: &str, path: &Path) -> bool {
    fast_glob::glob_match(format!("/{pattern}"), Path::new("/").join(path).as_os_str().as_bytes())
}

fn at(path: &Path, error: &io::Error) -> Error {
    Error::invalid("upload", format_args!("{}: {error}", path.display()))
}

struct Pipe(Sender<io::Result<Bytes>>);

impl Pipe {
    /// Nothing more gets through.
    fn spoil(&mut self) {
        self.0 = wire::channel().0;
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn patterns_match_as_the_policy_means_them() {
    for (pattern, path, expected) in [
        ("./.env", ".env", true),
        (".env", "app/.env", false),
        ("**/.env", ".env", true),
        ("**/.env", "a/.b/.env", true),
        ("secrets/", "secrets", true),
        ("secrets/*", "secrets/.key", true),
        ("*.{pem,key}", "a.key", true),
        ("*.key", "a/b.key", false),
        ("!a", "b", false),
    ] {
        assert_eq!(matches(tidy(pattern), path.as_ref()), expected, "{pattern} {path}");
    }
}
