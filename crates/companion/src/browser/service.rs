//! Leads each operation to the code that does it.

use std::{rc::Rc, time::Duration};

use belljar_protocol::{Error, Reply, Result, Seconds, Serves, browser::*, wire};
use serde_json::json;

use super::{
    Browser,
    call::{
        Call,
        Manner::{Acts, Apart, Reads, Waits},
    },
    files,
    frames::decode,
    keyboard::chord,
    rules::{self, Rules},
    traffic,
};
use crate::routes::Routes;

/// A line is `Operation(name): how, patience => work;`. The work is done with `call`.
macro_rules! serve {
    ($routes:ident, $browser:ident, $call:ident; $($operation:ident($name:pat): $how:tt $(, $patience:expr)? => $work:expr;)*) => {
        $($routes.json($browser, async |browser, $name: $operation| {
            let patience = serve!(@patience $($patience)?);
            serve!(@how $how, browser, patience, async |$call: &Call| $work).await
        });)*
    };
    (@patience) => { PATIENCE };
    (@patience $patience:expr) => { $patience };
    (@how Input, $browser:ident, $($rest:tt)*) => { $browser.act($($rest)*) };
    (@how $manner:ident, $browser:ident, $($rest:tt)*) => { $browser.serve($manner, $($rest)*) };
}

impl Browser {
    pub fn register(self: &Rc<Self>, routes: &mut Routes) {
        self.register_actions(routes);
        self.register_readers(routes);
        self.register_session(routes);
    }

    fn register_actions(self: &Rc<Self>, routes: &mut Routes) {
        serve! { routes, self, call;
            PageNavigate(it): Acts, it.timeout => call.navigate(&it.url, it.wait_until).await;
            PageBack(_): Acts => call.travel(-1).await;
            PageForward(_): Acts => call.travel(1).await;
            PageReload(_): Acts => call.go("Page.reload", json!({})).await;
            PageClick(it): Input, it.timeout => call.click(it).await;
            PageHover(it): Input, it.timeout => call.hover(it).await;
            PageFill(it): Input, it.timeout => call.fill(it).await;
            PageFillForm(it): Input, it.timeout => call.fill_form(it).await;
            PagePressKey(it): Input => call.press_keys(&chord(&it.key)).await;
            PageHotKey(it): Input =>
                call.press_keys(&Vec::from_iter(it.keys.iter().flat_map(|key| chord(key)))).await;
            PageSelectOption(it): Input, it.timeout => call.select_option(it).await;
            PageCheck(it): Input, it.timeout => call.check(&it.selector, true).await;
            PageUncheck(it): Input, it.timeout => call.check(&it.selector, false).await;
            PageUploadFile(it): Input, it.timeout => call.upload(&it.selector, &it.files).await;
            PageScroll(it): Acts => call.scroll(it).await;
            PageScrollTo(it): Acts => call.read("scroll", json!([{ "left": it.x, "top": it.y }])).await;
            PageScrollToElement(it): Acts, it.timeout =>
                decode(call.locate(&it.selector, "reveal", json!({})).await?.value);
            PageEvaluate(it): Acts, it.timeout => call.evaluate(&it.expression).await;
            PageWait(it): Waits, it.timeout => call.wait(it).await;
        }
        routes.json(self, async |browser, PageType { text, delay }| {
            if !(0.0..=60_000.0).contains(&delay) {
                return Err(Error::invalid("delay", "expected 0 to 60000 milliseconds"));
            }
            let delay = Duration::from_secs_f64(delay / 1000.0);
            let each = delay + Duration::from_millis(50);
            let patience = Seconds(PATIENCE.0 + each.mul_f64(text.len() as f64));
            browser.act(patience, async |call| call.type_text(&text, delay).await).await
        });
        routes.json(self, async |browser, PageDialog { accept, text }| {
            let call = browser.begin(PATIENCE).await?;
            let before = call.before_input();
            call.answer_dialog(accept, text).await?;
            let effects = async {
                call.catch_up().await;
                call.settle(before).await
            };
            call.acted(call.watch_over(true, Box::pin(effects)).await)
        });
    }

    fn register_readers(self: &Rc<Self>, routes: &mut Routes) {
        serve! { routes, self, call;
            PageSnapshot(it): Reads, REGION_PATIENCE => call.snapshot(it).await;
            PageHtml(it): Reads => call.read("html", json!([it])).await;
            PageText(_): Reads => call.text().await;
            PageMarkdown(_): Reads => call.markdown().await;
            PageElements(_): Reads => call.elements().await;
            PageFindText(it): Reads => call.find_text(&it.keyword).await;
            PageConsole(it): Apart => Ok(call.chromium.memory.console.borrow_mut().list(it.clear));
            PageExportConsole(it): Apart => {
                let mut console = call.chromium.memory.console.borrow_mut();
                let messages = console.list(false);
                let saved = files::save("save_path", &it.save_path, &messages, messages.len())?;
                console.list(it.clear);
                Ok(saved)
            };
            CaptchaDetect(_): Reads => call.detect_captcha().await;
            CaptchaWait(it): Apart, it.timeout => call.await_captcha().await;
        }
        routes.streaming(self, async |browser, it: PageScreenshot, _| {
            let picture =
                browser.serve(Reads, REGION_PATIENCE, async |call| call.screenshot(&it).await);
            let Reply { data, hint, .. } = picture.await?;
            // A picture has no place for it.
            hint.into_iter().for_each(|hint| browser.memory.note(hint));
            Ok(wire::response(it.format.media_type(), wire::full(data)))
        });
        routes.json(self, async |browser, it: PageRecord| {
            let patience = Seconds(PATIENCE.0 + it.duration.0);
            browser
                .serve(Apart, patience, async |call| browser.recorder.serve(call, it).await)
                .await
        });
    }

    fn register_session(self: &Rc<Self>, routes: &mut Routes) {
        serve! { routes, self, call;
            TabsList(_): Apart => call.list_tabs().await;
            TabsCreate(it): Apart => call.create_tab(it).await;
            TabsClose(it): Apart => call.close_tab(it.index).await;
            TabsActivate(it): Apart => call.activate_tab(it.index).await;
            DownloadsList(_): Apart => Ok(call.chromium.memory.downloads.borrow().list());
            CookiesList(it): Apart => call.cookies(it.urls.as_deref()).await;
            CookiesSet(it): Apart => call.set_cookies(it.cookies).await;
            CookiesClear(_): Apart => call.clear_cookies().await;
            StateSave(it): Apart => call.save_state(&it.path).await;
            StateLoad(it): Apart => call.load_state(&it.path).await;
            SetHeaders(it): Apart => change(call, |rules| rules.set_headers(it.headers)).await;
            SetScopedHeaders(it): Apart => change(call, |rules| rules.set_scoped(it)).await;
            AddRoute(it): Apart => change(call, |rules| rules.add_route(it)).await;
            RemoveRoute(it): Apart => change(call, |rules| rules.remove_route(&it.url_pattern)).await;
            RequestsList(it): Apart =>
                Ok(call.chromium.memory.traffic.borrow().list(it.filter.as_deref(), it.limit));
            ExportHar(it): Apart => {
                let (archive, count) = traffic::archive(&call.chromium).await;
                files::save("save_path", &it.save_path, &archive, count)
            };
        }
        routes.json(self, async |browser, it: BrowserRestart| {
            browser.restart(it).await?;
            Ok(Reply::ok(()).with_hint(browser.memory.take_notes()))
        });
        routes.json(self, async |browser, BrowserClose {}| {
            browser.close().await;
            Ok(Reply::ok(()))
        });
    }
}

/// For readers that take a selector, and so may wait for its element.
const REGION_PATIENCE: Seconds = Seconds(Duration::from_secs(10));

async fn change(call: &Call, edit: impl FnOnce(&mut Rules) -> Result<()>) -> Result<()> {
    edit(&mut call.chromium.memory.rules.borrow_mut())?;
    rules::apply_everywhere(&call.chromium).await;
    Ok(())
}
