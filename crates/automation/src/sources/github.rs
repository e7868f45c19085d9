//! GitHub's webhooks.

use belljar_protocol::Result;
use serde_json::Value;

use super::{Delivery, Request, json};
use crate::{
    Place,
    event::{Event, text_at},
    run::OWN_BRANCHES,
    services::github::MARK,
};

const COMMENTS: [&str; 3] = ["issue_comment", "pull_request_review_comment", "pull_request_review"];

pub fn open(secret: &str, request: &Request) -> Result<Delivery> {
    request.check_hex("X-Hub-Signature-256", "sha256=", secret, "")?;
    // A webhook sends a form unless it is set to JSON. The content type is not signed.
    let payload = match request.body.starts_with(b"payload=") {
        true => json(form_urlencoded::parse(request.body).next().unwrap_or_default().1.as_bytes())?,
        false => json(request.body)?,
    };
    let event = read(request.header("x-github-event"), payload);
    let keys = [request.header("x-github-delivery").into(), blake3::hash(request.body).to_string()];
    Ok(Delivery::new(event, keys))
}

pub fn read(kind: &str, payload: Value) -> Event {
    let kind = kind.split('.').next().unwrap_or_default();
    let at = |pointers: &[&str]| text_at(&payload, pointers);
    let action = at(&["/action"]);
    let mut event = Event {
        name: if action.is_empty() { kind.into() } else { format!("{kind}.{action}") },
        sender: at(&["/sender/login"]),
        repository: at(&["/repository/full_name"]),
        labels: Vec::from_iter(payload["label"]["name"].as_str().map(String::from)),
        by_bot: payload["sender"]["type"] == "Bot",
        is_comment: COMMENTS.contains(&kind) && ["created", "submitted"].contains(&&*action),
        ..Event::default()
    };
    match [&payload["pull_request"], &payload["issue"]].into_iter().find(|it| it.is_object()) {
        Some(item) => read_issue(&mut event, &payload, item),
        None => read_commit(&mut event, &payload, &payload[kind]),
    }
    let place = match (event.number, &event.revision) {
        (Some(number), _) => format!("github:{}#{number}", event.repository),
        (None, Some(sha)) => format!("github:{}@{sha}", event.repository),
        (None, None) => String::new(),
    };
    event.place = Place::parse(&place);
    event.thread = event.place.as_ref().map(Place::to_string);

    // What people then do with Belljar's comments and pull requests does count.
    let is_written = ["opened", "created", "submitted", "edited"].contains(&&*action);
    let is_pushed = !event.is_comment && event.labels.is_empty();
    event.is_own = is_written && event.text.contains(MARK)
        || is_pushed && event.branch.starts_with(OWN_BRANCHES);
    Event { payload, ..event }
}

fn read_issue(event: &mut Event, payload: &Value, item: &Value) {
    let said = [&payload["comment"], &payload["review"]].into_iter().find(|it| it.is_object());
    let said = said.unwrap_or(item);
    event.title = text_at(item, &["/title"]);
    event.text = text_at(said, &["/body"]);
    event.url = text_at(said, &["/html_url"]);
    event.number = item["number"].as_u64();
    event.branch = text_at(item, &["/head/ref"]);
    event.is_pull_request = item["head"].is_object() || item["pull_request"].is_object();
    let head = |number| format!("refs/pull/{number}/head");
    event.revision = event.number.filter(|_| event.is_pull_request).map(head);
}

/// A check, a workflow's run or a push.
fn read_commit(event: &mut Event, payload: &Value, check: &Value) {
    let output =
        ["/output/title", "/output/summary", "/output/text"].map(|it| text_at(check, &[it]));
    let pushed = text_at(payload, &["/ref"]);
    event.title = text_at(check, &["/name"]);
    event.text = output.join("\n\n").trim().into();
    event.url = text_at(check, &["/html_url"]);
    event.branch = match pushed.strip_prefix("refs/heads/") {
        Some(branch) => branch.into(),
        None => text_at(check, &["/head_branch", "/check_suite/head_branch"]),
    };
    // The list can hold pull requests that forks have opened among themselves.
    let is_here = |pull: &&Value| pull["base"]["repo"]["id"] == payload["repository"]["id"];
    let pull = check["pull_requests"].as_array().into_iter().flatten().find(is_here);
    event.number = pull.and_then(|pull| pull["number"].as_u64());
    event.is_pull_request = event.number.is_some();
    let sha = check["head_sha"].as_str().or(payload["after"].as_str());
    event.revision = sha.filter(|sha| sha.contains(|digit| digit != '0')).map(String::from);
}
