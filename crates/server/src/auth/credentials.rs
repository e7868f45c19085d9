//! Finds the credentials in a request, and tells whose they are.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{Code, Error, Result};
use belljar_sandbox::Settings;
use belljar_store::Store;
use http::{HeaderMap, Uri, header::AUTHORIZATION};

use super::{Caller, Jwt, rates::Rates, session::Sessions, tickets::Tickets};
use crate::parameters::query_pairs;

/// The query parameters that hold credentials.
pub const QUERY_NAMES: [&str; 2] = ["api_key", "ticket"];
const KEY_HEADERS: [&str; 2] = ["x-aio-api-key", "x-api-key"];
const NO_KEY: &str = "send the API key as `Authorization: Bearer KEY`";
const API_KEY_HOLDER: &str = "api-key";
/// A key of this many bytes is taken to be beyond guessing.
const LONG_KEY: usize = 24;

pub struct Credentials {
    /// Hashes compare in constant time, whatever the length of what was sent.
    api_key: blake3::Hash,
    key_is_short: bool,
    jwt: Option<Jwt>,
    pub(super) rates: Rates,
    pub tickets: Tickets,
    pub(super) sessions: Sessions,
}

/// What the store keeps of a scoped key. Keys are 256 random bits, so a fast hash is enough.
pub fn key_hash(key: &str) -> String {
    blake3::hash(key.as_bytes()).to_string()
}

impl Credentials {
    pub fn new(api_key: &str, jwt: Option<Jwt>, settings: &Settings) -> Self {
        Self {
            api_key: blake3::hash(api_key.as_bytes()),
            key_is_short: api_key.len() < LONG_KEY,
            jwt,
            rates: Rates::new(settings),
            sessions: Sessions::new(api_key),
            tickets: Tickets::new(settings.server.ticket_lifetime.0),
        }
    }

    pub(super) fn is_api_key(&self, secret: &str) -> bool {
        blake3::hash(secret.as_bytes()) == self.api_key
    }

    /// Tells who makes a request, and counts it.
    pub fn admit(&self, store: &Store, headers: &HeaderMap, uri: &Uri) -> Result<Caller> {
        let caller = match self.identify(store, headers, uri) {
            Err(error) if error.code == Code::Unauthorized && error.message != NO_KEY => {
                return self.rates.count_failure().and(Err(error));
            }
            found => found?,
        };
        if caller.name == API_KEY_HOLDER {
            self.allow_api_key()?;
        }
        self.rates.count_request(caller.key()).map(|()| caller)
    }

    /// Refusing wrong guesses slows nobody unless the right one is refused too. A long key is not,
    /// so that no stranger can shut its owner out.
    pub(super) fn allow_api_key(&self) -> Result<()> {
        if self.key_is_short { self.rates.allow_guess() } else { Ok(()) }
    }

    /// The first valid credential counts, since a proxy on the way may add one of its own.
    pub(super) fn identify(&self, store: &Store, headers: &HeaderMap, uri: &Uri) -> Result<Caller> {
        let in_query =
            |wanted| query_pairs(uri).find(|(name, _)| name == wanted).map(|(_, value)| value);
        let in_headers = KEY_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok());
        let secrets = authorization(headers).into_iter().chain(in_headers.map(Cow::from));

        let mut refusal = Cow::from(NO_KEY);
        for secret in secrets.chain(in_query("api_key")) {
            if self.is_api_key(&secret) {
                return Ok(unrestricted(API_KEY_HOLDER.into()));
            }
            match &self.jwt {
                Some(jwt) if secret.contains('.') => match jwt.verify(&secret) {
                    Ok(subject) => return Ok(unrestricted(format!("jwt:{subject}"))),
                    Err(cause) => refusal = format!("the token is not valid: {cause}").into(),
                },
                _ => refusal = "the key is not valid".into(),
            }
            if let Some(key) = store.key_by_hash(&key_hash(&secret))? {
                return Ok(Caller {
                    name: format!("key:{}", key.id),
                    sandbox: Some(key.sandbox),
                    key_id: Some(key.id),
                    session: None,
                    by_ticket: false,
                    disable: key.disable,
                });
            }
        }
        if let Some(id) = self.sessions.presented(headers)
            && store.has_session(&id)?
        {
            return Ok(Caller { session: Some(id), ..unrestricted("console".into()) });
        }
        if let Some(ticket) = in_query("ticket") {
            match self.tickets.holder(&ticket) {
                Some(holder) if !holder.is_revoked(store)? => return Ok(holder),
                _ => refusal = "the ticket has expired or is not valid".into(),
            }
        }
        Err(Error::new(Code::Unauthorized, refusal))
    }
}

impl Caller {
    /// Whoever showed the code that the server printed at its start.
    pub fn by_link() -> Self {
        unrestricted("browser".into())
    }
}

pub(super) fn unrestricted(name: String) -> Caller {
    Caller {
        name,
        sandbox: None,
        key_id: None,
        session: None,
        by_ticket: false,
        disable: Vec::new(),
    }
}

/// A bearer token, or the password of Basic authentication.
fn authorization(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(value.trim().into())
    } else if scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
        Some(pair.split_once(':')?.1.to_owned().into())
    } else {
        None
    }
}
