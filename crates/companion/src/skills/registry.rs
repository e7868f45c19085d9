//! Which skills there are. Their files are read at each call, so an edit shows at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    io::{self, BufReader, Write},
    path::{Path, PathBuf},
};

use belljar_protocol::{Error, Result, places, skills::Skill, wire};
use serde::{Deserialize, Serialize};

use super::manifest::{self, Manifest};
use crate::regular_file;

/// In the home folder, which outlasts a stop and goes with forks and templates.
const FILE: &str = ".local/state/belljar/skills.json";
/// Where agents keep skills: in a project, and in the home folder.
const USUAL: &[&str] = &[
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".cursor/skills",
    ".gemini/skills",
    ".github/skills",
    ".opencode/skills",
    ".openhands/skills",
];

#[derive(Default, Serialize, Deserialize)]
pub struct Registry {
    /// Each one's folder, by its name.
    registered: BTreeMap<String, PathBuf>,
    /// Folders whose skills were deleted, and must not be found again.
    removed: BTreeSet<PathBuf>,
    /// Folders that came from a zip file, which another may replace.
    pub unpacked: BTreeSet<PathBuf>,
}

#[derive(Default)]
pub struct Found {
    /// By name.
    pub skills: BTreeMap<String, Manifest>,
    /// Names, and the folders of all the skills that have them, the shadowed ones too.
    folders: Vec<(String, PathBuf)>,
    /// Why some could not be read.
    pub problems: Vec<String>,
}

impl Registry {
    /// The workload can put anything in the file's place, and that must not end the service.
    pub fn load() -> Self {
        let file = regular_file::open(&Path::new(places::home()).join(FILE)).ok();
        file.and_then(|file| serde_json::from_reader(BufReader::new(file)).ok()).unwrap_or_default()
    }

    pub fn save(&self) -> Result<()> {
        let path = Path::new(places::home()).join(FILE);
        let write = |folder: &Path| -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&wire::to_json(self))?;
            Ok(draft.persist(&path).map(drop)?)
        };
        write(path.parent().expect("FILE has one"))
            .map_err(|error| Error::failed(regular_file::failure(&path, &error)))
    }

    pub fn add(&mut self, skill: &Skill) {
        let folder = PathBuf::from(&skill.path);
        self.removed.remove(&folder);
        self.registered.retain(|_, other| *other != folder);
        self.registered.insert(skill.name.clone(), folder);
    }

    pub fn remove(&mut self, found: &Found, name: &str) {
        self.registered.remove(name);
        let named = found.folders.iter().filter(|(other, _)| other == name);
        self.removed.extend(named.map(|(_, folder)| folder.clone()));
    }

    pub fn clear(&mut self, found: &Found) {
        self.registered.clear();
        self.removed.extend(found.folders.iter().map(|(_, folder)| folder.clone()));
    }

    /// Of skills with the same name, the first that is found counts.
    pub fn find(&self) -> Found {
        let mut found = Found::default();
        // A folder that was deleted, or rolled back, is simply no longer a skill.
        for (name, folder) in self.registered.iter().filter(|(_, folder)| folder.exists()) {
            found.read(folder.clone(), Some(name));
        }
        let given = env::var_os("AIO_SKILLS_PATH").unwrap_or_default();
        let given = env::split_paths(&given).filter(|path| !path.as_os_str().is_empty());
        let given = Vec::from_iter(given.map(|path| Path::new(places::workspace()).join(path)));
        for missing in given.iter().filter(|path| !path.is_dir()) {
            found.problems.push(format!("AIO_SKILLS_PATH: {} is no folder", missing.display()));
        }
        let usual = [places::workspace(), places::home()].map(Path::new);
        let usual = usual.iter().flat_map(|base| USUAL.iter().map(|folder| base.join(folder)));
        for root in given.into_iter().chain(usual) {
            let folders = manifest::find(&root).unwrap_or_else(|error| {
                found.problems.push(error.message);
                Vec::new()
            });
            for folder in folders.into_iter().filter(|folder| !self.removed.contains(folder)) {
                if !self.registered.values().any(|registered| *registered == folder) {
                    found.read(folder, None);
                }
            }
        }
        found
    }
}

impl Found {
    fn read(&mut self, folder: PathBuf, name: Option<&str>) {
        match manifest::read(&folder, name) {
            Ok(manifest) => {
                self.folders.push((manifest.skill.name.clone(), folder));
                self.skills.entry(manifest.skill.name.clone()).or_insert(manifest);
            }
            Err(cause) => self.problems.push(format!("{}/SKILL.md: {cause}", folder.display())),
        }
    }
}
