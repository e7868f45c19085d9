//! The content-addressed store behind checkpoints: one for each workspace.
//!
//! [`Objects`] keeps chunks and folder listings under their hashes, a [`Tree`] is a whole folder
//! made of them, and [`History`] commits them together with a journal whose meaning it never knows.

mod compare;
mod editor;
mod history;
mod inherited;
mod objects;
#[cfg(test)]
mod tests;
mod tree;

pub use compare::{Change, OnConflict};
pub use editor::Editor;
pub use history::{History, Reachable, Unsynced};
pub use objects::{Hash, Objects, Packed};
pub use tree::{File, Node, Tree};

fn damaged(what: impl std::fmt::Display) -> std::io::Error {
    let message = format!("the checkpoint store is damaged: {what}");
    std::io::Error::new(std::io::ErrorKind::InvalidData, message)
}
