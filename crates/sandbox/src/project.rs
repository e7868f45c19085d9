//! What `belljar run` keeps for a project between runs: a home, and installed packages.
//!
//! Runs of one project share its home. A copy-on-write layer can have only one writer, so each run
//! locks a numbered layer store; those after the first also see the first one's packages. The next
//! run that has the project to itself merges the stores.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{Home, disk, images, layers, runtime::Storage};

/// A link to the project's folder on the host. It is never followed to write.
const ORIGIN: &str = "origin";

/// A short, stable name for a host folder.
pub fn digest(workspace: &Path) -> String {
    blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..12].into()
}

/// Runs share the lock of its folder; whoever discards it holds that lock alone.
pub struct Project {
    pub folder: PathBuf,
}

/// A run's hold on its project.
pub struct Seat {
    pub storage: Storage,
    _locks: [File; 2],
}

impl Project {
    /// What was built for one system seldom runs on another, so each image has a home of its own.
    pub fn of(home: &Home, workspace: &Path, image: Option<&str>) -> Self {
        let mut key = workspace.as_os_str().to_owned();
        key.extend(image.map(|name| OsString::from(format!("\0{}", images::normal_name(name)))));
        Self { folder: home.projects().join(digest(key.as_ref())) }
    }

    pub fn origin(&self) -> io::Result<PathBuf> {
        fs::read_link(self.folder.join(ORIGIN))
    }

    pub fn last_used(&self) -> io::Result<SystemTime> {
        self.folder.metadata()?.modified()
    }

    pub fn make(&self, workspace: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        match symlink(workspace, self.folder.join(ORIGIN)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made,
        }
    }

    pub fn take_seat(&self, workspace: &Path) -> io::Result<Seat> {
        let shared = loop {
            let shared = disk::open_folder(&self.folder)?;
            if self.store(1).exists() && shared.try_lock().is_ok() {
                self.gather_layers()?;
            }
            shared.lock_shared()?;
            // It may have been discarded while we waited.
            if shared.metadata()?.nlink() > 0 {
                break shared;
            }
        };
        shared.set_modified(SystemTime::now())?;
        self.make(workspace)?;
        let store = |number| self.store(number);
        let mut number = 0;
        loop {
            if let Some(own) = disk::try_lock(&store(number))? {
                let layer_stores =
                    [store(number)].into_iter().chain((number > 0).then(|| store(0)));
                let storage = Storage {
                    home: self.folder.join("home"),
                    layer_stores: layer_stores.collect(),
                };
                return Ok(Seat { storage, _locks: [shared, own] });
            }
            number += 1;
        }
    }

    pub fn store(&self, number: usize) -> PathBuf {
        self.folder.join(format!("layers-{number}"))
    }

    /// Moves what later runs installed into the first store. No run may be using the project.
    fn gather_layers(&self) -> io::Result<()> {
        let later: Vec<_> =
            (1..).map(|number| self.store(number)).take_while(|store| store.exists()).collect();
        // From the last, so that an interruption leaves no gap in the numbers.
        for store in later.iter().rev() {
            layers::merge(store, &self.store(0))?;
            disk::remove(store)?;
        }
        Ok(())
    }
}
