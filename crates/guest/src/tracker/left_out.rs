//! Notices when an excluded path or a cache folder is renamed. No checkpoint holds it under its old
//! name, so an undo has to rename it back.

use std::collections::HashMap;

use belljar_protocol::tracker::{join, split};
use rustix::fs::{Statx, StatxAttributes, StatxFlags};

use super::{
    lock,
    place::{Place, look},
};

/// The inode and its time of birth, as a new file soon gets a removed one's number.
type Identity = (u64, i64, u32);

#[derive(Default)]
pub struct LeftOut {
    paths: HashMap<Identity, Vec<u8>>,
    /// Old and new names that no commit has told of yet.
    pub renamed: Vec<[Vec<u8>; 2]>,
}

impl Place {
    /// Hears of each entry that a scan finds to be left out, or new.
    pub fn recognize(&self, [parent, name]: [&[u8]; 2], found: &Statx, is_left_out: bool) {
        let Some(own) = identity(found) else { return };
        let known = lock(&self.left_out).paths.remove(&own);
        if known.is_none() && !is_left_out {
            return;
        }
        let path = join(parent, name);
        let still_has = |old: &[u8]| {
            let found = self.folder(split(old).0).and_then(|folder| look(folder, split(old).1));
            found.ok().flatten().as_ref().and_then(identity) == Some(own)
        };
        let stays = known.as_ref().is_some_and(|old| *old == path || still_has(old));
        let mut left_out = lock(&self.left_out);
        if is_left_out && !stays {
            left_out.paths.insert(own, path.clone());
        }
        match known {
            Some(old) if stays => _ = left_out.paths.insert(own, old),
            Some(old) => left_out.renamed.push([old, path]),
            None => {}
        }
    }
}

fn identity(found: &Statx) -> Option<Identity> {
    let has_birth = found.stx_mask & StatxFlags::BTIME.bits() != 0;
    (has_birth && !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)).then_some((
        found.stx_ino,
        found.stx_btime.tv_sec,
        found.stx_btime.tv_nsec,
    ))
}
