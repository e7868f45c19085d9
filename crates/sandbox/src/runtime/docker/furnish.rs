//! Readies a new container for a workload that is not root, with no program of the image's.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use belljar_docker::{Archive, Container, Engine, Flavor, Image, Mount, Source, Spec, User};
use belljar_linux::Step;
use belljar_protocol::{AIO_DATA, AIO_HOME, COMPONENTS, Error, HOME, Result, USER, WORKSPACE};
use rustix::{
    fs::{Mode, OFlags, mkdirat, openat},
    io::Errno,
};

use super::plan::Plan;
use crate::{network::ssh_agent, runtime::Launch, unavailable};

/// Made the workload's own, so that `make install` works.
const OWN_FOLDERS: &[&str] =
    &["/usr/local/bin", "/usr/local/include", "/usr/local/lib", "/usr/local/share", AIO_DATA];

pub async fn furnish(
    engine: &Engine,
    container: &Container,
    plan: &Plan,
    image: &Image,
    launch: &Launch<'_>,
) -> Result<()> {
    check_sight(engine, container, plan).await?;
    let mut files = Vec::from_iter(launch.agent.and_then(|it| it.settings_file(launch.resolved)));
    if let Some((path, _)) = files.first().filter(|_| plan.spec.read_only) {
        let cause = format!("it needs the file /{path}, and this runtime's root is read-only");
        return Err(Error::invalid("agent", cause));
    }
    let is_written = |mount: &&Mount| mount.writable && matches!(mount.source, Source::Volume(_));
    let volumes: Vec<_> = plan.spec.mounts.iter().filter(is_written).cloned().collect();
    let mut top = volume_roots(plan, &volumes, launch).map_err(Error::unavailable)?;
    for volume in &volumes {
        if let Some(folders) = inner_folders(plan, volume).map_err(Error::unavailable)? {
            container.put(&volume.target, folders, false).await.map_err(|error| {
                Error::unavailable(format_args!(
                    "{error}; if a link or file has been left above a mount's target in {}, remove it",
                    volume.target.display()
                ))
            })?;
        }
    }
    if plan.spec.read_only {
        return through_helper(engine, plan, image, volumes, vec![("/".into(), top)]).await;
    }

    let User { uid, gid } = plan.spec.user;
    let accounts = [
        ("etc/passwd", format!("{USER}:x:{uid}:{gid}::{HOME}:/bin/sh\n")),
        ("etc/group", format!("{USER}:x:{gid}:\n")),
    ];
    for (path, line) in accounts.into_iter().filter(|_| uid != 0) {
        let listed = container.read(&Path::new("/").join(path)).await?.unwrap_or_default();
        // The first line with an id or name counts.
        files.push((path, line + &String::from_utf8_lossy(&listed)));
    }
    if launch.resolved.network.ssh_agent {
        files.push(("etc/ssh/ssh_known_hosts", ssh_agent::known_hosts()));
    }
    add_to_root(&mut top, plan, &files).map_err(Error::unavailable)?;
    container.put("/".as_ref(), top, true).await
}

/// For what a container's own mounts do not let us write. The helper never runs.
pub async fn through_helper(
    engine: &Engine,
    plan: &Plan,
    image: &Image,
    mounts: Vec<Mount>,
    uploads: Vec<(PathBuf, Archive)>,
) -> Result<()> {
    let spec = Spec { mounts, read_only: false, ..plan.spec.clone() };
    let helper = engine.create(&format!("{}-helper", plan.name), image, &spec).await?;
    let upload = async {
        for (folder, archive) in uploads {
            helper.put(&folder, archive, true).await?;
        }
        Ok(())
    };
    let uploaded: Result<()> = upload.await;
    uploaded.and(helper.remove().await)
}

/// An engine on another machine would mount what it has at that path, or a new, empty folder.
async fn check_sight(engine: &Engine, container: &Container, plan: &Plan) -> Result<()> {
    let mut checked = BTreeSet::new();
    for Mount { source, target, .. } in &plan.spec.mounts {
        let Source::Host(source) = source else { continue };
        // Podman fails when asked about a mounted file.
        let can_tell = source.is_dir() || engine.facts.flavor != Flavor::Podman;
        if !can_tell || target == Path::new(COMPONENTS) || !checked.insert(source) {
            continue;
        }
        let ours = || source.metadata().map(|found| found.mtime()).ok();
        let (before, theirs, after) = (ours(), container.modified(target).await?, ours());
        if !(before.min(after)..=before.max(after)).contains(&theirs) {
            return Err(unseen(source));
        }
    }
    Ok(())
}

pub fn unseen(path: &Path) -> Error {
    Error::unavailable(format_args!(
        "the engine cannot see {}; if it runs in a virtual machine, share the folder with that",
        path.display()
    ))
}

/// A new volume belongs to root. Root's sandboxes can differ in their ids, and share one.
fn volume_roots(plan: &Plan, volumes: &[Mount], launch: &Launch<'_>) -> io::Result<Archive> {
    let mut archive = Archive::default();
    for Mount { target, .. } in volumes {
        let is_shared = launch.resolved.volumes.iter().any(|it| *it.target == **target);
        archive.folder(target, plan.spec.user, if is_shared { 0o777 } else { 0o755 })?;
    }
    Ok(archive)
}

/// Those that lead to other mounts. The engine would make them root's.
fn inner_folders(plan: &Plan, volume: &Mount) -> io::Result<Option<Archive>> {
    let folders: BTreeSet<_> = (mounted_in(plan, volume).flat_map(|it| it.0.ancestors().skip(1)))
        .filter(|folder| !folder.as_os_str().is_empty())
        .collect();
    let mut archive = Archive::default();
    for folder in &folders {
        archive.folder(folder, plan.spec.user, 0o755)?;
    }
    Ok((!folders.is_empty()).then_some(archive))
}

/// The mounts right inside `outer`, each with its path from there.
fn mounted_in<'a>(plan: &'a Plan, outer: &'a Mount) -> impl Iterator<Item = (&'a Path, &'a Mount)> {
    plan.spec.mounts.iter().filter_map(move |mount| {
        let around = plan.mount_of(mount.target.parent()?)?;
        let path = mount.target.strip_prefix(&outer.target).ok()?;
        (around.target == outer.target).then_some((path, mount))
    })
}

/// Nothing goes where the user has mounted something.
fn add_to_root(archive: &mut Archive, plan: &Plan, files: &[(&str, String)]) -> io::Result<()> {
    let is_free = |path: &str| plan.mount_of(&Path::new("/").join(path)).is_none();
    for folder in OWN_FOLDERS.iter().filter(|folder| is_free(folder)) {
        archive.folder(folder.as_ref(), plan.spec.user, 0o755)?;
    }
    for (path, text) in files.iter().filter(|(path, _)| is_free(path)) {
        archive.file(path.as_ref(), 0o644, text.as_bytes())?;
    }
    if is_free(AIO_HOME) && plan.spec.mounts.iter().all(|mount| !mount.target.starts_with(AIO_HOME))
    {
        archive.link(AIO_HOME.as_ref(), WORKSPACE.as_ref())?;
    }
    Ok(())
}

/// Makes the mount points that lie in the user's folders, where the engine would make them root's.
pub fn make_mount_points(plan: &Plan) -> Result<()> {
    for outer in plan.spec.mounts.iter().filter(|mount| mount.writable) {
        let Source::Host(folder) = &outer.source else { continue };
        for (path, inner) in mounted_in(plan, outer) {
            let is_file = matches!(&inner.source, Source::Host(source) if !source.is_dir());
            make_beneath(folder, path, is_file)
                .step(|| format!("make the mount point {}", folder.join(path).display()))
                .map_err(unavailable)?;
        }
    }
    Ok(())
}

/// It follows no link, as a workload may have left one.
fn make_beneath(folder: &Path, path: &Path, is_file: bool) -> io::Result<()> {
    let mut parent = File::open(folder)?;
    let (owner, mut names) = (parent.metadata()?, path.iter().peekable());
    while let Some(name) = names.next() {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = |more| openat(&parent, name, flags | more, Mode::from_raw_mode(0o644));
        let is_leaf_file = is_file && names.peek().is_none();
        let kind = if is_leaf_file { OFlags::empty() } else { OFlags::DIRECTORY };
        let made = match is_leaf_file {
            true => open(OFlags::CREATE | OFlags::EXCL),
            false => mkdirat(&parent, name, Mode::from_raw_mode(0o755)).and_then(|()| open(kind)),
        };
        parent = match made {
            Err(Errno::EXIST) => open(kind)?.into(),
            made => {
                let made = File::from(made?);
                if rustix::process::geteuid().is_root() {
                    fchown(&made, Some(owner.uid()), Some(owner.gid()))?;
                }
                made
            }
        };
    }
    Ok(())
}
