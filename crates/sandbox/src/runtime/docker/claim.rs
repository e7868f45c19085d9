//! Which of an engine's containers and volumes are ours, and for how long.
//!
//! Each belongs to a folder in the state: a sandbox's, a project's or a shared volume's. It is an
//! orphan once that folder is gone, or has been made anew.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use belljar_docker::{Engine, Labelled, Labels};
use belljar_linux::Step;
use belljar_protocol::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Home, disk, project::digest, unavailable};

const OWNER: &str = "belljar.owner";
const HOLDER: &str = "belljar.holder";
const TOKEN: &str = "belljar.token";
/// In a holder's folder, to tell it from an earlier one of its name.
const TOKEN_FILE: &str = "token";
const PLACEMENT_FILE: &str = "container.json";

/// Where a sandbox's container is. It is written before anything is made there.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    pub socket: PathBuf,
    /// Set once the container is whole.
    pub made: Option<Made>,
}

#[derive(Serialize, Deserialize)]
pub struct Made {
    /// By id, as a tag can move.
    pub image: String,
    /// Of the plan. Another plan needs another container.
    pub fingerprint: String,
}

impl Placement {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(PLACEMENT_FILE);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        read.step(|| format!("read {}", path.display())).map_err(unavailable)
    }

    pub fn write(&self, home: &Home, folder: &Path) -> Result<()> {
        let note = sockets_folder(home).join(digest(&self.socket));
        fs::create_dir_all(sockets_folder(home))
            .and_then(|()| symlink(&self.socket, &note))
            .or_else(|error| if note.is_symlink() { Ok(()) } else { Err(error) })
            .step(|| "note the engine's socket")
            .map_err(unavailable)?;
        let json = serde_json::to_string(self).map_err(Error::unavailable)?;
        disk::replace(&folder.join(PLACEMENT_FILE), &json)
    }
}

/// Every engine where this state folder has ever had a sandbox.
pub fn used_sockets(home: &Home) -> impl Iterator<Item = PathBuf> + use<> {
    disk::children(&sockets_folder(home)).filter_map(|note| fs::read_link(note).ok())
}

fn sockets_folder(home: &Home) -> PathBuf {
    home.engines().join("sockets")
}

pub struct Claims<'a> {
    home: &'a Home,
    identity: String,
}

/// What one folder of the state holds.
pub struct Claim {
    /// The whole name, or the start of it.
    pub name: String,
    pub labels: Labels,
}

impl<'a> Claims<'a> {
    pub fn new(home: &'a Home) -> Result<Self> {
        Ok(Self { home, identity: home.identity()? })
    }

    pub fn of_sandbox(&self, id: &str) -> Result<Claim> {
        self.of_holder(&self.home.sandboxes().join(id))
    }

    /// The guest's volume lasts as long as the state.
    pub fn of_guest(&self) -> Claim {
        self.claim("guest", &self.home.engines(), "")
    }

    /// The volume that stands for `folder`, which a native sandbox would have mounted.
    pub fn volume_for(&self, folder: &Path) -> Result<Claim> {
        let in_state = folder.strip_prefix(self.home.state()).map_err(Error::unavailable)?;
        let holder = self.home.state().join(in_state.iter().take(2).collect::<PathBuf>());
        let rest: Vec<_> = in_state.iter().skip(2).map(|part| part.to_string_lossy()).collect();
        if rest.is_empty() {
            // A shared volume has no token, as native sandboxes write in its folder.
            let name = folder.file_name().unwrap_or_default().display();
            return Ok(self.claim(&format!("volume-{name}"), folder, ""));
        }
        let Claim { name, labels } = self.of_holder(&holder)?;
        let rest = rest.join("-").replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Ok(Claim { name: format!("{name}-{rest}"), labels })
    }

    pub async fn orphans(
        &self,
        engine: &Engine,
        exists: &dyn Fn(&str) -> Result<bool>,
    ) -> Result<Vec<Labelled>> {
        let mut orphans = Vec::new();
        for item in named(engine, &self.identity, &format!("belljar-{}-", self.identity)).await? {
            let (Some(holder), Some(token)) = (item.labels.get(HOLDER), item.labels.get(TOKEN))
            else {
                continue;
            };
            let folder = self.home.state().join(holder);
            let is_held = match token.is_empty() {
                true => folder.try_exists(),
                false => fs::read_link(folder.join(TOKEN_FILE)).map(|now| now == Path::new(token)),
            };
            let is_held = is_held.unwrap_or_else(|error| error.kind() != io::ErrorKind::NotFound);
            if !is_held || !holder.strip_prefix("sandboxes/").map_or(Ok(true), exists)? {
                orphans.push(item);
            }
        }
        Ok(orphans)
    }

    fn of_holder(&self, folder: &Path) -> Result<Claim> {
        let token = disk::token(&folder.join(TOKEN_FILE));
        let token = token.step(|| format!("mark {}", folder.display())).map_err(unavailable)?;
        let name = folder.file_name().unwrap_or_default().display();
        Ok(self.claim(&format!("{name}-{token}"), folder, &token))
    }

    fn claim(&self, name: &str, holder: &Path, token: &str) -> Claim {
        let holder = holder.strip_prefix(self.home.state()).unwrap_or(holder).to_string_lossy();
        let labels = [(OWNER, &*self.identity), (HOLDER, &holder), (TOKEN, token)];
        Claim {
            name: format!("belljar-{}-{name}", self.identity),
            labels: labels.map(|(label, value)| (label.into(), value.into())).into(),
        }
    }
}

impl Claim {
    pub async fn find(&self, engine: &Engine) -> Result<Vec<Labelled>> {
        named(engine, &self.labels[OWNER], &self.name).await
    }
}

/// Labels alone prove nothing: `docker commit` hands them on to the user's own containers.
async fn named(engine: &Engine, identity: &str, start: &str) -> Result<Vec<Labelled>> {
    let mut found = engine.labelled(OWNER, identity).await?;
    found.retain(|item| item.name.starts_with(start));
    Ok(found)
}
