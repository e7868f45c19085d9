//! What every operation on a page shares: its tab, its deadline, dialogs, and the reply's hint.

use std::{rc::Rc, time::Duration};

use belljar_protocol::{Error, Reply, Result, Seconds, browser::Acted};
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    Awake, Browser,
    chromium::Chromium,
    tab::{Navigation, Tab},
    tabs,
};

/// Some changes raise no event, such as one to a style sheet.
const RECHECK: Duration = Duration::from_millis(200);
/// How long past its deadline a call waits for a try that has begun.
const GRACE: Duration = Duration::from_secs(10);
/// A script that keeps its page from answering for this long counts as endless.
const ENDLESS: Duration = Duration::from_secs(3);
const HOW_TO_ANSWER: &str = "Answer it with the dialog call; any other action dismisses it.";

pub struct Call {
    pub chromium: Rc<Chromium>,
    pub tab: Rc<Tab>,
    pub deadline: Instant,
    pub patience: Duration,
    _awake: Awake,
}

/// How a call stands to the page, and so to a dialog that blocks it.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// It needs no answer from the page.
    Apart,
    Reads,
    /// As `Reads`, but a dialog that is already open is dismissed.
    Waits,
    Acts,
}

/// Runs when it is dropped, also if the call is cut short.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Browser {
    /// Does `work` on the current tab. What has happened unasked is told with its result.
    pub(super) async fn serve<T>(
        self: &Rc<Self>,
        manner: Manner,
        patience: Seconds,
        work: impl AsyncFnOnce(&Call) -> Result<T>,
    ) -> Result<Reply<T>> {
        let mut result = None;
        let call = self.begin(patience).await?;
        let keep = async { work(&call).await.map(|done| result = Some(done)) };
        let outcome = call.supervise(manner, Box::pin(keep)).await.and_then(|()| {
            let dialog = || call.tab.state.borrow().dialog.clone().unwrap_or_default();
            result.ok_or_else(|| {
                Error::refused(format!("the page is blocked by its {}. {HOW_TO_ANSWER}", dialog()))
            })
        });
        call.reply(outcome)
    }

    /// As [`serve`](Self::serve), for input. An action that opens a dialog has done its part.
    pub(super) async fn act(
        self: &Rc<Self>,
        patience: Seconds,
        work: impl AsyncFnOnce(&Call) -> Result<()>,
    ) -> Result<Reply<Acted>> {
        let call = self.begin(patience).await?;
        let outcome = call.supervise(Manner::Acts, Box::pin(work(&call))).await;
        call.acted(outcome)
    }

    pub(super) async fn begin(self: &Rc<Self>, Seconds(patience): Seconds) -> Result<Call> {
        let awake = self.ensure().await?;
        let chromium = awake.0.clone();
        let tab = tabs::current(&chromium).await?;
        Ok(Call { chromium, tab, deadline: Instant::now() + patience, patience, _awake: awake })
    }
}

impl Call {
    /// The same call, on another tab.
    pub fn on(&self, tab: &Rc<Tab>) -> Self {
        let (chromium, tab) = (self.chromium.clone(), tab.clone());
        Self { _awake: Awake::new(&chromium), chromium, tab, ..*self }
    }

    pub fn page(&self, method: &str, params: Value) -> impl Future<Output = Result<Value>> + use<> {
        self.chromium.cdp.call(&self.tab.session, method, params)
    }

    pub fn note(&self, note: impl Into<String>) {
        self.chromium.memory.note(note);
    }

    /// Waits for `probe` to find something, for at most `limit`. A tab that ends is an error.
    pub async fn until_within<T>(
        &self,
        limit: Duration,
        mut probe: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = self.deadline.min(Instant::now() + limit);
        let found = self
            .chromium
            .until(deadline, || probe().map(Ok).or_else(|| self.tab.fault().err().map(Err)));
        found.await?.transpose()
    }

    pub async fn until<T>(&self, probe: impl FnMut() -> Option<T>) -> Result<Option<T>> {
        self.until_within(self.patience, probe).await
    }

    /// Repeats `attempt` whenever the page changes, until it gives a result in place of a reason.
    pub async fn retry<T>(
        &self,
        attempt: impl AsyncFn() -> Result<Result<T, String>>,
    ) -> Result<T> {
        let outcome = self.try_until_deadline(RECHECK, attempt).await?;
        outcome.map_err(|reason| self.timed_out(&reason))
    }

    pub async fn try_until_deadline<T>(
        &self,
        recheck: Duration,
        attempt: impl AsyncFn() -> Result<Result<T, String>>,
    ) -> Result<Result<T, String>> {
        let stirs = || self.tab.state.borrow().stirs;
        loop {
            let before = stirs();
            let outcome = attempt().await?;
            if outcome.is_ok() || Instant::now() >= self.deadline {
                return Ok(outcome);
            }
            self.until_within(recheck, || (stirs() != before).then_some(())).await?;
        }
    }

    pub fn timed_out(&self, reason: &str) -> Error {
        Error::refused(format_args!("{reason} (waited {} s)", self.patience.as_secs_f64()))
    }

    /// Runs `work` when it is its turn and no dialog is in its way.
    pub async fn supervise(
        &self,
        manner: Manner,
        work: LocalBoxFuture<'_, Result<()>>,
    ) -> Result<()> {
        let _hands = match manner {
            Manner::Acts => Some(
                timeout_at(self.deadline + GRACE, self.tab.hands.lock())
                    .await
                    .map_err(|_| self.timed_out("another action on this tab is still running"))?,
            ),
            _ => None,
        };
        let acts = usize::from(manner == Manner::Acts);
        self.tab.actions.update(|actions| actions + acts);
        let _done = Finally(|| self.tab.actions.update(|actions| actions - acts));
        if manner == Manner::Acts {
            self.chromium.memory.traffic.borrow_mut().mark_action();
        }
        let dialog = self.tab.state.borrow().dialog.clone();
        // An alert has only one answer, so even a reader may give it.
        let may_dismiss = |dialog: &String| match manner {
            Manner::Apart => false,
            Manner::Reads => dialog.starts_with("alert"),
            Manner::Waits | Manner::Acts => true,
        };
        if let Some(dialog) = dialog.filter(may_dismiss) {
            self.answer_dialog(false, None).await.ok();
            self.note(format!("The page's {dialog} was dismissed."));
        }
        self.watch_over(manner != Manner::Apart, work).await
    }

    /// Runs `work` until it ends, is long overdue or, if it `needs_page`, a dialog blocks it.
    pub async fn watch_over(
        &self,
        needs_page: bool,
        work: LocalBoxFuture<'_, Result<()>>,
    ) -> Result<()> {
        let overdue = self.deadline + GRACE;
        let blocked = || (needs_page && self.tab.state.borrow().dialog.is_some()).then_some(());
        tokio::select! {
            biased;
            blocked = self.chromium.until(overdue, blocked) => match blocked? {
                Some(()) => Ok(()),
                None => Err(self.overdue().await),
            },
            done = work => done,
        }
    }

    pub async fn answer_dialog(&self, accept: bool, text: Option<String>) -> Result<()> {
        // Taken first, as the page may open the next before the answer comes.
        if self.tab.state.borrow_mut().dialog.take().is_none() {
            return Err(Error::refused("the page has no dialog open"));
        }
        let answer = json!({ "accept": accept, "promptText": text.unwrap_or_default() });
        self.page("Page.handleJavaScriptDialog", answer).await.map(drop)
    }

    /// Finds out why the page has not answered, and frees it from a script that never ends.
    pub async fn overdue(&self) -> Error {
        if let Navigation::Started { url, .. } = &self.tab.state.borrow().navigation {
            return self.timed_out(&format!("the tab is still waiting for {url}"));
        }
        match self.stop_endless_script().await {
            true => self.timed_out("a script kept the page from answering, and has been stopped"),
            false => self.timed_out("it did not finish"),
        }
    }

    /// Whether there was one. The page is asked at once, whenever this is awaited.
    pub fn stop_endless_script(&self) -> impl Future<Output = bool> {
        // During a navigation, Chromium holds the question back.
        let can_answer = self.tab.state.borrow().navigation == Navigation::None;
        let probe = can_answer.then(|| self.page("Runtime.evaluate", json!({ "expression": "0" })));
        async move {
            let Some(probe) = probe else { return false };
            if timeout(ENDLESS, probe).await.is_ok() {
                return false;
            }
            timeout(GRACE, self.page("Runtime.terminateExecution", json!({}))).await.ok();
            true
        }
    }

    pub fn acted(&self, outcome: Result<()>) -> Result<Reply<Acted>> {
        // An action may close its own tab.
        let outcome = outcome.or_else(|error| self.tab.is_closed.get().then_some(()).ok_or(error));
        if let Some(dialog) = &self.tab.state.borrow().dialog {
            self.note(format!("The page waits at its {dialog}. {HOW_TO_ANSWER}"));
        }
        let tab = tabs::follow(&self.chromium).unwrap_or_else(|| self.tab.clone());
        self.reply(outcome.map(|()| Acted { url: tab.url() }))
    }

    fn reply<T>(&self, outcome: Result<T>) -> Result<Reply<T>> {
        tabs::follow(&self.chromium);
        match (outcome, self.chromium.memory.take_notes()) {
            (Ok(data), hint) => Ok(Reply::ok(data).with_hint(hint)),
            (Err(error), None) => Err(error),
            (Err(error), Some(notes)) => {
                Err(Error { message: format!("{}. {notes}", error.message), ..error })
            }
        }
    }
}
