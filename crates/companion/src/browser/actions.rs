//! Clicks, and fills in forms.

use std::time::Duration;

use belljar_protocol::{AbsolutePath, Error, Result, browser::*};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{
    call::{Call, Finally},
    frames::{Answer, decode},
    locate::{Attempt, Found, Point, about},
    tab::Navigation,
};
use crate::regular_file;

/// How long a page may take to react to a click that was meant to have one effect.
const REACTION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
struct Press {
    button: PointerButton,
    count: usize,
}

const CLICK: Press = Press { button: PointerButton::Left, count: 1 };

fn given_point(x: Option<f64>, y: Option<f64>) -> Result<Option<Point>> {
    match (x, y) {
        (Some(x), Some(y)) => Ok(Some(Point { x, y })),
        (None, None) => Ok(None),
        (None, _) => Err(Error::invalid("x", "give both x and y")),
        (_, None) => Err(Error::invalid("y", "give both x and y")),
    }
}

impl Call {
    pub async fn click(&self, click: PageClick) -> Result<()> {
        let press = Press { button: click.button, count: click.click_count.0 };
        let before = self.before_input();
        let _intercepting = self.intercept_chooser();
        match given_point(click.x, click.y)? {
            Some(point) if click.selector.is_none() && click.index.is_none() => {
                self.pointer(point, Some(press)).await?;
                self.catch_up().await;
            }
            _ => {
                let selector = self.selector(click.selector, click.index).await?;
                self.press(&selector, "aim", json!({ "presses": true }), press).await?;
            }
        }
        if self.tab.state.borrow_mut().chooser.take().is_some() {
            self.note("This asks for a file. Give it one with the upload call.");
        }
        self.settle(before).await
    }

    pub async fn hover(&self, hover: PageHover) -> Result<()> {
        let point = match given_point(hover.x, hover.y)? {
            Some(point) if hover.selector.is_none() && hover.index.is_none() => point,
            _ => {
                let selector = self.selector(hover.selector, hover.index).await?;
                let aim = async || match self.attempt(&selector, "aim", &json!({})).await? {
                    Ok(found) => self.point_in_tab(&found.frame, decode(found.value)?, true).await,
                    Err(reason) => Ok(Err(reason)),
                };
                self.retry(aim).await.map_err(about(&selector))?
            }
        };
        self.pointer(point, None).await
    }

    /// Presses where the script's `task` aims, and returns the frame, unless it aims nowhere.
    async fn press(
        &self,
        selector: &str,
        task: &str,
        options: Value,
        press: Press,
    ) -> Result<Option<String>> {
        let attempt = async || match self.attempt(selector, task, &options).await? {
            Ok(Found { value: Value::Null, .. }) => Ok(Ok(None)),
            Ok(Found { frame, value }) => {
                Ok(self.press_guarded(&frame, decode(value)?, press).await?.map(|()| Some(frame)))
            }
            Err(reason) => Ok(Err(reason)),
        };
        self.retry(attempt).await.map_err(about(selector))
    }

    /// The frame's script is guarding against a press that lands elsewhere.
    async fn press_guarded(&self, frame: &str, point: Point, press: Press) -> Attempt<()> {
        let world = self.tab.frames.borrow().world(frame);
        let release = || {
            let world = world.as_ref()?;
            Some(world.evaluate(&self.chromium.cdp, "belljar.release()"))
        };
        let _released = Finally(|| drop(release()));
        match self.point_in_tab(frame, point, true).await? {
            Ok(point) => self.pointer(point, Some(press)).await?,
            Err(reason) => return Ok(Err(reason)),
        }
        let Some(released) = release() else { return Ok(Ok(())) };
        let reply = self.unless_navigating(released).await.unwrap_or_default();
        match &reply["result"]["value"] {
            Value::String(miss) => Ok(Err(miss.clone())),
            Value::Bool(false) => Err(Error::refused(
                "the page did not get the click. A dialog of the browser's own may be in the way: \
                 see the screen, or go on in a new tab",
            )),
            _ => Ok(Ok(())),
        }
    }

    /// The page's answer, which Chromium holds back while a navigation is under way.
    async fn unless_navigating(
        &self,
        answer: impl Future<Output = Result<Value>>,
    ) -> Option<Value> {
        let started = || matches!(self.tab.state.borrow().navigation, Navigation::Started { .. });
        tokio::select! {
            biased;
            answer = answer => answer.ok(),
            Ok(Some(())) = self.until(|| started().then_some(())) => None,
        }
    }

    /// Input is acknowledged by another way than events come. After this, its events have come.
    pub async fn catch_up(&self) {
        self.unless_navigating(self.page("Runtime.evaluate", json!({ "expression": "0" }))).await;
    }

    /// All events go at once: a move alone would wait for the next frame.
    async fn pointer(&self, Point { x, y }: Point, press: Option<Press>) -> Result<()> {
        let mut events = vec![json!({ "type": "mouseMoved", "x": x, "y": y })];
        if let Some(Press { button, count }) = press {
            let held = match button {
                PointerButton::Left => 1,
                PointerButton::Right => 2,
                PointerButton::Middle => 4,
            };
            for nth in 1..=count {
                events.extend([("mousePressed", held), ("mouseReleased", 0)].map(|(kind, held)| {
                    json!({
                        "type": kind, "x": x, "y": y, "button": button, "buttons": held, "clickCount": nth,
                    })
                }));
            }
        }
        let sent = events.into_iter().map(|event| self.page("Input.dispatchMouseEvent", event));
        try_join_all(Vec::from_iter(sent)).await.map(drop)
    }

    /// While this lasts, a file chooser is reported and not shown.
    fn intercept_chooser(&self) -> impl Drop {
        let mut sessions = self.tab.frames.borrow().sessions();
        sessions.insert(self.tab.session.clone());
        let set = move |enabled: bool| {
            for session in &sessions {
                let method = "Page.setInterceptFileChooserDialog";
                self.chromium.cdp.tell(session, method, json!({ "enabled": enabled }));
            }
        };
        self.tab.state.borrow_mut().chooser = None;
        set(true);
        Finally(move || set(false))
    }

    pub async fn fill(&self, fill: PageFill) -> Result<()> {
        let selector = self.selector(fill.selector, fill.index).await?;
        let options = json!({ "text": fill.text, "append": fill.append });
        self.insert(self.locate(&selector, "fill", options).await?).await
    }

    /// Puts the text that a script asks for in place of what it has selected.
    async fn insert(&self, Found { frame, value }: Found) -> Result<()> {
        if frame != self.tab.id {
            // The browser has to hear of the focus in a frame before it gets the text.
            self.ask(&frame, "drawn", json!([])).await?;
        }
        if let Some(note) = value["note"].as_str() {
            self.note(note);
        }
        match value["insert"].as_str() {
            None => Ok(()),
            Some("") => self.keys(&["Delete"]).await,
            Some(text) => self.page("Input.insertText", json!({ "text": text })).await.map(drop),
        }
    }

    pub async fn fill_form(&self, form: PageFillForm) -> Result<()> {
        if let Some(at) =
            form.items.iter().position(|it| it.selector.is_none() && it.index.is_none())
        {
            return Err(Error::invalid(format!("items[{at}]"), "give a selector or an index"));
        }
        let before = self.before_input();
        for (done, item) in form.items.into_iter().enumerate() {
            self.set_field(item).await.map_err(|error| Error {
                message: format!("{}. The {done} items before it were set", error.message),
                ..error
            })?;
        }
        self.settle(before).await
    }

    async fn set_field(&self, FormItem { selector, index, value }: FormItem) -> Result<()> {
        let selector = self.selector(selector, index).await?;
        let found = self.locate(&selector, "setField", json!({ "value": value })).await?;
        if found.value["box"] != true {
            return self.insert(found).await;
        }
        let word = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
        match word.as_str() {
            "true" | "1" | "on" | "yes" => self.set_box(&selector, true).await,
            "false" | "0" | "off" | "no" => self.set_box(&selector, false).await,
            _ => Err(Error::refused(format_args!("{selector}: a box takes true or false"))),
        }
    }

    pub async fn check(&self, selector: &str, checked: bool) -> Result<()> {
        let before = self.before_input();
        self.set_box(selector, checked).await?;
        self.settle(before).await
    }

    async fn set_box(&self, selector: &str, checked: bool) -> Result<()> {
        let options = json!({ "checked": checked });
        let Some(frame) = self.press(selector, "aimAtBox", options, CLICK).await? else {
            return Ok(());
        };
        let is_set = async || {
            if self.tab.state.borrow().navigation != Navigation::None {
                return Ok(Ok(()));
            }
            match self.ask(&frame, "boxIs", json!([checked])).await? {
                Answer::NotYet(reason) => Ok(Err(reason)),
                _ => Ok(Ok(())),
            }
        };
        self.retry(is_set).await.map_err(about(selector))
    }

    pub async fn select_option(&self, select: PageSelectOption) -> Result<()> {
        let PageSelectOption { selector, value, label, index, .. } = select;
        if value.is_none() && label.is_none() && index.is_none() {
            return Err(Error::invalid("value", "give a value, a label or an index"));
        }
        let before = self.before_input();
        let options = json!({ "values": value.map(|it| [it]), "label": label, "index": index });
        self.locate(&selector, "select", options).await?;
        self.settle(before).await
    }

    pub async fn upload(&self, selector: &str, files: &[AbsolutePath]) -> Result<()> {
        for (at, path) in files.iter().enumerate() {
            regular_file::open(path).map_err(|error| {
                Error::invalid(format!("files[{at}]"), format_args!("{path}: {error}"))
            })?;
        }
        let before = self.before_input();
        let found = self.locate(selector, "holdFileField", json!({ "count": files.len() })).await?;
        let world = self.tab.frames.borrow().world(&found.frame);
        let (session, mut field) = match world.filter(|_| found.value == true) {
            Some(world) => {
                let held = world.evaluate(&self.chromium.cdp, "belljar.held()").await?;
                (world.session, json!({ "objectId": held["result"]["objectId"] }))
            }
            None => {
                let _intercepting = self.intercept_chooser();
                self.press(selector, "aim", json!({ "presses": true }), CLICK).await?;
                let opened = || self.tab.state.borrow_mut().chooser.take();
                let (session, node) =
                    self.until_within(REACTION, opened).await?.ok_or_else(|| {
                        let cause = "it is no file field, and a click on it asked for no file";
                        Error::refused(format_args!("{selector}: {cause}"))
                    })?;
                (session, json!({ "backendNodeId": node }))
            }
        };
        field["files"] = json!(files);
        self.chromium.cdp.call(&session, "DOM.setFileInputFiles", field).await?;
        self.settle(before).await
    }

    pub async fn scroll(&self, PageScroll { direction, amount }: PageScroll) -> Result<Scrolled> {
        let amount = i64::from(amount);
        let (left, top) = match direction {
            PageDirection::Up => (0, -amount),
            PageDirection::Down => (0, amount),
            PageDirection::Left => (-amount, 0),
            PageDirection::Right => (amount, 0),
        };
        self.read("scroll", json!([{ "left": left, "top": top, "relative": true }])).await
    }
}
