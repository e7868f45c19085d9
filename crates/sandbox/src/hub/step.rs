//! A server's work as a step of its own, so that it can be undone and is never taken for the user's.

use std::{io, time::Duration};

use belljar_protocol::{
    hub::HoldStep,
    wire::{self, Body},
};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::client::conn::http2::SendRequest;
use tokio::{sync::mpsc::Sender, time::timeout};

use crate::door;

/// For the checkpoint at the end. The guest goes on with it all the same.
const PATIENCE: Duration = Duration::from_secs(20);

/// Dropping it ends the step too.
pub struct Step {
    input: Sender<io::Result<Bytes>>,
    answer: Body,
}

impl Step {
    /// Returns once the checkpoint before it is taken.
    pub async fn begin(guest: SendRequest<Body>, hold: HoldStep) -> Result<Self, String> {
        let (input, body) = wire::channel();
        let answer = door::send(guest, hold, Some(body)).await.map_err(|error| error.message)?;
        Ok(Self { input, answer: answer.into_body() })
    }

    /// Returns once the checkpoint after it is taken.
    pub async fn end(mut self) {
        drop(self.input);
        timeout(PATIENCE, self.answer.frame()).await.ok();
    }
}
