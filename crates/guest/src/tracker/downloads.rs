//! Tells what a browser has downloaded from what else has changed.

use std::collections::HashSet;

use super::scan::Found;

const FOLDER: &[u8] = b"Downloads";

/// The paths among `found` that are new in the downloads' folder, and were not moved there.
pub fn among(found: &[Found]) -> HashSet<Vec<u8>> {
    // Each has such a name until it is whole.
    let is_partial =
        |found: &Found| found.path.strip_prefix(FOLDER).is_some_and(|it| it.starts_with(b"/.tmp"));
    let others = found.iter().filter(|found| !is_partial(found));
    let known: HashSet<_> = others.filter_map(|found| Some(found.old?.inode)).collect();
    let is_download = |found: &&Found| match (found.path.strip_prefix(FOLDER), found.old, found.new)
    {
        _ if is_partial(found) => true,
        (Some([] | [b'/', ..]), None, Some(new)) => {
            new.linked_on.is_none() && !known.contains(&new.inode)
        }
        _ => false,
    };
    found.iter().filter(is_download).map(|found| found.path.clone()).collect()
}
