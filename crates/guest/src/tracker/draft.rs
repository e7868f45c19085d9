//! What the tracker does for drafts.
//!
//! A draft's workspace is an overlay. A folder that its upper layer lacks is still as the base has
//! it, so it needs no look and no listing in the index. When it first appears there, its listing as
//! of the last commit is that of the lower layer.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::OnceLock,
};

use belljar_linux::{
    capabilities::{self, Power},
    jail::Layers,
};
use belljar_protocol::{
    draft::GetTimes,
    tracker::{join, split},
};
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, openat2};

use super::{
    index::{Index, Listing, Stamp},
    place::{Place, look, unless_gone},
};

/// They are opened while the sandbox is made, and no path leads to them afterwards.
pub static LAYERS: OnceLock<Layers> = OnceLock::new();

/// Gives a listing to each known folder that the draft has touched.
pub fn unfold(place: &Place, index: &mut Index) -> io::Result<()> {
    let Some(Layers { upper, lower }) = LAYERS.get() else { return Ok(()) };
    if index.get(b"").is_none() {
        let listing = untouched(place, lower, b"")?;
        index.set(b"", look(lower, b"")?.as_ref().map(Stamp::of));
        index.fill(b"", listing);
    }
    let mut pending = vec![Vec::new()];
    while let Some(path) = pending.pop() {
        if index.listing(&path).is_none() && folder(upper, &path)?.is_some() {
            index.fill(&path, untouched(place, lower, &path)?);
        }
        let entries = index.listing(&path).into_iter().flatten();
        let folders = entries.filter(|(_, stamp)| stamp.kind().is_dir());
        pending.extend(folders.map(|(name, _)| join(&path, name)));
    }
    Ok(())
}

/// What a mount covers is left out, as it would otherwise seem deleted.
fn untouched(place: &Place, lower: &OwnedFd, path: &[u8]) -> io::Result<Listing> {
    let mut listing = Listing::default();
    let Some(base) = folder(lower, path)? else { return Ok(listing) };
    let present = unless_gone(place.folder(path))?;
    for entry in Dir::read_from(&base)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if matches!(name, b"." | b"..") {
            continue;
        }
        let now = present.as_ref().map(|folder| look(folder, name)).transpose()?.flatten();
        let is_left_out = now.is_some_and(|now| {
            !place.covers([path, name], &now) && !Stamp::of(&now).kind().is_socket()
        });
        if let Some(mut stamp) = look(&base, name)?.filter(|_| !is_left_out).as_ref().map(Stamp::of)
        {
            // The overlay has a device of its own.
            if let Some(now) = now.filter(|now| now.stx_ino == stamp.inode) {
                stamp.linked_on = Stamp::of(&now).linked_on;
            }
            listing.insert(name.to_vec().into(), stamp);
        }
    }
    Ok(listing)
}

pub fn folder(layer: impl AsFd, path: &[u8]) -> io::Result<Option<OwnedFd>> {
    let path = if path.is_empty() { b"." } else { path };
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(unless_gone(openat2(layer, path, flags, Mode::empty(), resolve))?)
}

/// For a base that is made from this workspace. Blocks.
pub fn times(GetTimes { paths }: &GetTimes) -> io::Result<Vec<Option<i64>>> {
    let place = Place::open(&[])?;
    let time = |path: &String| {
        let (parent, name) = split(path.as_bytes());
        Some(Stamp::of(&look(place.folder(parent).ok()?, name).ok()??).mtime)
    };
    capabilities::with(Power::OverrideFileModes, || paths.iter().map(time).collect())
}
