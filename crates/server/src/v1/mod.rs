//! `/v1`: AIO's API. Each declared operation gets its route here, by its shape alone.

mod replies;
mod skills;
mod terminal;
mod terminal_messages;
mod upload;

use axum::extract::{Request, State};
use belljar_protocol::{
    AnyOperation, Info, Operation, Reply, Result, Shape, Visitor,
    browser::PageScreenshot,
    code::node::NodeCreateSession,
    context::{ContextReply, GetContext},
    desktop::{PerformAction, PerformedReply},
    shell::{ShellExec, ShellView},
    skills::RegisterSkills,
    visit_operations, wire,
};
use http::{Uri, header::ACCEPT};
use schemars::JsonSchema;

use crate::{
    app::{self, App},
    auth::Target,
    endpoint::{Describe, Endpoint, Endpoints, Input},
    failure::{Answer, Failure},
    parameters::{self, Fields, PathValues},
};

/// The field of an `Events` operation that the `Last-Event-ID` header fills.
pub const LAST_EVENT_ID: &str = "last_event_id";
/// These can also answer with server-sent events, and have the field `as_events`.
const STREAMABLE: [&str; 2] = [ShellExec::INFO.name, ShellView::INFO.name];
/// Room for 100 MB in base64. Larger files go by upload, which holds none of it in memory.
const MAX_BODY: usize = 160 << 20;

pub fn add_routes(endpoints: &mut Endpoints) {
    visit_operations(endpoints);
    terminal::add_routes(endpoints);
    crate::desktop::add_routes(endpoints);
}

/// All that depends on an operation's type.
#[derive(Clone, Copy)]
struct Declared {
    info: Info,
    reader: Reader,
}

type Pairs = [(String, String)];

#[derive(Clone, Copy)]
enum Reader {
    Body(fn(Fields) -> Result<AnyOperation>),
    Query(fn(&Uri, &Pairs) -> Result<AnyOperation>),
}

impl Visitor for Endpoints {
    fn visit<O: Operation>(&mut self) {
        // Decided while compiling, as each reader takes long to compile.
        let reader = if const { O::INFO.route.is_none() } {
            return;
        } else if const { matches!(O::INFO.route, Some(route) if route.method.has_body()) } {
            Reader::Body(|fields| parameters::from_fields::<O>(fields).map(O::into))
        } else {
            Reader::Query(|uri, fixed| parameters::from_query::<O>(uri, fixed).map(O::into))
        };
        let declared = Declared { info: O::INFO, reader };
        self.add_operation(declared, O::json_schema, Reply::<O::Output>::json_schema);
    }
}

impl Endpoints {
    fn add_operation(&mut self, declared: Declared, parameters: Describe, reply: Describe) {
        let info = declared.info;
        let Some(route) = info.route else { return };
        let endpoint = Endpoint {
            input: Input::Parameters(parameters),
            output: Some(("application/json", reply)),
            ..Endpoint::new(info.name, route.method, route.path, info.description).per_sandbox()
        };
        let endpoint = match info.shape {
            Shape::Json if info.name == GetContext::INFO.name => endpoint.reply::<ContextReply>(),
            Shape::Json if info.name == PerformAction::INFO.name => {
                endpoint.reply::<PerformedReply>()
            }
            Shape::Json if STREAMABLE.contains(&info.name) => {
                endpoint.headers(&[("Accept", "`text/event-stream` sends the output as it comes.")])
            }
            Shape::Json => endpoint,
            Shape::Upload if info.name == RegisterSkills::INFO.name => {
                Endpoint { input: Input::Form(skills::describe), ..endpoint }
            }
            Shape::Upload => Endpoint { input: Input::Form(upload::describe), ..endpoint },
            Shape::Download if info.name == PageScreenshot::INFO.name => {
                endpoint.raw_reply(replies::PNG)
            }
            Shape::Download => endpoint.raw_reply(replies::BYTES),
            Shape::Events => endpoint
                .headers(&[("Last-Event-ID", "Resume after the event with this id.")])
                .raw_reply(wire::EVENTS),
            // These need a protocol of their own on a WebSocket, as `terminal` has.
            Shape::Duplex => return,
        };
        self.add(endpoint, move |app, target, path, request| {
            serve(declared, app, target, path, request)
        });
    }
}

async fn serve(
    declared: Declared,
    State(app): app::State,
    target: Target,
    mut path: PathValues,
    request: Request,
) -> Answer {
    let (shape, in_body) = (declared.info.shape, matches!(declared.reader, Reader::Body(_)));
    path.take("sandbox");
    let as_events = shape == Shape::Events || wants_events(declared.info, &request);
    let answer = async {
        let (operation, content) = read(declared, &app, path, request).await?;
        let file_name = (shape == Shape::Download).then(|| replies::file_name(&operation));
        let (input, fault) = content.map(|content| (content.bytes, content.fault)).unzip();
        let reply = target.manager.open(target.id(), operation, input).await;
        if let Some(error) = fault.as_ref().and_then(|fault| fault.get()) {
            return Err(error.clone());
        }
        let reply = reply?;
        match file_name {
            Some(_) if declared.info.name == PageScreenshot::INFO.name => {
                Ok(replies::picture(reply))
            }
            Some(name) => Ok(replies::download(reply, &name)),
            None if as_events => Ok(replies::events(reply, &app.closing)),
            None => replies::json(reply).await,
        }
    };
    answer.await.map_err(if in_body { Failure::from } else { Failure::in_query })
}

fn wants_events(info: Info, request: &Request) -> bool {
    let mut accepted = request.headers().get_all(ACCEPT).iter().flat_map(|types| types.to_str());
    STREAMABLE.contains(&info.name) && accepted.any(|types| types.contains(wire::EVENTS))
}

async fn read(
    Declared { info: info @ Info { name, shape, .. }, reader }: Declared,
    app: &App,
    PathValues(mut fixed): PathValues,
    request: Request,
) -> Result<(AnyOperation, Option<upload::Content>)> {
    if shape == Shape::Events
        && let Some(id) = request.headers().get("last-event-id")
    {
        fixed.push((LAST_EVENT_ID.into(), String::from_utf8_lossy(id.as_bytes()).into()));
    }
    // AIO has this one parameter of a call with a body in the query.
    if name == NodeCreateSession::INFO.name {
        let version = parameters::query_pairs(request.uri()).filter(|(name, _)| name == "version");
        fixed.extend(version.map(|(name, value)| (name.into(), value.into())));
    }
    let from_fields = match reader {
        Reader::Query(from_query) => return Ok((from_query(request.uri(), &fixed)?, None)),
        Reader::Body(from_fields) => from_fields,
    };
    let as_events = wants_events(info, &request);
    let (mut fields, input) = if name == RegisterSkills::INFO.name {
        skills::read(request).await?
    } else if shape == Shape::Upload {
        let (fields, content) = upload::read(request, app.manager.home().state()).await?;
        (fields, Some(content))
    } else {
        (parameters::json_fields(request.into_body(), MAX_BODY).await?, None)
    };
    if STREAMABLE.contains(&name) {
        fields.insert("as_events".into(), as_events.into());
    }
    fields.extend(fixed.into_iter().map(|(name, value)| (name, value.into())));
    Ok((from_fields(fields)?, input))
}
