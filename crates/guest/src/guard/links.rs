//! Where the paths of a file call really lead, so that the owner judges that too.

use std::{
    fs,
    path::{Path, PathBuf},
};

use belljar_linux::capabilities::{self, Power};
use belljar_protocol::{Error, MAX_LINKS, Reply, Result, guard::ResolveLinks};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use tokio::task::spawn_blocking;

pub async fn resolve(ResolveLinks { paths }: ResolveLinks) -> Result<Reply<Vec<String>>> {
    let at_once = paths.iter().all(|(path, _)| is_cached_without_links(path.as_ref()));
    let each = move || {
        let real = paths.iter().map(|(path, to_end)| real_path(path.as_ref(), *to_end));
        real.map(|path| path.to_string_lossy().into_owned()).collect()
    };
    if at_once {
        return Ok(Reply::ok(each()));
    }
    // The call itself may come with `sudo`.
    let real = spawn_blocking(|| capabilities::with(Power::OverrideFileModes, each)).await;
    Ok(Reply::ok(real.map_err(Error::failed)?.map_err(Error::failed)?))
}

/// Then following it cannot wait for a disk, and needs no other thread.
fn is_cached_without_links(path: &Path) -> bool {
    let (flags, resolve) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS);
    openat2(CWD, path, flags, Mode::empty(), resolve).is_ok()
}

/// No part need exist, as a write makes missing folders and the target of a dangling link.
fn real_path(path: &Path, to_end: bool) -> PathBuf {
    let parts = |path: &Path| path.iter().rev().map(ToOwned::to_owned).collect::<Vec<_>>();
    let (mut real, mut rest, mut links) = (PathBuf::from("/"), parts(path), 0..MAX_LINKS);
    while let Some(part) = rest.pop() {
        if part == ".." {
            real.pop();
            continue;
        }
        real.push(part);
        // The links in /proc would describe the guest, and no file call follows them.
        if (to_end || !rest.is_empty())
            && !real.starts_with("/proc")
            && let Ok(target) = fs::read_link(&real)
            && links.next().is_some()
        {
            real.pop();
            rest.extend(parts(&target));
        }
    }
    real.components().collect()
}
