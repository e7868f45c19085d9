//! Calls to GitHub, Slack and Linear: within their rate limits, and with nothing posted twice.

pub mod github;
pub mod linear;
pub mod slack;
pub mod text;

use std::{sync::OnceLock, time::Duration};

use belljar_protocol::{Error, Result};
use belljar_sandbox::{Manager, outbound};
use http::{HeaderMap, Method, StatusCode, header::AUTHORIZATION};
use jiff::Timestamp;
use reqwest::{Client, Url};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until},
};

use crate::{Place, Tokens, event::text_at};

/// What GitHub asks for between writes, and Slack between messages.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const TRIES: u32 = 8;
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// For a limit that does not say when it ends.
const UNSTATED_WAIT: Duration = Duration::from_mins(1);
const LONGEST_WAIT: Duration = Duration::from_mins(65);
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 100;

pub struct Services {
    github: Service,
    slack: Service,
    linear: Service,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Kind {
    GitHub,
    Slack,
    Linear,
}

struct Service {
    kind: Kind,
    url: String,
    manager: Manager,
    client: OnceLock<Client>,
    /// When the next read and write may start. It is held for a call, as GitHub wants no two at once.
    turn: Mutex<(Instant, Instant)>,
}

/// A service, with the name of the secret to call it with.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    service: &'a Service,
    token: &'a str,
}

enum Fault {
    Refused(StatusCode, Error),
    /// It may or may not have been done.
    Unsure(Error),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let (Fault::Refused(_, error) | Fault::Unsure(error)) = fault;
        error
    }
}

/// Something to post, under a key by which it can be found again.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    pub key: &'a str,
    pub text: &'a str,
    /// Whether an earlier server may have posted it.
    pub may_exist: bool,
}

impl Services {
    pub fn new(manager: &Manager) -> Result<Self> {
        let settings = &manager.settings().automations;
        let service = |kind, setting: &str, url: &str| {
            Url::parse(url)
                .map_err(|cause| Error::invalid(format!("automations.{setting}"), cause))?;
            Ok::<_, Error>(Service {
                kind,
                url: url.trim_end_matches('/').into(),
                manager: manager.clone(),
                client: OnceLock::new(),
                turn: Mutex::new((Instant::now(), Instant::now())),
            })
        };
        Ok(Self {
            github: service(Kind::GitHub, "github_api_url", &settings.github_api_url)?,
            slack: service(Kind::Slack, "slack_api_url", &settings.slack_api_url)?,
            linear: service(Kind::Linear, "linear_api_url", &settings.linear_api_url)?,
        })
    }

    pub fn github<'a>(&'a self, tokens: &'a Tokens) -> Api<'a> {
        Api { service: &self.github, token: &tokens.github }
    }

    /// In as many parts as it takes. Returns a link to the first, where the service gives one.
    pub async fn comment(
        &self,
        tokens: &Tokens,
        to: &Place,
        post: Post<'_>,
    ) -> Result<Option<String>> {
        let size = if matches!(to, Place::Slack { .. }) { slack::PART } else { text::PART };
        let mut first = None;
        for (number, text) in text::split(post.text, size).iter().enumerate() {
            let post = Post { key: &format!("{}-{number}", post.key), text, ..post };
            let link = match to {
                Place::Issue { repository, number } => {
                    let path = format!("/repos/{repository}/issues/{number}/comments");
                    github::comment(self.github(tokens), &path, post).await?
                }
                Place::Commit { repository, sha } => {
                    let path = format!("/repos/{repository}/commits/{sha}/comments");
                    github::comment(self.github(tokens), &path, post).await?
                }
                Place::Slack { channel, thread } => {
                    let api = Api { service: &self.slack, token: &tokens.slack };
                    slack::comment(api, channel, thread.as_deref(), post).await?
                }
                Place::Linear { issue, parent } => {
                    let api = Api { service: &self.linear, token: &tokens.linear };
                    linear::comment(api, issue, parent.as_deref(), post).await?
                }
            };
            first.get_or_insert(link);
        }
        Ok(first.filter(|link| link.starts_with("http")))
    }
}

impl Api<'_> {
    /// A call that changes nothing, and so can simply be repeated.
    async fn read(self, path: &str, query: Option<&Value>) -> Result<(Value, HeaderMap), Fault> {
        let mut tries = 0;
        loop {
            match self.call(path, query, false).await {
                Err(Fault::Unsure(_)) if tries + 1 < TRIES => back_off(&mut tries).await,
                outcome => return outcome,
            }
        }
    }

    /// Whenever it may have been done already, `find` looks for it first.
    async fn write_once<F: Future<Output = Result<Option<Value>, Fault>>>(
        self,
        path: &str,
        body: &Value,
        may_exist: bool,
        find: impl Fn() -> F,
    ) -> Result<Value, Fault> {
        let mut tries = 0;
        loop {
            if (may_exist || tries > 0)
                && let Some(found) = find().await?
            {
                return Ok(found);
            }
            match self.call(path, Some(body), true).await {
                Err(Fault::Unsure(_)) if tries + 1 < TRIES => back_off(&mut tries).await,
                outcome => return outcome.map(|(value, _)| value),
            }
        }
    }

    /// Waits out rate limits, as does every other run meanwhile.
    async fn call(
        self,
        path: &str,
        body: Option<&Value>,
        writes: bool,
    ) -> Result<(Value, HeaderMap), Fault> {
        let kind = self.service.kind;
        let mut turn = self.service.turn.lock().await;
        for _ in 0..TRIES {
            sleep_until(if writes { turn.0.max(turn.1) } else { turn.0 }).await;
            let (status, headers, value) = self.send(path, body).await?;
            if writes && kind != Kind::Linear {
                turn.1 = Instant::now() + BETWEEN_WRITES;
            }
            if let Some(wait) = rate_limit(status, &headers, &value) {
                turn.0 = Instant::now() + wait.min(LONGEST_WAIT);
                continue;
            }
            let has_errors = kind == Kind::Linear && value["errors"].is_array();
            if status.is_success() && value["ok"] != false && !has_errors {
                return Ok((value, headers));
            }
            let cause = text_at(&value, &["/errors/0/message", "/error", "/message"]);
            let error =
                Error::failed(format_args!("{kind:?} answered {status} to {path}: {cause}"));
            return Err(match status.is_server_error() || slack::UNSURE.contains(&&*cause) {
                true => Fault::Unsure(error),
                false => Fault::Refused(status, error),
            });
        }
        let error = Error::failed(format_args!("{kind:?}'s rate limit did not lift"));
        Err(Fault::Refused(StatusCode::TOO_MANY_REQUESTS, error))
    }

    async fn send(
        self,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, HeaderMap, Value), Fault> {
        let Service { kind, url, manager, .. } = self.service;
        let unusable = |error| Fault::Refused(StatusCode::UNAUTHORIZED, error);
        let token = manager.reveal_secret(self.token, Some(url)).map_err(unusable)?;
        // Linear takes a personal key bare, and an OAuth token as the others do.
        let scheme = if token.starts_with("lin_api_") { "" } else { "Bearer " };
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = (self.service.client().map_err(unusable)?)
            .request(method, format!("{url}{path}"))
            .header(AUTHORIZATION, format!("{scheme}{token}"));
        if *kind == Kind::GitHub {
            request = request.header("accept", "application/vnd.github+json");
            request = request.header("x-github-api-version", "2022-11-28");
        }
        if let Some(body) = body {
            request = request.header("content-type", "application/json; charset=utf-8").json(body);
        }
        let lost = |error: reqwest::Error| {
            let cause = outbound::root_cause(error);
            Fault::Unsure(Error::failed(format_args!("{url} did not answer: {cause}")))
        };
        let response = request.send().await.map_err(lost)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let bytes = response.bytes().await.map_err(lost)?;
        Ok((status, headers, serde_json::from_slice(&bytes).unwrap_or_default()))
    }
}

impl Service {
    /// Made on first use, as reading the system's certificates is slow.
    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let url = Url::parse(&self.url).map_err(|error| Error::invalid(&self.url, error))?;
        let client = outbound::client_for(&url).user_agent("belljar").timeout(PATIENCE).build();
        let client = client.map_err(Error::unavailable)?;
        Ok(self.client.get_or_init(|| client))
    }
}

async fn back_off(tries: &mut u32) {
    sleep(FIRST_RETRY * (1 << *tries)).await;
    *tries += 1;
}

/// How long to wait, if this answer is a rate limit.
fn rate_limit(status: StatusCode, headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    // GitHub's reset is in seconds, and Linear's are in milliseconds.
    let budgets = [("", 1000), ("requests-", 1), ("endpoint-requests-", 1), ("complexity-", 1)];
    let reset = budgets.into_iter().filter_map(|(budget, scale)| {
        number(&format!("x-ratelimit-{budget}remaining")).filter(|left| *left == 0)?;
        Some(number(&format!("x-ratelimit-{budget}reset"))?.saturating_mul(scale))
    });
    let reset = reset.max().map(|at| at.saturating_sub(Timestamp::now().as_millisecond()));
    let stated = number("retry-after").map(|seconds| seconds.saturating_mul(1000)).or(reset);
    let error = &body["errors"][0]["extensions"];
    let is_limit = status == StatusCode::TOO_MANY_REQUESTS
        || error["code"] == "RATELIMITED"
        || error["type"] == "ratelimited"
        || status == StatusCode::FORBIDDEN
            && (stated.is_some() || text_at(body, &["/message"]).contains("rate limit"));
    let wait = stated.map(|ms| Duration::from_millis(ms.max(1000).unsigned_abs()));
    is_limit.then(|| wait.unwrap_or(UNSTATED_WAIT))
}

#[test]
fn each_reset_is_read_in_its_own_unit() {
    let at = Timestamp::now().as_second() + 3600;
    let linear = ["requests-", "endpoint-requests-", "complexity-"].map(|it| (it, at * 1000));
    for (budget, reset) in [("", at)].into_iter().chain(linear) {
        let header = |name, value: i64| {
            (format!("x-ratelimit-{budget}{name}").parse().unwrap(), value.into())
        };
        let headers = HeaderMap::from_iter([header("remaining", 0), header("reset", reset)]);
        let wait = rate_limit(StatusCode::TOO_MANY_REQUESTS, &headers, &Value::Null).unwrap();
        assert!((1800..=3600).contains(&wait.as_secs()), "{budget}: {wait:?}");
    }
}
