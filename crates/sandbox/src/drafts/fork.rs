//! Puts a new sandbox's first files in its folder.

use std::{
    fs, io,
    os::unix::fs::{lchown, symlink},
    path::{Path, PathBuf},
};

use belljar_protocol::{
    Error, Result,
    draft::Fork,
    runtime::Capability,
    sandbox::{SandboxInfo, SandboxSpec},
    tracker::Settle,
};
use belljar_store::{Role, SandboxRecord};

use super::{BASE, CACHES, LAYER, copy};
use crate::{
    Manager, checkpoints::draft, disk, images::PIN, project::Project, runtime::native::host_id,
    step,
};

/// Where a new sandbox's home and packages come from, if not from a template.
pub enum Seed {
    Nothing,
    /// Those that runs in its project share.
    ProjectHome,
    Fork(Box<SandboxRecord>),
    /// Nothing yet: its project is on the way.
    Awaited,
}

/// The folders that a sandbox, a project or a template keeps. Any of them may be missing.
pub struct Belongings {
    home: PathBuf,
    layers: PathBuf,
    workspace: PathBuf,
    image: PathBuf,
}

impl Belongings {
    pub fn at(folder: &Path) -> Self {
        let [home, layers, workspace, image] =
            ["home", "layers", "workspace", PIN].map(|name| folder.join(name));
        Self { home, layers, workspace, image }
    }

    fn of_project(project: &Project) -> Self {
        Self { layers: project.store(0), ..Self::at(&project.folder) }
    }

    /// Without `workspace`, only the home and the packages.
    pub fn copy_to(&self, folder: &Path, workspace: bool) -> io::Result<()> {
        let to = Self::at(folder);
        if self.image.exists() {
            fs::copy(&self.image, &to.image)?;
        }
        copy::tree(&self.home, &to.home)?;
        for layer in disk::children(&self.layers) {
            let name = layer.file_name().unwrap_or_default();
            if workspace || name != LAYER {
                let copy = to.layers.join(name);
                fs::create_dir_all(&copy)?;
                lchown(&copy, host_id(), host_id())?;
                copy::tree(&layer.join("upper"), &copy.join("upper"))?;
            }
        }
        if workspace { copy::tree(&self.workspace, &to.workspace) } else { Ok(()) }
    }
}

impl Manager {
    /// Makes a sandbox from another's files, home and packages, and starts it. The fork of one that
    /// has a project mounted is a draft of that project.
    pub async fn fork(&self, id: &str, Fork { labels }: Fork) -> Result<SandboxInfo> {
        if let Some(machine) = self.machine_of(id)? {
            return machine.fork(id, Fork { labels }, None).await;
        }
        let source = self.record(id)?;
        self.require(&source.spec, Capability::Drafts, "sandbox")?;
        let draft = source.spec.workspace.is_some();
        let mut spec = SandboxSpec {
            draft,
            template: None,
            // Not the default, where it has none.
            image: Some(source.spec.image.clone().unwrap_or_default()),
            upload: None,
            repository: None,
            lifetime: source.spec.lifetime.filter(|_| !draft),
            // The source has the host's ports.
            publish: Vec::new(),
            ..source.spec.clone()
        };
        spec.labels.extend(labels);
        let record = self.new_record(Role::Lasting, spec)?;
        self.check_unmoved(&record, &source)?;
        if source.spec.draft && self.is_running(id) {
            // What is in no checkpoint is copied too, but as one step without a name.
            self.call(id, Settle::default()).await.ok();
        }
        self.add(record, Seed::Fork(source.into())).await
    }

    /// A workload may have turned part of a stored path into a link.
    fn check_unmoved(&self, fork: &SandboxRecord, source: &SandboxRecord) -> Result<()> {
        let (new, old) = (&fork.spec, &source.spec);
        match (&new.workspace, &new.mounts) == (&old.workspace, &old.mounts) {
            true => Ok(()),
            false => Err(Error::refused("a host folder of this sandbox has moved")),
        }
    }

    /// For a sandbox whose lock this process holds, and that is not recorded yet. Blocks.
    pub(crate) fn furnish(&self, record: &SandboxRecord, seed: &Seed) -> Result<()> {
        let (folder, spec) = (self.folder(&record.id), &record.spec);
        if matches!(seed, Seed::Awaited) {
            step(fs::write(folder.join(crate::import::AWAITED), ""), "make the sandbox")?;
        }
        match (seed, &spec.template, &spec.workspace) {
            (Seed::Fork(source), ..) => {
                step(self.copy_sandbox(source, &folder), "copy the sandbox")?;
                // It may have been deleted meanwhile, and only a part of it copied.
                self.record(&source.id)?;
                if source.spec.draft {
                    return Ok(());
                }
            }
            (_, Some(name), project) => self.copy_template(name, &folder, project.is_none())?,
            (Seed::ProjectHome, _, Some(project)) => {
                let shared = Belongings::of_project(&Project::of(
                    self.home(),
                    project,
                    spec.image.as_deref(),
                ));
                step(shared.copy_to(&folder, false), "copy the project's home and packages")?;
            }
            _ => {}
        }
        if spec.draft { self.give_base(record) } else { Ok(()) }
    }

    pub(super) fn belongings(&self, record: &SandboxRecord) -> Belongings {
        let own = Belongings::at(&self.folder(&record.id));
        match record.shared_home() {
            Some(project) => {
                let project = Project::of(self.home(), project, record.spec.image.as_deref());
                Belongings { image: own.image, ..Belongings::of_project(&project) }
            }
            None => own,
        }
    }

    fn copy_sandbox(&self, source: &SandboxRecord, to: &Path) -> io::Result<()> {
        if source.spec.draft {
            let from = self.folder(&source.id);
            symlink(fs::read_link(from.join(BASE))?, to.join(BASE))?;
            fs::copy(from.join(CACHES), to.join(CACHES))?;
            // Before the files, which must not be older than the history says.
            draft::copy(&from.join("history"), &to.join("history"))?;
        }
        self.belongings(source).copy_to(to, true)
    }
}
