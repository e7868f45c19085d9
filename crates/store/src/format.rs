//! The file that says in which format a folder's content is. A folder without one has the first.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use belljar_protocol::format::TooNew;

const FILE: &str = "format";

/// The version that this Belljar writes, and the latest that it reads.
#[derive(Clone, Copy)]
pub struct Format(pub u64);

impl Format {
    /// Changes nothing. A folder that cannot be read is left for its user to report.
    pub fn check(self, folder: &Path) -> io::Result<()> {
        let text = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
        if text.trim().is_empty() {
            return Ok(());
        }
        let unreadable = |_| io::Error::other(format!("its file `{FILE}` holds no version"));
        TooNew::check(text.trim().parse().map_err(unreadable)?, self.0).map_err(io::Error::other)
    }

    /// Marks a new folder. A full disk must not keep anyone from reading or collecting it.
    pub fn mark(self, folder: &Path) {
        let text = format!("{}\n", self.0);
        _ = File::create_new(folder.join(FILE))
            .and_then(|mut file| file.write_all(text.as_bytes()));
    }
}
