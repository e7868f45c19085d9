//! What is too heavy or too fragile for a sandbox's first process: the browser, the desktop and
//! document conversion. The guest starts it on first use, with the workload's rights.

mod browser;
mod convert;
mod desktop;
mod regular_file;
mod routes;
mod skills;
mod start;

use std::{
    convert::Infallible,
    io,
    os::{fd::AsFd, unix::net},
    rc::Rc,
    sync::OnceLock,
};

use belljar_protocol::{
    companion::{CONVERT, NAME},
    control::Contained,
    wire::{self, ThisThread},
};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::{net::UnixStream, task::LocalSet};

use crate::routes::Routes;

/// Unset in Belljar's own jail. The guest passes it as the one argument.
static CONTAINED: OnceLock<Contained> = OnceLock::new();

fn main() -> io::Result<()> {
    // Started from a descriptor, it would go by that number.
    std::fs::write("/proc/self/comm", NAME).ok();
    if std::env::args_os().nth(1).is_some_and(|argument| argument == CONVERT) {
        return convert::work();
    }
    if let Some(contained) = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())? {
        CONTAINED.get_or_init(|| contained).places.clone().adopt();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = LocalSet::new().block_on(&runtime, serve());
    runtime.shutdown_background();
    served
}

fn routes() -> Routes {
    let mut routes = Routes::default();
    let browser = Rc::new(browser::Browser::default());
    browser.register(&mut routes);
    Rc::new(desktop::Desktop::new(browser)).register(&mut routes);
    convert::register(&mut routes);
    skills::register(&mut routes);
    routes
}

/// Standard input is the stream to the guest. No child may inherit it.
async fn serve() -> io::Result<()> {
    let stream = net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    stream.set_nonblocking(true)?;
    let routes = Rc::new(routes());
    let service = service_fn(move |request: http::Request<_>| {
        let routes = routes.clone();
        async move {
            let answer = routes.answer(request.map(wire::incoming)).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(|error| wire::error_response(&error)))
        }
    });
    let stream = TokioIo::new(UnixStream::from_std(stream)?);
    wire::server(ThisThread).serve_connection(stream, service).await.map_err(io::Error::other)
}
