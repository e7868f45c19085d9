//! Requests to one repository of a registry. No answer is read without a limit, and a login goes
//! only to the registry and the token service that it names, whatever they redirect to.

use std::{error::Error as _, io, sync::Mutex, time::Duration};

use belljar_protocol::{lock, root_cause};
use http_auth::ChallengeParser;
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{ACCEPT, LOCATION, WWW_AUTHENTICATE},
    redirect::Policy,
};
use serde::Deserialize;

use crate::{
    Name,
    credentials::Credential,
    documents::{MAX_DOCUMENT, parse},
    malformed,
    name::is_loopback,
};

pub const PATIENCE: Duration = Duration::from_mins(1);
const MAX_REDIRECTS: usize = 10;
const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";
/// With this user, Azure's registries take an identity token as the password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Clone)]
enum Proof {
    Password(String, String),
    Token(String),
}

pub struct Session {
    client: Client,
    /// The registry's `/v2/`.
    base: Url,
    repository: String,
    is_local: bool,
    login: Option<Proof>,
    /// What the registry last asked for.
    proof: Mutex<Option<Proof>>,
}

impl Session {
    /// As in Docker, only a registry on loopback may lack TLS.
    pub async fn open(name: &Name, login: Option<Credential>) -> io::Result<Self> {
        let is_local = name.is_on_loopback();
        let client = Client::builder()
            // `follow` checks each step.
            .redirect(Policy::none())
            .connect_timeout(PATIENCE / 2)
            .read_timeout(PATIENCE)
            .user_agent(concat!("belljar/", env!("CARGO_PKG_VERSION")));
        let client = if is_local { client.no_proxy() } else { client };
        let base = |scheme: &str| Url::parse(&format!("{scheme}://{}/v2/", name.api_server()));
        let mut session = Self {
            client: client.build().map_err(|error| no_answer(&error))?,
            base: base("https").map_err(malformed)?,
            repository: name.repository.clone(),
            is_local,
            login: login.map(|login| match login {
                Credential::UsernamePassword(user, secret) => Proof::Password(user, secret),
                Credential::IdentityToken(token) => Proof::Password(TOKEN_USER.into(), token),
            }),
            proof: Mutex::default(),
        };
        let greeting = match session.follow(&session.base, None).await {
            Err(error) if is_local && !error.to_string().contains("certificate") => {
                session.base = base("http").map_err(malformed)?;
                session.follow(&session.base, None).await
            }
            greeting => greeting,
        };
        session.sign_in(&greeting?).await?;
        Ok(session)
    }

    /// `path` is below the repository. A token that has expired is renewed.
    pub async fn get(&self, path: &str) -> io::Result<Response> {
        let url = format!("{}{}/{path}", self.base, self.repository);
        let url = Url::parse(&url).map_err(malformed)?;
        let proof = || lock(&self.proof).clone();
        let mut answer = self.follow(&url, proof()).await?;
        if self.sign_in(&answer).await? {
            answer = self.follow(&url, proof()).await?;
        }
        accepted(answer).await
    }

    /// Meets the challenge in `answer`, if it has one. Only the registry's own counts.
    async fn sign_in(&self, answer: &Response) -> io::Result<bool> {
        if answer.status() != StatusCode::UNAUTHORIZED
            || answer.url().origin() != self.base.origin()
        {
            return Ok(false);
        }
        let proof = match self.token_service(answer)? {
            Some(url) => Some(self.token(&url).await?),
            None => self.login.clone(),
        };
        *lock(&self.proof) = proof;
        Ok(true)
    }

    fn token_service(&self, answer: &Response) -> io::Result<Option<Url>> {
        let headers = answer.headers().get_all(WWW_AUTHENTICATE).iter();
        let mut challenges = headers
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| ChallengeParser::new(header).map_while(Result::ok));
        let Some(bearer) = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(None);
        };
        let value = |name: &str| {
            let pair = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            pair.map(|(_, value)| value.to_unescaped())
        };
        let url = value("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut url = url.ok_or_else(|| malformed("the registry names no token service"))?;
        url.query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.repository))
            .extend_pairs(value("service").map(|service| ("service", service)));
        Ok(Some(url))
    }

    async fn token(&self, service: &Url) -> io::Result<Proof> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let answer = accepted(self.follow(service, self.login.clone()).await?).await?;
        let Grant { token, access_token } = parse(&document(answer).await?, "its token")?;
        token.filter(|it| !it.is_empty()).or(access_token).map(Proof::Token).ok_or_else(denied)
    }

    /// Follows redirects. Only the origin of `first` is shown `proof`.
    async fn follow(&self, first: &Url, proof: Option<Proof>) -> io::Result<Response> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let stays_local = self.is_local && url.host_str().is_some_and(is_loopback);
            if url.scheme() != "https" && !stays_local {
                let origin = url.origin().ascii_serialization();
                return Err(malformed(format_args!(
                    "the registry points to {origin:.200}, which has no TLS"
                )));
            }
            let request = self.client.get(url.clone()).header(ACCEPT, MEDIA_TYPES);
            let request = match proof.as_ref().filter(|_| url.origin() == first.origin()) {
                Some(Proof::Password(user, secret)) => request.basic_auth(user, Some(secret)),
                Some(Proof::Token(token)) => request.bearer_auth(token),
                None => request,
            };
            let answer = request.send().await.map_err(|error| no_answer(&error))?;
            let next = answer.headers().get(LOCATION).filter(|_| answer.status().is_redirection());
            match next.and_then(|next| url.join(next.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(answer),
            }
        }
        Err(malformed("the registry redirects too often"))
    }
}

pub async fn document(mut answer: Response) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(|error| no_answer(&error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 > MAX_DOCUMENT {
            return Err(malformed("an answer of the registry is larger than 8 MiB"));
        }
    }
    Ok(bytes)
}

async fn accepted(answer: Response) -> io::Result<Response> {
    match answer.status() {
        StatusCode::OK => Ok(answer),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(denied()),
        StatusCode::NOT_FOUND => Err(malformed("the registry has no such image")),
        status => {
            let body = serde_json::from_slice(&document(answer).await?);
            let body: serde_json::Value = body.unwrap_or_default();
            let reason = body["errors"][0]["message"].as_str();
            let reason = reason.map(|it| format!(": {it:.300?}")).unwrap_or_default();
            Err(io::Error::other(format!("the registry answers with status {status}{reason}")))
        }
    }
}

fn denied() -> io::Error {
    let text = "it does not exist, or the registry wants a login for it; see `docker login`";
    io::Error::new(io::ErrorKind::PermissionDenied, text)
}

/// Names the innermost cause, which has no URL: that of a download can hold a token.
pub fn no_answer(error: &reqwest::Error) -> io::Error {
    let cause = error.source().map_or_else(|| "no answer".into(), root_cause);
    io::Error::other(format!("the registry cannot be reached: {cause}"))
}
