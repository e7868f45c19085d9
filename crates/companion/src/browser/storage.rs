//! Cookies and local storage, and the file that holds both.

use std::{
    collections::{BTreeSet, HashMap},
    io,
};

use belljar_protocol::{
    AbsolutePath, Error, Result,
    browser::{Cookie, LoadStage, Saved},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    call::{Call, Finally},
    cdp::{BROWSER, text},
    chromium::Chromium,
    files,
    frames::decode,
    tab::Tab,
};
use crate::regular_file;

const MOST_ORIGINS: usize = 100;
const LARGEST_STATE: u64 = 64 << 20;

/// The origins whose pages each context has shown, the latest last. Chromium cannot list those
/// that have storage.
#[derive(Default)]
pub struct Origins(HashMap<String, Vec<String>>);

impl Origins {
    pub fn visit(&mut self, chromium: &Chromium, tab: &Tab, frame: &Value) {
        let origin = text(&frame["securityOrigin"]);
        if frame["id"] == *tab.id && origin.starts_with("http") {
            let visited = self.0.entry(chromium.context_name(tab)).or_default();
            visited.retain(|other| other != origin);
            visited.push(origin.into());
            visited.drain(..visited.len().saturating_sub(MOST_ORIGINS));
        }
    }

    pub fn forget(&mut self, context: &str) {
        self.0.remove(context);
    }
}

/// Playwright's `storageState`.
#[derive(Serialize, Deserialize)]
struct State {
    cookies: Vec<Cookie>,
    #[serde(default)]
    origins: Vec<Stored>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    origin: String,
    #[serde(default)]
    local_storage: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
struct Item {
    name: String,
    value: String,
}

pub async fn raw_cookies(chromium: &Chromium, context: &str) -> Result<Value> {
    let params = chromium.in_context(context, json!({}));
    Ok(chromium.cdp.call(BROWSER, "Storage.getCookies", params).await?["cookies"].take())
}

impl Call {
    fn context(&self) -> String {
        self.chromium.context_name(&self.tab)
    }

    async fn in_context(&self, method: &str, params: Value) -> Result<()> {
        let params = self.chromium.in_context(&self.context(), params);
        self.chromium.cdp.call(BROWSER, method, params).await.map(drop)
    }

    pub async fn cookies(&self, urls: Option<&str>) -> Result<Vec<Cookie>> {
        let urls = urls.unwrap_or_default().split(',').map(str::trim).filter(|url| !url.is_empty());
        let urls = Vec::from_iter(urls.map(super::navigation::complete));
        let mut cookies: Vec<Cookie> = decode(match urls.is_empty() {
            true => raw_cookies(&self.chromium, &self.context()).await?,
            false => {
                self.page("Network.getCookies", json!({ "urls": urls })).await?["cookies"].take()
            }
        })?;
        // Playwright requires it, and this is what Chromium assumes.
        cookies.iter_mut().for_each(|cookie| _ = cookie.same_site.get_or_insert("Lax".into()));
        Ok(cookies)
    }

    pub async fn set_cookies(&self, mut cookies: Vec<Cookie>) -> Result<()> {
        for (at, cookie) in cookies.iter_mut().enumerate() {
            let invalid = |cause: &str| Error::invalid(format!("cookies[{at}]"), cause);
            if cookie.url.is_none() && cookie.domain.is_none() {
                return Err(invalid("give a url or a domain"));
            }
            cookie.path.get_or_insert("/".into());
            cookie.expires.take_if(|expires| *expires < 0.0);
            if let Some(given) = &mut cookie.same_site {
                let known =
                    ["Strict", "Lax", "None"].into_iter().find(|it| it.eq_ignore_ascii_case(given));
                *given = known.ok_or_else(|| invalid("sameSite is Strict, Lax or None"))?.into();
            }
        }
        self.in_context("Storage.setCookies", json!({ "cookies": cookies }))
            .await
            .map_err(|error| Error::invalid("cookies", error.message))?;

        // Chromium drops those that break its rules without a word.
        let kept = BTreeSet::from_iter(self.cookies(None).await?.into_iter().map(|it| it.name));
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        let is_live = |cookie: &&Cookie| cookie.expires.is_none_or(|expires| expires > now);
        for cookie in cookies.iter().filter(is_live).filter(|it| !kept.contains(&it.name)) {
            self.note(format!("The browser did not keep the cookie {:?}.", cookie.name));
        }
        Ok(())
    }

    pub async fn clear_cookies(&self) -> Result<()> {
        self.in_context("Storage.clearCookies", json!({})).await
    }

    pub async fn save_state(&self, path: &AbsolutePath) -> Result<Saved> {
        let visited = self.chromium.memory.origins.borrow().0.get(&self.context()).cloned();
        let empty = |origin| Stored { origin, local_storage: Vec::new() };
        let mut origins = Vec::from_iter(visited.into_iter().flatten().map(empty));
        self.exchange(&mut origins).await?;
        origins.retain(|stored| !stored.local_storage.is_empty());
        let state = State { cookies: self.cookies(None).await?, origins };
        let items = state.origins.iter().map(|stored| stored.local_storage.len()).sum::<usize>();
        files::save("path", path, &state, state.cookies.len() + items)
    }

    pub async fn load_state(&self, path: &AbsolutePath) -> Result<()> {
        let invalid =
            |cause: &dyn std::fmt::Display| Error::invalid("path", format!("{path}: {cause}"));
        let file = regular_file::open(path).map_err(|error| invalid(&error))?;
        if file.metadata().is_ok_and(|about| about.len() > LARGEST_STATE) {
            return Err(invalid(&"it is larger than 64 MiB"));
        }
        let json = io::read_to_string(file).map_err(|error| invalid(&error))?;
        let mut state: State = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| invalid(&format_args!("it is no saved state: {error}")))?;
        if let Some(stored) = state.origins.iter().find(|it| !it.origin.starts_with("http")) {
            return Err(invalid(&format_args!("{:?} is no web origin", stored.origin)));
        }
        self.set_cookies(state.cookies).await?;
        self.exchange(&mut state.origins).await
    }

    /// Adds each origin's items to its local storage, and replaces them with all that it holds.
    /// That takes a page of the origin, so a hidden tab is served empty ones.
    async fn exchange(&self, origins: &mut [Stored]) -> Result<()> {
        if origins.is_empty() {
            return Ok(());
        }
        let scratch = self.on(&self.chromium.open_tab(&self.context(), true).await?);
        scratch.tab.is_scratch.set(true);
        let _closed = Finally(|| {
            self.chromium.cdp.tell(
                BROWSER,
                "Target.closeTarget",
                json!({ "targetId": scratch.tab.id }),
            );
        });
        scratch.page("Network.setBypassServiceWorker", json!({ "bypass": true })).await?;
        scratch.page("Fetch.enable", json!({})).await?;
        for stored in origins {
            if !self.chromium.memory.rules.borrow().blocks(&stored.origin) {
                scratch.navigate(&stored.origin, LoadStage::Commit).await?;
                stored.local_storage =
                    scratch.read("storage", json!([stored.local_storage])).await?;
            }
        }
        Ok(())
    }
}
