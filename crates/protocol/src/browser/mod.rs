//! `/v1/browser`: pages, tabs, and what they store and send.

mod guarded;
mod input;
mod page;
mod session;

use std::time::Duration;

pub use input::*;
pub use page::*;
use serde_json::Value;
pub use session::*;

use crate::{Seconds, operation::operations};

operations! {
    /// Load an address in the current tab.
    "browser.navigate": PageNavigate => Location, Changes, Json, Post "/v1/browser/page/navigate";
    /// Go one page back in the tab's history.
    "browser.back": PageBack => Location, Changes, Json, Post "/v1/browser/page/back";
    /// Go one page forward in the tab's history.
    "browser.forward": PageForward => Location, Changes, Json, Post "/v1/browser/page/forward";
    /// Load the page again.
    "browser.reload": PageReload => Location, Changes, Json, Post "/v1/browser/page/reload";

    /// Click an element once it can be clicked, or a point.
    "browser.click": PageClick => Acted, Changes, Json, Post "/v1/browser/page/click";
    /// Move the pointer over an element or to a point.
    "browser.hover": PageHover => Acted, Changes, Json, Post "/v1/browser/page/hover";
    /// Replace what a field holds.
    "browser.fill": PageFill => Acted, Changes, Json, Post "/v1/browser/page/fill";
    /// Set several fields, lists and boxes in order.
    "browser.fill_form": PageFillForm => Acted, Changes, Json, Post "/v1/browser/page/fill_form";
    /// Type text, key by key, where the focus is.
    "browser.type": PageType => Acted, Changes, Json, Post "/v1/browser/page/type";
    /// Press a key, such as `Enter` or `Control+a`.
    "browser.press_key": PagePressKey => Acted, Changes, Json, Post "/v1/browser/page/press_key";
    /// Press keys together.
    "browser.hot_key": PageHotKey => Acted, Changes, Json, Post "/v1/browser/page/hot_key";
    /// Choose an option of a list.
    "browser.select_option": PageSelectOption => Acted, Changes, Json,
        Post "/v1/browser/page/select_option";
    /// Tick a box or choose a radio button, unless it already is.
    "browser.check": PageCheck => Acted, Changes, Json, Post "/v1/browser/page/check";
    /// Clear a box, unless it already is clear.
    "browser.uncheck": PageUncheck => Acted, Changes, Json, Post "/v1/browser/page/uncheck";
    /// Give files of the sandbox to a file field, or to a button that asks for some.
    "browser.upload_file": PageUploadFile => Acted, Changes, Json,
        Post "/v1/browser/page/upload_file";
    /// Answer the page's `confirm` or `prompt` dialog.
    "browser.dialog": PageDialog => Acted, Changes, Json, Post "/v1/browser/page/dialog";
    /// Scroll by a distance.
    "browser.scroll": PageScroll => Scrolled, Changes, Json, Post "/v1/browser/page/scroll";
    /// Scroll to a position.
    "browser.scroll_to": PageScrollTo => Scrolled, Changes, Json, Post "/v1/browser/page/scroll_to";
    /// Bring an element into view.
    "browser.scroll_to_element": PageScrollToElement => Scrolled, Changes, Json,
        Post "/v1/browser/page/scroll_to_element";
    /// Run JavaScript in the page. A function is called and a promise is awaited.
    "browser.evaluate": PageEvaluate => Value, Changes, Json, Post "/v1/browser/page/evaluate";
    /// Wait for an element, a load, an address, a request, a download or a condition.
    "browser.wait": PageWait => Value, Changes, Json, Post "/v1/browser/page/wait";

    /// Outline the page for a model: its text, and its controls with references that actions take.
    "browser.snapshot": PageSnapshot => Snapshot, Reads, Json, Get "/v1/browser/page/snapshot";
    /// Take a picture of the page, without the browser's window.
    "browser.page_screenshot": PageScreenshot => (), Reads, Download,
        Get "/v1/browser/page/screenshot";
    /// Read the page's present HTML.
    "browser.html": PageHtml => String, Reads, Json, Get "/v1/browser/page/html";
    /// Read the page's visible text.
    "browser.text": PageText => String, Reads, Json, Get "/v1/browser/page/text";
    /// Read the page's main content as Markdown.
    "browser.markdown": PageMarkdown => Markdown, Reads, Json, Get "/v1/browser/page/markdown";
    /// List the page's controls, with the indexes that actions take.
    "browser.elements": PageElements => Vec<Element>, Reads, Json, Get "/v1/browser/page/elements";
    /// Find a text in the page, whatever its case.
    "browser.find_text": PageFindText => Vec<FoundText>, Reads, Json,
        Post "/v1/browser/page/find_text";
    /// List what pages wrote to the console, and their uncaught errors.
    "browser.console": PageConsole => Vec<ConsoleMessage>, Reads, Json,
        Get "/v1/browser/page/console";
    /// Save the console's messages as JSON.
    "browser.export_console": PageExportConsole => Saved, Changes, Json,
        Post "/v1/browser/page/console/export";
    /// Record the tab as a video.
    "browser.record": PageRecord => PageRecording, Changes, Json, Post "/v1/browser/page/record";

    /// List the tabs.
    "browser.tabs.list": TabsList => Vec<TabInfo>, Reads, Json, Get "/v1/browser/tabs";
    /// Open a tab and make it the current one.
    "browser.tabs.create": TabsCreate => TabInfo, Changes, Json, Post "/v1/browser/tabs";
    /// Close a tab, and list those that are left.
    "browser.tabs.close": TabsClose => Vec<TabInfo>, Changes, Json,
        Delete "/v1/browser/tabs/{index}";
    /// Make a tab the current one.
    "browser.tabs.activate": TabsActivate => TabInfo, Changes, Json,
        Put "/v1/browser/tabs/{index}/activate";
    /// List the downloads.
    "browser.downloads": DownloadsList => Vec<Download>, Reads, Json, Get "/v1/browser/downloads";

    /// List the cookies of the current tab's context.
    "browser.cookies.list": CookiesList => Vec<Cookie>, Reads, Json, Get "/v1/browser/cookies";
    /// Add or replace cookies.
    "browser.cookies.set": CookiesSet => (), Changes, Json, Post "/v1/browser/cookies";
    /// Delete the cookies of the current tab's context.
    "browser.cookies.clear": CookiesClear => (), Changes, Json, Delete "/v1/browser/cookies";
    /// Save cookies and local storage, in Playwright's format.
    "browser.state.save": StateSave => Saved, Changes, Json, Post "/v1/browser/state/save";
    /// Add the cookies and local storage in a saved file.
    "browser.state.load": StateLoad => (), Changes, Json, Post "/v1/browser/state/load";

    /// Set the headers that are added to every request.
    "browser.network.headers": SetHeaders => (), Changes, Json, Post "/v1/browser/network/headers";
    /// Set the headers that are added to requests to one origin.
    "browser.network.scoped_headers": SetScopedHeaders => (), Changes, Json,
        Post "/v1/browser/network/scoped_headers";
    /// Answer or fail the requests that match a pattern.
    "browser.network.add_route": AddRoute => (), Changes, Json, Post "/v1/browser/network/route";
    /// Remove the route with this pattern.
    "browser.network.remove_route": RemoveRoute => (), Changes, Json,
        DeleteWithBody "/v1/browser/network/route";
    /// List the latest requests.
    "browser.network.requests": RequestsList => Vec<PageRequest>, Reads, Json,
        Get "/v1/browser/network/requests";
    /// Save the latest requests as an HTTP archive.
    "browser.network.export_har": ExportHar => Saved, Changes, Json,
        Post "/v1/browser/network/export_har";

    /// Tell whether the page shows an unsolved captcha.
    "browser.captcha.detect": CaptchaDetect => Captcha, Reads, Json,
        Get "/v1/browser/captcha/detect";
    /// Wait until a person has solved the page's captcha.
    "browser.captcha.wait": CaptchaWait => CaptchaWaited, Reads, Json,
        Post "/v1/browser/captcha/wait";

    /// Start the browser anew, or only drop its routes, headers and records.
    "browser.restart": BrowserRestart => (), Changes, Json, Post "/v1/browser/restart";
    /// End the browser. The next call starts it again.
    "browser.close": BrowserClose => (), Changes, Json, Post "/v1/browser/close";
}

/// Where Chromium may be. Distributions' own programs come before their wrappers, which are slower.
pub const EXECUTABLES: &[&str] = &[
    "/usr/lib/chromium/chromium",
    "/usr/lib64/chromium-browser/chromium-browser",
    "/usr/lib64/chromium/chrome",
    "/opt/google/chrome/chrome",
    "/usr/local/bin/chromium",
    "/usr/bin/chromium",
];

/// How long a call waits unless it says otherwise.
pub const PATIENCE: Seconds = Seconds(Duration::from_secs(30));

fn patience() -> Seconds {
    PATIENCE
}

/// Gives each item the derives of a protocol type.
macro_rules! types {
    ($($item:item)*) => {
        $(
            #[derive(Debug, Clone, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            $item
        )*
    };
}
use types;
