//! `/api/conversations`: agents at work, which go on whether or not anyone is watching.

use axum::{
    Json,
    body::Body,
    extract::State,
    response::{IntoResponse, Response, sse},
};
use belljar_agent::{Conversations, Tenure};
use belljar_protocol::{
    Error,
    Method::{Delete, Get, Post},
    Result,
    checkpoint::Undone,
    conversation::{Conversation, NewConversation, NewMessage, Rewind, Sent, Update},
    event::Event,
    sandbox::Page,
    wire,
};
use belljar_sandbox::EventPage;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{MAX_PAGE, Managed, events, page_size};
use crate::{
    app::{self, App},
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::{self, Query},
};

const JSON_LINES: &str = "application/jsonl";
const MAX_BODY: usize = 8 << 20;

pub fn add_routes(endpoints: &mut Endpoints) {
    const ALL: &str = "/api/conversations";
    const ONE: &str = "/api/conversations/{id}";
    let about = "Start a conversation with an agent, in a new sandbox or one that exists.";
    let endpoint = Endpoint::new("conversations.create", Post, ALL, about);
    let endpoint = endpoint.parameters::<NewConversation>().status(StatusCode::CREATED);
    endpoints.add(endpoint.reply::<Conversation>(), create);
    let endpoint =
        Endpoint::new("conversations.list", Get, ALL, "List conversations, newest first.");
    endpoints.add(endpoint.parameters::<Listing>().reply::<Page<Conversation>>(), list);
    let endpoint = Endpoint::new("conversations.get", Get, ONE, "Describe a conversation.");
    endpoints.add(endpoint.reply::<Conversation>(), get);
    let about = "Delete a conversation and its own sandbox. A mounted project stays.";
    let endpoint = Endpoint::new("conversations.delete", Delete, ONE, about);
    endpoints.add(endpoint.parameters::<Deletion>().reply::<DeletedConversation>(), delete);

    let post = |name, path, about| Endpoint::new(name, Post, path, about);
    let about = "Send a message. It starts a turn, or joins the one that is running.";
    let endpoint = post("conversations.send", "/api/conversations/{id}/messages", about);
    let endpoint = endpoint.parameters::<NewMessage>().status(StatusCode::ACCEPTED);
    endpoints.add(endpoint.reply::<Sent>(), send);
    let about = "Stop the turn and its command now.";
    let endpoint = post("conversations.interrupt", "/api/conversations/{id}/interrupt", about);
    endpoints.add(endpoint.reply::<Conversation>(), interrupt);
    let about = "Let the call in progress finish, and start no other.";
    let endpoint = post("conversations.pause", "/api/conversations/{id}/pause", about);
    endpoints.add(endpoint.reply::<Conversation>(), pause);
    let about = "Go on with a turn that did not finish.";
    let endpoint = post("conversations.resume", "/api/conversations/{id}/resume", about);
    endpoints.add(endpoint.reply::<Conversation>(), resume);
    let about = "Copy a conversation that is not running, with its sandbox.";
    let endpoint = post("conversations.fork", "/api/conversations/{id}/fork", about);
    let endpoint = endpoint.parameters::<Forking>().status(StatusCode::CREATED);
    endpoints.add(endpoint.reply::<Conversation>(), fork);
    let about = "Take the conversation and its files back to before a message or step.";
    let endpoint = post("conversations.rewind", "/api/conversations/{id}/rewind", about);
    endpoints.add(endpoint.parameters::<Rewind>().reply::<Undone>(), rewind);

    let about = "Read a conversation's events. With `follow=true` or `Accept: text/event-stream`, \
        stream them and those to come as server-sent events, with text as it is written in events \
        named `delta`.";
    endpoints.add(
        Endpoint::new("conversations.events", Get, "/api/conversations/{id}/events", about)
            .parameters::<Reading>()
            .headers(events::RESUME_HEADER)
            .reply::<Page<Event>>(),
        read_events,
    );
    let about = "All of a conversation's events, as JSON Lines.";
    let endpoint =
        Endpoint::new("conversations.export", Get, "/api/conversations/{id}/export", about);
    endpoints.add(endpoint.raw_reply(JSON_LINES), export);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// The `next` of the page before.
    after: Option<String>,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reading {
    /// The `next` of the page before, or any `seq`. From the start by default.
    #[serde(default)]
    after: u64,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
    #[serde(default)]
    follow: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Deletion {
    /// Also if its sandbox is a draft with changes that are not applied.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Forking {
    /// The `seq` of an event. The copy ends before the message or step that it belongs to, and has
    /// the files as they were then.
    before: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct DeletedConversation {
    id: String,
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
    parameters::from_fields(parameters::json_fields(body, MAX_BODY).await?)
}

/// Runs `work` to its end even if the caller hangs up.
async fn whole<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    app: &App,
    admin: Admin,
    work: impl FnOnce(Conversations) -> F,
) -> Answer<Json<T>> {
    Ok(Json(app.uninterrupted(admin, |manager| work(app.conversations.through(manager))).await?))
}

async fn create(
    State(app): app::State,
    admin: Admin,
    body: Body,
) -> Answer<(StatusCode, Json<Conversation>)> {
    let mut new: NewConversation = read(body).await?;
    new.sandbox.as_mut().map(|spec| app.projects.confine(spec)).transpose()?;
    let created = whole(&app, admin, async move |all| all.create(new, Tenure::Lasting).await);
    Ok((StatusCode::CREATED, created.await?))
}

async fn list(
    State(app): app::State,
    _: Admin,
    Query(Listing { after, limit }): Query<Listing>,
) -> Answer<Json<Page<Conversation>>> {
    let size = page_size(limit).map_err(Failure::in_query)?;
    let place = |it: &Conversation| format!("{:020}-{}", it.created_at.as_microsecond(), it.id);
    let mut items = app.conversations.list()?;
    items.sort_by_cached_key(|it| std::cmp::Reverse(place(it)));
    items.retain(|it| after.as_ref().is_none_or(|after| place(it) < *after));
    let next = (items.len() > size).then(|| place(&items[size - 1]));
    items.truncate(size);
    Ok(Json(Page { items, next }))
}

async fn get(State(app): app::State, Managed(id, _): Managed) -> Answer<Json<Conversation>> {
    Ok(Json(app.conversations.get(&id)?))
}

async fn delete(
    State(app): app::State,
    Managed(id, admin): Managed,
    Query(Deletion { force }): Query<Deletion>,
) -> Answer<Json<DeletedConversation>> {
    let delete = async move |all: Conversations| {
        all.delete(&id, force).await.map(|()| DeletedConversation { id })
    };
    whole(&app, admin, delete).await
}

async fn send(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<(StatusCode, Json<Sent>)> {
    let NewMessage { text } = read(body).await?;
    let sent = whole(&app, admin, async move |all| Ok(Sent { seq: all.send(&id, text).await? }));
    Ok((StatusCode::ACCEPTED, sent.await?))
}

async fn interrupt(
    State(app): app::State,
    Managed(id, admin): Managed,
) -> Answer<Json<Conversation>> {
    whole(&app, admin, async move |all| all.interrupt(&id).await).await
}

async fn pause(State(app): app::State, Managed(id, admin): Managed) -> Answer<Json<Conversation>> {
    whole(&app, admin, async move |all| all.pause(&id).await).await
}

async fn resume(State(app): app::State, Managed(id, admin): Managed) -> Answer<Json<Conversation>> {
    whole(&app, admin, async move |all| all.resume(&id).await).await
}

async fn fork(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<(StatusCode, Json<Conversation>)> {
    let Forking { before } = read(body).await?;
    let fork = whole(&app, admin, async move |all| all.fork(&id, before).await);
    Ok((StatusCode::CREATED, fork.await?))
}

async fn rewind(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<Json<Undone>> {
    let rewind = read(body).await?;
    whole(&app, admin, async move |all| all.rewind(&id, rewind).await).await
}

async fn read_events(
    State(app): app::State,
    Managed(id, _): Managed,
    headers: HeaderMap,
    Query(Reading { after, limit, follow }): Query<Reading>,
) -> Answer {
    let limit = page_size(limit).map_err(Failure::in_query)?;
    if !follow && !events::wants_stream(&headers) {
        app.manager.catch_up().await;
        let EventPage { events, next, is_last } =
            app.conversations.events(&id, after, limit).await?;
        let page = Page { items: events, next: (!is_last).then(|| next.to_string()) };
        return Ok(Json(page).into_response());
    }
    let after = events::resumes_after(&headers)?.unwrap_or(after);
    let updates = app.conversations.stream(&id, after)?.map(|update| match update? {
        Update::Event(event) => events::frame(&event),
        Update::Delta(delta) => {
            sse::Event::default().event("delta").json_data(delta).map_err(Error::failed)
        }
    });
    Ok(events::respond(&app, after, updates))
}

async fn export(State(app): app::State, Managed(id, _): Managed) -> Answer<Response> {
    let line = |event| [wire::to_json(&event).to_vec(), vec![b'\n']].concat();
    app.manager.catch_up().await;
    let lines = app.conversations.replay(&id)?.map_ok(line);
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)).into_response())
}
