//! A route is added together with its description, so the OpenAPI document cannot miss one.

use std::sync::Arc;

use axum::{
    Router,
    handler::Handler,
    routing::{MethodFilter, MethodRouter, on},
};
use belljar_protocol::Method;
use http::StatusCode;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::app::App;

pub type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Endpoint {
    /// Such as `shell.exec`; the part before the dot is its group.
    pub name: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub description: &'static str,
    /// Whether it is also served under `/s/{sandbox}`.
    pub per_sandbox: bool,
    pub keyless: bool,
    pub input: Input,
    /// The names of optional request headers, each with its description.
    pub headers: &'static [(&'static str, &'static str)],
    pub status: StatusCode,
    /// The media type and schema of a successful reply.
    pub output: Option<(&'static str, Describe)>,
}

pub enum Input {
    None,
    /// In the path, and then in the JSON body, if the method has one, or else in the query.
    Parameters(Describe),
    /// A multipart form, and its description as a request's body.
    Form(fn() -> serde_json::Value),
}

impl Endpoint {
    pub fn new(
        name: &'static str,
        method: Method,
        path: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            method,
            path,
            description,
            per_sandbox: false,
            keyless: false,
            input: Input::None,
            headers: &[],
            status: StatusCode::OK,
            output: None,
        }
    }

    pub fn per_sandbox(self) -> Self {
        Self { per_sandbox: true, ..self }
    }

    pub fn keyless(self) -> Self {
        Self { keyless: true, ..self }
    }

    pub fn parameters<T: JsonSchema>(self) -> Self {
        Self { input: Input::Parameters(T::json_schema), ..self }
    }

    pub fn headers(self, headers: &'static [(&'static str, &'static str)]) -> Self {
        Self { headers, ..self }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn reply<T: JsonSchema>(self) -> Self {
        Self { output: Some(("application/json", T::json_schema)), ..self }
    }

    pub fn raw_reply(self, media_type: &'static str) -> Self {
        Self { output: Some((media_type, String::json_schema)), ..self }
    }
}

#[derive(Default)]
pub struct Endpoints {
    pub router: Router<Arc<App>>,
    pub all: Vec<Endpoint>,
}

impl Endpoints {
    pub fn add<T: 'static>(&mut self, endpoint: Endpoint, handler: impl Handler<T, Arc<App>>) {
        let filter = match endpoint.method {
            Method::Get => MethodFilter::GET,
            Method::Post => MethodFilter::POST,
            Method::Put => MethodFilter::PUT,
            Method::Patch => MethodFilter::PATCH,
            Method::Delete | Method::DeleteWithBody => MethodFilter::DELETE,
        };
        let route = on(filter, handler);
        let mut router = std::mem::take(&mut self.router);
        if endpoint.per_sandbox {
            router = router.route(&format!("/s/{{sandbox}}{}", endpoint.path), route.clone());
        }
        self.router = router.route(endpoint.path, route);
        self.all.push(endpoint);
    }

    /// Serves another spelling of an endpoint's path, or a part of its page, for every sandbox.
    pub fn add_alias(&mut self, path: &str, route: MethodRouter<Arc<App>>) {
        let router = std::mem::take(&mut self.router).route(path, route.clone());
        self.router = router.route(&format!("/s/{{sandbox}}{path}"), route);
    }
}
