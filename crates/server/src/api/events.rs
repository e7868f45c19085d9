//! `/api/events`: the log, in pages or as a stream.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use belljar_protocol::{
    Error,
    Method::Get,
    Result, blocking,
    event::{Detail, Event},
    sandbox::Page,
};
use belljar_sandbox::{EventPage, EventQuery};
use belljar_store::Selection;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, header::ACCEPT};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{MAX_PAGE, page_size};
use crate::{
    app::{self, App},
    auth::Caller,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::Query,
};

pub const RESUME_HEADER: &[(&str, &str)] =
    &[("Last-Event-ID", "Resume a stream after the event with this `seq`.")];

pub fn add_routes(endpoints: &mut Endpoints) {
    let about = "Read the log, with secret-looking values redacted. With `follow=true` or \
        `Accept: text/event-stream`, stream it as server-sent events.";
    endpoints.add(
        Endpoint::new("events.list", Get, "/api/events", about)
            .parameters::<Filter>()
            .headers(RESUME_HEADER)
            .reply::<Page<Event>>(),
        list,
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    sandbox: Option<String>,
    /// A host folder that was the sandbox's workspace, or lies in it.
    workspace: Option<String>,
    /// One or more, separated by commas.
    kind: Option<String>,
    /// One or more, separated by commas.
    verdict: Option<String>,
    /// The `seq` of an action: its own event, and those that belong to it.
    action: Option<u64>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    /// Must occur in the event, in any case.
    text: Option<String>,
    /// The `next` of the page before, or any `seq`. Without it, a stream has only new events.
    after: Option<u64>,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
    #[serde(default)]
    order: Order,
    #[serde(default)]
    follow: bool,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Order {
    #[default]
    Asc,
    Desc,
}

impl Filter {
    fn into_query(self, caller: &Caller) -> Result<EventQuery> {
        let selection = Selection {
            newest_first: self.order == Order::Desc,
            after: self.after,
            sandbox: caller.narrow(self.sandbox)?,
            folder: self.workspace,
            kinds: choices("kind", self.kind, Detail::KINDS)?,
            verdicts: choices("verdict", self.verdict, &["allow", "defer", "ask", "deny"])?,
            actions: self.action.into_iter().collect(),
            since: self.since.map(Timestamp::as_millisecond),
            until: self.until.map(Timestamp::as_millisecond),
            ..Selection::default()
        };
        Ok(EventQuery { selection, text: self.text, limit: page_size(self.limit)? })
    }
}

fn choices(field: &str, given: Option<String>, known: &[&str]) -> Result<Vec<String>> {
    let check = |name: &str| match known.contains(&name) {
        true => Ok(name.to_owned()),
        false => Err(Error::invalid(field, format!("{name:?} is not one of {}", known.join(", ")))),
    };
    given.iter().flat_map(|list| list.split(',')).map(str::trim).map(check).collect()
}

async fn list(
    State(app): app::State,
    caller: Caller,
    headers: HeaderMap,
    Query(filter): Query<Filter>,
) -> Answer {
    let follow = filter.follow || wants_stream(&headers);
    let mut query = filter.into_query(&caller).map_err(Failure::in_query)?;
    if !follow {
        app.manager.catch_up().await;
        let EventPage { events, next, is_last } = read(&app, query).await?;
        let page = Page { items: events, next: (!is_last).then(|| next.to_string()) };
        return Ok(Json(page).into_response());
    }
    if query.selection.newest_first {
        return Err(Failure::in_query(Error::invalid("order", "a stream can only ascend")));
    }
    let selection = &mut query.selection;
    if let Some(seq) = resumes_after(&headers)? {
        selection.after = Some(seq);
    } else if selection.after.is_none() && selection.since.is_none() {
        selection.after = Some(app.manager.store().last_seq()?);
    }
    Ok(stream(app, caller, query)?)
}

async fn read(app: &App, query: EventQuery) -> Result<EventPage> {
    let manager = app.manager.clone();
    blocking(move || manager.events(&query)).await
}

/// Ends when the server begins to shut down, or the caller's key is revoked.
fn stream(app: Arc<App>, caller: Caller, query: EventQuery) -> Result<Response> {
    let (server, after) = (app.clone(), query.selection.after.unwrap_or(0));
    let state = (app.manager.watch_log()?, app, caller, query, false);
    let pages = stream::try_unfold(state, async |(mut changes, app, caller, mut query, idle)| {
        if idle {
            changes.changed().await.map_err(Error::unavailable)?;
        }
        let page = read(&app, query.clone()).await?;
        if caller.is_revoked(app.manager.store())? {
            return Ok(None);
        }
        query.selection.after = Some(page.next);
        let events = page.events.into_iter().map(|event| frame(&event));
        Ok::<_, Error>(Some((stream::iter(events), (changes, app, caller, query, page.is_last))))
    });
    Ok(respond(&server, after, pages.try_flatten()))
}

pub fn wants_stream(headers: &HeaderMap) -> bool {
    let types = headers.get(ACCEPT).map(|value| String::from_utf8_lossy(value.as_bytes()));
    types.is_some_and(|types| types.contains("text/event-stream"))
}

pub fn resumes_after(headers: &HeaderMap) -> Result<Option<u64>> {
    let id = headers.get("last-event-id").filter(|id| !id.is_empty());
    let seq = id.map(|id| String::from_utf8_lossy(id.as_bytes()).parse()).transpose();
    seq.map_err(|_| Error::invalid("Last-Event-ID", "expected the id of an event"))
}

pub fn frame(event: &Event) -> Result<sse::Event> {
    sse::Event::default().id(event.seq.to_string()).json_data(event).map_err(Error::failed)
}

/// `events` are those after the `seq` `after`.
pub fn respond(
    app: &App,
    after: u64,
    events: impl Stream<Item = Result<sse::Event>> + Send + 'static,
) -> Response {
    // Lets a client resume even if it loses the stream before the first event.
    let start = sse::Event::default().comment("open").id(after.to_string());
    let closing = app.closing.clone().cancelled_owned();
    let events = stream::iter([Ok(start)]).chain(events).take_until(closing);
    // Without this header, nginx holds events back.
    let unbuffered = [("x-accel-buffering", "no")];
    (unbuffered, Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}
