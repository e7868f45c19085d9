//! The policies that sandboxes choose by name: the profiles, and the files beside the settings.

use std::{fs, io, path::PathBuf};

use belljar_policy::{Policy, Profile};
use belljar_protocol::{Code, Error, Result, sandbox::PolicyChoice};

use crate::{
    Home, Manager, disk,
    input::{MAX_NAME, is_name},
};

pub struct NamedPolicy {
    pub name: String,
    pub built_in: bool,
    pub text: String,
}

impl Manager {
    /// The profiles first, then the files by name.
    pub fn named_policies(&self) -> Vec<NamedPolicy> {
        let profiles = Profile::ALL.map(|profile| NamedPolicy {
            name: profile.name().into(),
            built_in: true,
            text: profile.source().into(),
        });
        let files = disk::children(&self.home().policies()).filter_map(|path| {
            let name = path.file_name()?.to_str()?.strip_suffix(".yaml")?.to_owned();
            let text = fs::read_to_string(&path).ok()?;
            name.parse::<Profile>().is_err().then_some(NamedPolicy { name, built_in: false, text })
        });
        let mut files: Vec<_> = files.collect();
        files.sort_by(|a, b| a.name.cmp(&b.name));
        profiles.into_iter().chain(files).collect()
    }

    /// Sandboxes that name it follow it from their next action.
    pub fn save_policy(&self, name: &str, text: &str) -> Result<()> {
        let file = file(self.home(), name)?;
        Policy::from_yaml(text).map_err(|error| Error::invalid("text", error))?;
        disk::replace(&file, text)
    }

    pub fn remove_policy(&self, name: &str) -> Result<()> {
        let (file, choice) = (file(self.home(), name)?, PolicyChoice::Named(name.into()));
        let sandboxes = self.store().sandboxes(None)?;
        let user = sandboxes.iter().find(|it| it.spec.policy.as_ref() == Some(&choice));
        let mut user = user.map(|it| format!("sandbox {} uses it", it.id));
        if super::policies::default_choice(self.settings()) == choice {
            user = Some("it is the default".into());
        }
        if let Some(user) = user {
            return Err(Error::new(Code::Conflict, format_args!("{name} stays, as {user}")));
        }
        fs::remove_file(&file).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::not_found(format_args!("there is no policy {name}")),
            _ => Error::unavailable(format_args!("{}: {error}", file.display())),
        })
    }
}

fn file(home: &Home, name: &str) -> Result<PathBuf> {
    if name.parse::<Profile>().is_ok() {
        Err(Error::invalid("name", format!("{name} is built in; extend it under another name")))
    } else if !is_name(name, "._-") {
        Err(Error::invalid("name", format!("expected 1 to {MAX_NAME} letters, digits, ., - and _")))
    } else {
        Ok(home.policies().join(format!("{name}.yaml")))
    }
}
