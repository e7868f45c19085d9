//! A server that is a program in the sandbox, spoken to on its standard streams.

use std::sync::Arc;

use belljar_protocol::{
    frame::{self, Control, Frame},
    hub::{HoldStep, MAX_MESSAGE, McpServer, RunServer},
    process::ProcessRun,
    wire::Body,
};
use futures_util::StreamExt;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::{
    io::{AsyncWriteExt, DuplexStream, duplex, split},
    sync::mpsc,
};
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use super::{Means, connection::Connection, notes::Notes, step::Step};
use crate::door;

const PIPE_SIZE: usize = 64 << 10;

pub async fn connect(
    means: &Means,
    name: &str,
    server: McpServer,
    notes: Arc<Notes>,
) -> Result<Connection, String> {
    let argv = server.command.into_iter().chain(server.args).map(Into::into).collect();
    let run = RunServer(ProcessRun { argv, env: server.env, folder: server.cwd, terminal: None });
    means.guard.clear_server(&run, |text| notes.wait_for_person(text)).await?;
    let hold = HoldStep { title: format!("start of mcp:{name}"), action: None };
    let step = Step::begin(means.guest.clone(), hold).await?;
    let (input, body) = frame::channel();
    let answer = door::send(means.guest.clone(), run, Some(body)).await;
    let output = answer.map_err(|error| error.to_string())?.into_body();

    let (ours, theirs) = duplex(PIPE_SIZE);
    let carrier = tokio::spawn(carry(theirs, input, output, notes.clone()));
    let (read, write) = split(ours);
    let transport = AsyncRwTransport::new_client(read, write).with_max_line_length(MAX_MESSAGE);
    let connection = Connection::open(transport, AbortOnDropHandle::new(carrier), notes).await;
    step.end().await;
    connection
}

/// When this ends or is dropped, the guest ends the program.
async fn carry(pipe: DuplexStream, input: mpsc::Sender<Frame>, output: Body, notes: Arc<Notes>) {
    let (read, mut write) = split(pipe);
    let inward = async {
        let mut chunks = ReaderStream::with_capacity(read, PIPE_SIZE);
        while let Some(Ok(bytes)) = chunks.next().await {
            input.send(Frame::Input(bytes)).await.ok();
        }
    };
    let outward = async {
        let mut frames = frame::read(output);
        while let Some(Ok(frame)) = frames.next().await {
            match frame {
                Frame::Output(bytes) => _ = write.write_all(&bytes).await,
                Frame::ErrorOutput(bytes) => notes.add_trouble(&String::from_utf8_lossy(&bytes)),
                Frame::Control(Control::Waiting(text)) => notes.wait_for_person(text),
                Frame::Control(Control::Notice(text)) => notes.add_trouble(&(text + "\n")),
                Frame::Control(Control::Exit(code)) => {
                    notes.add_trouble(&format!("It exited with {code}."));
                }
                _ => {}
            }
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}
