//! Sessions: a folder, a snapshot and the latest commands, under an id.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use belljar_protocol::{
    AbsolutePath, Error, Result,
    bash::{BashSessionInfo, BashSessionStatus},
    places, random_id,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::command::Command;

const MAX_ID: usize = 256;
/// Temporary sessions that are kept after their command has ended.
const IDLE_TEMPORARY: usize = 64;
/// What a session remembers of commands that have ended: their number, and their text in bytes.
const HISTORY: usize = 100;
const HISTORY_TEXT: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub folder: AbsolutePath,
    pub snapshot: Option<AbsolutePath>,
    /// No caller has asked for it by name, so it can be dropped.
    temporary: bool,
    created_at: Timestamp,
    last_used_at: Timestamp,
    command_count: u64,
    #[serde(skip)]
    commands: VecDeque<Rc<Command>>,
}

impl Session {
    pub fn add(&mut self, command: Rc<Command>) {
        self.command_count += 1;
        let mut count = self.commands.len();
        let mut text: usize = self.commands.iter().map(|command| command.text.len()).sum();
        self.commands.retain(|old| {
            let keep = old.is_running() || (count < HISTORY && text <= HISTORY_TEXT);
            count -= 1;
            text -= old.text.len();
            keep
        });
        self.commands.push_back(command);
    }

    pub fn latest(&self) -> Option<Rc<Command>> {
        self.commands.back().cloned()
    }

    pub fn command(&self, id: &str) -> Result<Rc<Command>> {
        let found = self.commands.iter().find(|command| command.id == id);
        found.cloned().ok_or_else(|| Error::not_found(format_args!("Command not found: {id}")))
    }

    pub fn joinable(&self) -> impl Iterator<Item = &Rc<Command>> {
        self.commands.iter().filter(|command| command.can_be_joined())
    }

    /// Latest first.
    pub fn running(&self) -> impl Iterator<Item = &Rc<Command>> {
        self.commands.iter().rev().filter(|command| command.is_running())
    }

    pub fn info(&self) -> BashSessionInfo {
        BashSessionInfo {
            session_id: self.id.clone(),
            status: BashSessionStatus::Ready,
            working_dir: self.folder.clone(),
            created_at: self.created_at,
            last_used_at: self.last_used_at,
            current_command: self.running().next().map(|command| command.text.clone()),
            command_count: self.command_count,
        }
    }
}

pub struct Sessions {
    by_id: BTreeMap<String, Session>,
    /// The most that are not temporary.
    limit: usize,
}

impl Sessions {
    pub fn new(saved: Vec<Session>, limit: usize) -> Self {
        let by_id = saved.into_iter().map(|session| (session.id.clone(), session)).collect();
        Self { by_id, limit }
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<&Session> {
        let mut all: Vec<_> = self.by_id.values().collect();
        all.sort_by_key(|session| session.created_at);
        all
    }

    /// The session `id`, or with none, every temporary one.
    pub fn matching(&self, id: Option<&str>) -> impl Iterator<Item = &Session> {
        self.by_id
            .values()
            .filter(move |session| id.map_or(session.temporary, |id| id == session.id))
    }

    pub fn get(&mut self, id: &str) -> Result<&mut Session> {
        let session = self.by_id.get_mut(id).ok_or_else(|| not_found(id))?;
        session.last_used_at = Timestamp::now();
        Ok(session)
    }

    pub fn remove(&mut self, id: &str) -> Result<Session> {
        self.by_id.remove(id).ok_or_else(|| not_found(id))
    }

    /// The session `id`, made if need be. From now on it lasts until it is closed.
    pub fn lasting(&mut self, id: &str) -> Result<&mut Session> {
        if id.len() > MAX_ID {
            return Err(Error::invalid("session_id", format_args!("longer than {MAX_ID} bytes")));
        }
        let lasting = || self.by_id.values().filter(|session| !session.temporary).count();
        if self.by_id.get(id).is_none_or(|session| session.temporary) && lasting() >= self.limit {
            return Err(Error::refused(format_args!(
                "the limit of {} bash sessions is reached; close one, or leave out session_id",
                self.limit
            )));
        }
        let session = self.open(id.into());
        session.temporary = false;
        Ok(session)
    }

    pub fn temporary(&mut self) -> &mut Session {
        let is_idle = |session: &&Session| session.temporary && session.running().next().is_none();
        let mut idle: Vec<_> = self.by_id.values().filter(is_idle).collect();
        // A result that nobody has fetched yet goes last.
        idle.sort_by_key(|session| {
            (session.commands.iter().any(|command| !command.reported.get()), session.last_used_at)
        });
        idle.truncate((idle.len() + 1).saturating_sub(IDLE_TEMPORARY));
        let dropped: Vec<_> = idle.iter().map(|session| session.id.clone()).collect();
        for id in dropped {
            self.by_id.remove(&id);
        }
        self.open(new_id())
    }

    fn open(&mut self, id: String) -> &mut Session {
        let now = Timestamp::now();
        let session = self.by_id.entry(id.clone()).or_insert_with(|| Session {
            id,
            folder: places::workspace().parse().expect("an absolute path"),
            snapshot: None,
            temporary: true,
            created_at: now,
            last_used_at: now,
            command_count: 0,
            commands: VecDeque::new(),
        });
        session.last_used_at = now;
        session
    }
}

pub fn new_id() -> String {
    random_id(8)
}

fn not_found(id: &str) -> Error {
    Error::not_found(format_args!("Session not found: {id}"))
}
