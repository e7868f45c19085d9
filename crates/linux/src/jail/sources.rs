//! Opens what a sandbox takes from the host as detached mounts. After this, no host path is used.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat2},
    mount::{MountAttrFlags, OpenTreeFlags, open_tree},
};

use super::{Jail, Kind, namespaces};
use crate::{Result, Step, sys::checked};

const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

pub struct Sources {
    /// One for each of the jail's mounts, where it has a source.
    pub trees: Vec<Option<OwnedFd>>,
    pub layer_stores: Vec<OwnedFd>,
    /// Whether some file that the workload writes belongs to the host's root.
    pub writes_as_root: bool,
}

impl Sources {
    pub fn open(jail: &Jail) -> Result<Self> {
        let mut mapper = OwnerMapper { host_id: jail.host_id, mappings: HashMap::new() };
        let mut writes_as_root = false;
        let mut trees = Vec::new();
        for mount in &jail.mounts {
            trees.push(match &mount.kind {
                Kind::Bind { source, writable, as_owner } => {
                    let tree = detach(source, if *writable { INERT } else { READ_ONLY })?;
                    if *as_owner {
                        match mapper.apply(&tree) {
                            Ok(owner) => writes_as_root |= *writable && owner == Some(0),
                            // Without the mapping the workload merely has fewer rights.
                            Err(_) if !writable => {}
                            Err(error) => {
                                return Err(error)
                                    .step(|| format!("map the owner of {}", source.display()));
                            }
                        }
                    }
                    Some(tree)
                }
                Kind::Layered { lower: Some(lower), as_owner, .. } => {
                    let tree = detach(lower, READ_ONLY)?;
                    if *as_owner {
                        // As for a read-only bind.
                        mapper.apply(&tree).ok();
                    }
                    Some(tree)
                }
                Kind::Draft { lower, .. } => Some(detach(lower, READ_ONLY)?),
                // Read-only keeps the node's mode and times; the device itself can be written.
                Kind::Device(node) => {
                    Some(detach(node, READ_ONLY - MountAttrFlags::MOUNT_ATTR_NODEV)?)
                }
                Kind::Processes if jail.shares_processes => Some(detach("/proc".as_ref(), INERT)?),
                _ => None,
            });
        }
        let layer_stores = jail.layer_stores.iter().map(|store| detach(store, INERT));
        Ok(Self { trees, layer_stores: layer_stores.collect::<Result<_>>()?, writes_as_root })
    }
}

/// The owner resolved and checked `path`. A link in it now was put there since, perhaps by a workload.
fn detach(path: &Path, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let open = || -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let tree = open_tree(file, "", CLONE_TREE | OpenTreeFlags::AT_EMPTY_PATH)?;
        set_attributes(&tree, attributes, None)?;
        Ok(tree)
    };
    open().step(|| format!("mount {}", path.display()))
}

pub const CLONE_TREE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

struct OwnerMapper {
    host_id: Option<u32>,
    mappings: HashMap<(u32, u32), OwnedFd>,
}

impl OwnerMapper {
    /// Returns the owner, if there was anything to map.
    fn apply(&mut self, tree: &OwnedFd) -> io::Result<Option<u32>> {
        let Some(host_id) = self.host_id else { return Ok(None) };
        let status = fstat(tree)?;
        let owner = (status.st_uid, status.st_gid);
        if owner == (host_id, host_id) {
            return Ok(None);
        }
        let mapping = match self.mappings.entry(owner) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(namespaces::id_mapping(owner, host_id).map_err(io::Error::other)?)
            }
        };
        set_attributes(tree, MountAttrFlags::MOUNT_ATTR_IDMAP, Some(mapping))?;
        Ok(Some(owner.0))
    }
}

/// Also makes the tree private, so that mounts pass neither in nor out.
pub fn set_attributes(
    tree: &OwnedFd,
    set: MountAttrFlags,
    mapping: Option<&OwnedFd>,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: mapping.map_or(0, |mapping| mapping.as_raw_fd().cast_unsigned().into()),
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel reads an empty string and a `mount_attr` of the size that is passed.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}
