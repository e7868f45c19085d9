//! Reads a call's parameters, with errors that name the field.

use std::{borrow::Cow, fmt::Display, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{FromRequestParts, RawPathParams},
};
use belljar_protocol::{
    ByteSize, Code, Error, Result,
    json::{MAX_VALUES, check_values, count_values},
};
use http::{Uri, request::Parts};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::{
    auth,
    body_memory::{self, SMALL},
    failure::Failure,
};

pub type Fields = Map<String, Value>;

/// How long a body that is held in memory may bring nothing.
const STALL: Duration = Duration::from_mins(2);
/// About what a value of JSON takes once it is parsed, besides its text.
const VALUE_SIZE: usize = 64;

pub async fn bytes(mut body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || {
        let limit = ByteSize(limit as u64).rounded();
        Error::new(Code::TooLarge, format_args!("the body is larger than the limit of {limit}"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let cut = |cause: &dyn Display| Error::refused(format_args!("the body was cut short: {cause}"));
    let longest = body.size_hint().exact().and_then(|it| it.try_into().ok()).unwrap_or(limit);
    let (mut held, mut length) = (Ok(Vec::new()), 0);
    while let Some(frame) = timeout(STALL, body.frame()).await.map_err(|_| cut(&"it stalled"))? {
        let chunk = frame.map_err(|error| cut(&error))?.into_data().unwrap_or_default();
        length += chunk.len();
        if length > limit {
            return Err(too_large());
        }
        // After a refusal the rest is read and dropped, or the client would only see a reset.
        held = held.and_then(|mut all: Vec<u8>| {
            if length > SMALL {
                body_memory::take(chunk.len())?;
            }
            if all.capacity() < length {
                all.reserve_exact((2 * length).min(longest).max(length) - all.len());
            }
            all.extend_from_slice(&chunk);
            Ok(all)
        });
    }
    held.map(Bytes::from)
}

/// Makes sure that there is room to parse a request's `json`.
pub fn admit_values(json: &[u8]) -> Result<()> {
    if json.len() <= SMALL {
        return Ok(());
    }
    match count_values(json) {
        values @ ..=MAX_VALUES => body_memory::take(values * VALUE_SIZE),
        _ => check_values(json),
    }
}

/// The JSON object in `body`, without its nulls: SDKs send those for whatever is not given. An
/// empty body is an empty object.
pub async fn json_fields(body: Body, limit: usize) -> Result<Fields> {
    let bytes = bytes(body, limit).await?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    if json.trim_ascii().is_empty() {
        return Ok(Fields::new());
    }
    admit_values(json)?;
    match serde_json::from_slice(json) {
        Ok(Value::Object(mut fields)) => {
            fields.retain(|_, value| !value.is_null());
            Ok(fields)
        }
        Ok(Value::Null) => Ok(Fields::new()),
        Ok(_) => Err(Error::new(Code::Invalid, "the body must be a JSON object")),
        Err(error) => Err(Error::new(Code::Invalid, format_args!("the body is not JSON: {error}"))),
    }
}

pub fn from_fields<T: DeserializeOwned>(fields: Fields) -> Result<T> {
    Ok(serde_path_to_error::deserialize(Value::Object(fields))?)
}

pub fn query_pairs(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// Reads the query, less any credentials. The pairs in `fixed` replace those of the same name.
pub fn from_query<T: DeserializeOwned>(uri: &Uri, fixed: &[(String, String)]) -> Result<T> {
    let given = query_pairs(uri).filter(|(name, _)| {
        !auth::QUERY_NAMES.contains(&&**name) && fixed.iter().all(|(other, _)| other != name)
    });
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs(given).extend_pairs(fixed).finish();
    let pairs = form_urlencoded::parse(query.as_bytes());
    Ok(serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))?)
}

/// The query as a `T`.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        from_query(&parts.uri, &[]).map(Self).map_err(Failure::in_query)
    }
}

/// The decoded values of the route's `{name}`s.
pub struct PathValues(pub Vec<(String, String)>);

impl PathValues {
    pub fn take(&mut self, name: &str) -> Option<String> {
        let index = self.0.iter().position(|(other, _)| other == name)?;
        Some(self.0.remove(index).1)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for PathValues {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let values = RawPathParams::from_request_parts(parts, state).await;
        let values = values.map_err(|rejection| Error::refused(rejection.body_text()))?;
        Ok(Self(values.iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}
