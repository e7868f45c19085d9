//! Keeps the credentials that lie beside a toolchain out of a sandbox.

use std::{
    fs,
    path::{Path, PathBuf},
};

use belljar_linux::jail::{Content, Entry};
use toml::{Table, Value};

use super::known::{CONDA_VARIABLES, SECRET_PLACES, SECRETS};
use crate::disk;

const CARGO_SETTINGS: [&str; 2] = ["config", "config.toml"];

/// The paths to hide under the toolchain at `root`.
pub fn hidden(root: &Path) -> Vec<PathBuf> {
    // At the top, a later `cargo login` must not show through. Below it, what exists is enough.
    let top = SECRETS.iter().map(|name| root.join(name));
    let places = SECRET_PLACES.iter().flat_map(|pattern| expand(root, pattern));
    let found = places.flat_map(|place| disk::children(&place)).filter(|path| {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        // Also backups, such as `credentials.toml.bak`.
        SECRETS.contains(&name) || name.starts_with("credentials")
    });
    let environments = ["", "envs/*"].iter().flat_map(|pattern| expand(root, pattern));
    let variables =
        environments.flat_map(|top| CONDA_VARIABLES.iter().map(move |name| top.join(name)));
    top.chain(found).chain(variables.filter(|file| file.exists())).collect()
}

/// Folders that match `pattern`. Links are left out: what they lead to is matched where it lies.
fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split_terminator('/').fold(vec![root.to_owned()], |folders, part| {
        let inner = folders.iter().flat_map(|folder| match part {
            "*" => disk::children(folder).collect(),
            name => vec![folder.join(name)],
        });
        inner.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())).collect()
    })
}

/// Cargo's settings name mirrors and linkers, which builds need, and can hold tokens as well.
/// Returns the paths to hide, and the cleaned files to show in their place.
pub fn cargo_settings(root: &Path) -> (Vec<PathBuf>, Vec<Entry>) {
    let cleaned = CARGO_SETTINGS.iter().filter_map(|name| {
        let mut settings: Table = fs::read_to_string(root.join(name)).ok()?.parse().ok()?;
        settings.remove("env");
        remove_secrets(&mut settings);
        Some(Entry::new(name, Content::File(settings.to_string())))
    });
    (CARGO_SETTINGS.map(|name| root.join(name)).into(), cleaned.collect())
}

fn remove_secrets(table: &mut Table) {
    table.retain(|key, value| {
        let has_login = value.as_str().is_some_and(|text| text.contains('@'));
        !(has_login || ["token", "secret", "credential"].iter().any(|word| key.contains(word)))
    });
    for (_, value) in table.iter_mut() {
        if let Value::Table(inner) = value {
            remove_secrets(inner);
        }
    }
}
