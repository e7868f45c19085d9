//! `/v1`: AIO's API. Each declared operation gets its route here, by its shape alone.

mod replies;
mod terminal;
mod terminal_messages;
mod upload;

use axum::extract::{Request, State};
use belljar_protocol::{
    Operation, Reply, Result, Shape, Visitor,
    context::{ContextReply, GetContext},
    visit_operations,
};

use crate::{
    app::{self, App},
    auth::Target,
    endpoint::{Endpoint, Endpoints, Input},
    failure::{Answer, Failure},
    parameters::{self, PathValues},
};

/// The field of an `Events` operation that the `Last-Event-ID` header fills.
pub const LAST_EVENT_ID: &str = "last_event_id";
/// Room for 100 MB in base64. Larger files go by upload, which holds none of it in memory.
const MAX_BODY: usize = 160 << 20;

pub fn add_routes(endpoints: &mut Endpoints) {
    visit_operations(endpoints);
    terminal::add_routes(endpoints);
}

impl Visitor for Endpoints {
    fn visit<O: Operation>(&mut self) {
        let info = O::INFO;
        let Some(route) = info.route else { return };
        let endpoint = Endpoint::new(info.name, route.method, route.path, info.description)
            .per_sandbox()
            .parameters::<O>()
            .reply::<Reply<O::Output>>();
        let endpoint = match info.shape {
            Shape::Json if info.name == GetContext::INFO.name => endpoint.reply::<ContextReply>(),
            Shape::Json => endpoint,
            Shape::Upload => Endpoint { input: Input::Upload, ..endpoint },
            Shape::Download => endpoint.raw_reply(replies::BYTES),
            Shape::Events => endpoint
                .headers(&[("Last-Event-ID", "Resume after the event with this id.")])
                .raw_reply(replies::EVENTS),
            // These need a protocol of their own on a WebSocket, as `terminal` has.
            Shape::Duplex => return,
        };
        self.add(endpoint, serve::<O>);
    }
}

async fn serve<O: Operation>(
    State(app): app::State,
    target: Target,
    mut path: PathValues,
    request: Request,
) -> Answer {
    let in_body = O::INFO.route.is_some_and(|route| route.method.has_body());
    path.take("sandbox");
    let answer = async {
        let (operation, content) = read::<O>(&app, path, request, in_body).await?;
        let file_name = (O::INFO.shape == Shape::Download).then(|| replies::file_name(&operation));
        let (input, fault) = content.map(|content| (content.bytes, content.fault)).unzip();
        let reply = target.manager.open(target.id(), operation, input).await;
        if let Some(error) = fault.as_ref().and_then(|fault| fault.get()) {
            return Err(error.clone());
        }
        let reply = reply?;
        match file_name {
            Some(name) => Ok(replies::download(reply, &name)),
            None if O::INFO.shape == Shape::Events => Ok(replies::events(reply, &app.closing)),
            None => replies::json(reply).await,
        }
    };
    answer.await.map_err(if in_body { Failure::from } else { Failure::in_query })
}

async fn read<O: Operation>(
    app: &App,
    PathValues(mut fixed): PathValues,
    request: Request,
    in_body: bool,
) -> Result<(O, Option<upload::Content>)> {
    if O::INFO.shape == Shape::Events
        && let Some(id) = request.headers().get("last-event-id")
    {
        fixed.push((LAST_EVENT_ID.into(), String::from_utf8_lossy(id.as_bytes()).into()));
    }
    if !in_body {
        return Ok((parameters::from_query(request.uri(), &fixed)?, None));
    }
    let (mut fields, input) = if O::INFO.shape == Shape::Upload {
        let (fields, content) = upload::read(request, app.manager.home().state()).await?;
        (fields, Some(content))
    } else {
        (parameters::json_fields(request.into_body(), MAX_BODY).await?, None)
    };
    fields.extend(fixed.into_iter().map(|(name, value)| (name, value.into())));
    Ok((parameters::from_fields(fields)?, input))
}
