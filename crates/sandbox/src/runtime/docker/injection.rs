//! The guest's way into a container: one volume, which every sandbox mounts read-only.
//!
//! An engine follows links when it mounts, so the image or an earlier workload could lead another
//! mount over that volume. The guest is therefore started by a secret name, in a folder that no
//! workload can list: whatever covers the volume has no such file. Beside the guest lies its seal,
//! a file that holds its hash.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use belljar_docker::{Archive, Container, Engine, Image, Mount, Source, User};
use belljar_linux::Step;
use belljar_protocol::{Error, Result};

use super::{Docker, claim::Claim, furnish, plan::Plan};
use crate::{Home, disk, unavailable};

pub const FOLDER: &str = "/.belljar";
pub const GUEST: &str = "/.belljar/guest";
/// In `FOLDER`, whose own mode Podman does not let us set.
const UNLISTED: &str = "unlisted";

pub fn mount(volume: &Claim, writable: bool) -> Mount {
    Mount { source: Source::Volume(volume.name.clone()), target: FOLDER.into(), writable }
}

/// The guest's path in `FOLDER` that only the engine is told.
pub fn secret_name(home: &Home) -> Result<String> {
    let token = disk::token(&home.engines().join("guest")).step(|| "name the guest");
    Ok(format!("{UNLISTED}/{}", token.map_err(unavailable)?))
}

pub fn covered() -> Error {
    Error::refused(format_args!("a link in the container leads a mount over {FOLDER}"))
}

impl Docker {
    /// Makes sure that `container` will start this version's guest.
    pub(super) async fn inject(
        &self,
        engine: &Engine,
        container: &Container,
        plan: &Plan,
        image: impl AsyncFnOnce() -> Result<Image>,
    ) -> Result<()> {
        static HASH: OnceLock<String> = OnceLock::new();
        let hash = HASH.get_or_init(|| blake3::hash(self.guest.bytes).to_string()).as_bytes();
        let (folder, secret) = (self.home.engines(), &plan.secret_name);
        let seal = PathBuf::from(format!("{secret}.seal"));
        let path = Path::new(FOLDER).join(&seal);
        let is_sealed =
            async || Result::<_>::Ok(container.read(&path).await?.as_deref() == Some(hash));
        if is_sealed().await? {
            return Ok(());
        }
        // One at a time, so that nobody starts a guest that another is still writing.
        let lock = disk::open_folder(&folder).and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.step(|| "wait for another start").map_err(unavailable)?;
        if is_sealed().await? {
            return Ok(());
        }
        let mut files = Archive::default();
        (files.file("guest".as_ref(), 0o555, self.guest.bytes))
            .and_then(|()| files.folder(UNLISTED.as_ref(), User::ROOT, 0o111))
            .and_then(|()| files.hard_link(secret.as_ref(), 0o555, "guest".as_ref()))
            .and_then(|()| files.file(&seal, 0o444, hash))
            .map_err(Error::unavailable)?;
        let mounts = vec![mount(&plan.volumes[0], true)];
        let uploads = vec![(FOLDER.into(), files)];
        furnish::through_helper(engine, plan, &image().await?, mounts, uploads).await?;
        is_sealed().await?.then_some(()).ok_or_else(covered)
    }
}
