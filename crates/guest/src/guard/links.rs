//! Where the paths of a file call really lead, so that the owner judges that too.

use std::{
    fs,
    path::{Path, PathBuf},
};

use belljar_linux::capabilities::{self, Power};
use belljar_protocol::{Error, Reply, Result, guard::ResolveLinks};
use tokio::task::spawn_blocking;

use crate::files::place::MAX_LINKS;

pub async fn resolve(ResolveLinks { paths }: ResolveLinks) -> Result<Reply<Vec<String>>> {
    let each = move || {
        let real = paths.iter().map(|(path, to_end)| real_path(path.as_ref(), *to_end));
        real.map(|path| path.to_string_lossy().into_owned()).collect()
    };
    // The call itself may come with `sudo`.
    let real = spawn_blocking(|| capabilities::with(Power::OverrideFileModes, each)).await;
    Ok(Reply::ok(real.map_err(Error::failed)?.map_err(Error::failed)?))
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
