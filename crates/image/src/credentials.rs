//! The user's logins to registries: what `docker login` stored, itself or with a helper.

use std::{env, fs, io, path::PathBuf};

use belljar_protocol::{Error, Result};
pub use docker_credential::DockerCredential as Credential;
use docker_credential::{CredentialRetrievalError as Failure, get_credential_from_reader};

use crate::Name;

/// The login for the registry of `name`, if there is one. It may run a helper, and so blocks.
pub fn find(name: &Name) -> Result<Option<Credential>> {
    let named = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let Some(folder) = named.or_else(|| Some(env::home_dir()?.join(".docker"))) else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let failed = |cause: &str| Error::refused(format_args!("{}: {cause}", path.display()));
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| failed(&error.to_string()))?,
    };
    let text = text.trim_start_matches('\u{feff}');
    match get_credential_from_reader(text.as_bytes(), name.login_server()) {
        Ok(credential) => Ok(Some(credential)),
        Err(Failure::NoCredentialConfigured) => Ok(None),
        // The helpers' protocol has these words for it.
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(None)
        }
        // What it printed may hold a password.
        Err(Failure::HelperFailure { helper, .. }) => Err(failed(&format!("{helper} failed"))),
        Err(Failure::HelperCommunicationError) => {
            Err(failed("its credential helper does not start"))
        }
        Err(Failure::ConfigReadError) => Err(failed("it is not Docker's settings in JSON")),
        Err(other) => Err(failed(&other.to_string())),
    }
}
