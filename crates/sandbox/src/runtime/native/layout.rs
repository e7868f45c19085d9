//! What a native sandbox's filesystem is made of.

use std::{
    fs,
    path::{Path, PathBuf},
};

use belljar_linux::{
    jail::{Content, Entry, Kind, Mount},
    mount_table::Mounted,
};
use belljar_protocol::{AIO_DATA, AIO_HOME, COMPONENTS, GUEST_STATE, HOME, WORKSPACE};

use super::{
    Launch, etc,
    image::Base,
    limits::InForce,
    toolchains::{Toolchains, View},
};
use crate::{
    drafts,
    home::resolve_existing,
    network::{
        ssh_agent,
        trust::{self, Trust},
    },
    project::digest,
};

/// The host's programs and libraries. Most are links into `/usr`.
pub const SYSTEM: &[&str] =
    &["/usr", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];
/// An index of the system's fonts, which a browser would otherwise make anew in each sandbox.
const FONT_CACHE: &str = "/var/cache/fontconfig";
/// Settings, which can hold credentials, kept among the programs.
const SYSTEM_SETTINGS: &[&str] = &["/usr/etc", "/usr/local/etc"];
/// Made the workload's own, so that `make install` works.
const INSTALL_FOLDERS: &[&str] =
    &["bin", "include", "lib", "libexec", "sbin", "share", "share/man"];
const DEVICES: &[&str] = &["full", "null", "random", "tty", "urandom", "zero"];
const FOLDERS: &[&str] =
    &[AIO_DATA.split_at(1).1, "srv", "var/cache", "var/lib/belljar", "var/log", "var/tmp"];
const LINKS: &[(&str, &str)] = &[
    ("dev/fd", "/proc/self/fd"),
    ("dev/ptmx", "pts/ptmx"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    (AIO_HOME.split_at(1).1, WORKSPACE),
    ("var/run", "/run"),
];

pub struct Layout<'a> {
    pub launch: &'a Launch<'a>,
    pub host_mounts: &'a [Mounted],
    pub trust: &'a Trust,
}

impl Layout<'_> {
    /// The mounts over an image, and the entries to make once they are in place.
    pub fn on_image(&self, base: &Base, limits: &InForce) -> (Vec<Mount>, Vec<Entry>) {
        let mut root = [base.entries(), self.own_entries()].concat();
        let mut mounts = [kernel_mounts(limits), vec![base.sudo()], self.own_mounts()].concat();
        mounts.sort_by_key(|mount| mount.target.components().count());
        mounts.extend(self.alias(&mounts).filter(|alias| !base.has(&alias.target)));
        add_mount_points(&mut root, &mounts);
        let (root, seeds) = base.root(root);
        mounts.insert(0, at("/", root));
        (mounts, seeds)
    }

    fn own_entries(&self) -> Vec<Entry> {
        let mut root = Vec::new();
        if self.launch.resolved.network.ssh_agent {
            let known = Content::File(ssh_agent::known_hosts());
            root.push(Entry::new("etc/ssh/ssh_known_hosts", known));
        }
        let settings =
            self.launch.agent.and_then(|agent| agent.settings_file(self.launch.resolved));
        root.extend(settings.map(|(path, text)| Entry::new(path, Content::File(text))));
        root.extend(FOLDERS.iter().map(|folder| Entry::new(folder, Content::Folder)));
        root.extend(
            LINKS.iter().map(|(path, target)| Entry::new(path, Content::Link(target.into()))),
        );
        root
    }

    /// The mounts over the host's system folders.
    pub fn on_machine(&self, toolchains: &Toolchains, limits: &InForce) -> Vec<Mount> {
        let mut root = [etc::written(), self.own_entries()].concat();
        let mut mounts = kernel_mounts(limits);

        let system = SYSTEM.iter().map(|folder| (PathBuf::from(folder), true));
        let font_cache = Some(PathBuf::from(FONT_CACHE)).filter(|folder| folder.is_dir());
        let shown = etc::shown().into_iter().chain(font_cache);
        for (path, layered) in system.chain(shown.map(|path| (path, false))) {
            match fs::read_link(&path) {
                Ok(target) => root.push(Entry::new(relative(&path), Content::Link(target))),
                Err(_) if !layered => mounts.extend(self.read_only(&path, &[], false)),
                Err(_) if fs::read_dir(&path).is_ok_and(|mut folder| folder.next().is_some()) => {
                    mounts.extend(self.system_folder(&path));
                }
                Err(_) => {}
            }
        }
        for View { path, hidden, entries } in &toolchains.views {
            mounts.extend(match path.is_dir() {
                true => self.layered(path, hidden, entries.clone(), true),
                false => self.read_only(path, hidden, true),
            });
        }
        let links = toolchains.links.iter();
        root.extend(
            links.map(|(path, target)| Entry::new(relative(path), Content::Link(target.clone()))),
        );
        mounts.extend(self.own_mounts());

        // Outer mounts go first. Of two at one path, the later one, which the user asked for, wins.
        mounts.sort_by_key(|mount| mount.target.components().count());
        mounts.extend(self.alias(&mounts));
        add_mount_points(&mut root, &mounts);
        let root =
            Kind::Layered { lower: None, as_owner: false, entries: root, layer: "root".into() };
        mounts.insert(0, at("/", root));
        mounts
    }

    /// The workspace, the home, and what the creator asked for.
    fn own_mounts(&self) -> Vec<Mount> {
        let Launch { resolved, storage, volumes, .. } = self.launch;
        let bind = |source: PathBuf, writable, as_owner| Kind::Bind { source, writable, as_owner };
        let workspace = match &resolved.workspace {
            Some(_) if resolved.draft => Kind::Draft {
                lower: drafts::lower(self.launch.folder),
                layer: drafts::LAYER.into(),
                writable: resolved.writable_workspace,
            },
            Some(folder) => bind(folder.clone(), resolved.writable_workspace, true),
            None => bind(self.launch.own_workspace(), resolved.writable_workspace, false),
        };
        let mut mounts =
            vec![at(WORKSPACE, workspace), at(HOME, bind(storage.home.clone(), true, false))];
        // Made ahead, so that a running sandbox sees what is installed later.
        let components = self.launch.components;
        if components.is_dir() || fs::create_dir(components).is_ok() {
            mounts.push(at(COMPONENTS, bind(components.into(), false, false)));
        }
        if let Some(bundle) = &self.trust.bundle {
            let targets = [trust::BUNDLE.into()].into_iter().chain(self.trust.replaces.clone());
            mounts.extend(
                targets.map(|target: PathBuf| at(target, bind(bundle.clone(), false, false))),
            );
        }
        for (folder, place) in self.launch.agent_folders() {
            mounts.push(at(place, bind(folder, true, false)));
        }
        for mount in &resolved.mounts {
            mounts.push(at(&*mount.target, bind(mount.source.clone(), mount.writable, true)));
        }
        for volume in &resolved.volumes {
            mounts.push(at(
                &*volume.target,
                bind(volumes.join(&volume.name), !volume.read_only, false),
            ));
        }
        mounts
    }

    /// A project also appears at its host path, unless the sandbox needs that path.
    fn alias(&self, mounts: &[Mount]) -> Option<Mount> {
        let path = self.launch.resolved.workspace.as_ref()?;
        let taken = mounts.iter().any(|mount| mount.target.starts_with(path))
            || [WORKSPACE, AIO_HOME, "/proc", "/sys"].iter().any(|ours| path.starts_with(ours))
            || [GUEST_STATE, COMPONENTS].iter().any(|ours| Path::new(ours).starts_with(path));
        (!taken).then(|| at(path, Kind::Alias(WORKSPACE.into())))
    }

    fn system_folder(&self, path: &Path) -> Vec<Mount> {
        let hidden: Vec<_> = SYSTEM_SETTINGS.iter().map(PathBuf::from).collect();
        let installs = INSTALL_FOLDERS.iter().map(|name| Path::new("/usr/local").join(name));
        let own = installs.filter(|folder| !folder.is_symlink()).filter_map(|folder| {
            Some(Entry::new(folder.strip_prefix(path).ok()?, Content::Folder))
        });
        let mut mounts = self.layered(path, &hidden, own.collect(), false);
        if let Kind::Layered { entries, .. } = &mut mounts[0].kind {
            add_mount_points(entries, &self.new_mounts_in(path));
        }
        mounts
    }

    /// The creator's mounts at new paths in a system folder, where the guest may not make a mount
    /// point. Their targets are relative to it.
    fn new_mounts_in(&self, folder: &Path) -> Vec<Mount> {
        let is_new = |target: &Path| target.symlink_metadata().is_err();
        let in_system = |target: &Path| SYSTEM.iter().any(|system| target.starts_with(system));
        let mounts = self.own_mounts().into_iter();
        mounts
            .filter(|mount| in_system(&mount.target) && is_new(&mount.target))
            .filter_map(|mount| {
                Some(at(resolve_existing(&mount.target).strip_prefix(folder).ok()?, mount.kind))
            })
            .collect()
    }

    fn layered(
        &self,
        path: &Path,
        hidden: &[PathBuf],
        mut entries: Vec<Entry>,
        as_owner: bool,
    ) -> Vec<Mount> {
        // An overlay cannot show the mounts below its lower folder.
        if self.host_mounts.iter().any(|mount| mount.point != path && mount.point.starts_with(path))
        {
            return self.read_only(path, hidden, as_owner);
        }
        for inner in self.hidden_below(path, hidden) {
            if !entries.iter().any(|entry| entry.path == inner) {
                entries.push(Entry::new(inner, Content::Hidden));
            }
        }
        vec![at(
            path,
            Kind::Layered { lower: Some(path.into()), as_owner, entries, layer: digest(path) },
        )]
    }

    fn read_only(&self, path: &Path, hidden: &[PathBuf], as_owner: bool) -> Vec<Mount> {
        let covers = self
            .hidden_below(path, hidden)
            .into_iter()
            .map(|inner| at(path.join(inner), Kind::Cover));
        [at(path, Kind::Bind { source: path.into(), writable: false, as_owner })]
            .into_iter()
            .chain(covers)
            .collect()
    }

    /// What to hide in `folder`, relative to it: `hidden`, and a home or state that lies there.
    fn hidden_below(&self, folder: &Path, hidden: &[PathBuf]) -> Vec<PathBuf> {
        let protected = self.launch.protected;
        let all = hidden.iter().chain(&protected.homes).chain(&protected.own);
        let mut below: Vec<_> =
            all.filter_map(|path| path.strip_prefix(folder).ok()).map(Path::to_owned).collect();
        below.retain(|inner| inner.parent().is_some_and(|parent| folder.join(parent).is_dir()));
        below.sort();
        below.dedup_by(|inner, outer| inner.starts_with(outer));
        below
    }
}

fn kernel_mounts(limits: &InForce) -> Vec<Mount> {
    let devices = DEVICES.iter().map(|name| Path::new("/dev").join(name));
    let mut mounts: Vec<_> = devices.map(|node| at(&node, Kind::Device(node.clone()))).collect();
    mounts.extend([
        at("/proc", Kind::Processes),
        at("/sys", Kind::System),
        at("/dev/pts", Kind::Terminals),
        at("/dev/shm", Kind::Memory { bytes: limits.shared_memory() }),
        at("/tmp", Kind::Memory { bytes: limits.scratch }),
        at("/run", Kind::Memory { bytes: limits.run_folder() }),
    ]);
    mounts
}

/// Made among the root's entries, in memory, a mount point costs no write to the disk.
fn add_mount_points(root: &mut Vec<Entry>, mounts: &[Mount]) {
    for Mount { target, kind } in mounts {
        let path = relative(target);
        let covered = |entry: &Entry| {
            entry.path == path || path.starts_with(&entry.path) && entry.content != Content::Folder
        };
        let content = match kind {
            Kind::Cover => continue,
            _ if root.iter().any(covered) => continue,
            Kind::Device(_) => Content::File(String::new()),
            Kind::Bind { source, .. } if !source.is_dir() => Content::File(String::new()),
            _ => Content::Folder,
        };
        root.push(Entry::new(path, content));
    }
}

fn at(target: impl Into<PathBuf>, kind: Kind) -> Mount {
    Mount { target: target.into(), kind }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
