//! Slack's Web API.

use belljar_protocol::Result;
use serde_json::{Value, json};

use super::{Api, Fault, MAX_PAGES, Post};
use crate::event::text_at;

/// The type of the metadata on all that Belljar posts.
pub const MARK: &str = "belljar_post";
/// Slack asks for at most 4,000 characters.
pub const PART: usize = 3800;
/// Errors after which a part of the call may have succeeded.
pub const UNSURE: [&str; 3] = ["internal_error", "fatal_error", "service_unavailable"];

pub async fn comment(
    api: Api<'_>,
    channel: &str,
    thread: Option<&str>,
    post: Post<'_>,
) -> Result<String> {
    // Every mention, of a person, a group or the channel, is written between angle brackets.
    let text = post.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut message = json!({
        "channel": channel,
        "text": text,
        "parse": "none",
        "link_names": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "metadata": { "event_type": MARK, "event_payload": { "key": post.key } },
    });
    thread.into_iter().for_each(|thread| message["thread_ts"] = thread.into());
    let find = || find(api, channel, thread, post.key);
    api.write_once("/chat.postMessage", &message, post.may_exist, find).await?;
    Ok(String::new())
}

async fn find(
    api: Api<'_>,
    channel: &str,
    thread: Option<&str>,
    key: &str,
) -> Result<Option<Value>, Fault> {
    // A channel's history comes newest first, and a thread's oldest first.
    let (list, pages) = match thread {
        Some(thread) => (format!("replies?ts={thread}&"), MAX_PAGES),
        None => ("history?".into(), 1),
    };
    let mut cursor = String::new();
    for _ in 0..pages {
        let path = format!(
            "/conversations.{list}channel={channel}&limit=200&include_all_metadata=true{cursor}"
        );
        let page = match api.read(&path, None).await {
            // Without the scope to read, a second post is better than none.
            Err(Fault::Refused(..)) => break,
            page => page?.0,
        };
        let mut messages = page["messages"].as_array().into_iter().flatten();
        if let Some(found) = messages.find(|it| it["metadata"]["event_payload"]["key"] == key) {
            return Ok(Some(found.clone()));
        }
        let next = text_at(&page, &["/response_metadata/next_cursor"]);
        if next.is_empty() {
            break;
        }
        cursor = "&cursor=".to_owned();
        cursor.extend(form_urlencoded::byte_serialize(next.as_bytes()));
    }
    Ok(None)
}
