//! Keeps commands that come without a session cheap, in time and in memory.

use std::{
    cell::RefCell,
    collections::VecDeque,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
    time::SystemTime,
};

use super::{
    driver::Request,
    process::{Launcher, Shell},
    session::Session,
    terminal::Terminal,
};

/// Unnamed sessions that keep their shell, in case their id is used.
pub const LINGERING: usize = 4;

pub struct Pool {
    pub launcher: Launcher,
    spare: RefCell<Option<Spare>>,
    lingering: RefCell<VecDeque<Weak<Session>>>,
}

/// How a shell that nothing has changed was started.
pub struct Pristine {
    pub folder: PathBuf,
    pub startup_version: Option<(SystemTime, u64)>,
    /// Its builtins, keywords, functions and aliases.
    pub inner_words: String,
}

/// A shell that is as good as new.
pub struct Spare {
    pub terminal: Rc<Terminal>,
    pub shell: Shell,
    pub pristine: Pristine,
}

impl Pool {
    pub fn new(launcher: Launcher) -> Rc<Self> {
        Rc::new(Self { launcher, spare: RefCell::default(), lingering: RefCell::default() })
    }

    pub fn keep_spare(&self, spare: Spare) {
        self.spare.replace(Some(spare));
    }

    /// The spare, if a new shell in `folder` would be no different.
    pub fn take_spare(&self, folder: &Path) -> Option<Spare> {
        self.spare.take().filter(|spare| {
            spare.shell.child.exit_code().is_none()
                && spare.pristine.folder == folder
                && spare.shell.is_in(folder)
                && spare.pristine.startup_version == self.launcher.startup_version()
        })
    }

    /// Lets `session` keep its shell for now, and asks older ones to give theirs up.
    pub fn linger(&self, session: &Rc<Session>) {
        let mut lingering = self.lingering.borrow_mut();
        lingering.retain(|session| {
            session.upgrade().is_some_and(|session| !session.named.get() && !session.is_parked())
        });
        lingering.push_front(Rc::downgrade(session));
        for session in lingering.iter().skip(LINGERING).filter_map(Weak::upgrade) {
            if let Some(requests) = &*session.requests.borrow() {
                _ = requests.send(Request::Park);
            }
        }
    }
}
