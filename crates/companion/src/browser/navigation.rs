//! Loads pages, and waits for what input has set off.

use std::{future::pending, time::Duration};

use belljar_protocol::{
    Error, Result,
    browser::{LoadStage, Location},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{call::Call, cdp::text, tab::Navigation};

/// How long something that a page has asked for may take to begin.
const BEGINNING: Duration = Duration::from_secs(2);
/// How long input waits for a new tab or a download, which can outlast it.
const SIDE_EFFECT: Duration = Duration::from_secs(10);
/// How long no request may run for the network to count as idle.
const QUIET: Duration = Duration::from_millis(500);
const BARE_SCHEMES: &[&str] = &["about", "blob", "data", "file", "javascript", "view-source"];

/// The counts that input may raise.
pub struct Before {
    documents: u64,
    moves: u64,
    navigations: u64,
    downloads_asked: u64,
    downloads: usize,
    windows_asked: u64,
    windows_opened: u64,
}

/// Completes an address as an address bar would. The policy has judged the file that it names, so
/// it is trimmed just as Chromium trims, and a path gets nothing but a scheme.
pub fn complete(url: &str) -> String {
    let url = url.trim_matches(|c| c <= ' ');
    let scheme =
        url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase()).unwrap_or_default();
    let host = url.split(['/', '?', '#']).next().unwrap_or_default();
    if url.starts_with('/') {
        format!("file:{url}")
    } else if host.ends_with(':') || BARE_SCHEMES.contains(&&*scheme) {
        url.into()
    } else if host.contains(':')
        || !host.contains('.')
        || host.parse::<std::net::Ipv4Addr>().is_ok()
    {
        format!("http://{url}")
    } else {
        format!("https://{url}")
    }
}

impl Call {
    pub async fn navigate(&self, url: &str, stage: LoadStage) -> Result<Location> {
        if url.trim().is_empty() {
            return Err(Error::invalid("url", "it is empty"));
        }
        let url = complete(url);
        if self.chromium.memory.rules.borrow().blocks(&url) {
            return Err(Error::refused(format_args!("{url} is on the browser's url_blocklist")));
        }
        self.leaving(self.load(&url, stage)).await
    }

    /// Does a navigation, which an endless script of the present page would hold up.
    async fn leaving<T>(&self, navigation: impl Future<Output = T>) -> T {
        let stopped = self.stop_endless_script();
        tokio::select! {
            done = navigation => done,
            never = async { stopped.await; pending().await } => never,
        }
    }

    async fn load(&self, url: &str, stage: LoadStage) -> Result<Location> {
        let before = self.before_input();
        let started = self.page("Page.navigate", json!({ "url": url }));
        let Ok(reply) = tokio::time::timeout_at(self.deadline, started).await else {
            return Err(self.give_up(&format!("{url} did not answer")));
        };
        let reply = reply
            .map_err(|error| Error { message: format!("{url}: {}", error.message), ..error })?;
        let (loader, failure) = (text(&reply["loaderId"]), text(&reply["errorText"]));
        let has_document = || self.tab.state.borrow().loaders.iter().any(|it| it == loader);
        if reply["isDownload"] == true {
            self.await_downloads(&before, true).await?;
        } else if failure == "net::ERR_ABORTED" {
            return Err(Error::refused(format_args!("{url} gave no page to show ({failure})")));
        } else if loader.is_empty() {
            let has_moved = || self.tab.state.borrow().moves > before.moves;
            self.until_within(BEGINNING, || has_moved().then_some(())).await?;
        } else {
            // An error has a page too, whose late arrival would disturb the next call.
            if self.until(|| has_document().then_some(())).await?.is_none() && failure.is_empty() {
                return Err(self.give_up(&format!("{url} did not load")));
            }
            // Chromium counts an error status without a body as a failure, but the server did answer.
            if !["", "net::ERR_HTTP_RESPONSE_CODE_FAILURE"].contains(&failure) {
                return Err(unreachable(url, failure));
            }
            self.await_stage(stage).await?;
        }
        self.location().await
    }

    /// Leaves the tab able to answer.
    fn give_up(&self, reason: &str) -> Error {
        self.chromium.cdp.tell(&self.tab.session, "Page.stopLoading", json!({}));
        self.tab.state.borrow_mut().navigation = Navigation::None;
        self.timed_out(reason)
    }

    /// Moves by `steps` in the tab's history.
    pub async fn travel(&self, steps: isize) -> Result<Location> {
        let history = self.page("Page.getNavigationHistory", json!({})).await?;
        let at = history["currentIndex"].as_u64().and_then(|at| usize::try_from(at).ok());
        let entry = at.and_then(|at| history["entries"].get(at.checked_add_signed(steps)?));
        let Some(entry) = entry else {
            let side = if steps < 0 { "earlier" } else { "later" };
            self.note(format!("The tab has no {side} page."));
            return self.location().await;
        };
        self.go("Page.navigateToHistoryEntry", json!({ "entryId": entry["id"] })).await
    }

    pub async fn go(&self, method: &str, params: Value) -> Result<Location> {
        self.leaving(self.move_by(method, params)).await
    }

    async fn move_by(&self, method: &str, params: Value) -> Result<Location> {
        let before = self.before_input();
        self.page(method, params).await?;
        let has_moved = || {
            let state = self.tab.state.borrow();
            state.moves > before.moves && state.has_reached(LoadStage::Commit)
        };
        if self.until(|| has_moved().then_some(())).await?.is_none() {
            return Err(self.give_up("the page did not answer"));
        }
        if self.tab.state.borrow().unreachable {
            return Err(Error::refused(format_args!("{} could not be loaded", self.tab.url())));
        }
        self.await_stage(LoadStage::Load).await?;
        self.location().await
    }

    pub async fn await_stage(&self, stage: LoadStage) -> Result<()> {
        let has_reached = || self.tab.state.borrow().has_reached(stage.min(LoadStage::Load));
        if self.until(|| has_reached().then_some(())).await?.is_none()
            || stage == LoadStage::NetworkIdle && !self.await_quiet().await?
        {
            let running =
                self.chromium.memory.traffic.borrow().urls(&self.tab.state.borrow().requests);
            let stage = json!(stage);
            let reason =
                format!("{} has not reached {stage}; still running: {running:?}", self.tab.url());
            return Err(self.timed_out(&reason));
        }
        Ok(())
    }

    async fn await_quiet(&self) -> Result<bool> {
        let begun = Instant::now();
        let last = || {
            let state = self.tab.state.borrow();
            state.requests.is_empty().then(|| state.last_request.map_or(begun, |it| it.max(begun)))
        };
        while let Some(since) = self.until(last).await? {
            let rest = (since + QUIET).saturating_duration_since(Instant::now());
            if self.until_within(rest, || (last() != Some(since)).then_some(())).await?.is_none() {
                return Ok(since.elapsed() >= QUIET);
            }
        }
        Ok(false)
    }

    pub async fn location(&self) -> Result<Location> {
        let title = self.read("title", json!([])).await?;
        let state = self.tab.state.borrow();
        Ok(Location { url: state.url.clone(), title, status: state.status })
    }

    pub fn before_input(&self) -> Before {
        let state = &mut *self.tab.state.borrow_mut();
        if state.navigation == Navigation::Asked {
            state.navigation = Navigation::None;
        }
        Before {
            documents: state.documents,
            moves: state.moves,
            navigations: state.navigations,
            downloads_asked: state.downloads_asked,
            downloads: self.chromium.memory.downloads.borrow().count(),
            windows_asked: self.chromium.windows_asked.get(),
            windows_opened: self.chromium.windows_opened.get(),
        }
    }

    /// Waits for the page, tab or download that input has led to. The input has happened, so
    /// running out of time here is no failure.
    pub async fn settle(&self, before: Before) -> Result<()> {
        let state = || self.tab.state.borrow();
        let has_begun = || (state().navigation != Navigation::Asked).then_some(());
        if self.until_within(BEGINNING, has_begun).await?.is_none() {
            self.tab.state.borrow_mut().navigation = Navigation::None;
        }
        let navigated = state().navigations > before.navigations;
        if navigated {
            let is_parsed = || state().has_reached(LoadStage::DomContentLoaded).then_some(());
            if self.until(is_parsed).await?.is_none() {
                self.note("The page that this led to is still loading.");
            } else if state().unreachable {
                self.note(format!("{} could not be loaded.", self.tab.url()));
            }
        }
        let mut may_download = state().downloads_asked > before.downloads_asked
            || navigated && state().documents == before.documents;
        if self.chromium.windows_asked.get() > before.windows_asked {
            may_download |= self.await_new_tab(&before).await?;
        }
        self.await_downloads(&before, may_download).await
    }

    /// Whether it closed at once, as one that only starts a download does.
    async fn await_new_tab(&self, before: &Before) -> Result<bool> {
        let chromium = &self.chromium;
        let opened = || (chromium.windows_opened.get() > before.windows_opened).then_some(());
        self.until_within(BEGINNING, opened).await?;
        let Some(tab) = chromium.tabs().pop().filter(|tab| tab.is_new.get()) else {
            return Ok(true);
        };
        let is_blank = matches!(self.tab.state.borrow().window_asked.as_str(), "" | "about:blank");
        let is_ready = || {
            let state = tab.state.borrow();
            let is_parsed = state.documents > 0 && state.has_reached(LoadStage::DomContentLoaded);
            let downloads = chromium.memory.downloads.borrow().count() > before.downloads;
            is_blank || is_parsed || downloads || state.dialog.is_some() || tab.is_closed.get()
        };
        self.until_within(SIDE_EFFECT, || is_ready().then_some(())).await?;
        Ok(tab.is_closed.get())
    }

    /// A download that ends within the call belongs to the call's checkpoint.
    async fn await_downloads(&self, before: &Before, is_expected: bool) -> Result<()> {
        let downloads = || self.chromium.memory.downloads.borrow();
        if is_expected {
            let has_begun = || (downloads().count() > before.downloads).then_some(());
            self.until_within(BEGINNING, has_begun).await?;
        }
        let have_ended = || (!downloads().run_since(before.downloads)).then_some(());
        if self.until_within(SIDE_EFFECT, have_ended).await?.is_none() {
            self.note("A download is still running; the wait call can wait for it.");
        }
        Ok(())
    }
}

fn unreachable(url: &str, failure: &str) -> Error {
    // Chromium calls it so whenever it has only a loopback interface.
    let failure = failure.replace("INTERNET_DISCONNECTED", "NAME_NOT_RESOLVED");
    let advice = match failure.trim_start_matches("net::") {
        "ERR_NAME_NOT_RESOLVED" | "ERR_CONNECTION_REFUSED" => {
            "; if the sandbox's network policy refused it, its log has the reason"
        }
        _ => "",
    };
    Error::refused(format_args!("{url} could not be loaded: {failure}{advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_as_people_mean_them() {
        for (given, meant) in [
            ("example.com/a?b=http://c", "https://example.com/a?b=http://c"),
            ("localhost:3000", "http://localhost:3000"),
            ("127.0.0.1", "http://127.0.0.1"),
            ("/workspace/a.html", "file:/workspace/a.html"),
            (" HTTP://example.com ", "HTTP://example.com"),
            ("about:blank", "about:blank"),
        ] {
            assert_eq!(complete(given), meant);
        }
    }
}
