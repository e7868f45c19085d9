//! Linear's GraphQL API.

use belljar_protocol::Result;
use serde_json::json;

use super::{Api, Fault, Post, text};
use crate::event::text_at;

const CREATE: &str = "mutation($input: CommentCreateInput!) \
    { commentCreate(input: $input) { success comment { url } } }";
const FIND: &str = "query($id: String!) { comment(id: $id) { url } }";

pub async fn comment(
    api: Api<'_>,
    issue: &str,
    parent: Option<&str>,
    post: Post<'_>,
) -> Result<String> {
    let id = own_id(post.key);
    let body = without_profiles(&text::without_mentions(post.text));
    let input = json!({ "id": id, "issueId": issue, "parentId": parent, "body": body });
    let query = &json!({ "query": FIND, "variables": { "id": id } });
    let find = || async move {
        match api.read("", Some(query)).await {
            Err(Fault::Refused(..)) => Ok(None),
            found => Ok(Some(found?.0)),
        }
    };
    let create = json!({ "query": CREATE, "variables": { "input": input } });
    let made = api.write_once("", &create, post.may_exist, find).await?;
    Ok(text_at(&made, &["/data/commentCreate/comment/url", "/data/comment/url"]))
}

/// Linear turns the address of someone's profile into a mention.
fn without_profiles(markdown: &str) -> String {
    let broken = format!("/{}profiles/", text::JOINER);
    let hide = |word: &str| match word.contains("linear.app/") {
        true => word.replace("/profiles/", &broken),
        false => word.into(),
    };
    markdown.split_inclusive(char::is_whitespace).map(hide).collect()
}

/// A version 4 UUID whose last group follows from the others. A personal key posts as its owner, so
/// only the id tells Belljar's comments from theirs.
fn own_id(key: &str) -> String {
    let hex = blake3::hash(key.as_bytes()).to_hex();
    sealed(&format!("{}-{}-4{}-8{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18]))
}

fn sealed(start: &str) -> String {
    format!("{start}-{}", &blake3::hash(start.as_bytes()).to_hex()[..12])
}

pub fn is_own_id(id: &str) -> bool {
    id.rsplit_once('-').is_some_and(|(start, _)| sealed(start) == id)
}
