//! What the policy judges of a browser call, and what the log keeps of it.
//!
//! The log is written before the field that gets a text is known. Any text may therefore be a
//! password, and none is kept.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::*;
use crate::{AbsolutePath, Guarded, Subject, Touch};

/// For each operation: `no_step` if it cannot write the workspace, the files that it touches, and
/// its summary.
macro_rules! guarded {
    ($(
        $operation:ty $(: $no_step:ident)?
        $(, files |$touching:ident| $subject:expr)? $(, log |$call:ident| $summary:tt)?;
    )*) => {
        $(impl Guarded for $operation {
            $(fn is_step(&self) -> bool {
                guarded!(@$no_step)
            })?

            $(fn subject(&self) -> Subject<'_> {
                let $touching = self;
                $subject
            })?

            $(fn summary(&self) -> Value {
                let $call = self;
                json!($summary)
            })?
        })*
    };
    (@no_step) => { false };
}

guarded! {
    PageNavigate, files |call| touching(Touch::Read, local_file(&call.url));
    PageBack;
    PageForward;
    PageReload;
    PageClick;
    PageHover: no_step;
    PageFill: no_step, log |call| { "selector": call.selector, "index": call.index };
    PageFillForm, log |call| { "items": Vec::from_iter(call.items.iter().map(field)) };
    PageType, log |call| { "delay": call.delay };
    PagePressKey, log |call| { "key": unless_typed(&call.key) };
    PageHotKey, log |call| { "keys": unless_typed(&call.keys.join("+")) };
    PageSelectOption;
    PageCheck;
    PageUncheck;
    PageUploadFile, files |call| touching(Touch::Read, &call.files);
    PageDialog, log |call| { "accept": call.accept };
    PageScroll: no_step;
    PageScrollTo: no_step;
    PageScrollToElement: no_step;
    PageEvaluate;
    PageWait, files |call| writing(call.save_path.as_ref());
    PageSnapshot;
    PageScreenshot;
    PageHtml;
    PageText;
    PageMarkdown;
    PageElements;
    PageFindText;
    PageConsole;
    PageExportConsole, files |call| writing(Some(&call.save_path));
    PageRecord, files |call| writing(call.save_path.as_ref());
    TabsList;
    TabsCreate, files |call| touching(Touch::Read, call.url.as_deref().and_then(local_file));
    TabsClose: no_step;
    TabsActivate: no_step;
    DownloadsList;
    CookiesList;
    CookiesSet: no_step, log |call| { "names": Vec::from_iter(call.cookies.iter().map(|it| &it.name)) };
    CookiesClear: no_step;
    StateSave, files |call| writing(Some(&call.path));
    StateLoad, files |call| touching(Touch::Read, [&call.path]);
    SetHeaders: no_step, log |call| { "names": Vec::from_iter(call.headers.keys()) };
    SetScopedHeaders: no_step,
        log |call| { "origin": call.origin, "names": Vec::from_iter(call.headers.keys()) };
    AddRoute: no_step, log |call| { "url_pattern": call.url_pattern, "abort": call.abort };
    RemoveRoute: no_step;
    RequestsList;
    ExportHar, files |call| writing(Some(&call.save_path));
    CaptchaDetect;
    CaptchaWait;
    BrowserRestart: no_step;
    BrowserClose: no_step;
}

fn touching(touch: Touch, paths: impl IntoIterator<Item = impl ToString>) -> Subject<'static> {
    let files = Vec::from_iter(paths.into_iter().map(|path| (touch, path.to_string())));
    if files.is_empty() { Subject::Nothing } else { Subject::Files(files) }
}

fn writing(path: Option<&AbsolutePath>) -> Subject<'static> {
    touching(Touch::Write, path)
}

fn field(item: &FormItem) -> Value {
    json!({ "selector": item.selector, "index": item.index })
}

/// Named keys and shortcuts are kept, but not a key that types a character.
fn unless_typed(keys: &str) -> &str {
    if crate::keys::types_text(keys) { "(a character)" } else { keys }
}

/// The file that a browser opens for `url`, if it opens one.
fn local_file(url: &str) -> Option<String> {
    let url = url.trim_matches(|c| c <= ' ').replace(['\t', '\n', '\r'], "").replace('\\', "/");
    let rest = match url.split_once(':') {
        _ if url.starts_with('/') => &url,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => rest,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("view-source") => {
            return local_file(rest);
        }
        _ => return None,
    };
    let path = match rest.strip_prefix("//") {
        Some(host_and_path) => host_and_path.split_once('/').map_or("", |(_, path)| path),
        None => rest,
    };
    let path = path.split(['?', '#']).next().unwrap_or_default().trim_start_matches('/');
    Some(format!("/{}", percent_decode_str(path).decode_utf8_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_that_type_nothing_are_logged() {
        for keys in ["a", "+", "Shift+KeyA", "Minus", "h+u+n", "Shift++", "Tab+x"] {
            assert_eq!(unless_typed(keys), "(a character)", "{keys}");
        }
        for keys in ["Enter", "Backspace", "Shift+Tab", "Control+a", "Shift+Command+z"] {
            assert_eq!(unless_typed(keys), keys);
        }
    }

    #[test]
    fn every_spelling_of_a_file_address_names_the_file() {
        for url in [
            "file:///workspace/a b",
            " FILE://localhost/workspace/a%20b?x#y",
            "file:workspace\\a b",
            "view-source:fi\tle:/workspace/a b",
            "/workspace/a b",
        ] {
            assert_eq!(local_file(url).as_deref(), Some("/workspace/a b"), "{url}");
        }
        assert_eq!(local_file("https://example.com/file:/a"), None);
    }
}
