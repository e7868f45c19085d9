//! `openat2`, also on gVisor, which lacks it.

use std::{
    ffi::OsStr,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{self, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, openat},
    io::Errno,
};

const MAX_LINKS: usize = 40;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// `resolve` may have `BENEATH`, `NO_SYMLINKS` and `NO_XDEV`. No process's link in `/proc` is followed.
pub fn resolving(
    folder: impl AsFd,
    path: &Path,
    flags: OFlags,
    mode: Mode,
    resolve: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    match fs::openat2(&folder, path, flags, mode, resolve | ResolveFlags::NO_MAGICLINKS) {
        Err(Errno::NOSYS) => walk(folder.as_fd(), path, flags, mode, resolve),
        opened => opened,
    }
}

/// Opens a name at a time, and never lets the kernel follow a link, so no race can make it.
fn walk(
    start: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    mode: Mode,
    resolve: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    let is_beneath = resolve.contains(ResolveFlags::BENEATH);
    let keeps_link =
        flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL);
    let (mut here, mut links) = (openat(start, ".", FOLDER, Mode::empty())?, 0);
    let mut pending = names(path.as_os_str().as_bytes());
    while let Some(name) = pending.pop() {
        let (name, is_last) = (OsStr::from_bytes(&name), pending.is_empty());
        if is_beneath && (name == "/" || name == "..") {
            return Err(Errno::XDEV);
        }
        let target = fs::readlinkat(&here, name, Vec::new()).ok();
        if let Some(target) = target.filter(|_| !(is_last && keeps_link)) {
            links += 1;
            let is_magic = fs::fstatfs(&here)?.f_type == PROC_SUPER_MAGIC
                && !target.as_bytes().starts_with(b"self/")
                && name != "self";
            if is_magic || links > MAX_LINKS || resolve.contains(ResolveFlags::NO_SYMLINKS) {
                return Err(Errno::LOOP);
            }
            pending.extend(names(target.as_bytes()));
            continue;
        }
        let flags = if is_last { flags } else { FOLDER };
        let next = openat(&here, name, flags | OFlags::NOFOLLOW, mode)?;
        if resolve.contains(ResolveFlags::NO_XDEV) {
            let found = fs::fstat(&next)?;
            // In an overlay, a file has the device of its layer.
            if found.st_mode & libc::S_IFMT == libc::S_IFDIR
                && found.st_dev != fs::fstat(&here)?.st_dev
            {
                return Err(Errno::XDEV);
            }
        }
        if is_last {
            return Ok(next);
        }
        here = next;
    }
    Err(Errno::NOENT)
}

/// The last first. The root is `/`, and a slash at the end asks for a folder.
fn names(path: &[u8]) -> Vec<Vec<u8>> {
    let between = path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let [first, last] = [(path.starts_with(b"/"), b"/"), (path.ends_with(b"/"), b".")]
        .map(|(is_there, name)| is_there.then_some(&name[..]));
    last.into_iter().chain(between).chain(first).map(Vec::from).collect()
}

#[test]
fn the_walk_agrees_with_the_kernel() {
    let top = std::env::temp_dir().join(format!("belljar-walk-{}", std::process::id()));
    std::fs::create_dir_all(top.join("d")).unwrap();
    std::fs::write(top.join("d/f"), "").unwrap();
    for (link, target) in
        [("l", "d"), ("lf", "l/f"), ("loop", "loop"), ("root", "/"), ("gone", "x")]
    {
        std::os::unix::fs::symlink(target, top.join(link)).unwrap();
    }
    let folder = fs::open(&top, FOLDER, Mode::empty()).unwrap();
    let paths = ". d d/ ./d//f d/f/ l l/ l/f lf loop root root/proc gone x/y .. / /proc/self/cwd";
    let inode = |opened: Result<OwnedFd, Errno>| opened.map(|it| fs::fstat(it).unwrap().st_ino);
    let strict = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    for path in paths.split(' ').chain([""]).map(Path::new) {
        for flags in
            [OFlags::RDONLY, OFlags::PATH, OFlags::PATH | OFlags::NOFOLLOW, OFlags::NOFOLLOW]
        {
            for resolve in [ResolveFlags::empty(), strict] {
                let real = inode(resolving(&folder, path, flags, Mode::empty(), resolve));
                let walked = inode(walk(folder.as_fd(), path, flags, Mode::empty(), resolve));
                assert_eq!(walked, real, "{path:?} {flags:?} {resolve:?}");
            }
        }
    }
    std::fs::remove_dir_all(top).unwrap();
}
