//! The guest's life: it serves its owner until it is told to end, or loses it.

use std::{cell::OnceCell, convert::Infallible, fs::File, io, rc::Rc, sync::Arc, time::Duration};

use belljar_protocol::{
    Error, Reply, Result, Serves,
    control::{Activity, GetActivity, GuestConfig, Shutdown, ShutdownReport},
    wire::{self, ThisThread},
};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::{net::unix::pipe, task::LocalSet};

use crate::{
    bash::Bash,
    code::Code,
    context::Context,
    editors::Editors,
    files::{self, Files},
    git_guard::GitGuard,
    guard::Guard,
    limits::Limits,
    network::Network,
    relay::Relay,
    routes::Routes,
    scratch,
    service::Service,
    shell::{self, Shells},
    tracker::Tracker,
    warden,
    workload::{Workload, find_program},
};

/// Threads cost memory in each of hundreds of idle sandboxes.
const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(2);
const MAX_BLOCKING_THREADS: usize = 16;

struct Guest {
    workload: Rc<Workload>,
    services: Vec<Rc<dyn Service>>,
    git_guard: Option<Arc<GitGuard>>,
    ended: OnceCell<ShutdownReport>,
}

/// `stream` is what it reads and what it writes: two pipes, or one socket.
pub fn run(mut config: GuestConfig, stream: [&File; 2], ready: impl FnOnce()) -> Result<()> {
    // Many images have no bash.
    if config.shell == "bash" && find_program("bash".as_ref(), &config.env, "/".as_ref()).is_err() {
        config.shell = "sh".into();
    }
    if config.resumable {
        // `run` has no use for the shell, so a machine without it is still of use.
        shell::configured_dialect(&config)?;
        config.own_scratch.then(scratch::restore);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_keep_alive(IDLE_THREAD_LIFETIME)
        .build()
        .map_err(Error::unavailable)?;
    let served = LocalSet::new().block_on(&runtime, serve(config, stream, ready));
    runtime.shutdown_background();
    served
}

async fn serve(mut config: GuestConfig, stream: [&File; 2], ready: impl FnOnce()) -> Result<()> {
    let failed = |error| Error::unavailable(format_args!("the guest cannot start: {error}"));
    let guard = Guard::new();
    guard.limits.get_or_init(|| Limits::new(&config));
    let git_guard = GitGuard::start(&config.host_folders, guard.reports.clone()).map_err(failed)?;
    let tracker =
        Tracker::new(&config, git_guard.clone(), guard.reports.clone()).map_err(failed)?;
    let network = Network::start(guard.clone(), &mut config).map_err(failed)?;
    let workload =
        Workload::new(config, guard.clone(), git_guard.clone(), network.clone()).map_err(failed)?;
    let services: Vec<Rc<dyn Service>> = vec![
        Context::new(workload.clone()),
        Relay::new(workload.clone()),
        Shells::new(workload.clone()),
        Bash::new(workload.clone()).map_err(failed)?,
        Code::new(workload.clone()),
        Files::new(workload.companion.clone()),
        Editors::new(&workload),
        workload.companion.clone(),
    ];
    let guest = Rc::new(Guest { workload, services, git_guard, ended: OnceCell::new() });
    let mut routes = Routes::new(guard.clone());
    if let Some(tracker) = tracker {
        guard.tracker.get_or_init(|| tracker).clone().register(&mut routes);
    }
    guard.register(&mut routes);
    routes.json(&guest, async |guest, GetActivity {}| {
        Ok(Reply::ok(Activity { busy: guest.services.iter().any(|service| service.busy()) }))
    });
    routes.json(&guest, async |guest, Shutdown {}| {
        let mut report = guest.end();
        if let Some(tracker) = guest.workload.guard.tracker()
            && let Err(error) = tracker.finish().await
        {
            report.notices.push(format!("the last changes are in no checkpoint: {error}"));
        }
        Ok(Reply::ok(report))
    });
    network.register(&mut routes);
    routes.git_guard.clone_from(&guest.git_guard);
    guest.services.iter().for_each(|service| service.clone().register(&mut routes));
    let routes = Rc::new(routes);

    let stream = TokioIo::new(attach(stream).map_err(failed)?);
    let service = service_fn(move |request: http::Request<_>| {
        let routes = routes.clone();
        async move { Ok::<_, Infallible>(routes.answer(request.map(wire::incoming)).await) }
    });
    ready();
    // An error here is the owner's death, which ends the sandbox like its hanging up.
    wire::server(ThisThread).serve_connection(stream, service).await.ok();
    guest.end();
    Ok(())
}

fn attach(
    [input, output]: [&File; 2],
) -> io::Result<tokio::io::Join<pipe::Receiver, pipe::Sender>> {
    for end in [input, output] {
        rustix::io::ioctl_fionbio(end, true)?;
    }
    let input = pipe::Receiver::from_file_unchecked(input.try_clone()?)?;
    Ok(tokio::io::join(input, pipe::Sender::from_file_unchecked(output.try_clone()?)?))
}

impl Guest {
    fn end(&self) -> ShutdownReport {
        let end_once = || {
            self.workload.kill_all();
            files::finish_changes();
            let mut report = ShutdownReport::default();
            report.notices.extend(self.git_guard.iter().flat_map(|guard| guard.last_report()));
            warden::sign_off();
            let sessions = self.services.iter().map(|service| service.save());
            let GuestConfig { resumable, own_scratch, .. } = self.workload.config;
            let files = (resumable && own_scratch).then(scratch::save);
            for error in sessions.chain(files).filter_map(io::Result::err) {
                report.notices.push(format!("not all of the sandbox's state was saved: {error}"));
            }
            report
        };
        self.ended.get_or_init(end_once).clone()
    }
}
