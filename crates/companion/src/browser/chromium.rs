//! One run of Chromium: its start and end, and the targets that it announces.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{Code, Error, Result};
use futures_util::future::try_join;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, SetOnce},
    task::spawn_local,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Memory,
    cdp::{BROWSER, Cdp, Message, browser_ended, text},
    downloads, frames,
    launch::{self, Choices, Launched, Process},
    rules,
    tab::Tab,
};
use crate::desktop::Display;

/// Only to detect a hang.
const START_PATIENCE: Duration = Duration::from_secs(50);
/// For writing its profile.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Chromium {
    pub cdp: Cdp,
    pub memory: Rc<Memory>,
    pub endpoint: OnceCell<(u16, String)>,
    /// The names of contexts other than the first, by id.
    pub contexts: RefCell<HashMap<String, String>>,
    pub current: RefCell<Option<Rc<Tab>>>,
    /// Counts the tabs that pages have asked for.
    pub windows_asked: Cell<u64>,
    pub windows_opened: Cell<u64>,
    tabs: RefCell<Vec<Rc<Tab>>>,
    /// Each tab's own session, and those of its frames and workers.
    sessions: RefCell<HashMap<String, Rc<Tab>>>,
    /// Woken after every event.
    pub pulse: Notify,
    locale: Option<String>,
    process: Process,
    ended_well: SetOnce<bool>,
}

impl Chromium {
    pub async fn start(memory: &Rc<Memory>, choices: &RefCell<Choices>) -> Result<Rc<Self>> {
        let program = launch::executable()?;
        let display = match Display::ensure().await {
            Ok(display) => Some(display),
            Err(error) if Display::is_missing(&error) => None,
            Err(error) => return Err(error),
        };
        let chosen = choices.borrow().clone();
        let Launched { process, commands, messages, log } =
            launch::start(program, chosen, display.is_some()).await?;
        let chromium = Rc::new(Self {
            cdp: Cdp::new(commands),
            memory: memory.clone(),
            endpoint: OnceCell::new(),
            contexts: RefCell::default(),
            current: RefCell::default(),
            windows_asked: Cell::new(0),
            windows_opened: Cell::new(0),
            tabs: RefCell::default(),
            sessions: RefCell::default(),
            pulse: Notify::new(),
            locale: choices.borrow().locale(),
            process,
            ended_well: SetOnce::new(),
        });
        let this = chromium.clone();
        spawn_local(async move {
            this.cdp.listen(messages, |event| this.hear(&event)).await;
            this.memory.downloads.borrow_mut().abandon();
            this.pulse.notify_waiters();
            this.ended_well.set(this.process.ended_well().await).ok();
            drop(display);
        });

        chromium.attach_to_children(BROWSER);
        downloads::direct(&chromium, None);
        let deadline = Instant::now() + START_PATIENCE;
        let first_tab = async {
            let found = chromium.until(deadline, || chromium.tabs().into_iter().next()).await;
            // If it has ended, its log has the cause.
            Ok(found.ok().flatten())
        };
        let started = timeout_at(deadline, try_join(launch::endpoint(log), first_tab)).await;
        let Ok(Ok((endpoint, Some(tab)))) = started else {
            chromium.kill();
            let silent = || Error::failed("the browser opened no window");
            return Err(started.ok().and_then(Result::err).unwrap_or_else(silent));
        };
        chromium.endpoint.get_or_init(|| endpoint);
        chromium.activate(&tab);
        let this = chromium.clone();
        spawn_local(async move {
            tokio::select! {
                // They also end first when it is closed, so it is given time.
                () = this.process.zygote_ended() => { this.await_end().await; }
                _ = this.ended_well.wait() => {}
            }
        });
        Ok(chromium)
    }

    pub async fn stop(&self) {
        self.cdp.tell(BROWSER, "Browser.close", json!({}));
        self.await_end().await;
    }

    async fn await_end(&self) -> bool {
        if timeout(STOP_PATIENCE, self.ended_well.wait()).await.is_err() {
            self.kill();
        }
        *self.ended_well.wait().await
    }

    /// Once it is reaped, its id may be another's.
    fn kill(&self) {
        if !self.ended_well.initialized() {
            self.process.kill();
        }
    }

    /// What to tell of a browser that ended unasked.
    pub async fn obituary(&self) -> String {
        if self.await_end().await {
            return "The browser had been closed, and was started again.".into();
        }
        let urls = Vec::from_iter(self.tabs().iter().map(|tab| tab.url()));
        format!(
            "The browser had crashed, and was started again without its tabs ({}).",
            urls.join(", ")
        )
    }

    /// Waits until `probe` finds something. It is `None` at the deadline.
    pub async fn until<T>(
        &self,
        deadline: Instant,
        mut probe: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            if let Some(found) = probe() {
                return Ok(Some(found));
            }
            if !self.cdp.is_open() {
                return Err(browser_ended());
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            timeout_at(deadline, self.pulse.notified()).await.ok();
        }
    }

    pub fn tabs(&self) -> Vec<Rc<Tab>> {
        self.tabs.borrow().iter().filter(|tab| !tab.is_scratch.get()).cloned().collect()
    }

    pub fn tab_by_id(&self, id: &str) -> Option<Rc<Tab>> {
        self.tabs.borrow().iter().find(|tab| tab.id == id).cloned()
    }

    /// Those that can answer now.
    pub fn live_sessions(&self) -> Vec<String> {
        let sessions = self.sessions.borrow();
        let usable =
            sessions.iter().filter(|(_, tab)| !tab.is_scratch.get() && tab.fault().is_ok());
        usable.map(|(session, _)| session.clone()).collect()
    }

    pub fn activate(&self, tab: &Rc<Tab>) {
        tab.is_new.set(false);

        self.current.replace(Some(tab.clone()));
        self.cdp.tell(&tab.session, "Page.bringToFront", json!({}));
    }

    /// Each new target waits until it is set up, so that nothing of it goes unseen.
    fn attach_to_children(&self, session: &str) {
        let params = json!({ "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true });
        self.cdp.tell(session, "Target.setAutoAttach", params);
    }

    fn hear(self: &Rc<Self>, event: &Message) {
        let Message { session_id: session, method, params, .. } = event;
        let tab = self.sessions.borrow().get(session).cloned();
        match (method.as_str(), tab) {
            ("Target.attachedToTarget", parent) => self.attach(session, parent, params),
            ("Target.detachedFromTarget", _) => self.detach(text(&params["sessionId"])),
            ("Browser.downloadWillBegin", _) => downloads::begin(self, params),
            ("Browser.downloadProgress", _) => downloads::progress(self, params),
            ("Fetch.requestPaused", Some(tab)) => rules::decide(self, &tab, session, params),
            (_, Some(tab)) => {
                tab.hear(self, event);
                if !tab.is_scratch.get() {
                    self.memory.console.borrow_mut().hear(method, params);
                    self.memory.traffic.borrow_mut().hear(event);
                }
            }
            _ => {}
        }
        self.pulse.notify_waiters();
    }

    fn attach(&self, parent_session: &str, parent: Option<Rc<Tab>>, params: &Value) {
        let (session, target) = (text(&params["sessionId"]), &params["targetInfo"]);
        let tell = |method, params| _ = self.cdp.tell(session, method, params);
        let kind = text(&target["type"]);
        let is_tool = text(&target["url"]).starts_with("devtools:");
        let tab = match (kind, parent) {
            ("page", None) if !is_tool => {
                let tab = Rc::new(Tab::new(session, target));
                self.tabs.borrow_mut().push(tab.clone());
                self.windows_opened.update(|opened| opened + 1);
                tab
            }
            ("iframe" | "worker", Some(tab)) => tab,
            _ => {
                tell("Runtime.runIfWaitingForDebugger", json!({}));
                let params = json!({ "sessionId": session });
                self.cdp.tell(parent_session, "Target.detachFromTarget", params);
                return;
            }
        };
        self.sessions.borrow_mut().insert(session.into(), tab);
        if kind != "worker" {
            tell("Page.enable", json!({}));
            frames::install_scripts(&self.cdp, session);
            self.attach_to_children(session);
            if let Some(locale) = &self.locale {
                tell("Emulation.setLocaleOverride", json!({ "locale": locale }));
            }
        }
        tell("Runtime.enable", json!({}));
        tell("Log.enable", json!({}));
        let kept = json!({
            "maxTotalBufferSize": 20 << 20, "maxResourceBufferSize": 2 << 20, "maxPostDataSize": 64 << 10,
        });
        tell("Network.enable", kept);
        // With only a loopback interface, Chromium would tell pages that they are offline. It
        // takes this only with a speed, which is reported and not enforced.
        let online = json!({
            "offline": false, "latency": 0, "downloadThroughput": 1e8, "uploadThroughput": 1e8,
            "connectionType": "ethernet",
        });
        tell("Network.overrideNetworkState", online);
        if !self.memory.rules.borrow().is_empty() {
            drop(rules::apply(self, session));
        }
        tell("Runtime.runIfWaitingForDebugger", json!({}));
    }

    fn detach(&self, session: &str) {
        let Some(tab) = self.sessions.borrow_mut().remove(session) else { return };
        if tab.session != session {
            tab.state.borrow_mut().requests.retain(|_, of| of != session);
            tab.frames.borrow_mut().lose_session(session);
            return self.cdp.abandon(session, &Error::new(Code::Refused, "the frame has gone"));
        }
        tab.is_closed.set(true);
        self.tabs.borrow_mut().retain(|other| !Rc::ptr_eq(other, &tab));
        self.abandon(&tab);
        self.sessions.borrow_mut().retain(|_, other| !Rc::ptr_eq(other, &tab));
    }

    /// Fails all that waits for a tab that has crashed or closed.
    pub fn abandon(&self, tab: &Tab) {
        let Err(fault) = tab.fault() else { return };
        self.cdp.abandon(&tab.session, &fault);
        for (session, _) in self.sessions.borrow().iter().filter(|(_, it)| it.id == tab.id) {
            self.cdp.abandon(session, &fault);
        }
    }
}
