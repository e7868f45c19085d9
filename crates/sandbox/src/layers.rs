//! Merges a store of overlay layers into the one that it was stacked on. A workload wrote both, so
//! all goes by descriptor and no link is followed.

use std::{
    ffi::CStr,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, Dir, FileType, Mode, OFlags, XattrFlags, chmod, fchmod, fgetxattr, fsetxattr,
        fstat, openat, renameat, statat,
    },
    io::Errno,
};

use crate::disk;

/// Marks a folder that hides those of its name in the layers below.
const OPAQUE: &str = "user.overlay.opaque";
/// Without it, the kernel may list a folder's whiteouts as files.
const ORIGIN: &str = "user.overlay.origin";
/// Deeper than this, the upper folder replaces the lower.
const MAX_DEPTH: usize = 256;

/// Leaves `lower` showing what the two showed together, and `upper` ready to be removed.
pub fn merge(upper: &Path, lower: &Path) -> io::Result<()> {
    let (from, to) = (File::open(upper)?, disk::open_folder(lower)?);
    Merger { bin: from.as_fd() }.entries(from.as_fd(), to.as_fd(), 0)
}

struct Merger<'a> {
    /// Takes what is replaced, as a rename cannot replace a folder that has files.
    bin: BorrowedFd<'a>,
}

impl Merger<'_> {
    fn entries(&self, from: BorrowedFd<'_>, to: BorrowedFd<'_>, depth: usize) -> io::Result<()> {
        for entry in Dir::read_from(from)?.collect::<Result<Vec<_>, _>>()? {
            let name = entry.file_name();
            // The kernel's own folder, beside each layer.
            let is_work = depth == 1 && name == c"work";
            if !(is_work || name == c"." || name == c"..") {
                self.entry(from, to, name, depth)?;
            }
        }
        Ok(())
    }

    fn entry(
        &self,
        from: BorrowedFd<'_>,
        to: BorrowedFd<'_>,
        name: &CStr,
        depth: usize,
    ) -> io::Result<()> {
        let (upper, lower) = (open_up(from, name)?, open_up(to, name)?);
        if let (Some((upper, mode)), Some((lower, _))) = (&upper, &lower)
            && depth < MAX_DEPTH
            && fgetxattr(upper, OPAQUE, &mut [0u8; 1]).is_err()
        {
            self.entries(upper.as_fd(), lower.as_fd(), depth + 1)?;
            return Ok(fchmod(lower, *mode)?);
        }
        match renameat(to, name, self.bin, belljar_protocol::random_id(8)) {
            Err(Errno::NOENT) => {}
            moved => moved?,
        }
        let found = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(found.st_mode) == FileType::CharacterDevice {
            fsetxattr(to, ORIGIN, &[], XattrFlags::CREATE).ok();
        }
        renameat(from, name, to, name)?;
        Ok(upper.map_or(Ok(()), |(folder, mode)| fchmod(folder, mode))?)
    }
}

/// Opens `name` if it is a folder, and lets its owner change it. Also returns the mode that it had.
fn open_up(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<(OwnedFd, Mode)>> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let place = match openat(parent, name, flags | OFlags::PATH, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
        place => place?,
    };
    let mode = Mode::from_raw_mode(fstat(&place)?.st_mode);
    chmod(format!("/proc/self/fd/{}", place.as_raw_fd()), mode | Mode::RWXU)?;
    Ok(Some((openat(place, c".", flags, Mode::empty())?, mode)))
}
