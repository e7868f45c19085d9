//! The sandbox's one Chromium, and the operations on its pages.

mod actions;
mod call;
mod cdp;
mod chromium;
mod console;
mod downloads;
mod evaluate;
mod files;
mod frames;
mod keyboard;
mod launch;
mod locate;
mod navigation;
mod on_screen;
mod patterns;
mod reading;
mod recording;
mod rules;
mod service;
mod storage;
mod tab;
mod tabs;
mod traffic;
mod waits;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    Error, Result, Span,
    browser::{BrowserRestart, RestartMode},
};
use serde_json::json;
use tokio::{
    sync::{Mutex, watch},
    task::spawn_local,
    time::timeout,
};

use self::{chromium::Chromium, launch::Choices, tabs::Session};

const IDLE: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Browser {
    running: Mutex<Option<Rc<Chromium>>>,
    memory: Rc<Memory>,
    choices: RefCell<Choices>,
    /// What was open when it stopped for being idle.
    suspended: Cell<Option<Session>>,
    recorder: recording::Recorder,
}

/// What outlasts Chromium's process.
#[derive(Default)]
struct Memory {
    /// How many keep it awake. A page that loads counts as a change.
    holders: watch::Sender<usize>,
    /// What the next reply is to tell.
    notes: RefCell<Vec<String>>,
    /// The last reference given out, locked while a page gives out more.
    last_reference: Mutex<u64>,
    console: RefCell<console::Console>,
    downloads: RefCell<downloads::Downloads>,
    rules: RefCell<rules::Rules>,
    traffic: RefCell<traffic::Traffic>,
    origins: RefCell<storage::Origins>,
}

impl Memory {
    fn note(&self, note: impl Into<String>) {
        const MOST: usize = 10;
        let (mut notes, note) = (self.notes.borrow_mut(), note.into());
        if notes.len() < MOST && !notes.contains(&note) {
            notes.push(note);
        }
    }

    fn take_notes(&self) -> Option<String> {
        Some(self.notes.take().join(" ")).filter(|notes| !notes.is_empty())
    }
}

/// Keeps the browser from stopping for being idle.
pub struct Awake(Rc<Chromium>);

impl Awake {
    fn new(chromium: &Rc<Chromium>) -> Self {
        chromium.memory.holders.send_modify(|holders| *holders += 1);
        Self(chromium.clone())
    }

    /// The debugging port on the sandbox's loopback, and the path of the browser's WebSocket.
    pub fn endpoint(&self) -> (u16, &str) {
        let (port, path) = self.0.endpoint.get().expect("it has started");
        (*port, path)
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        self.0.memory.holders.send_modify(|holders| *holders -= 1);
    }
}

impl Browser {
    /// Starts the browser unless it runs.
    pub async fn ensure(self: &Rc<Self>) -> Result<Awake> {
        let mut running = self.running.lock().await;
        if let Some(chromium) = running.as_ref().filter(|chromium| chromium.cdp.is_open()) {
            return Ok(Awake::new(chromium));
        }
        if let Some(ended) = running.take() {
            self.memory.note(ended.obituary().await);
        }
        let idle = match launch::variable("BROWSER_IDLE_TIMEOUT").map(|text| text.parse()) {
            None => IDLE,
            Some(Ok(Span(idle))) => idle,
            Some(Err(cause)) => {
                return Err(Error::refused(format!("BROWSER_IDLE_TIMEOUT: {cause}")));
            }
        };
        let chromium = Chromium::start(&self.memory, &self.choices).await?;
        let awake = Awake::new(running.insert(chromium.clone()));
        tabs::resume(&chromium, self.suspended.take()).await;
        if !idle.is_zero() {
            spawn_local(self.clone().stop_when_idle(chromium, idle));
        }
        Ok(awake)
    }

    async fn stop_when_idle(self: Rc<Self>, chromium: Rc<Chromium>, idle: Duration) {
        let mut holders = self.memory.holders.subscribe();
        while chromium.cdp.is_open() {
            if timeout(idle, holders.changed()).await.is_ok() {
                continue;
            }
            let mut running = self.running.lock().await;
            let busy = *holders.borrow() > 0 || self.memory.downloads.borrow().are_running();
            if !busy && chromium.cdp.is_open() {
                self.suspended.set(Some(tabs::suspend(&chromium).await));
                chromium.stop().await;
                *running = None;
            }
        }
    }

    async fn close(&self) {
        let mut running = self.running.lock().await;
        if let Some(chromium) = running.take() {
            chromium.stop().await;
        }
        self.suspended.take();
    }

    async fn restart(self: &Rc<Self>, call: BrowserRestart) -> Result<()> {
        let is_hard = call.mode == RestartMode::Hard;
        if !is_hard && (call.locale.is_some() || call.allow_file_selection_dialogs.is_some()) {
            let cause = "only a hard restart can change the locale or the file dialogs";
            return Err(Error::invalid("mode", cause));
        }
        let is_tag = |tag: &String| {
            !tag.is_empty() && tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if call.locale.as_ref().is_some_and(|locale| !is_tag(locale)) {
            return Err(Error::invalid("locale", "expected a language tag such as de-DE"));
        }
        self.memory.rules.borrow_mut().restart(call.url_blocklist, call.url_allowlist)?;
        if is_hard {
            self.close().await;
            let mut choices = self.choices.borrow_mut();
            choices.locale = call.locale.map(|tag| tag.replace('_', "-")).or(choices.locale.take());
            choices.file_dialogs = call.allow_file_selection_dialogs.or(choices.file_dialogs);
        }
        self.memory.console.take();
        self.memory.traffic.take();
        let awake = self.ensure().await?;
        for tab in awake.0.tabs().iter().filter(|tab| tab.state.borrow().dialog.is_some()) {
            awake.0.cdp.tell(&tab.session, "Page.handleJavaScriptDialog", json!({"accept": false}));
        }
        rules::apply_everywhere(&awake.0).await;
        Ok(())
    }
}
