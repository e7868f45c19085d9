//! GitHub's REST API.

use std::{collections::HashMap, ops::Range};

use belljar_protocol::{Error, Result};
use http::StatusCode;
use serde_json::{Value, json};

use super::{Api, Fault, MAX_PAGES, Post, text};
use crate::{event::text_at, place::is_word};

/// Begins all that Belljar posts, and is not displayed.
pub const MARK: &str = "<!-- belljar:";
const MAX_NOTES: usize = 50;
const MAX_TITLE: usize = 200;

fn mark(key: &str) -> String {
    format!("{MARK}{key} -->\n")
}

fn body(post: Post) -> String {
    mark(post.key) + &text::without_mentions(post.text)
}

/// Every item of a list. `path` has no query, or ends with one.
async fn list(api: Api<'_>, path: &str) -> Result<Vec<Value>, Fault> {
    let (mut all, joint) = (Vec::new(), if path.contains('?') { '&' } else { '?' });
    let mut path = format!("{path}{joint}per_page=100");
    for _ in 0..MAX_PAGES {
        let (page, headers) = api.read(&path, None).await?;
        all.extend(page.as_array().into_iter().flatten().cloned());
        let links = headers.get("link").and_then(|it| it.to_str().ok()).unwrap_or_default();
        let next = links.split(',').find(|link| link.contains("rel=\"next\""));
        let next = next.and_then(|link| link.split(['<', '>']).nth(1));
        match next.and_then(|url| url.strip_prefix(&api.service.url)) {
            Some(next) if next.starts_with('/') => path = next.into(),
            _ => break,
        }
    }
    Ok(all)
}

/// Adds to the list at `path`, unless that has it. Returns its link.
async fn add(api: Api<'_>, path: &str, item: &Value, post: Post<'_>) -> Result<String, Fault> {
    let mark = &mark(post.key);
    let is_it = |item: &Value| text_at(item, &["/body"]).starts_with(mark.trim_end());
    let find = || async move { Ok(list(api, path).await?.into_iter().find(is_it)) };
    Ok(text_at(&api.write_once(path, item, post.may_exist, find).await?, &["/html_url"]))
}

pub async fn comment(api: Api<'_>, path: &str, post: Post<'_>) -> Result<String> {
    Ok(add(api, path, &json!({ "body": body(post) }), post).await?)
}

/// Whether `user` can push to the repository.
pub async fn is_collaborator(api: Api<'_>, repository: &str, user: &str) -> Result<bool> {
    if !is_word(user) {
        return Ok(false);
    }
    match api.read(&format!("/repos/{repository}/collaborators/{user}/permission"), None).await {
        Ok((found, _)) => Ok(found["permission"] == "admin" || found["permission"] == "write"),
        Err(Fault::Refused(StatusCode::NOT_FOUND, _)) => Ok(false),
        Err(fault) => Err(fault.into()),
    }
}

pub async fn own_login(api: Api<'_>) -> Result<String> {
    Ok(text_at(&api.read("/user", None).await?.0, &["/login"]))
}

/// The branch into which changes to a pull request, or else to the repository, are proposed.
pub async fn base_branch(api: Api<'_>, repository: &str, pull: Option<u64>) -> Result<String> {
    let path = pull.map(|number| format!("/pulls/{number}")).unwrap_or_default();
    let (found, _) = api.read(&format!("/repos/{repository}{path}"), None).await?;
    let is_here = found["head"]["repo"]["id"] == found["base"]["repo"]["id"];
    Ok(text_at(&found, &["/default_branch", if is_here { "/head/ref" } else { "/base/ref" }]))
}

/// The open one from `head`, or else a new one. Returns its number and link.
pub async fn pull_request(
    api: Api<'_>,
    repository: &str,
    (head, base): (&str, &str),
    title: &str,
    post: Post<'_>,
) -> Result<(u64, String)> {
    let (path, owner) = (format!("/repos/{repository}/pulls"), repository.split('/').next());
    let open = &format!("{path}?state=open&head={}:{head}", owner.unwrap_or_default());
    let find = || async move { Ok(list(api, open).await?.pop()) };
    let title: String = title.chars().take(MAX_TITLE).collect();
    let text = &text::split(post.text, text::PART).swap_remove(0);
    let new =
        json!({"title": title, "head": head, "base": base, "body": body(Post { text, ..post })});
    let pull = api.write_once(&path, &new, true, find).await?;
    let number = pull["number"].as_u64().ok_or_else(|| Error::failed("GitHub gave no number"))?;
    Ok((number, text_at(&pull, &["/html_url"])))
}

/// It neither approves nor requests changes. Returns its link, and the text that did not fit.
pub async fn review(
    api: Api<'_>,
    pull: &str,
    commit: Option<&str>,
    post: Post<'_>,
) -> Result<(String, String)> {
    let files = list(api, &format!("{pull}/files")).await?;
    let shown = |file: &Value| (text_at(file, &["/filename"]), hunks(&text_at(file, &["/patch"])));
    let (summary, notes) = take_notes(post.text, &files.iter().map(shown).collect());
    let path = format!("{pull}/reviews");
    let compose = |text: &str, notes: &[Value]| {
        let mut parts = text::split(text, text::PART);
        let body = body(Post { text: &parts.remove(0), ..post });
        let mut review = json!({ "event": "COMMENT", "body": body, "comments": notes });
        commit.into_iter().for_each(|commit| review["commit_id"] = commit.into());
        (review, parts.join("\n"))
    };
    let (review, rest) = compose(&summary, &notes);
    match add(api, &path, &review, post).await {
        // The pull request has moved on since it was fetched.
        Err(Fault::Refused(StatusCode::UNPROCESSABLE_ENTITY, _)) => {
            let (mut review, rest) = compose(post.text, &[]);
            review.as_object_mut().map(|fields| fields.remove("commit_id"));
            Ok((add(api, &path, &review, post).await?, rest))
        }
        link => Ok((link?, rest)),
    }
}

/// The lines of the new file that a patch shows. GitHub takes comments on no others.
fn hunks(patch: &str) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let new = line.strip_prefix("@@ -")?.split(' ').nth(1)?.strip_prefix('+')?;
        let (start, count) = new.split_once(',').unwrap_or((new, "1"));
        let start: u64 = start.parse().ok()?;
        Some(start..start.saturating_add(count.parse().ok()?))
    };
    patch.lines().filter_map(range).collect()
}

/// Moves each line of the form `path:line: text` that is about a shown line into a comment.
fn take_notes(answer: &str, shown: &HashMap<String, Vec<Range<u64>>>) -> (String, Vec<Value>) {
    let note = |line: &str| {
        let (place, text) = line.trim_start_matches(['-', '*', ' ']).split_once(": ")?;
        let (path, line) = place.trim_matches(['`', '*']).rsplit_once(':')?;
        let line: u64 = line.parse().ok()?;
        shown.get(path)?.iter().find(|hunk| hunk.contains(&line) && text.len() <= text::PART)?;
        let body = body(Post { key: "note", text, may_exist: false });
        Some(json!({ "path": path, "line": line, "side": "RIGHT", "body": body }))
    };
    let (mut summary, mut notes, mut in_code) = (String::new(), Vec::new(), false);
    for line in answer.lines() {
        in_code ^= line.trim_start().starts_with("```");
        match note(line).filter(|_| !in_code && notes.len() < MAX_NOTES) {
            Some(note) => notes.push(note),
            None => summary.extend([line, "\n"]),
        }
    }
    (summary, notes)
}
