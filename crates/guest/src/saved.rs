//! State that a service keeps for the sandbox's next start.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
};

use belljar_protocol::wire;
use rustix::fs::{Mode, OFlags, open};
use serde::{Serialize, de::DeserializeOwned};

use crate::service::state_folder;

const MAX_SIZE: u64 = 64 << 20;

/// Replaces the file `name` whole, or not at all.
pub fn store(name: &str, value: &impl Serialize) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(state_folder())?;
    file.write_all(&wire::to_json(value))?;
    file.persist(state_folder().join(name))?;
    Ok(())
}

/// The workload can put anything in the file's place, and that must not stop a start.
pub fn load<T: DeserializeOwned>(name: &str) -> Option<T> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(open(state_folder().join(name), flags, Mode::empty()).ok()?);
    serde_json::from_reader(BufReader::new(file.take(MAX_SIZE))).ok()
}
