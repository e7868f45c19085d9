//! The console's sign-in: a cookie that no script can read, and a token for a header. Neither counts
//! alone. Cookies ignore ports, so a sandbox's published port is sent the cookie; but only the
//! console's own origin has the token.

use std::time::Duration;

use axum::{Json, body::Body, extract::State, response::IntoResponse};
use belljar_protocol::{Code, Error, Method, random_id};
use http::{
    HeaderMap, StatusCode,
    header::{CACHE_CONTROL, ORIGIN, SET_COOKIE},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LinkCode;
use crate::{
    app::{self, App},
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters,
    previews::cookies::{self, Cookie},
};

const HEADER: &str = "x-belljar-session";
const LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_BODY: usize = 16 << 10;

pub struct Sessions {
    /// From the API key, so that sessions outlast a restart and end when the key is replaced.
    secret: [u8; 32],
    link: LinkCode,
}

impl Sessions {
    pub fn new(api_key: &str) -> Self {
        let secret = blake3::derive_key("belljar console session", api_key.as_bytes());
        Self { secret, link: LinkCode::new() }
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let token = || {
            let (expiry, signature) = headers.get(HEADER)?.to_str().ok()?.split_once('.')?;
            Some((expiry.parse().ok()?, blake3::Hash::from_hex(signature).ok()?))
        };
        token().is_some_and(|(expiry, signature)| {
            Timestamp::now().as_second() < expiry
                && cookies::ours(headers).any(|cookie| self.sign(cookie, expiry) == signature)
        })
    }

    fn sign(&self, cookie: &str, expiry: i64) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, format!("{expiry}.{cookie}").as_bytes())
    }
}

/// For the link that `serve` prints.
pub fn code(app: &App) -> &str {
    &app.credentials.sessions.link.text
}

pub fn add_routes(endpoints: &mut Endpoints) {
    const PATH: &str = "/api/session";
    let about = "Sign a browser in. It gets a cookie, and sends `token` with that as the header \
        `X-Belljar-Session`.";
    let endpoint = Endpoint::new("auth.sign_in", Method::Post, PATH, about).keyless();
    endpoints.add(endpoint.parameters::<SignIn>().reply::<Session>(), begin);
    let endpoint = Endpoint::new("auth.sign_out", Method::Delete, PATH, "Remove that cookie.");
    endpoints.add(
        endpoint.keyless().status(StatusCode::NO_CONTENT),
        async |State(app): app::State, headers: HeaderMap| {
            (StatusCode::NO_CONTENT, [(SET_COOKIE, cookie(&app, &headers, "", Duration::ZERO))])
        },
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SignIn {
    /// From the link that `belljar serve` printed. It works once.
    code: Option<String>,
    /// The API key, in its place.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    token: String,
}

async fn begin(State(app): app::State, headers: HeaderMap, body: Body) -> Answer {
    let SignIn { code, key } =
        parameters::from_fields(parameters::json_fields(body, MAX_BODY).await?)?;
    let sessions = &app.credentials.sessions;
    let (is_valid, refusal) = match (code, key) {
        (Some(code), None) => {
            (sessions.link.redeem(&code), "that link was used already, or has expired")
        }
        (None, Some(key)) => {
            (app.credentials.is_api_key(key.trim()), "that is not this server's API key")
        }
        _ => return Err(Error::invalid("key", "give either `key` or `code`").into()),
    };
    if !is_valid {
        return Err(Error::new(Code::Unauthorized, refusal).into());
    }
    let (value, expiry) = (random_id(32), (Timestamp::now() + LIFETIME).as_second());
    let token = format!("{expiry}.{}", sessions.sign(&value, expiry));
    let cookie = [(SET_COOKIE, cookie(&app, &headers, &value, LIFETIME))];
    Ok((cookie, [(CACHE_CONTROL, "no-store")], Json(Session { token })).into_response())
}

fn cookie(app: &App, headers: &HeaderMap, value: &str, lifetime: Duration) -> String {
    let secure = headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    Cookie { port: app.previews.port, value, path: "/", lifetime, secure, framed: false }.header()
}
