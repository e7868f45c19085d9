//! A running sandbox, in the one process that owns it: who is using it, and when it stops.

use std::{
    fs::File,
    future,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use belljar_linux::cgroup::Cgroup;
use belljar_protocol::{
    Operation, Reply,
    control::{GetActivity, Shutdown, ShutdownReport, StopWriting},
    event::Detail,
    wire::{self, Body},
};
use futures_util::{FutureExt, future::FusedFuture};
use hyper::client::conn::http2::SendRequest;
use tokio::{
    net::UnixListener,
    sync::{Notify, watch},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::{
    Disabled,
    checkpoints::Checkpoints,
    control,
    disk_watch::DiskWatch,
    door,
    guard::{BELLJAR, Guard},
    hub::{Hub, Means, config::Sources},
    lifecycle_hooks::{self, LifecycleHooks},
    network::{Listeners, Network},
    observe::Observer,
    project::Seat,
    runtime::Running,
};

/// How often, within one idle timeout, the guest is asked whether commands still run.
const CHECKS_PER_IDLE_TIMEOUT: u32 = 4;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough to move a full `/tmp` to a slow disk.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_mins(2);
const ABRUPT_END: &str = "a sandbox's first process hung, or was killed by a signal or for lack of \
                          memory; its /tmp and shells were not saved";

pub struct Owned {
    guest: SendRequest<Body>,
    pub guard: Arc<Guard>,
    pub network: Arc<Network>,
    /// `None` if they are turned off.
    pub checkpoints: Option<Arc<Checkpoints>>,
    pub cgroup: Cgroup,
    pub hooks: LifecycleHooks,
    pub observer: Observer,
    pub hub: Hub,
    /// By its spec.
    pub disabled: Disabled,
    usage: Mutex<Usage>,
    stop_requested: Notify,
    stopped: watch::Sender<Option<ShutdownReport>>,
}

struct Usage {
    leases: usize,
    last: Instant,
    stopping: bool,
}

/// Keeps a sandbox from stopping as idle.
pub struct Lease(Arc<Owned>);

/// What an owner holds for as long as the sandbox runs.
pub struct Tenure {
    pub lock: File,
    pub seat: Option<Seat>,
    pub listener: UnixListener,
    pub published: Listeners,
    pub process: Box<dyn Running>,
    /// The guard's channel, without which nothing can run.
    pub channel: JoinHandle<()>,
    pub idle_timeout: Option<Duration>,
    pub time_left: Option<Duration>,
    /// `None` where its files are not on this machine's disks.
    pub disk: Option<DiskWatch>,
}

impl Owned {
    pub fn new(
        means: Means,
        mcp_servers: Sources,
        checkpoints: Option<Arc<Checkpoints>>,
        cgroup: Cgroup,
        hooks: LifecycleHooks,
        observer: Observer,
        disabled: Disabled,
    ) -> Arc<Self> {
        Arc::new(Self {
            guest: means.guest.clone(),
            guard: means.guard.clone(),
            network: means.network.clone(),
            checkpoints,
            cgroup,
            hooks,
            observer,
            hub: Hub::new(means, mcp_servers),
            disabled,
            usage: Mutex::new(Usage { leases: 0, last: Instant::now(), stopping: false }),
            stop_requested: Notify::new(),
            stopped: watch::Sender::new(None),
        })
    }

    pub fn guest(&self) -> SendRequest<Body> {
        self.guest.clone()
    }

    /// `None` once the sandbox is stopping.
    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let mut usage = self.usage();
        (!usage.stopping).then(|| {
            usage.leases += 1;
            Lease(self.clone())
        })
    }

    pub async fn stop(&self) -> ShutdownReport {
        self.usage().stopping = true;
        self.stop_requested.notify_one();
        self.stopped().await
    }

    pub async fn stopped(&self) -> ShutdownReport {
        let mut stopped = self.stopped.subscribe();
        let report = stopped.wait_for(Option::is_some).await.expect("we hold the sender");
        report.clone().unwrap_or_default()
    }

    /// Serves visitors until the sandbox has reason to stop, then stops it. `release` gets the lock.
    pub async fn supervise(self: Arc<Self>, tenure: Tenure, release: impl AsyncFnOnce(File)) {
        let Tenure {
            lock,
            seat,
            listener,
            published,
            process,
            channel,
            idle_timeout,
            time_left,
            disk,
        } = tenure;
        let mut channel = channel.fuse();
        let visitors = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(control::serve(self.clone(), stream))),
                    // Out of descriptors, and nothing signals when there are some again.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        };
        tokio::select! {
            () = visitors => {}
            () = published.serve(&self) => {}
            () = self.stop_requested.notified() => {}
            () = process.exited() => {}
            _ = &mut channel => {}
            () = self.fall_idle(idle_timeout) => {}
            () = self.bound_writing(disk) => {}
            () = sleep(time_left.unwrap_or(Duration::MAX)) => {}
        }
        self.usage().stopping = true;
        lifecycle_hooks::before_stop(Lease::new(&self)).await;
        _ = self.observer.finish(None, "the sandbox stopped").await;

        let report = self.ask(Shutdown {}, SHUTDOWN_TIMEOUT).await.unwrap_or_else(|| {
            tracing::warn!("{ABRUPT_END}");
            ShutdownReport::default()
        });
        self.network.linger().await;
        process.end().await;
        if !channel.is_terminated() {
            channel.await.ok();
        }
        self.network.close().await;
        self.guard.close();
        drop(seat);
        release(lock).await;
        // Visitors who came meanwhile are turned away only now, when they can become the owner.
        drop(listener);
        self.stopped.send_replace(Some(report));
    }

    /// Ends a sandbox that nobody has been told of, in place of [`Self::supervise`].
    pub async fn abandon(&self, process: Box<dyn Running>) {
        self.ask(Shutdown {}, SHUTDOWN_TIMEOUT).await;
        process.end().await;
        self.network.close().await;
        self.guard.close();
    }

    async fn bound_writing(&self, disk: Option<DiskWatch>) {
        let Some(disk) = disk else { return future::pending().await };
        let stop = |order: StopWriting| {
            let notice = Detail::Notice { text: order.reason.clone() };
            self.guard.recorder.record_later(BELLJAR, None, notice);
            self.ask(order, ANSWER_TIMEOUT)
        };
        disk.keep(stop).await;
    }

    async fn fall_idle(&self, idle_timeout: Option<Duration>) {
        let Some(idle_timeout) = idle_timeout else { return future::pending().await };
        let mut was_busy = false;
        loop {
            sleep(idle_timeout / CHECKS_PER_IDLE_TIMEOUT).await;
            let busy =
                self.ask(GetActivity {}, ANSWER_TIMEOUT).await.is_none_or(|activity| activity.busy);
            let mut usage = self.usage();
            // A command that ended since the last check may have ended just now.
            if busy || was_busy {
                usage.last = Instant::now();
            } else if usage.leases == 0 && usage.last.elapsed() >= idle_timeout {
                usage.stopping = true;
                return;
            }
            was_busy = busy;
        }
    }

    /// The owner's own business with its guest. `None` if the guest does not answer.
    async fn ask<O: Operation>(&self, operation: O, limit: Duration) -> Option<O::Output> {
        let answer = async {
            let response = door::send(self.guest.clone(), operation, None).await?;
            wire::read_json::<Reply<O::Output>>(response.into_body()).await
        };
        Some(timeout(limit, answer).await.ok()?.ok()?.data)
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        belljar_protocol::lock(&self.usage)
    }
}

impl Lease {
    /// Also of a sandbox that is stopping.
    fn new(sandbox: &Arc<Owned>) -> Self {
        sandbox.usage().leases += 1;
        Self(sandbox.clone())
    }

    /// For work that must not keep the sandbox awake.
    pub fn weak(&self) -> Weak<Owned> {
        Arc::downgrade(&self.0)
    }
}

impl Deref for Lease {
    type Target = Owned;

    fn deref(&self) -> &Owned {
        &self.0
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.0.usage();
        usage.leases -= 1;
        usage.last = Instant::now();
    }
}
