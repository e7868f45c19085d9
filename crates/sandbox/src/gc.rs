//! `belljar gc`: clears away what ended sandboxes and projects leave behind.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use belljar_linux::Step;
use belljar_protocol::{Error, Result};

use crate::{
    Manager,
    disk::{self, name},
    drafts,
    maintenance::is_over,
    project::Project,
    runtime::native,
};

const ORPHAN_LIFETIME: Duration = Duration::from_hours(30 * 24);
/// A new sandbox's folder is empty until its maker has locked it.
const TIME_TO_LOCK: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct GcOptions {
    /// Also remove stopped sandboxes, images, and projects' homes and checkpoints, that were not used for this long.
    pub unused_for: Option<Duration>,
    /// Also remove volumes that no sandbox or setting names.
    pub volumes: bool,
    pub dry_run: bool,
}

#[derive(Debug)]
pub struct Collected {
    pub what: String,
    pub bytes: u64,
}

impl Manager {
    /// By default removes only what nobody can use any more. Blocks.
    pub fn collect(&self, options: GcOptions) -> Result<Vec<Collected>> {
        let mut collector = Collector { options, collected: Vec::new() };
        for folder in disk::children(&self.home().sandboxes()).filter(|folder| is_ours(folder)) {
            let id = name(&folder);
            let last_used = folder.metadata().and_then(|found| found.modified());
            let age = last_used.as_ref().ok().map(|time| time.elapsed().unwrap_or_default());
            if age.is_some_and(|age| age < TIME_TO_LOCK) && disk::children(&folder).next().is_none()
            {
                continue;
            }
            let Some(lock) = self.try_lock(&id)? else { continue };
            native::reap(&folder)?;
            let reason = match self.store().sandbox(&id)? {
                None => "deleted",
                Some(record) if is_over(&record) => "ended",
                // Only its guest can tell whether it has changes to apply.
                Some(record) if record.spec.draft => continue,
                Some(_) if last_used.is_ok_and(|time| collector.is_old(time)) => "unused",
                Some(_) => continue,
            };
            collector
                .take(format!("sandbox {id} ({reason})"), &folder, || self.erase_now(&id, &lock))?;
        }

        for folder in disk::children(&self.home().projects()).filter(|folder| is_ours(folder)) {
            let project = Project { folder };
            let Ok(Some(_lock)) = disk::try_lock(&project.folder) else { continue };
            let origin = project.origin().unwrap_or_default();
            let reason = match origin.try_exists() {
                Ok(false) => "the folder is gone",
                _ if project.last_used().is_ok_and(|time| collector.is_old(time)) => "unused",
                _ => continue,
            };
            let what = format!("home and packages of {} ({reason})", origin.display());
            collector.take(what, &project.folder, || remove(&project.folder))?;
        }

        self.collect_histories(&mut collector)?;
        self.collect_images(&mut collector)?;
        native::collect_guests(self.home(), &mut collector)?;

        for (base, _lock) in self.unused_bases("") {
            let remove = || drafts::remove_base(&base).map_err(Error::failed);
            collector.take("a base that no draft has".into(), &base, remove)?;
        }

        if options.volumes {
            let records = self.store().sandboxes(None)?;
            let named = records.iter().flat_map(|record| &record.spec.volumes);
            let named: Vec<_> =
                named.chain(&self.settings().sandbox.volumes).map(|volume| &volume.name).collect();
            for folder in disk::children(&self.home().volumes())
                .filter(|folder| !named.contains(&&name(folder)))
            {
                collector.take(format!("volume {} (unused)", name(&folder)), &folder, || {
                    remove(&folder)
                })?;
            }
        }

        let swept = self.sweep_runtimes(options.dry_run).into_iter();
        collector.collected.extend(swept.map(|what| Collected { what, bytes: 0 }));

        if !options.dry_run {
            self.release_effects()?;
        }
        let bytes = self.0.log.collect(options.dry_run)?;
        if bytes > 0 {
            collector.collected.push(Collected { what: "old events in the log".into(), bytes });
        }
        Ok(collector.collected)
    }

    /// A folder that is gone may have gone by mistake, so its history stays for a while.
    fn collect_histories(&self, collector: &mut Collector) -> Result<()> {
        let sandboxes = self.store().sandboxes(None)?;
        let of_sandboxes = sandboxes.iter().filter(|record| record.spec.mounted().is_none());
        let mut kept: Vec<_> = of_sandboxes
            .map(|record| (self.history_folder(record), format!("sandbox {}", record.id)))
            .collect();
        for (folder, project, changed) in self.project_histories() {
            let is_gone = project.try_exists().is_ok_and(|exists| !exists)
                && changed.elapsed().is_ok_and(|age| age >= ORPHAN_LIFETIME);
            let is_used =
                sandboxes.iter().any(|record| record.spec.workspace.as_ref() == Some(&project));
            let is_due = (is_gone || collector.is_old(changed)) && !is_used;
            match is_due.then(|| disk::try_lock(&folder)) {
                Some(Ok(Some(_lock))) => {
                    let reason = if is_gone { "the folder is gone" } else { "unused" };
                    collector.take(
                        format!("checkpoints of {} ({reason})", project.display()),
                        &folder,
                        || remove(&folder),
                    )?;
                }
                _ => kept.push((folder, project.display().to_string())),
            }
        }
        for (folder, name) in kept.into_iter().filter(|(folder, _)| folder.exists()) {
            match self.collect_history(&folder, collector.options.dry_run) {
                Ok(0) => {}
                Ok(bytes) => collector
                    .collected
                    .push(Collected { what: format!("old checkpoints of {name}"), bytes }),
                Err(error) => tracing::warn!("checkpoints of {name}: {error}"),
            }
        }
        Ok(())
    }
}

pub(crate) struct Collector {
    options: GcOptions,
    collected: Vec<Collected>,
}

impl Collector {
    pub fn is_dry_run(&self) -> bool {
        self.options.dry_run
    }

    pub fn is_old(&self, last_used: SystemTime) -> bool {
        self.options
            .unused_for
            .is_some_and(|limit| last_used.elapsed().is_ok_and(|age| age >= limit))
    }

    pub fn take(
        &mut self,
        what: String,
        folder: &Path,
        remove: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.collected.push(Collected { what, bytes: disk::size(folder) });
        if self.options.dry_run { Ok(()) } else { remove() }
    }
}

/// Whether Belljar named it. The state may share a folder with the user's own `projects`.
fn is_ours(folder: &Path) -> bool {
    let name = name(folder);
    let is_id = |part: &str| part.len() == 12 && part.bytes().all(|it| it.is_ascii_hexdigit());
    match name.strip_prefix("default-") {
        Some(digests) => digests.split('-').all(is_id),
        None => name == "default" || is_id(&name),
    }
}

fn remove(folder: &Path) -> Result<()> {
    disk::remove(folder).step(|| format!("remove {}", folder.display())).map_err(Error::failed)
}

#[cfg(test)]
mod tests {
    use belljar_protocol::sandbox::SandboxSpec;

    use super::*;
    use crate::manager::runtimes::default_id;

    #[test]
    fn every_default_sandbox_is_ours_and_a_persons_folder_is_not() {
        for workspace in [None, Some("/project".into())] {
            for image in [None, Some("alpine".into())] {
                let spec =
                    SandboxSpec { workspace: workspace.clone(), image, ..Default::default() };
                assert!(is_ours(default_id(&spec).as_ref()), "{}", default_id(&spec));
            }
        }
        for name in ["main", "default-", "default-theme", "default-0123456789ab-old"] {
            assert!(!is_ours(name.as_ref()), "{name}");
        }
    }
}
