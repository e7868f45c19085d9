//! Which policy a sandbox has, and following its file as that is edited.
//!
//! A file that a workload can write takes effect only as a copy that the user accepted.

use std::{
    env, fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use belljar_policy::{Policy, Profile};
use belljar_protocol::{Error, Result, event::Detail, lock, sandbox::PolicyChoice};

use super::BELLJAR;
use crate::{Home, Settings, audit::Recorder, disk, project};

/// In a sandbox's folder, so that a bad edit cannot keep it from resuming.
const LAST_GOOD: &str = "policy.yaml";

/// What `BELLJAR_PROFILE` chooses.
pub fn from_environment() -> Option<PolicyChoice> {
    env::var("BELLJAR_PROFILE").ok().filter(|name| !name.is_empty()).map(PolicyChoice::Named)
}

/// The policy of a sandbox that names none.
pub fn default_choice(settings: &Settings) -> PolicyChoice {
    from_environment().unwrap_or_else(|| PolicyChoice::Named(settings.sandbox.policy.clone()))
}

/// The policy that `given` names, or else the default.
pub fn chosen(given: Option<&PolicyChoice>, settings: &Settings) -> PolicyChoice {
    given.cloned().unwrap_or_else(|| default_choice(settings))
}

enum Origin {
    Profile(Profile),
    Text(String),
    File(PathBuf),
}

impl Origin {
    fn of(home: &Home, choice: &PolicyChoice) -> Result<Self> {
        let name = match choice {
            PolicyChoice::Inline(document) => {
                return Ok(Self::Text(serde_json::to_string(document).map_err(invalid)?));
            }
            PolicyChoice::Named(name) => name,
        };
        if let Ok(profile) = name.parse() {
            return Ok(Self::Profile(profile));
        }
        if let Some(file) = choice.file() {
            let copy = accepted_copy(home, file);
            return Ok(Self::File(if copy.exists() { copy } else { file.into() }));
        }
        let file = home.policies().join(format!("{name}.yaml"));
        if name.contains('/') || !file.exists() {
            let folder = home.policies();
            return Err(invalid(format_args!(
                "{name:?} is not dev, strict, read-only or off, nor the name of a .yaml file in {}",
                folder.display()
            )));
        }
        Ok(Self::File(file))
    }
}

/// The policy as a sandbox would get it now.
pub fn load(home: &Home, choice: &PolicyChoice) -> Result<Arc<Policy>> {
    match Origin::of(home, choice)? {
        Origin::Profile(profile) => Ok(built_in(profile)),
        Origin::Text(text) => Ok(Policy::from_yaml(&text).map_err(invalid)?.into()),
        Origin::File(file) => Ok(read(&file)?.1),
    }
}

/// `choice` in a form that means the same on another machine.
pub fn self_contained(home: &Home, choice: &PolicyChoice) -> Result<PolicyChoice> {
    match Origin::of(home, choice)? {
        Origin::File(file) => {
            belljar_policy::from_yaml(&read(&file)?.0).map(PolicyChoice::Inline).map_err(invalid)
        }
        Origin::Profile(_) | Origin::Text(_) => Ok(choice.clone()),
    }
}

/// Copies `file` as it is now. Sandboxes that name it follow the copy from then on.
pub fn accept(home: &Home, file: &Path) -> Result<()> {
    let (text, _) = read(file)?;
    disk::replace(&accepted_copy(home, file), &text)
}

/// Naming a file that the sandbox can write accepts it, but only the first time. Returns a warning
/// if it has changed since.
pub fn admit<'a>(
    home: &Home,
    file: &Path,
    mut writable: impl Iterator<Item = &'a PathBuf>,
) -> Result<Option<String>> {
    let Ok(copy) = fs::read(accepted_copy(home, file)) else {
        let reached_through = |folder: &PathBuf| {
            let is_in = |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(folder));
            let is_below =
                |path: &Path| is_in(path) && !path.canonicalize().is_ok_and(|it| it == *folder);
            // A workload can replace any name in its folder, but not where that folder's `..` leads.
            let names_in = |path: &Path| path.file_name().and(path.parent()).is_some_and(is_in);
            is_in(file) || file.ancestors().any(|part| is_below(part) || names_in(part))
        };
        return if writable.any(reached_through) {
            accept(home, file).map(|()| None)
        } else {
            Ok(None)
        };
    };
    let unchanged = file.is_file() && fs::read(file).is_ok_and(|text| text == copy);
    let file = file.display();
    Ok((!unchanged).then(|| {
        format!(
            "{file} has changed since you accepted it, so the accepted copy applies; read it, then run \
             `belljar policy accept {file}`"
        )
    }))
}

/// Named by the path as it was given: a workload could change where a link in it leads.
fn accepted_copy(home: &Home, file: &Path) -> PathBuf {
    home.accepted().join(project::digest(file) + ".yaml")
}

fn built_in(profile: Profile) -> Arc<Policy> {
    static LOADED: [OnceLock<Arc<Policy>>; Profile::ALL.len()] = [const { OnceLock::new() }; _];
    LOADED[profile as usize].get_or_init(|| Policy::profile(profile).into()).clone()
}

/// The file's text, and the policy in it.
pub fn read(file: &Path) -> Result<(String, Arc<Policy>)> {
    let at_fault =
        |cause: &dyn std::fmt::Display| invalid(format_args!("{}: {cause}", file.display()));
    let regular = |found: fs::Metadata| {
        found.is_file().then_some(()).ok_or(io::Error::other("it is not a file"))
    };
    let text = fs::metadata(file).and_then(regular).and_then(|()| fs::read_to_string(file));
    let text = text.map_err(|error| at_fault(&error))?;
    let policy = Policy::from_yaml(&text).map_err(|error| at_fault(&error))?;
    Ok((text, policy.into()))
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::invalid("policy", cause)
}

/// A running sandbox's policy.
pub struct Source {
    /// The file to follow, and where to keep its last good text.
    files: Option<(PathBuf, PathBuf)>,
    loaded: Mutex<(Arc<Policy>, Option<Stamp>)>,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Path) -> Stamp {
    fs::metadata(file).map_or(Stamp::default(), |found| {
        (found.ino(), found.len(), found.ctime(), found.ctime_nsec())
    })
}

impl Source {
    /// `folder` is the sandbox's.
    pub fn open(home: &Home, choice: &PolicyChoice, folder: &Path) -> Result<Self> {
        let Origin::File(file) = Origin::of(home, choice)? else {
            return Ok(Self { files: None, loaded: Mutex::new((load(home, choice)?, None)) });
        };
        let last_good = folder.join(LAST_GOOD);
        let (_, policy) = read(&file).or_else(|error| read(&last_good).map_err(|_| error))?;
        Ok(Self { files: Some((file, last_good)), loaded: Mutex::new((policy, None)) })
    }

    /// Looks at the file each time, so that an edit applies to the very next action.
    pub fn current(&self, recorder: &Recorder) -> Arc<Policy> {
        let mut loaded = lock(&self.loaded);
        if let Some((file, last_good)) = &self.files
            && let now = stamp(file)
            && loaded.1.replace(now) != Some(now)
        {
            let (digest, error) = match read(file) {
                Ok((text, policy)) => {
                    loaded.0 = policy;
                    fs::write(last_good, &text).ok();
                    (Some(blake3::hash(text.as_bytes()).to_string()), None)
                }
                Err(error) => {
                    tracing::warn!("the last good policy stays in force: {}", error.message);
                    (None, Some(error.message))
                }
            };
            recorder.record_later(
                BELLJAR,
                None,
                Detail::Policy { source: file.display().to_string(), digest, error },
            );
        }
        loaded.0.clone()
    }
}
