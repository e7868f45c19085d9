//! Fetches and starts the companion on first use, and forwards its operations to it.

use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net,
    },
    path::Path,
    rc::{Rc, Weak},
};

use belljar_linux::sealed;
use belljar_protocol::{
    Error, Info, Operation, Reply, Result, Serves, Visitor,
    companion::{InstallCompanion, NAME, SERVES},
    guard::Report,
    places, visit_operations,
    wire::{self, Body, ThisThread},
};
use futures_util::TryStreamExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::TokioIo;
use rustix::process::{Signal, kill_process_group};
use serde::Deserialize;
use tokio::{
    net::UnixStream,
    sync::{Mutex, SetOnce},
    task::spawn_local,
};

use crate::{
    guard::Origin,
    routes::Routes,
    service::Service,
    workload::{Program, Workload},
};

/// What it and its children write to standard error.
const LOG: &str = "companion.log";

pub struct Companion {
    workload: Weak<Workload>,
    executable: SetOnce<io::Result<OwnedFd>>,
    connection: Mutex<Option<SendRequest<Body>>>,
}

/// The field by which a call names a file to write.
#[derive(Deserialize)]
struct Saving {
    #[serde(alias = "path")]
    save_path: String,
}

impl Service for Companion {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        struct Served(Vec<Info>);
        impl Visitor for Served {
            fn visit<O: Operation>(&mut self) {
                self.0.push(O::INFO);
            }
        }

        routes.streaming(&self, async |this, InstallCompanion {}, input| {
            _ = this.executable.set(receive(input).await);
            Ok(wire::json_response(&Reply::ok(())))
        });
        let mut all = Served(Vec::new());
        visit_operations(&mut all);
        all.0.retain(|info| SERVES.iter().any(|start| info.name.starts_with(start)));
        for info in all.0 {
            let this = self.clone();
            routes.add(info, move |line, input, _| {
                let this = this.clone();
                let title = match serde_json::from_slice(&line) {
                    Ok(Saving { save_path }) => format!("{} {save_path}", info.name),
                    Err(_) => info.name.into(),
                };
                let request = wire::named(info.name, wire::prefixed(line.freeze(), input));
                Ok((Some(title), Box::pin(async move { this.send(request).await })))
            });
        }
    }
}

impl Companion {
    pub fn new(workload: Weak<Workload>) -> Rc<Self> {
        Rc::new(Self { workload, executable: SetOnce::new(), connection: Mutex::default() })
    }

    /// For the guest's own calls.
    pub async fn call(
        &self,
        operation: impl Operation,
        input: Option<Body>,
    ) -> Result<Response<Body>> {
        self.send(wire::request(operation.into(), input)).await
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>> {
        let unstarted = |error| Error::failed(format_args!("the companion cannot start: {error}"));
        let mut connection = self.connect().await.map_err(unstarted)?;
        let answer = connection.send_request(request).await.map_err(|_| {
            Error::failed(format_args!(
                "the program that serves this call ended before it answered, perhaps for lack of \
                 memory (see {}); the next call starts it again",
                places::here().in_run(LOG)
            ))
        })?;
        wire::checked(answer.map(wire::incoming)).await
    }

    async fn connect(&self) -> io::Result<SendRequest<Body>> {
        let mut connection = self.connection.lock().await;
        match connection.as_ref().filter(|connection| !connection.is_closed()) {
            Some(open) => Ok(open.clone()),
            None => Ok(connection.insert(self.start().await?).clone()),
        }
    }

    async fn start(&self) -> io::Result<SendRequest<Body>> {
        let workload = self.workload.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
        if !self.executable.initialized() {
            workload.guard.report(Report::NeedsCompanion);
        }
        let executable = self.executable.wait().await.as_ref();
        let executable = executable.map_err(|error| io::Error::other(error.to_string()))?;
        let (ours, theirs) = net::UnixStream::pair()?;
        // The workload may have put a pipe there.
        let log = places::here().in_run(LOG);
        std::fs::remove_file(&log).ok();
        let log = File::create_new(log)?;
        let contained = serde_json::to_string(&workload.config.contained)?;
        let child = workload.spawn(&Program {
            argv: &["/proc/self/fd/3".as_ref(), contained.as_ref()],
            env: &workload.config.env,
            folder: Path::new(places::workspace()),
            descriptors: &[
                (theirs.as_fd(), 0),
                (log.as_fd(), 1),
                (log.as_fd(), 2),
                (executable.as_fd(), 3),
            ],
            terminal: None,
            subreaper: false,
            origin: &Origin::service(&workload.guard),
        })?;
        drop(theirs);
        if let Some(tracker) = workload.guard.tracker() {
            tracker.note_companion(child.pid);
        }
        spawn_local(async move {
            child.wait().await;
            // A browser without its driver would only keep the next from starting.
            kill_process_group(child.pid, Signal::KILL).ok();
        });

        ours.set_nonblocking(true)?;
        let stream = TokioIo::new(UnixStream::from_std(ours)?);
        let (sender, connection) =
            wire::client(ThisThread).handshake(stream).await.map_err(io::Error::other)?;
        spawn_local(connection);
        Ok(sender)
    }
}

async fn receive(input: Body) -> io::Result<OwnedFd> {
    let mut file = sealed::create(NAME)?;
    let mut chunks = input.into_data_stream();
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk)?;
    }
    sealed::seal(file)
}
