//! What is known of a tab, from its events.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
};

use belljar_protocol::{Error, Result, browser::LoadStage};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::{
    cdp::{Message, text},
    chromium::Chromium,
    frames::Frames,
    reading::Seen,
};

pub struct Tab {
    /// Also the id of its main frame.
    pub id: String,
    pub session: String,
    pub context: String,
    pub opener: String,
    pub state: RefCell<State>,
    pub frames: RefCell<Frames>,
    pub seen: RefCell<Seen>,
    /// Held during an action, so that the input of two never mixes.
    pub hands: Mutex<()>,
    /// How many of our actions are running. Outside them, dialogs are a person's to answer.
    pub actions: Cell<usize>,
    /// No call has taken notice of it yet.
    pub is_new: Cell<bool>,
    /// The driver's own, and hidden from callers.
    pub is_scratch: Cell<bool>,
    pub is_closed: Cell<bool>,
    pub has_crashed: Cell<bool>,
    pub visibility_changed: Cell<bool>,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    /// `None` until a document is seen to load.
    pub stage: Option<LoadStage>,
    pub status: Option<u16>,
    /// The page on which it shows an error.
    pub unreachable: bool,
    /// The latest documents' loaders.
    pub loaders: VecDeque<String>,
    /// Counts new documents.
    pub documents: u64,
    /// Counts these, and moves within one.
    pub moves: u64,
    /// Counts the navigations that began, whatever came of them.
    pub navigations: u64,
    /// The address of the last window that it asked for.
    pub window_asked: String,
    /// Counts what might let a waiting action go on.
    pub stirs: u64,
    pub downloads_asked: u64,
    pub navigation: Navigation,
    pub dialog: Option<String>,
    /// The file field whose chooser was intercepted: its session and node.
    pub chooser: Option<(String, Value)>,
    /// The latest picture of a recording, in base64.
    pub picture: Option<String>,
    /// Those that still run, each with its session.
    pub requests: HashMap<String, String>,
    pub last_request: Option<Instant>,
    /// The status of the latest main document's response, which precedes its commit.
    response: Option<(String, u16)>,
}

#[derive(Default, PartialEq)]
pub enum Navigation {
    #[default]
    None,
    /// The page has asked for one, which may never begin.
    Asked,
    Started {
        loader: String,
        url: String,
    },
}

impl Tab {
    pub fn new(session: &str, target: &Value) -> Self {
        let url = Some(text(&target["url"])).filter(|url| !url.is_empty());
        let state = State { url: url.unwrap_or("about:blank").into(), ..State::default() };
        Self {
            id: text(&target["targetId"]).into(),
            session: session.into(),
            context: text(&target["browserContextId"]).into(),
            opener: text(&target["openerId"]).into(),
            state: state.into(),
            frames: RefCell::default(),
            seen: RefCell::default(),
            hands: Mutex::default(),
            actions: Cell::new(0),
            is_new: Cell::new(true),
            is_scratch: Cell::new(false),
            is_closed: Cell::new(false),
            has_crashed: Cell::new(false),
            visibility_changed: Cell::new(false),
        }
    }

    pub fn url(&self) -> String {
        self.state.borrow().url.clone()
    }

    pub fn fault(&self) -> Result<()> {
        if self.is_closed.get() {
            Err(Error::failed("the tab was closed during this call"))
        } else if self.has_crashed.get() {
            Err(Error::failed("the page crashed during this call, perhaps for lack of memory"))
        } else {
            Ok(())
        }
    }

    pub fn hear(&self, chromium: &Chromium, event: &Message) {
        let Message { session_id: session, method, params, .. } = event;
        let is_own = *session == self.session;
        let is_main = params["frameId"] == *self.id;
        if self.frames.borrow_mut().hear(event) {
            self.state.borrow_mut().stirs += 1;
        }
        match method.as_str() {
            "Inspector.targetCrashed" if is_own => {
                self.has_crashed.set(true);
                self.state.borrow_mut().dialog = None;
                chromium.abandon(self);
            }
            "Inspector.targetCrashed" => {
                self.frames.borrow_mut().lose_session(session);
                chromium.cdp.abandon(session, &Error::refused("the frame has crashed"));
            }
            "Inspector.targetReloadedAfterCrash" if is_own => self.has_crashed.set(false),
            "Page.frameNavigated" => self.commit(chromium, &params["frame"]),
            "Page.javascriptDialogOpening" => self.open_dialog(chromium, params),
            "Page.screencastFrame" => {
                self.state.borrow_mut().picture = Some(text(&params["data"]).into());
                let taken = json!({ "sessionId": params["sessionId"] });
                chromium.cdp.tell(session, "Page.screencastFrameAck", taken);
            }
            "Page.windowOpen" => {
                chromium.windows_asked.update(|asked| asked + 1);
                self.state.borrow_mut().window_asked = text(&params["url"]).into();
            }
            "Runtime.bindingCalled"
                if let Some(url) = text(&params["payload"]).strip_prefix("external ") =>
            {
                chromium
                    .memory
                    .note(format!("{url:?} is for another program, and was not opened."));
            }
            "Runtime.bindingCalled" if params["payload"] == "visibility" => {
                self.visibility_changed.set(true);
            }
            _ => self.state.borrow_mut().hear(event, is_own, is_main),
        }
    }

    fn commit(&self, chromium: &Chromium, frame: &Value) {
        chromium.memory.origins.borrow_mut().visit(chromium, self, frame);
        if frame["id"] != *self.id {
            return;
        }
        self.seen.take();
        self.frames.borrow_mut().keep_only(&self.id);
        let loader = text(&frame["loaderId"]);
        let state = &mut *self.state.borrow_mut();
        state.unreachable = frame["unreachableUrl"].is_string();
        state.url = match frame["unreachableUrl"].as_str() {
            Some(url) => url.into(),
            None => format!("{}{}", text(&frame["url"]), text(&frame["urlFragment"])),
        };
        state.status = state.response.take().filter(|(of, _)| of == loader).map(|(_, it)| it);
        state.loaders.truncate(7);
        state.loaders.push_front(loader.into());
        state.end_navigation(loader);
        state.stage = Some(LoadStage::Commit);
        state.requests.clear();
        state.documents += 1;
        state.moves += 1;
        state.stirs += 1;
        chromium.memory.holders.send_modify(|_| {});
    }

    fn open_dialog(&self, chromium: &Chromium, params: &Value) {
        let kind = text(&params["type"]);
        let message = String::from_iter(text(&params["message"]).chars().take(500));
        // These two leave the caller nothing to decide.
        if self.actions.get() > 0 && matches!(kind, "alert" | "beforeunload") {
            chromium.cdp.tell(
                &self.session,
                "Page.handleJavaScriptDialog",
                json!({"accept": true}),
            );
            if kind == "alert" {
                chromium.memory.note(format!("The page showed the alert {message:?}."));
            }
        } else {
            self.state.borrow_mut().dialog = Some(format!("{kind} dialog {message:?}"));
        }
    }
}

impl State {
    pub fn has_reached(&self, stage: LoadStage) -> bool {
        self.navigation == Navigation::None && self.stage.is_none_or(|reached| reached >= stage)
    }

    /// Unless a later one has taken its place.
    fn end_navigation(&mut self, ended: &str) {
        if !matches!(&self.navigation, Navigation::Started { loader, .. } if loader != ended) {
            self.navigation = Navigation::None;
        }
    }

    fn hear(&mut self, event: &Message, is_own: bool, is_main: bool) {
        let params = &event.params;
        let request = text(&params["requestId"]);
        match event.method.as_str() {
            "Page.frameRequestedNavigation" if is_main && params["disposition"] == "currentTab" => {
                self.navigation = Navigation::Asked;
            }
            "Page.frameStartedNavigating" if is_main => {
                let (loader, url) = (text(&params["loaderId"]).into(), text(&params["url"]).into());
                if !text(&params["navigationType"]).to_lowercase().contains("samedocument") {
                    self.navigation = Navigation::Started { loader, url };
                    self.navigations += 1;
                }
            }
            "Page.navigatedWithinDocument" if is_main => {
                self.url = text(&params["url"]).into();
                self.moves += 1;
                if self.navigation == Navigation::Asked {
                    self.navigation = Navigation::None;
                }
            }
            "Page.domContentEventFired" if is_own => self.stage = Some(LoadStage::DomContentLoaded),
            "Page.loadEventFired" if is_own => self.stage = Some(LoadStage::Load),
            "Page.frameStoppedLoading" if is_main => {
                self.stage = Some(LoadStage::Load);
                if self.navigation != Navigation::Asked {
                    self.navigation = Navigation::None;
                }
            }
            "Page.javascriptDialogClosed" => self.dialog = None,
            "Page.fileChooserOpened" => {
                self.chooser = Some((event.session_id.clone(), params["backendNodeId"].clone()));
            }
            "Runtime.bindingCalled" if params["payload"] == "download" => self.downloads_asked += 1,
            "Runtime.bindingCalled" => self.stirs += 1,
            "Network.requestWillBeSent" if params["type"] != "EventSource" => {
                let url = text(&params["request"]["url"]);
                if url.starts_with("http") && !url.ends_with("/favicon.ico") {
                    self.requests.insert(request.into(), event.session_id.clone());
                }
            }
            "Network.responseReceived" if is_main && params["type"] == "Document" => {
                let status =
                    params["response"]["status"].as_u64().and_then(|it| it.try_into().ok());
                self.response = status.filter(|&it| it > 0).map(|status| (request.into(), status));
            }
            method @ ("Network.loadingFinished" | "Network.loadingFailed") => {
                if self.requests.remove(request).is_some() {
                    self.last_request = Some(Instant::now());
                }
                // It has become a download or had no content. Other failures go on to a page.
                let is_aborted = method.ends_with("Failed") && params["canceled"] == true;
                if is_aborted && self.navigation != Navigation::Asked {
                    self.end_navigation(request);
                }
            }
            _ => {}
        }
    }
}
