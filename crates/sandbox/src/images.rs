//! The images of native sandboxes, and which of them are in use. See `docs/images.md`.
//!
//! A sandbox or template that was made from an image has a [`Pin`] in its folder.

use std::{
    fs::{self, File},
    path::Path,
};

use belljar_image::{Digest, Image, Loaded, Name, Progress, Store};
use belljar_protocol::{
    Error, Result, checkpoint, runtime::RuntimeKind, sandbox::SandboxSpec, wire,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch::Receiver;

use crate::{Home, Manager, blocking, disk, gc::Collector, runtime::native::host_id, step};

/// The file of a [`Pin`].
pub const PIN: &str = "image";
const LAYER_PREFIX: &str = "image-";

pub struct Images {
    store: Store,
    /// Of a pull by any runtime.
    pub progress: Progress,
}

#[derive(Serialize, Deserialize)]
pub struct Pin {
    /// As its creator gave it.
    pub name: String,
    id: Digest,
}

#[derive(Debug, Serialize)]
pub struct ImageInfo {
    pub id: Digest,
    pub names: Vec<String>,
    pub bytes: u64,
    /// When it was last fetched, or a sandbox was last made from it.
    pub used_at: Timestamp,
    /// Such as `sandbox 0123456789ab` and `template web`.
    pub used_by: Vec<String>,
}

impl Pin {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(PIN)).ok()?).ok()
    }
}

/// One spelling for all that name the same image.
pub fn normal_name(text: &str) -> String {
    text.parse().map_or_else(|_| text.into(), |name: Name| name.to_string())
}

/// The subfolder of a layer store that holds changes to the image. They fit no other.
pub fn layer_name(id: &Digest) -> String {
    format!("{LAYER_PREFIX}{}", id.short())
}

impl Images {
    pub fn new(home: &Home) -> Self {
        let store = Store::new(home.images(), host_id());
        Self { store, progress: Progress::default() }
    }

    /// The image that the sandbox in `folder` was made with. At its first start that is what `name`
    /// stands for, which is pulled unless it is here. Blocks.
    pub fn for_sandbox(&self, folder: &Path, name: &str) -> Result<Image> {
        if let Some(Pin { id, .. }) = Pin::read(folder) {
            let gone = format!("the files of its image {name} ({}) are gone", id.short());
            return self.store.get(&id).ok_or_else(|| Error::refused(gone));
        }
        loop {
            let held = step(self.store.hold(), "open the images")?;
            if let Some(image) = self.find(name) {
                let pin = wire::to_json(&Pin { name: name.into(), id: image.id.clone() });
                let pinned = fs::write(folder.join(PIN), pin);
                step(pinned.and_then(|()| self.store.touch(&image.id)), "record the image")?;
                return Ok(image);
            }
            drop(held);
            self.store.pull(&name.parse()?, &self.progress)?;
        }
    }

    fn find(&self, text: &str) -> Option<Image> {
        let named = text.parse().ok().and_then(|name| self.store.named(&name));
        named.or_else(|| self.store.by_id(text))
    }
}

impl Manager {
    /// `Some` while this process downloads an image.
    pub fn pull_progress(&self) -> Receiver<Option<checkpoint::Progress>> {
        self.0.images.progress.subscribe()
    }

    /// Pulls the image that a native sandbox made from `spec` would need, unless it is here.
    pub async fn fetch_image(&self, spec: &SandboxSpec) -> Result<()> {
        let defaults = &self.settings().sandbox;
        let runtime = self.0.runtimes.get(self.runtime_asked_by(spec));
        let is_native = runtime.is_ok_and(|driver| driver.kind() == RuntimeKind::Native);
        match spec.image.as_ref().or(defaults.image.as_ref()).filter(|name| !name.is_empty()) {
            Some(name)
                if is_native && spec.template.is_none() && self.0.images.find(name).is_none() =>
            {
                self.pull_image(name.parse()?).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Sandboxes that are made from now on get what the registry has under `name` now.
    pub async fn pull_image(&self, name: Name) -> Result<Image> {
        let manager = self.clone();
        blocking(move || {
            manager.0.budget.check_disk(manager.home())?;
            manager.0.images.store.pull(&name, &manager.0.images.progress)
        })
        .await
    }

    /// Blocks.
    pub fn load_images(&self, archive: File, name: Option<Name>) -> Result<Vec<Loaded>> {
        self.0.budget.check_disk(self.home())?;
        self.0.images.store.load(archive, name)
    }

    /// Ordered by name.
    pub fn images(&self) -> Vec<ImageInfo> {
        let (store, users) = (&self.0.images.store, self.image_users());
        let names = store.names();
        let of = |id: &Digest, pairs: &[(String, Digest)]| {
            pairs.iter().filter(|(_, it)| it == id).map(|(text, _)| text.clone()).collect()
        };
        let describe = |Image { id, bytes, .. }| {
            let used_at = store.last_used(&id).ok()?.try_into().ok()?;
            Some(ImageInfo { names: of(&id, &names), used_by: of(&id, &users), id, bytes, used_at })
        };
        let mut images: Vec<_> = store.all().into_iter().filter_map(describe).collect();
        images.sort_by(|a, b| (&a.names, &a.id).cmp(&(&b.names, &b.id)));
        images
    }

    /// Removes a name, or all names of the image with this id, and then its files unless they have
    /// another name or a user. Returns what is left of the image. Blocks.
    pub fn remove_image(&self, text: &str) -> Result<Option<ImageInfo>> {
        let store = &self.0.images.store;
        let held = step(store.hold_alone(), "open the images")?;
        let missing = || Error::not_found(format_args!("there is no image {text:?}"));
        let id = self.0.images.find(text).ok_or_else(missing)?.id;
        let mut names = store.names();
        names.retain(|(_, named)| *named == id);
        if let Some(at) = names.iter().position(|(name, _)| *name == normal_name(text)) {
            names = vec![names.swap_remove(at)];
        }
        for (name, _) in names {
            step(store.unname(&name.parse()?), "remove the image's name")?;
        }
        let left = self.images().into_iter().find(|image| image.id == id);
        let left = left.filter(|image| !(image.names.is_empty() && image.used_by.is_empty()));
        if left.is_none() {
            step(store.retire(&id, &held), "remove the image")?;
            drop(held);
            step(store.sweep(), "remove the image's files")?;
        }
        Ok(left)
    }

    pub(crate) fn collect_images(&self, collector: &mut Collector) -> Result<()> {
        let store = &self.0.images.store;
        if !self.home().images().exists() {
            return Ok(());
        }
        let remove = |path: &Path| step(disk::remove(path), "remove an image's files");
        for (path, _lock) in store.leftovers() {
            collector.take("an unfinished image".into(), &path, || remove(&path))?;
        }
        let held = step(store.hold_alone(), "open the images")?;
        for ImageInfo { id, names, used_at, used_by, .. } in self.images() {
            let reason = match names.first() {
                _ if !used_by.is_empty() => continue,
                None => format!("{} (no name)", id.short()),
                Some(name) if collector.is_old(used_at.into()) => format!("{name} (unused)"),
                Some(_) => continue,
            };
            let files = store.get(&id).map(|image| image.files).unwrap_or_default();
            let retire = || step(store.retire(&id, &held), "remove an image");
            collector.take(format!("image {reason}"), &files, retire)?;
        }
        let present: Vec<_> = store.all().iter().map(|image| layer_name(&image.id)).collect();
        drop(held);

        for project in disk::children(&self.home().projects()) {
            let stores =
                disk::children(&project).filter(|it| disk::name(it).starts_with("layers-"));
            let is_stale =
                |name: String| name.starts_with(LAYER_PREFIX) && !present.contains(&name);
            for layer in
                stores.flat_map(|it| disk::children(&it)).filter(|it| is_stale(disk::name(it)))
            {
                if let Ok(Some(_lock)) = disk::try_lock(&project) {
                    let what = "a project's packages for an image that is gone".into();
                    collector.take(what, &layer, || remove(&layer))?;
                }
            }
        }
        if collector.is_dry_run() { Ok(()) } else { step(store.sweep(), "remove an image's files") }
    }

    fn image_users(&self) -> Vec<(String, Digest)> {
        let kinds = [("sandbox", self.home().sandboxes()), ("template", self.home().templates())];
        let users = kinds.into_iter().flat_map(|(kind, folder)| {
            disk::children(&folder).filter_map(move |it| {
                Some((format!("{kind} {}", disk::name(&it)), Pin::read(&it)?.id))
            })
        });
        users.collect()
    }
}
