//! Fills the workspace from a tar archive.

use std::io::{self, Read};

use belljar_protocol::{
    Error, Reply, Result, blocking, places,
    wire::{self, Body},
};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use http::Response;
use http_body_util::BodyExt;
use tokio::sync::mpsc;

pub async fn unpack(input: Body) -> Result<Response<Body>> {
    let (sender, chunks) = mpsc::channel(2);
    let receive = async move {
        let mut input = input.into_data_stream();
        while let Some(chunk) = input.next().await
            && sender.send(chunk).await.is_ok()
        {}
    };
    let write = blocking(move || {
        // The library writes nothing outside the folder, and drops setuid and setgid bits.
        let mut archive = tar::Archive::new(Chunks { chunks, current: Bytes::new() });
        let unpacked = archive.unpack(&places::here().workspace);
        // An archive that was cut off may still have ended at an entry's end.
        unpacked
            .and_then(|()| io::copy(&mut archive.into_inner(), &mut io::sink()))
            .map_err(explain)
    });
    tokio::join!(receive, write).1?;
    Ok(wire::json_response(&Reply::ok(())))
}

/// The library's own message names only the path.
fn explain(error: io::Error) -> Error {
    let first: &dyn std::error::Error = &error;
    let causes = std::iter::successors(Some(first), |&cause| cause.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Error::refused(format_args!("the project could not be unpacked: {}", causes.join(": ")))
}

struct Chunks {
    chunks: mpsc::Receiver<io::Result<Bytes>>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk?;
        }
        (&mut self.current).reader().read(buffer)
    }
}
