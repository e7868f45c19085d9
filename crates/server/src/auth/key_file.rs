//! Where the API key comes from.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use belljar_protocol::{Error, Result, random_id};
use tempfile::NamedTempFile;

const FILE: &str = "api-key";

pub enum KeySource {
    Given,
    Stored {
        path: PathBuf,
    },
    /// Made at this start, and so to be shown.
    New {
        path: PathBuf,
        key: String,
    },
}

/// The key that was given, or else the one in the `state` folder, which is made if need be.
pub fn api_key(given: Option<String>, state: &Path) -> Result<(String, KeySource)> {
    if let Some(key) = given {
        return Ok((checked(&key, "the API key")?, KeySource::Given));
    }
    let path = state.join(FILE);
    let name = path.display().to_string();
    let unusable = |error| Error::unavailable(format_args!("{name}: {error}"));
    match fs::read_to_string(&path) {
        Ok(text) => Ok((checked(&text, &name)?, KeySource::Stored { path })),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = random_id(32);
            store(&key, state, &path).map_err(unusable)?;
            Ok((key.clone(), KeySource::New { path, key }))
        }
        Err(error) => Err(unusable(error)),
    }
}

/// The key that an earlier server made.
pub fn stored_key(state: &Path) -> Option<String> {
    checked(&fs::read_to_string(state.join(FILE)).ok()?, FILE).ok()
}

fn checked(text: &str, source: &str) -> Result<String> {
    let key = text.trim_start_matches('\u{feff}').trim();
    if key.is_empty() || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::invalid(
            source,
            "expected one line of printable ASCII, to fit a header",
        ));
    }
    Ok(key.to_owned())
}

/// The file has mode 0600 from the start, and appears whole or not at all.
fn store(key: &str, folder: &Path, path: &Path) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{key}")?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
