//! The unpacked images in one folder.
//!
//! | Below it | What |
//! |---|---|
//! | `ready/ID` | An image's `files` and description. It arrives whole, by a rename, and never changes |
//! | `names/HASH` | A name, and the id that it stands for |
//! | `work/ID` | An image in the making or on its way out, which whoever works on it has locked |

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Digest, Name,
    documents::{Config, MAX_DOCUMENT},
    layer::Unpacker,
    tree::{Tree, open_file_within},
};

const FILES: &str = "files";
const DESCRIPTION: &str = "image.json";

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
    owner: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    pub id: Digest,
    pub env: Vec<(String, String)>,
    /// Of its layers, uncompressed.
    pub bytes: u64,
    /// The root of its files. A path below it may be a link to anywhere.
    #[serde(skip)]
    pub files: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Naming {
    name: String,
    id: Digest,
}

/// While one is held, nobody else removes an image.
pub struct Held {
    _lock: File,
}

impl Image {
    /// One of its text files, unless that is missing or huge.
    pub fn read(&self, path: &str) -> Option<String> {
        let mut bytes = Vec::new();
        let file = self.open(path.as_ref()).ok()?;
        let length = file.take(MAX_DOCUMENT).read_to_end(&mut bytes).ok()?;
        ((length as u64) < MAX_DOCUMENT).then(|| String::from_utf8_lossy(&bytes).into())
    }

    pub fn has_file(&self, path: &Path) -> bool {
        self.open(path).is_ok()
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        open_file_within(&File::open(&self.files)?, path)
    }
}

impl Store {
    /// `owner` is the user and group that unpacked files are given to, which takes root.
    pub fn new(folder: PathBuf, owner: Option<u32>) -> Self {
        Self { folder, owner }
    }

    pub fn hold(&self) -> io::Result<Held> {
        self.lock(File::lock_shared)
    }

    /// For whoever removes images.
    pub fn hold_alone(&self) -> io::Result<Held> {
        self.lock(File::lock)
    }

    fn lock(&self, lock: fn(&File) -> io::Result<()>) -> io::Result<Held> {
        Ok(Held { _lock: lock_folder(&self.folder, lock)? })
    }

    pub fn get(&self, id: &Digest) -> Option<Image> {
        let folder = self.ready(id);
        Some(Image { files: folder.join(FILES), ..read_json(&folder.join(DESCRIPTION))? })
    }

    pub fn named(&self, name: &Name) -> Option<Image> {
        self.get(&read_json::<Naming>(&self.naming(name))?.id)
    }

    /// The one whose id starts with `text`, which has at least 12 digits.
    pub fn by_id(&self, text: &str) -> Option<Image> {
        let start = text.strip_prefix("sha256:").unwrap_or(text);
        let fits = |id: &Digest| start.len() >= 12 && id.hex().starts_with(start);
        self.get(&self.ids().find(fits)?)
    }

    pub fn all(&self) -> Vec<Image> {
        self.ids().filter_map(|id| self.get(&id)).collect()
    }

    /// Ordered by name.
    pub fn names(&self) -> Vec<(String, Digest)> {
        let all = children(&self.folder.join("names")).filter_map(|path| read_json(&path));
        let mut names: Vec<_> = all.map(|Naming { name, id }| (name, id)).collect();
        names.sort();
        names
    }

    pub fn unname(&self, name: &Name) -> io::Result<()> {
        fs::remove_file(self.naming(name))
    }

    /// Records that a sandbox was made from the image.
    pub fn touch(&self, id: &Digest) -> io::Result<()> {
        File::open(self.ready(id))?.set_modified(SystemTime::now())
    }

    /// When it was last fetched or [touched](Self::touch).
    pub fn last_used(&self, id: &Digest) -> io::Result<SystemTime> {
        self.ready(id).metadata()?.modified()
    }

    /// Takes an image and its names away. The caller holds the store alone, and then
    /// [sweeps](Self::sweep).
    pub fn retire(&self, id: &Digest, _: &Held) -> io::Result<()> {
        for path in children(&self.folder.join("names")) {
            if read_json(&path).is_some_and(|naming: Naming| naming.id == *id) {
                fs::remove_file(path)?;
            }
        }
        let bin = self.work().join(belljar_protocol::random_id(8));
        fs::create_dir_all(self.work())?;
        fs::rename(self.ready(id), bin)
    }

    /// What retired images and interrupted work left, each with its lock.
    pub fn leftovers(&self) -> impl Iterator<Item = (PathBuf, File)> + use<> {
        children(&self.work()).filter_map(|path| {
            let lock = File::open(&path).ok().filter(|lock| lock.try_lock().is_ok())?;
            is_at(&lock, &path).then_some((path, lock))
        })
    }

    pub fn sweep(&self) -> io::Result<()> {
        self.leftovers().try_for_each(|(path, _lock)| fs::remove_dir_all(path))
    }

    /// Gives `names` to the image, which `fill` unpacks unless it is here. Of several who add one
    /// image, the later wait for the first. Blocks.
    pub(crate) fn add(
        &self,
        config: &Config,
        names: &[Name],
        fill: impl FnOnce(&mut Unpacker) -> io::Result<()>,
    ) -> io::Result<Image> {
        let work = self.work().join(config.id.hex());
        let _lock = lock_folder(&work, File::lock)?;
        let add = || {
            let mut held = self.hold()?;
            if self.get(&config.id).is_none() {
                drop(held);
                self.sweep()?;
                let made = self.unpack(config, &work.join(belljar_protocol::random_id(4)), fill)?;
                held = self.hold()?;
                fs::create_dir_all(self.folder.join("ready"))?;
                fs::rename(made, self.ready(&config.id))?;
            }
            names.iter().try_for_each(|name| self.name(name, &config.id, &held))?;
            self.touch(&config.id)?;
            self.get(&config.id).ok_or_else(|| io::Error::other("its description cannot be read"))
        };
        let added = add();
        fs::remove_dir_all(&work).ok();
        added
    }

    fn unpack(
        &self,
        config: &Config,
        folder: &Path,
        fill: impl FnOnce(&mut Unpacker) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        fs::create_dir(folder)?;
        let mut unpacker = Unpacker::new(Tree::create(&folder.join(FILES), self.owner)?);
        fill(&mut unpacker)?;
        let (id, env) = (config.id.clone(), config.env.clone());
        let image = Image { id, env, bytes: unpacker.bytes, files: PathBuf::new() };
        fs::write(folder.join(DESCRIPTION), serde_json::to_vec(&image)?)?;
        // Or a crash could leave a ready image with empty files.
        rustix::fs::syncfs(File::open(folder)?)?;
        Ok(folder.into())
    }

    fn name(&self, name: &Name, id: &Digest, _: &Held) -> io::Result<()> {
        fs::create_dir_all(self.folder.join("names"))?;
        let mut file = tempfile::NamedTempFile::new_in(self.work().join(id.hex()))?;
        file.write_all(&serde_json::to_vec(&Naming { name: name.to_string(), id: id.clone() })?)?;
        file.as_file().sync_data()?;
        Ok(file.persist(self.naming(name)).map(drop)?)
    }

    /// A file on the store's disk that is gone once it is closed.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        tempfile::tempfile_in(&self.folder)
    }

    fn ids(&self) -> impl Iterator<Item = Digest> + use<> {
        let folders = children(&self.folder.join("ready"));
        folders.filter_map(|folder| Digest::from_hex(folder.file_name()?.to_str()?))
    }

    fn ready(&self, id: &Digest) -> PathBuf {
        self.folder.join("ready").join(id.hex())
    }

    fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    fn naming(&self, name: &Name) -> PathBuf {
        self.folder.join("names").join(Digest::of(name.to_string().as_bytes()).hex())
    }
}

/// Makes the folder, and again if whoever had its lock before has removed it.
fn lock_folder(path: &Path, lock: fn(&File) -> io::Result<()>) -> io::Result<File> {
    use io::ErrorKind::{AlreadyExists, NotFound};
    loop {
        match fs::create_dir_all(path).and_then(|()| File::open(path)) {
            Ok(folder) => {
                lock(&folder)?;
                if is_at(&folder, path) {
                    return Ok(folder);
                }
            }
            Err(error) if matches!(error.kind(), NotFound | AlreadyExists) && !is_blocked(path) => {
            }
            Err(error) => return Err(error),
        }
    }
}

/// Whether something other than a folder is at or above `path`.
fn is_blocked(path: &Path) -> bool {
    path.ancestors().any(|above| above.symlink_metadata().is_ok_and(|it| !it.is_dir()))
}

fn is_at(folder: &File, path: &Path) -> bool {
    folder.metadata().is_ok_and(|open| path.metadata().is_ok_and(|now| now.ino() == open.ino()))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
