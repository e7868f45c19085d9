//! The few pages that the server itself shows on the way to a preview.

use axum::response::{Html, IntoResponse, Response};
use belljar_protocol::{Error, random_id};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY},
};

const STYLE: &str = ":root{color-scheme:light dark;font:16px/1.5 system-ui,sans-serif}\
    body{max-width:34rem;margin:15vh auto;padding:0 1rem}h1{font-size:1.4rem}\
    p{white-space:pre-wrap;overflow-wrap:anywhere}input,button{font:inherit;padding:.4rem .7rem}";
/// For a page on which a click counts.
const UNFRAMED: &str = "frame-ancestors 'none'";

pub fn sign_in(problem: Option<&str>) -> Response {
    let problem = problem.map(|text| format!("<p role=alert>{}.</p>", escaped(text)));
    let body = format!(
        "{}<p>Open the link that <code>belljar serve</code> printed, or give a key.</p>\
         <form method=post><input name=key type=password aria-label=Key required autofocus> \
         <button>Sign in</button></form>",
        problem.unwrap_or_default()
    );
    page("Sign in to Belljar", &body, UNFRAMED, "same-origin")
}

pub fn welcome(editor: &str, lab: &str, ports: &str) -> Response {
    let [editor, lab, ports] = [editor, lab, ports].map(escaped);
    let body = format!(
        "<ul><li><a href=\"{editor}\">VS Code</a><li><a href=\"{lab}\">JupyterLab</a>\
         <li>A port of the sandbox: <code>{ports}</code></ul>"
    );
    page("Signed in to Belljar", &body, UNFRAMED, "no-referrer")
}

/// Goes to `url` at once. The fragment, which only the browser knows, goes along. A page that
/// frames this one is told if the browser denies it storage, without which VS Code stays blank.
pub fn onward(url: &str) -> Response {
    let nonce = random_id(12);
    let body = format!(
        "<p><a href=\"{}\">Continue</a></p><script nonce={nonce}>\
         try {{ localStorage }} catch {{ parent.postMessage('belljar:no-storage', '*') }}\
         location.replace(document.links[0].href + location.hash)</script>",
        escaped(url)
    );
    page("Opening", &body, &format!("script-src 'nonce-{nonce}'"), "no-referrer")
}

pub fn confirm(url: &str) -> Response {
    let url = escaped(url);
    let body = format!(
        "<p>Another site sent you to a page in a sandbox. Nothing has reached it yet.</p>\
         <p><a href=\"{url}\">{url}</a></p>"
    );
    (StatusCode::FORBIDDEN, page("Open this preview?", &body, UNFRAMED, "no-referrer"))
        .into_response()
}

pub fn problem(error: &Error) -> Response {
    let body = format!("<p>{}</p>", escaped(&error.to_string()));
    page("Belljar cannot show this page", &body, "script-src 'none'", "no-referrer")
}

fn page(title: &str, body: &str, directive: &str, referrer: &'static str) -> Response {
    let policy =
        format!("default-src 'none'; style-src 'unsafe-inline'; img-src data:; {directive}");
    let html = format!(
        "<!doctype html><html lang=en><meta name=viewport content=\"width=device-width\">\
         <link rel=icon href=data:,><title>{title}</title><style>{STYLE}</style>\
         <h1>{title}</h1>{body}"
    );
    let fixed = [(CACHE_CONTROL, "no-store"), (REFERRER_POLICY, referrer)];
    (fixed, [(CONTENT_SECURITY_POLICY, policy)], Html(html)).into_response()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}
