//! The sessions by id: their limit, and their keeping across a stop.

use std::{
    collections::{HashMap, VecDeque},
    ffi::OsString,
    io,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
    rc::Rc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{Error, Result, Seconds, random_id, shell::ShellState};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    pool::{LINGERING, Pool},
    process::State,
    session::{Keyboard, Session},
};
use crate::saved;

/// How many unnamed sessions keep their output, and how many their id.
const UNNAMED_WITH_OUTPUT: usize = 64;
const UNNAMED: usize = 1000;
const SAVED: &str = "shells.json";

pub struct Table {
    pool: Rc<Pool>,
    pub limit: usize,
    sessions: HashMap<String, Rc<Session>>,
    /// Those that were made without a name, newest first.
    unnamed: VecDeque<Rc<Session>>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    id: String,
    named: bool,
    created_at: Timestamp,
    silence_limit: Seconds,
    state: ShellState,
}

pub fn encode(state: &State) -> ShellState {
    ShellState {
        folder: BASE64_STANDARD.encode(state.folder.as_os_str().as_bytes()),
        definitions: state.definitions.as_ref().map(|text| BASE64_STANDARD.encode(text)),
    }
}

pub fn decode(state: &ShellState) -> Option<State> {
    let bytes = |text: &String| BASE64_STANDARD.decode(text).ok();
    let definitions = state.definitions.as_ref().and_then(bytes).map(Rc::from);
    Some(State { folder: OsString::from_vec(bytes(&state.folder)?).into(), definitions })
}

impl Table {
    /// With the sessions that the sandbox had when it stopped.
    pub fn load(pool: Rc<Pool>, limit: usize) -> Self {
        let mut table = Self { pool, limit, sessions: HashMap::new(), unnamed: VecDeque::new() };
        for saved in saved::load::<Vec<Saved>>(SAVED).unwrap_or_default() {
            let Some(state) = decode(&saved.state) else { continue };
            let session = Session::new(saved.id, state, saved.created_at, table.pool.clone());
            session.silence_limit.set(saved.silence_limit.0);
            table.insert(&session, saved.named);
        }
        table
    }

    pub fn save(&self) -> io::Result<()> {
        let sessions = self.all().map(|session| Saved {
            id: session.id.clone(),
            named: session.named.get(),
            created_at: session.created_at,
            silence_limit: Seconds(session.silence_limit.get()),
            state: encode(&session.state.borrow()),
        });
        let mut sessions: Vec<_> = sessions.collect();
        sessions.sort_by_key(|session| session.created_at);
        saved::store(SAVED, &sessions)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Session>> {
        self.sessions.values().filter(|session| session.keyboard() != Keyboard::Ended)
    }

    /// All but the older of the unnamed ones that are parked.
    pub fn listed(&self) -> impl Iterator<Item = &Rc<Session>> {
        self.all().filter(|session| {
            let mut recent = self.unnamed.iter().take(LINGERING);
            session.named.get() || !session.is_parked() || recent.any(|s| Rc::ptr_eq(s, session))
        })
    }

    /// How many count against the limit.
    pub fn occupied(&self) -> usize {
        self.all().filter(|session| session.named.get() || session.claimed.get()).count()
    }

    pub fn find(&self, id: &str) -> Result<Rc<Session>> {
        let session = self.sessions.get(id).filter(|session| session.keyboard() != Keyboard::Ended);
        let session = session.ok_or_else(|| Error::not_found("Session not found"))?;
        session.used_at.set(Timestamp::now());
        Ok(session.clone())
    }

    /// Finds a session in order to work in it, which makes it last.
    pub fn claim(&self, id: &str) -> Result<Rc<Session>> {
        let session = self.find(id)?;
        if !session.named.get() && !session.claimed.get() {
            self.check_room()?;
        }
        session.named.set(true);
        Ok(session)
    }

    pub fn create(
        &mut self,
        id: Option<String>,
        folder: PathBuf,
        named: bool,
    ) -> Result<Rc<Session>> {
        if named {
            self.sessions.retain(|_, session| session.keyboard() != Keyboard::Ended);
        }
        self.check_room()?;
        let (id, state) =
            (id.unwrap_or_else(|| random_id(12)), State { folder, definitions: None });
        let session = Session::new(id, state, Timestamp::now(), self.pool.clone());
        self.insert(&session, named);
        Ok(session)
    }

    fn insert(&mut self, session: &Rc<Session>, named: bool) {
        session.named.set(named);
        self.sessions.insert(session.id.clone(), session.clone());
        if named {
            return;
        }
        self.unnamed.push_front(session.clone());
        let is_unused = |session: &&Rc<Session>| !session.named.get() && session.is_parked();
        if let Some(old) = self.unnamed.get(UNNAMED_WITH_OUTPUT).filter(is_unused) {
            old.history.borrow_mut().forget();
        }
        if self.unnamed.len() > UNNAMED
            && let Some(oldest) = self.unnamed.pop_back()
        {
            if is_unused(&&oldest) {
                self.sessions.remove(&oldest.id);
            } else if !oldest.named.get() {
                // It has a job, and gets another turn.
                self.unnamed.insert(LINGERING, oldest);
            }
        }
    }

    pub fn remove(&mut self, id: &str) -> Result<Rc<Session>> {
        let session = self.find(id)?;
        self.sessions.remove(id);
        self.unnamed.retain(|other| !Rc::ptr_eq(other, &session));
        Ok(session)
    }

    pub fn remove_all(&mut self) -> Vec<Rc<Session>> {
        self.unnamed.clear();
        self.sessions.drain().map(|(_, session)| session).collect()
    }

    fn check_room(&self) -> Result<()> {
        if self.occupied() < self.limit {
            return Ok(());
        }
        Err(Error::refused(format_args!(
            "the limit of {} shell sessions is reached: delete one, or use one that exists",
            self.limit
        )))
    }
}
