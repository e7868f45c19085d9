//! What a tool acts on.

use std::sync::Arc;

use belljar_protocol::{
    Error, Operation, Reply, Result,
    wire::{self, Body, MAX_JSON},
};
use belljar_sandbox::Manager;
use http::Response;
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;

use crate::Outcome;

#[derive(Clone)]
pub struct Sandbox {
    pub manager: Manager,
    pub id: Arc<str>,
    /// For calls that name none.
    pub shell: Arc<str>,
}

impl Sandbox {
    pub async fn call<O: Operation>(&self, operation: O) -> Result<Reply<O::Output>> {
        self.manager.call(&self.id, operation).await
    }

    /// [`call`](Self::call), with the reply's `data` read as a `T`, such as plain JSON.
    pub async fn call_as<T: DeserializeOwned>(
        &self,
        operation: impl Operation,
    ) -> Result<Reply<T>> {
        wire::read_json(self.open(operation).await?.into_body()).await
    }

    /// For an operation that answers with a PNG.
    pub async fn picture(&self, operation: impl Operation) -> Result<Outcome> {
        let file = Limited::new(self.open(operation).await?.into_body(), MAX_JSON);
        Ok(Outcome::image("image/png", &file.collect().await.map_err(Error::failed)?.to_bytes()))
    }

    /// For an answer that is not a plain [`Reply`], such as a download.
    pub async fn open<O: Operation>(&self, operation: O) -> Result<Response<Body>> {
        self.manager.open(&self.id, operation, None).await
    }
}
