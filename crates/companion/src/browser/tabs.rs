//! Which tab is current, and opening and closing them.

use std::{rc::Rc, time::Duration};

use belljar_protocol::{
    Error, Result,
    browser::{LoadStage, TabInfo, TabsCreate},
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    call::{Call, Manner},
    cdp::{BROWSER, text},
    chromium::Chromium,
    downloads, launch, navigation, storage,
    tab::Tab,
};

pub const FIRST_CONTEXT: &str = "default";
const MOST_TABS: usize = 100;
/// For what the browser does by itself, such as opening an empty tab.
const PATIENCE: Duration = Duration::from_secs(20);

/// What is brought back after a stop for being idle.
#[derive(Default)]
pub struct Session {
    /// Each one's context and address.
    tabs: Vec<(String, String)>,
    current: usize,
    /// By context.
    cookies: Vec<(String, Value)>,
}

impl Chromium {
    pub fn context_name(&self, tab: &Tab) -> String {
        self.contexts.borrow().get(&tab.context).map_or(FIRST_CONTEXT, String::as_str).into()
    }

    /// `params` for a command about a context. The first has no id that commands take.
    pub fn in_context(&self, name: &str, mut params: Value) -> Value {
        if let Some((id, _)) = self.contexts.borrow().iter().find(|(_, it)| *it == name) {
            params["browserContextId"] = id.as_str().into();
        }
        params
    }

    /// An empty tab. A context of a new name is made.
    pub async fn open_tab(&self, context: &str, in_background: bool) -> Result<Rc<Tab>> {
        if context != FIRST_CONTEXT && !self.contexts.borrow().values().any(|it| it == context) {
            let made = self.cdp.call(BROWSER, "Target.createBrowserContext", json!({})).await?;
            let id = text(&made["browserContextId"]);
            self.contexts.borrow_mut().insert(id.into(), context.into());
            downloads::direct(self, Some(id));
        }
        let params = json!({ "url": "about:blank", "background": in_background });
        let made = self.cdp.call(BROWSER, "Target.createTarget", self.in_context(context, params));
        let made = made.await?;
        let attached = || self.tab_by_id(text(&made["targetId"]));
        let tab = self.until(Instant::now() + PATIENCE, attached).await?;
        let tab = tab.ok_or_else(|| Error::failed("the browser opened no tab"))?;
        tab.is_new.set(false);
        Ok(tab)
    }

    pub async fn close_tab(&self, tab: &Tab) -> Result<()> {
        self.cdp.call(BROWSER, "Target.closeTarget", json!({ "targetId": tab.id })).await?;
        self.until(Instant::now() + PATIENCE, || tab.is_closed.get().then_some(())).await.map(drop)
    }
}

/// Goes over to a tab that has opened, or away from one that has closed, and says so.
pub fn follow(chromium: &Chromium) -> Option<Rc<Tab>> {
    let (tabs, current) = (chromium.tabs(), chromium.current.borrow().clone()?);
    let newest = tabs.iter().enumerate().filter(|(_, tab)| tab.is_new.take()).map(|(at, _)| at);
    let (at, cause) = match Vec::from_iter(newest).pop() {
        Some(at) => (at, "A new tab opened"),
        None if current.is_closed.get() => {
            let opener = tabs.iter().position(|tab| tab.id == current.opener);
            (opener.or(tabs.len().checked_sub(1))?, "The tab closed")
        }
        None => return Some(current),
    };
    switch(chromium, &tabs[at], at, cause);
    Some(tabs[at].clone())
}

fn switch(chromium: &Chromium, tab: &Rc<Tab>, index: usize, cause: &str) {
    chromium.activate(tab);
    chromium.memory.note(format!("{cause}; the current tab is now {index} ({}).", tab.url()));
}

/// The tab for the next call: the one that a person has chosen, and alive.
pub async fn current(chromium: &Rc<Chromium>) -> Result<Rc<Tab>> {
    let mut tab = match follow(chromium) {
        Some(tab) => tab,
        None => {
            let tab = chromium.open_tab(FIRST_CONTEXT, false).await?;
            chromium.activate(&tab);
            tab
        }
    };
    let tabs = chromium.tabs();
    let changed = tabs.iter().filter(|tab| tab.visibility_changed.take()).count();
    if changed > 0 && tabs.len() > 1 && is_shown(chromium, &tab).await == Some(false) {
        let shown = join_all(tabs.iter().map(|tab| is_shown(chromium, tab))).await;
        let is_in_front = |&at: &usize| shown[at] == Some(true) && tabs[at].context == tab.context;
        match (0..tabs.len()).find(is_in_front) {
            Some(at) if !Rc::ptr_eq(&tabs[at], &tab) => {
                tab = tabs[at].clone();
                switch(chromium, &tab, at, "Someone changed tabs");
            }
            _ => chromium.activate(&tab),
        }
    }
    if tab.has_crashed.get() {
        let url = tab.url();
        chromium.memory.note(format!("The page at {url} had crashed, and its tab is now empty."));
        let documents = tab.state.borrow().documents;
        chromium.cdp.tell(&tab.session, "Page.navigate", json!({ "url": "about:blank" }));
        let is_back = || (tab.state.borrow().documents > documents).then_some(());
        chromium.until(Instant::now() + PATIENCE, is_back).await?;
        tab.has_crashed.set(false);
    }
    Ok(tab)
}

async fn is_shown(chromium: &Chromium, tab: &Tab) -> Option<bool> {
    let world =
        tab.frames.borrow().world(&tab.id).filter(|_| tab.state.borrow().dialog.is_none())?;
    let asked = world.evaluate(&chromium.cdp, "document.visibilityState");
    let reply = timeout(Duration::from_secs(1), asked).await.ok()?.ok()?;
    Some(reply["result"]["value"] == "visible")
}

pub async fn suspend(chromium: &Chromium) -> Session {
    let (tabs, mut session) = (chromium.tabs(), Session::default());
    for (at, tab) in tabs.iter().enumerate() {
        let context = chromium.context_name(tab);
        if session.cookies.iter().all(|(other, _)| *other != context) {
            let cookies = timeout(PATIENCE, storage::raw_cookies(chromium, &context)).await;
            let cookies = cookies.ok().and_then(Result::ok).unwrap_or_default();
            session.cookies.push((context.clone(), cookies));
        }
        if chromium.current.borrow().as_ref().is_some_and(|current| Rc::ptr_eq(current, tab)) {
            session.current = at;
        }
        session.tabs.push((context, tab.url()));
    }
    session
}

/// Opens the tabs of a suspended session, or else the home page.
pub async fn resume(chromium: &Chromium, suspended: Option<Session>) {
    if suspended.is_some() {
        chromium.memory.note("The browser had stopped for being idle; its tabs were loaded again.");
    }
    let Session { tabs, current, mut cookies } = suspended.unwrap_or_else(|| {
        let home = launch::variable("HOMEPAGE").map(|url| navigation::complete(&url));
        let tabs = Vec::from_iter(home.map(|url| (FIRST_CONTEXT.into(), url)));
        Session { tabs, ..Session::default() }
    });
    let mut spare = chromium.tabs().pop();
    let mut loading = Vec::new();
    for (context, url) in &tabs {
        let tab = match spare.take_if(|_| loading.is_empty() && context == FIRST_CONTEXT) {
            Some(first) => Ok(first),
            None => chromium.open_tab(context, false).await,
        };
        let Ok(tab) = tab else { return };
        for (_, cookies) in cookies.extract_if(.., |(of, _)| of == context) {
            let params = chromium.in_context(context, json!({ "cookies": cookies }));
            chromium.cdp.call(BROWSER, "Storage.setCookies", params).await.ok();
        }
        let documents = tab.state.borrow().documents;
        chromium.cdp.tell(&tab.session, "Page.navigate", json!({ "url": url }));
        loading.push((tab, documents));
    }
    let Some((tab, documents)) = loading.get(current) else { return };
    if let Some(spare) = spare {
        chromium.close_tab(&spare).await.ok();
    }
    chromium.activate(tab);
    let has_loaded = || {
        let state = tab.state.borrow();
        (state.documents > *documents && state.has_reached(LoadStage::Load)).then_some(())
    };
    chromium.until(Instant::now() + PATIENCE / 2, has_loaded).await.ok();
}

impl Call {
    pub async fn list_tabs(&self) -> Result<Vec<TabInfo>> {
        let targets = self.chromium.cdp.call(BROWSER, "Target.getTargets", json!({})).await?;
        let title = |tab: &Tab| {
            let targets = targets["targetInfos"].as_array()?;
            Some(text(&targets.iter().find(|it| it["targetId"] == *tab.id)?["title"]).to_owned())
        };
        let current = follow(&self.chromium);
        let tabs = self.chromium.tabs().into_iter().enumerate().map(|(index, tab)| TabInfo {
            index,
            url: tab.url(),
            title: title(&tab).unwrap_or_default(),
            is_active: current.as_ref().is_some_and(|current| Rc::ptr_eq(current, &tab)),
            context: self.chromium.context_name(&tab),
        });
        Ok(tabs.collect())
    }

    async fn current_info(&self) -> Result<TabInfo> {
        let current = self.list_tabs().await?.into_iter().find(|tab| tab.is_active);
        current.ok_or_else(|| Error::failed("the tab was closed during this call"))
    }

    fn tab_at(&self, index: usize) -> Result<Rc<Tab>> {
        let tabs = self.chromium.tabs();
        tabs.get(index).cloned().ok_or_else(|| {
            let last = tabs.len().saturating_sub(1);
            Error::not_found(format_args!("there is no tab {index}; the last is {last}"))
        })
    }

    pub async fn create_tab(&self, TabsCreate { url, context }: TabsCreate) -> Result<TabInfo> {
        if self.chromium.tabs().len() >= MOST_TABS {
            return Err(Error::refused(format_args!("{MOST_TABS} tabs are open; close one first")));
        }
        let context = context.unwrap_or_else(|| self.chromium.context_name(&self.tab));
        let tab = self.chromium.open_tab(&context, false).await?;
        self.chromium.activate(&tab);
        let mut title = None;
        if let Some(url) = url {
            let call = self.on(&tab);
            let load = async {
                call.navigate(&url, LoadStage::Load).await.map(|it| title = Some(it.title))
            };
            call.supervise(Manner::Acts, Box::pin(load)).await?;
        }
        let info = self.current_info().await?;
        Ok(TabInfo { title: title.unwrap_or(info.title), ..info })
    }

    pub async fn activate_tab(&self, index: usize) -> Result<TabInfo> {
        self.chromium.activate(&self.tab_at(index)?);
        self.current_info().await
    }

    /// A context ends with its last tab.
    pub async fn close_tab(&self, index: usize) -> Result<Vec<TabInfo>> {
        let (chromium, tab) = (&self.chromium, self.tab_at(index)?);
        // Without a tab, the browser would end.
        if chromium.tabs().len() == 1 {
            chromium.activate(&chromium.open_tab(FIRST_CONTEXT, false).await?);
        }
        chromium.close_tab(&tab).await?;
        let is_unused = chromium.tabs().iter().all(|other| other.context != tab.context);
        if is_unused && let Some(name) = chromium.contexts.borrow_mut().remove(&tab.context) {
            chromium.memory.origins.borrow_mut().forget(&name);
            let params = json!({ "browserContextId": tab.context });
            chromium.cdp.tell(BROWSER, "Target.disposeBrowserContext", params);
        }
        self.list_tabs().await
    }
}
