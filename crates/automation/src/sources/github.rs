//! GitHub's webhooks.

use belljar_protocol::{Code, Error, Result};
use serde_json::Value;

use super::{Delivery, Request, json};
use crate::{
    Place,
    event::{Event, text_at},
    run::OWN_BRANCHES,
    services::github::MARK,
};

/// A payload is of the first kind whose fields it has.
const SHAPES: [(&str, &[&str]); 15] = [
    ("deployment_status", &["deployment_status"]),
    ("workflow_job", &["workflow_job"]),
    ("workflow_run", &["workflow_run"]),
    ("check_run", &["check_run"]),
    ("check_suite", &["check_suite"]),
    ("issue_comment", &["comment", "issue"]),
    ("pull_request_review_comment", &["comment", "pull_request"]),
    ("discussion_comment", &["comment", "discussion"]),
    ("commit_comment", &["comment"]),
    ("pull_request_review", &["review"]),
    ("pull_request_review_thread", &["thread"]),
    ("pull_request", &["pull_request"]),
    ("issues", &["issue"]),
    ("release", &["release"]),
    ("push", &["pusher"]),
];

pub fn open(secret: &str, request: &Request) -> Result<Delivery> {
    request.check_hex("X-Hub-Signature-256", "sha256=", secret, "")?;
    // A webhook sends a form unless it is set to JSON. The content type is not signed.
    let payload = match request.body.starts_with(b"payload=") {
        true => json(form_urlencoded::parse(request.body).next().unwrap_or_default().1.as_bytes())?,
        false => json(request.body)?,
    };
    let kind = request.header("x-github-event");
    if !is_of_kind(&payload, kind) {
        return Err(Error::new(Code::Unauthorized, "X-GitHub-Event does not match the body"));
    }
    let event = read(kind, payload);
    let keys = [request.header("x-github-delivery").into(), blake3::hash(request.body).to_string()];
    Ok(Delivery::new(event, keys))
}

/// The header is not signed, so a body that started nothing could be sent again under another.
fn is_of_kind(payload: &Value, kind: &str) -> bool {
    let has = |fields: &[&str]| fields.iter().all(|field| payload[field].is_object());
    match SHAPES.iter().find(|(_, fields)| has(fields)) {
        // Events about deployments also hold the workflow's run.
        Some(("workflow_run", _)) if kind == "deployment" || kind == "deployment_review" => true,
        Some((shape, _)) => *shape == kind,
        None => !kind.contains('.') && SHAPES.iter().all(|(shape, _)| *shape != kind),
    }
}

pub fn read(kind: &str, payload: Value) -> Event {
    let kind = kind.split('.').next().unwrap_or_default();
    let at = |pointers: &[&str]| text_at(&payload, pointers);
    let action = at(&["/action"]);
    let said = [&payload["comment"], &payload["review"]].into_iter().find(|it| it.is_object());
    let is_new = ["created", "submitted"].contains(&&*action);
    let mut event = Event {
        name: if action.is_empty() { kind.into() } else { format!("{kind}.{action}") },
        sender: at(&["/sender/login"]),
        repository: at(&["/repository/full_name"]),
        labels: Vec::from_iter(payload["label"]["name"].as_str().map(String::from)),
        by_bot: payload["sender"]["type"] == "Bot",
        is_comment: said.is_some() && is_new,
        alters_comment: said.is_some() && !is_new,
        ..Event::default()
    };
    match [&payload["pull_request"], &payload["issue"]].into_iter().find(|it| it.is_object()) {
        Some(item) => read_issue(&mut event, item),
        None => read_commit(&mut event, &payload, &payload[kind]),
    }
    if let Some(said) = said {
        (event.text, event.url) = (text_at(said, &["/body"]), text_at(said, &["/html_url"]));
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
    event.is_own = is_written && event.text.starts_with(MARK)
        || is_pushed && event.branch.starts_with(OWN_BRANCHES);
    Event { payload, ..event }
}

fn read_issue(event: &mut Event, item: &Value) {
    event.title = text_at(item, &["/title"]);
    event.text = text_at(item, &["/body"]);
    event.url = text_at(item, &["/html_url"]);
    event.number = item["number"].as_u64();
    event.branch = text_at(item, &["/head/ref"]);
    event.is_pull_request = item["head"].is_object() || item["pull_request"].is_object();
    let head = |number| format!("refs/pull/{number}/head");
    // A fork's owner can push between a collaborator's go-ahead and the fetch.
    let is_fork = item["head"]["repo"]["id"] != item["base"]["repo"]["id"];
    let seen = item["head"]["sha"].as_str().filter(|_| is_fork).map(String::from);
    event.revision = seen.or(event.number.filter(|_| event.is_pull_request).map(head));
}

/// A check, a status, a workflow's run, a push or a commit's comment.
fn read_commit(event: &mut Event, payload: &Value, check: &Value) {
    let output =
        ["/output/title", "/output/summary", "/output/text"].map(|it| text_at(check, &[it]));
    let pushed = text_at(payload, &["/ref"]);
    event.title = text_at(check, &["/name"]);
    event.text = output.join("\n\n").trim().into();
    event.url = text_at(check, &["/html_url"]);
    // A status lists the branches that hold its commit.
    let mut branches = payload["branches"].as_array().into_iter().flatten();
    let tip = branches.find(|branch| branch["commit"]["sha"] == payload["sha"]);
    event.branch = match (pushed.strip_prefix("refs/heads/"), tip) {
        (Some(branch), _) => branch.into(),
        (None, Some(branch)) => text_at(branch, &["/name"]),
        _ if payload["ref_type"] == "branch" => pushed.clone(),
        _ => text_at(check, &["/head_branch", "/check_suite/head_branch"]),
    };
    // The list can hold pull requests that forks have opened among themselves.
    let is_here = |pull: &&Value| pull["base"]["repo"]["id"] == payload["repository"]["id"];
    let pull = check["pull_requests"].as_array().into_iter().flatten().find(is_here);
    event.number = pull.and_then(|pull| pull["number"].as_u64());
    event.is_pull_request = event.number.is_some();
    let shas =
        [&check["head_sha"], &payload["after"], &payload["sha"], &payload["comment"]["commit_id"]];
    let sha = shas.into_iter().find_map(Value::as_str);
    event.revision = sha.filter(|sha| sha.contains(|digit| digit != '0')).map(String::from);
}
