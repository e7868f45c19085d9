//! Prepared sandboxes, kept under names. Those who copy one share its folder's lock.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use belljar_protocol::{
    Code, Error, Result, draft::Template, random_id, runtime::Capability, sandbox::SandboxSpec,
};
use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags, renameat_with, syncfs};

use super::fork::Belongings;
use crate::{
    Manager, blocking, disk,
    images::{Pin, normal_name},
    input::{self, MAX_NAME},
    room_among, step,
};

impl Manager {
    /// Keeps a sandbox's home and packages, and its workspace if that is its own.
    pub async fn save_template(&self, id: &str, name: &str) -> Result<Template> {
        if self.machine_of(id)?.is_some() {
            return Err(Error::refused("a sandbox on another machine cannot become a template"));
        }
        let (source, folder) = (self.record(id)?, self.template_folder("name", name)?);
        self.require(&source.spec, Capability::Drafts, "sandbox")?;
        let taken =
            Error::new(Code::Conflict, format_args!("there is a template {name:?} already"));
        if folder.exists() {
            return Err(taken);
        }
        room_among(disk::children(&self.home().templates()).count(), "templates")?;
        let manager = self.clone();
        blocking(move || {
            manager.0.budget.check_disk(manager.home())?;
            let scratch = manager.scratch_folder();
            let lock = step(disk::try_lock(&scratch), "make the template")?;
            let save = || {
                let is_own = source.spec.workspace.is_none();
                step(manager.belongings(&source).copy_to(&scratch, is_own), "copy the sandbox")?;
                manager.record(&source.id)?;
                let publish = || {
                    fs::create_dir_all(manager.home().templates())?;
                    lock.iter().try_for_each(syncfs)?;
                    Ok(renameat_with(CWD, &scratch, CWD, &folder, RenameFlags::NOREPLACE)?)
                };
                match publish() {
                    Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        Err(taken)
                    }
                    published => step(published, "keep the template"),
                }
            };
            save().inspect_err(|_| drop(disk::remove(&scratch)))?;
            manager.record_change(&source, "saved as a template");
            describe(&folder).ok_or_else(|| Error::not_found("the template was removed at once"))
        })
        .await
    }

    /// Ordered by name.
    pub fn templates(&self) -> Vec<Template> {
        let all = disk::children(&self.home().templates());
        let mut templates: Vec<_> = all.filter_map(|folder| describe(&folder)).collect();
        templates.sort_by(|a, b| a.name.cmp(&b.name));
        templates
    }

    /// The sandboxes that were made from it have copies, and stay.
    pub async fn remove_template(&self, name: &str) -> Result<()> {
        let (manager, name) = (self.clone(), name.to_owned());
        blocking(move || {
            let (folder, _lock) = manager.open_template("name", &name, File::lock)?;
            let scratch = manager.scratch_folder();
            let remove = || {
                fs::create_dir_all(&scratch)?;
                fs::rename(folder, &scratch)?;
                disk::remove(&scratch)
            };
            step(remove(), "remove the template")
        })
        .await
    }

    /// A template's packages fit only the image that it was made on.
    pub(crate) fn adopt_template_image(&self, spec: &mut SandboxSpec) -> Result<()> {
        let Some(template) = &spec.template else { return Ok(()) };
        let Some(Pin { name, .. }) = Pin::read(&self.template_folder("template", template)?) else {
            return Ok(());
        };
        match normal_name(spec.image.get_or_insert_with(|| name.clone())) == normal_name(&name) {
            true => Ok(()),
            false => Err(Error::invalid("image", format_args!("the template was made on {name}"))),
        }
    }

    pub(super) fn copy_template(&self, name: &str, to: &Path, workspace: bool) -> Result<()> {
        let (folder, _lock) = self.open_template("template", name, File::lock_shared)?;
        step(Belongings::at(&folder).copy_to(to, workspace), "copy the template")
    }

    fn open_template(
        &self,
        field: &str,
        name: &str,
        lock: fn(&File) -> io::Result<()>,
    ) -> Result<(PathBuf, File)> {
        let folder = self.template_folder(field, name)?;
        let opened = File::open(&folder).and_then(|file| {
            lock(&file)?;
            Ok((file.metadata()?.ino() == folder.metadata()?.ino()).then_some(file))
        });
        let missing = || Error {
            field: Some(field.into()),
            ..Error::not_found(format_args!("there is no template {name:?}"))
        };
        match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing()),
            opened => Ok((folder, step(opened, "open the template")?.ok_or_else(missing)?)),
        }
    }

    fn template_folder(&self, field: &str, name: &str) -> Result<PathBuf> {
        let is_name =
            input::is_name(name, "._-") && name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let rule = "letters, digits, dots, dashes and underscores, with a letter or digit first";
        is_name.then(|| self.home().templates().join(name)).ok_or_else(|| {
            Error::invalid(field, format_args!("a template's name has up to {MAX_NAME} {rule}"))
        })
    }

    /// Among the sandboxes, where `gc` clears away what has no record and no lock.
    fn scratch_folder(&self) -> PathBuf {
        self.folder(&random_id(6))
    }
}

fn describe(folder: &Path) -> Option<Template> {
    Some(Template {
        name: folder.file_name()?.to_str()?.into(),
        created_at: Timestamp::from_second(folder.metadata().ok()?.mtime()).ok()?,
    })
}
