//! Assembles a sandbox's filesystem from its sources.
//!
//! Every mount is made detached first. They are attached only once the host's tree is gone, so a
//! link that the workload left in its lasting files cannot lead a mount or a write outside.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::symlink},
    path::Path,
    thread,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mknodat, openat2},
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags,
        MoveMountFlags, UnmountFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string,
        fsmount, fsopen, mount, mount_change, move_mount, open_tree, unmount,
    },
    process::{chdir, fchdir, pivot_root, umask},
};

use super::{
    Content, Entry, Jail, Kind, Mount,
    cover::cover,
    sources::{CLONE_TREE, READ_ONLY, Sources},
};
use crate::{Result, Step};

/// Any folder that always exists. It is covered, in our namespace, by a tmpfs to work in.
const STAGE: &str = "/dev";

/// The folders behind a [`Kind::Draft`].
pub struct Layers {
    pub upper: OwnedFd,
    pub lower: OwnedFd,
}

pub fn build(jail: &Jail, sources: Sources) -> Result<Option<Layers>> {
    let users_mask = umask(Mode::from_raw_mode(0o022));
    let stage = || -> io::Result<()> {
        mount("stage", STAGE, "tmpfs", MountFlags::NOSUID, None)?;
        chdir(STAGE)?;
        let mut stores = sources.layer_stores.into_iter().enumerate();
        stores.try_for_each(|(index, store)| attach(&store, Path::new(&format!("store{index}"))))
    };
    stage().step(|| "use mounts in a user namespace")?;

    let describe = |mount: &Mount| match mount.kind {
        Kind::Layered { .. } | Kind::Draft { .. } => {
            format!("make a copy-on-write view of {}", mount.target.display())
        }
        _ => format!("mount {} in the sandbox", mount.target.display()),
    };
    let make = |(index, (mount, source)): (usize, (&Mount, _))| {
        Ok((index, prepare(jail, mount, source).step(|| describe(mount))?))
    };
    // Overlays take most of a start, so every second one is made on another thread.
    let mut overlays = 0;
    let (theirs, ours): (Vec<_>, Vec<_>) =
        jail.mounts.iter().zip(sources.trees).enumerate().partition(|(_, (mount, _))| {
            let is_overlay = matches!(mount.kind, Kind::Layered { .. });
            overlays += usize::from(is_overlay);
            is_overlay && overlays % 2 == 0
        });
    let mut trees: BTreeMap<_, _> = BTreeMap::new();
    thread::scope(|scope| {
        let make_all = |mounts: Vec<_>| mounts.into_iter().map(make).collect::<Result<Vec<_>>>();
        let helper = thread::Builder::new()
            .spawn_scoped(scope, move || make_all(theirs))
            .step(|| "start a thread")?;
        trees.extend(make_all(ours)?);
        trees.extend(helper.join().expect("making a mount does not panic")?);
        Result::Ok(())
    })?;
    let layers = open_layers(jail).step(|| "open the draft's layers")?;
    let mut mounts = jail.mounts.iter().zip(trees.into_values());
    let root = mounts.next().and_then(|(_, tree)| tree).expect("the first mount is the root");
    switch_root(&root).step(|| "switch to the sandbox's root")?;

    // `/proc` comes last, as its links would lead into the trees that are still detached.
    let (last, first): (Vec<_>, _) =
        mounts.partition(|(mount, _)| matches!(mount.kind, Kind::Processes));
    for (mount, tree) in first {
        check_links(jail, &mount.target).step(|| describe(mount))?;
        place(mount, tree).step(|| describe(mount))?;
    }
    for seed in jail.seeds.iter().filter(|seed| check_links(jail, &seed.path).is_ok()) {
        // The workload may have put something else there, which is its right.
        create(Path::new("/"), seed).ok();
    }
    umask(users_mask);
    last.into_iter().try_for_each(|(mount, tree)| place(mount, tree).step(|| describe(mount)))?;
    Ok(layers)
}

/// An image's links may lead the way to `path` within the image, as `/lib` does. One at its end, or
/// into a mount, would choose what is covered, or have us write in the user's folders.
fn check_links(jail: &Jail, path: &Path) -> io::Result<()> {
    let (true, Kind::Layered { entries, .. }) = (jail.is_image, &jail.mounts[0].kind) else {
        return Ok(());
    };
    let path = Path::new("/").join(path);
    for link in path.ancestors() {
        let Ok(target) = fs::read_link(link) else { continue };
        let in_image = |flags| {
            let flags = OFlags::PATH | OFlags::CLOEXEC | flags;
            openat2(CWD, link, flags, Mode::empty(), ResolveFlags::NO_XDEV).map(drop)
        };
        let content = Content::Link(target);
        let is_ours = |it: &Entry| it.content == content && Path::new("/").join(&it.path) == link;
        if in_image(OFlags::NOFOLLOW).is_ok()
            && !entries.iter().any(is_ours)
            && (link == path || in_image(OFlags::empty()).is_err())
        {
            return Err(io::Error::other(format!("{} is a link in the image", link.display())));
        }
    }
    Ok(())
}

fn open_layers(jail: &Jail) -> io::Result<Option<Layers>> {
    let open = |path: String| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    for mount in &jail.mounts {
        if let Kind::Draft { layer, .. } = &mount.kind {
            let (upper, lower) = (format!("store0/{layer}/upper"), format!("host-{layer}"));
            return Ok(Some(Layers { upper: open(upper)?, lower: open(lower)? }));
        }
    }
    Ok(None)
}

/// The detached mount, for each kind that can have one this early.
fn prepare(jail: &Jail, mount: &Mount, source: Option<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    let sealed = inert | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Ok(match &mount.kind {
        Kind::Bind { .. } | Kind::Device(_) | Kind::Alias(_) | Kind::Cover => source,
        Kind::Layered { entries, layer, .. } => {
            let mut options =
                overlay_options(layer, Some(entries), source, jail.layer_stores.len())?;
            // Any other overlay syncs the host's whole filesystem when it is unmounted.
            options.push("volatile".into());
            Some(new_filesystem("overlay", &options, inert)?)
        }
        Kind::Draft { layer, writable, .. } => {
            let attributes = if *writable { inert } else { READ_ONLY };
            Some(new_filesystem("overlay", &overlay_options(layer, None, source, 1)?, attributes)?)
        }
        Kind::Memory { bytes } => {
            // An empty file takes memory too, which the size leaves out and no kill frees.
            let files = format!("nr_inodes={}", (bytes / 4096).max(1024));
            let options = [format!("size={bytes}"), files, "mode=1777".into()];
            Some(new_filesystem("tmpfs", &options, inert)?)
        }
        Kind::Terminals => {
            // The machine has a few thousand terminals in all.
            let options = ["ptmxmode=0666", "mode=0620", "max=512"];
            Some(new_filesystem("devpts", &options, sealed - MountAttrFlags::MOUNT_ATTR_NODEV)?)
        }
        Kind::Processes if jail.shares_processes => source,
        // The kernel allows these two only while the host's are in full view.
        Kind::Processes => Some(new_filesystem::<&str>("proc", &[], sealed)?),
        Kind::System => {
            new_filesystem::<&str>("sysfs", &[], sealed | MountAttrFlags::MOUNT_ATTR_RDONLY).ok()
        }
    })
}

/// Lays out an overlay's layers on the stage. Relative names need no escaping in the options.
fn overlay_options(
    layer: &str,
    entries: Option<&[Entry]>,
    lower: Option<OwnedFd>,
    stores: usize,
) -> io::Result<Vec<String>> {
    let shown = (1..stores).map(|index| format!("store{index}/{layer}/upper"));
    let mut lowers: Vec<String> = shown.filter(|upper| Path::new(upper).is_dir()).collect();
    if let Some(entries) = entries {
        let ours = format!("entries-{layer}");
        fs::create_dir(&ours)?;
        entries.iter().try_for_each(|entry| create(Path::new(&ours), entry))?;
        lowers.push(ours);
    }
    if let Some(lower) = lower {
        let host = format!("host-{layer}");
        attach(&lower, Path::new(&host))?;
        lowers.push(host);
    }

    let (upper, work) = (format!("store0/{layer}/upper"), format!("store0/{layer}/work"));
    fs::create_dir_all(&upper)?;
    fs::create_dir_all(&work)?;
    // A volatile overlay leaves this mark, which refuses the next mount.
    fs::remove_dir_all(format!("{work}/work/incompat")).ok();
    Ok(vec![
        format!("lowerdir={}", lowers.join(":")),
        format!("upperdir={upper}"),
        format!("workdir={work}"),
        "userxattr".into(),
        "index=off".into(),
    ])
}

pub fn new_filesystem<S: AsRef<str>>(
    name: &str,
    options: &[S],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = fsopen(name, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", name)?;
    for option in options {
        match option.as_ref().split_once('=') {
            Some((key, value)) => fsconfig_set_string(&context, key, value)?,
            None => fsconfig_set_flag(&context, option.as_ref())?,
        }
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

fn switch_root(root: &OwnedFd) -> io::Result<()> {
    attach(root, Path::new("root"))?;
    fchdir(root)?;
    // The old root lands on top of the new one, from where it is detached.
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(chdir("/")?)
}

fn place(mount: &Mount, tree: Option<OwnedFd>) -> io::Result<()> {
    let target = &mount.target;
    match (&mount.kind, tree) {
        (_, Some(tree)) => attach(&tree, target),
        (Kind::Alias(original), _) => {
            // What is mounted in one view later appears in the other.
            mount_change(original, MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
            attach(&open_tree(CWD, original, CLONE_TREE)?, target)
        }
        (Kind::Cover, _) if target.exists() => cover(target),
        _ => Ok(()),
    }
}

/// Mounts `tree` at `target`, which is made if it is missing.
pub fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    let attach = || move_mount(tree, "", CWD, target, flags);
    match attach() {
        Err(rustix::io::Errno::NOENT) => {
            let is_folder = FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir();
            let content = if is_folder { Content::Folder } else { Content::File(String::new()) };
            create(Path::new("."), &Entry::new(target, content))?;
            Ok(attach()?)
        }
        result => Ok(result?),
    }
}

fn create(base: &Path, entry: &Entry) -> io::Result<()> {
    let path = base.join(&entry.path);
    let make = || match &entry.content {
        Content::Folder => fs::create_dir_all(&path),
        Content::File(text) => File::create_new(&path)?.write_all(text.as_bytes()),
        Content::Link(target) => symlink(target, &path),
        // Device 0:0 is overlayfs's whiteout.
        Content::Hidden => Ok(mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), 0)?),
    };
    match (make(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent)?;
            make()
        }
        (result, _) => result,
    }
}
