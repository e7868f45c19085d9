//! A linked work tree's repository lies outside the workspace, where git cannot find it.

use std::{fs, path::Path};

use belljar_protocol::places;

/// What git exits with when it finds no repository.
pub const GIT_FAILURE: i32 = 128;
const MAX_POINTER: u64 = 4096;

/// How to make git work, if the workspace is such a work tree.
pub fn advice() -> Option<String> {
    let pointer = Path::new(places::workspace()).join(".git");
    pointer.symlink_metadata().ok().filter(|found| found.is_file() && found.len() < MAX_POINTER)?;
    let text = fs::read_to_string(pointer).ok()?;
    let own = Path::new(text.strip_prefix("gitdir: ")?.trim_end());
    let repository = own.parent().filter(|above| above.ends_with("worktrees"))?.parent()?;
    (own.is_absolute() && !own.exists()).then(|| {
        format!(
            "git cannot work here, as this work tree's repository is outside the sandbox; to share \
             it, add --mount {:?}",
            format!("{}:rw", repository.display())
        )
    })
}
