//! An open connection, and what the log keeps of it.

use std::{sync::Arc, time::Instant};

use belljar_protocol::{
    event::Detail,
    network::{Endpoint, Outlet, Socket, Traffic, Way, carry},
    verdict::Verdict,
    wire::Body,
};
use http_body_util::BodyExt;

use super::{Asker, Failure, Network};
use crate::guard::Guard;

/// An open connection, and its record if it has one.
pub struct Link {
    pub socket: Box<dyn Socket>,
    pub meter: Option<Meter>,
}

/// Records how a connection ended, whenever it is dropped.
pub struct Meter {
    guard: Arc<Guard>,
    actor: Arc<str>,
    action: Option<u64>,
    connection: u64,
    destination: String,
    pub address: Option<String>,
    pub error: Option<String>,
    pub traffic: Traffic,
    began: Instant,
}

impl Meter {
    pub fn fail(&mut self, cause: String) -> Failure {
        let text = format!("{} cannot be reached: {cause}", self.destination);
        self.error = Some(cause);
        Failure::Unreachable(text)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let detail = Detail::Transfer {
            connection: self.connection,
            destination: std::mem::take(&mut self.destination),
            address: self.address.take(),
            sent: self.traffic.to_socket,
            received: self.traffic.from_socket,
            duration_ms: self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            error: self.error.take(),
        };
        self.guard.recorder.record_later(&self.actor, self.action, detail);
    }
}

impl Network {
    /// Joins `link` to the two bodies of a call to the guest.
    pub(super) async fn carry(&self, mut link: Link, input: Body, output: Outlet) {
        let sending = self.sending.subscribe();
        let input = input.map_frame(move |frame| {
            let _held = &sending;
            frame
        });
        let mut uncounted = Traffic::default();
        let traffic = link.meter.as_mut().map_or(&mut uncounted, |meter| &mut meter.traffic);
        carry(&mut *link.socket, input.boxed_unsync(), output, traffic).await;
    }

    /// A connection may be made only once this has succeeded.
    pub(super) fn record(
        &self,
        asker: &Asker,
        way: Way,
        destination: &Endpoint,
    ) -> Result<Meter, Failure> {
        let Endpoint { host, port } = destination.clone();
        let detail = Detail::Connection { way, host, port, verdict: Verdict::Allow, reason: None };
        Ok(Meter {
            connection: self.write(asker, &detail)?,
            guard: self.guard.clone(),
            actor: asker.actor.clone(),
            action: asker.action,
            destination: destination.to_string(),
            address: None,
            error: None,
            traffic: Traffic::default(),
            began: Instant::now(),
        })
    }

    pub(super) fn refuse(
        &self,
        asker: &Asker,
        way: Way,
        destination: &Endpoint,
        text: String,
    ) -> Failure {
        let Endpoint { host, port } = destination.clone();
        let reason = Some(text.trim_start_matches("belljar: ").into());
        let detail = Detail::Connection { way, host, port, verdict: Verdict::Deny, reason };
        self.write(asker, &detail).ok();
        Failure::Forbidden(text)
    }

    pub(super) fn write(&self, asker: &Asker, detail: &Detail) -> Result<u64, Failure> {
        let written = self.guard.recorder.record(&asker.actor, asker.action, detail);
        written.map_err(|error| Failure::Forbidden(format!("belljar: {error}")))
    }
}
