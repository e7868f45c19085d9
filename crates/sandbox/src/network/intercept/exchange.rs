//! One request to a secret's host, and its answer.

use std::{io, sync};

use belljar_protocol::{
    event::Detail,
    network::Endpoint,
    wire::{self, Body},
};
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{
        ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, HOST, SEC_WEBSOCKET_EXTENSIONS, TE, UPGRADE,
    },
    uri::Authority,
};
use hyper::{body::Incoming, client::conn::http1::SendRequest};
use tokio::sync::Mutex;

use super::{credentials, mask::Mask, websocket::Upgrade};
use crate::network::{Asker, Network, is_inside, lock, split_port};

const MAX_RECORDED_PATH: usize = 1024;

pub struct Exchange<'a> {
    pub network: &'a Network,
    pub asker: &'a Asker,
    pub destination: &'a Endpoint,
    pub tls: bool,
    /// The error tells why the server is not trusted.
    pub sender: io::Result<Mutex<SendRequest<Incoming>>>,
    /// Set by the answer after which the connection is a WebSocket.
    pub upgrade: sync::Mutex<Option<Upgrade>>,
}

impl Exchange<'_> {
    /// An error closes the connection, as the server has.
    pub async fn serve(&self, mut request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let destination = self.destination;
        let mut sender = match &self.sender {
            Ok(sender) => sender.lock().await,
            Err(error) => {
                let text =
                    format!("{destination} could not be verified, so nothing was sent: {error}");
                return Ok(refusal(StatusCode::BAD_GATEWAY, &text));
            }
        };
        sender.ready().await?;
        let (mask, carries_secret) = match self.prepare(&mut request) {
            Ok(prepared) => prepared,
            Err((status, text)) => return Ok(refusal(status, &text)),
        };
        let inside = hyper::upgrade::on(&mut request);
        let mut response = sender.send_request(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let outside = hyper::upgrade::on(&mut response);
            *lock(&self.upgrade) = Some(Upgrade { inside, outside, mask: mask.clone() });
        }
        let (mut head, body) = response.into_parts();
        let encodings = head.headers.get_all(CONTENT_ENCODING);
        if carries_secret && encodings.iter().any(|it| !it.is_empty() && it != "identity") {
            let text = format!(
                "{destination} compressed its answer unasked. It is withheld, as it could hold a secret."
            );
            return Ok(refusal(StatusCode::BAD_GATEWAY, &text));
        }
        // With the reason phrase, which is the server's own text.
        head.extensions.clear();
        head.headers.values_mut().for_each(|value| mask.in_header(value));
        Ok(Response::from_parts(head, mask.in_body(body)))
    }

    /// Puts the values in and records that. Also tells whether there were any.
    fn prepare(
        &self,
        request: &mut Request<Incoming>,
    ) -> Result<(Mask, bool), (StatusCode, String)> {
        let destination = self.destination;
        if request.method() == Method::CONNECT || !self.is_for_destination(request) {
            let text =
                format!("a connection to {destination} carries only requests for that host.");
            return Err((StatusCode::MISDIRECTED_REQUEST, text));
        }
        let secrets = self.network.secrets.lent.for_request(destination, self.tls);
        let secrets = secrets.map_err(|error| (StatusCode::BAD_GATEWAY, error.message))?;
        let used = credentials::fill(request.headers_mut(), &secrets);
        for name in &used {
            let detail = Detail::Secret {
                name: (*name).into(),
                destination: destination.to_string(),
                request: format!(
                    "{} {:.MAX_RECORDED_PATH$}",
                    request.method(),
                    request.uri().path()
                ),
            };
            self.network.write(self.asker, &detail).map_err(|_| {
                (StatusCode::BAD_GATEWAY, "not sent, as it could not be recorded.".to_owned())
            })?;
        }
        // The answer has to be readable for a value to be found in it.
        let headers = request.headers_mut();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(TE);
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        if !headers
            .get_all(UPGRADE)
            .iter()
            .all(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
        {
            headers.remove(UPGRADE);
        }
        Ok((Mask::new(secrets.iter().map(|secret| &*secret.value)), !used.is_empty()))
    }

    /// One server can stand in front of many sites, and picks by what the request names.
    fn is_for_destination(&self, request: &Request<Incoming>) -> bool {
        let headers = request.headers().get_all(HOST).iter();
        let named = headers.map(|host| host.to_str().unwrap_or_default());
        let mut named = named.chain(request.uri().authority().map(Authority::as_str)).peekable();
        named.peek().is_some()
            && named.all(|text| {
                split_port(text).is_some_and(|(host, _)| {
                    host == self.destination.host
                        || is_inside(self.destination) && is_inside(&Endpoint { host, port: 0 })
                })
            })
    }
}

fn refusal(status: StatusCode, text: &str) -> Response<Body> {
    let body = wire::full(format!("belljar: {text}\n"));
    let mut response = wire::response("text/plain; charset=utf-8", body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
