//! `/v1/file/watch`.

mod log;
mod subject;
mod tracker;

use std::{
    cell::{OnceCell, RefCell},
    time::Duration,
};

use belljar_protocol::{
    Error, Operation, Reply, Result,
    file::{
        ChangeKind, FileEvent, WatchCreate, WatchCreated, WatchEvents, WatchList, WatchPoll,
        WatchStop, WatchStopped, WatchWait, WatchWaited, WatcherInfo, WatcherList, Within,
    },
    random_id,
    wire::{self, Body},
};
use http::Response;
use serde::Serialize;
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use self::{log::Log, subject::Subject, tracker::Tracker};
use super::{blocking, failure, place};

const MAX_WATCHERS: usize = 128;
/// Proxies end a stream that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(15);
const EVENTS_PER_CHUNK: usize = 100;

#[derive(Default)]
pub struct Watchers {
    tracker: OnceCell<Tracker>,
    all: RefCell<Vec<Watcher>>,
    /// Held while a watcher is made, so that an equal one waits and shares it.
    creating: tokio::sync::Mutex<()>,
}

struct Watcher {
    id: String,
    settings: WatchCreate,
    subscribers: usize,
    log: watch::Receiver<Log>,
}

impl Watchers {
    pub async fn create(&self, settings: WatchCreate) -> Result<Response<Body>> {
        let path = settings.path.clone();
        let created = self.share_or_start(settings).await.map(Reply::ok);
        Ok(answer(&failure::reply(WatchCreate::INFO.name, path.as_str(), created)?))
    }

    async fn share_or_start(&self, settings: WatchCreate) -> failure::Result<WatchCreated> {
        let _creating = self.creating.lock().await;
        let path = settings.path.clone();
        if let Some(equal) = self.all.borrow_mut().iter_mut().find(|w| w.settings == settings) {
            equal.subscribers += 1;
            let initial_cursor = equal.log.borrow().latest;
            let watcher_id = equal.id.clone();
            return Ok(WatchCreated { watcher_id, path, reused: true, initial_cursor });
        }
        if self.all.borrow().len() == MAX_WATCHERS {
            let message = format!("there are {MAX_WATCHERS} watchers already; stop one first");
            return Err(Error::refused(message).into());
        }

        let must_exist = path.clone();
        blocking(move || Ok(place::locate(&must_exist)?)).await?;
        let depth = if settings.recursive { usize::MAX } else { 1 };
        let (id, log) = self.follow(settings.clone(), depth, |_| {}).await?;
        self.all.borrow_mut().push(Watcher { id: id.clone(), settings, subscribers: 1, log });
        Ok(WatchCreated { watcher_id: id, path, reused: false, initial_cursor: 0 })
    }

    async fn follow(
        &self,
        settings: WatchCreate,
        depth: usize,
        then: impl FnOnce(&mut Subject) + Send + 'static,
    ) -> failure::Result<(String, watch::Receiver<Log>)> {
        let tracker = match self.tracker.get() {
            Some(tracker) => tracker,
            None => Tracker::start().map(|tracker| self.tracker.get_or_init(|| tracker))?,
        };
        let started = tracker.with(move |subjects| {
            let (id, (sender, log)) = (random_id(8), watch::channel(Log::default()));
            then(subjects.add(id.clone(), Subject::new(&settings, depth, sender)?)?);
            Ok((id, log))
        });
        started.await
    }

    async fn unfollow(&self, id: String) -> failure::Result<()> {
        let tracker = self.tracker.get().expect("something was followed");
        let removed = tracker.with(move |subjects| {
            subjects.remove(&id);
            Ok(())
        });
        removed.await
    }

    fn position(&self, id: &str) -> Result<usize> {
        self.all.borrow().iter().position(|watcher| watcher.id == id).ok_or_else(|| {
            Error::not_found(format_args!(
                "there is no watcher {id:?}; watchers end when their sandbox stops"
            ))
        })
    }

    fn log(&self, id: &str) -> Result<watch::Receiver<Log>> {
        Ok(self.all.borrow()[self.position(id)?].log.clone())
    }

    pub fn list(&self, _: &WatchList) -> Response<Body> {
        let describe = |watcher: &Watcher| WatcherInfo {
            watcher_id: watcher.id.clone(),
            settings: watcher.settings.clone(),
            subscribers: watcher.subscribers,
            cursor: watcher.log.borrow().latest,
        };
        let watchers = self.all.borrow().iter().map(describe).collect();
        answer(&Reply::ok(WatcherList { watchers }))
    }

    pub async fn poll(&self, call: WatchPoll) -> Result<Response<Body>> {
        let mut log = self.log(&call.watcher_id)?;
        if call.timeout.0 > 0 {
            let news = log.wait_for(|log| log.latest > call.cursor);
            let _ = timeout(Duration::from_secs(call.timeout.0 as u64), news).await;
        }
        let batch = log.borrow().after(call.cursor, call.limit.0);
        Ok(answer(&Reply::ok(batch)))
    }

    pub fn events(&self, call: WatchEvents) -> Result<Response<Body>> {
        let WatchEvents { watcher_id: id, last_event_id } = call;
        let mut log = self.log(&id)?;
        let latest = log.borrow().latest;
        let mut cursor = match last_event_id.filter(|last| !last.is_empty()) {
            None => latest,
            Some(last) => (last.strip_prefix(&format!("{id}:")).and_then(|seq| seq.parse().ok()))
                .filter(|seq| *seq <= latest)
                .ok_or_else(|| Error::invalid("last_event_id", "this watcher sent no such id"))?,
        };

        let (sender, body) = wire::channel();
        tokio::task::spawn_local(async move {
            let state = |cursor| json!({ "watcher_id": id, "cursor": cursor });
            let mut text = server_event("watch_started", &id, cursor, &state(cursor));
            while sender.send(Ok(text.into())).await.is_ok() {
                let news = tokio::select! {
                    news = log.wait_for(|log| log.latest > cursor) => news,
                    () = sender.closed() => return,
                    () = tokio::time::sleep(HEARTBEAT) => {
                        text = ":\n\n".into();
                        continue;
                    }
                };
                let Ok(batch) = news.map(|log| log.after(cursor, EVENTS_PER_CHUNK)) else { return };
                let change = |event: &FileEvent| server_event("file_change", &id, event.seq, event);
                text = batch.events.iter().map(change).collect();
                cursor = batch.cursor;
                if batch.overflow {
                    text += &server_event("overflow", &id, cursor, &state(cursor));
                }
            }
        });
        Ok(wire::response(wire::EVENTS, body))
    }

    pub async fn wait(&self, call: WatchWait) -> Result<Response<Body>> {
        let waited = self.first_event(&call).await.map(|event| match event {
            Some(_) => Reply::ok(WatchWaited { event }),
            None => Reply::failure(
                format!("timed out after {} s waiting for {} to change", call.timeout.0, call.path),
                WatchWaited { event },
            ),
        });
        Ok(answer(&failure::reply(WatchWait::INFO.name, call.path.as_str(), waited)?))
    }

    async fn first_event(&self, call: &WatchWait) -> failure::Result<Option<FileEvent>> {
        let kinds = call.event_types.as_deref().unwrap_or_default();
        let wanted = |kind| kinds.is_empty() || kinds.contains(&kind);
        let settings = WatchCreate {
            path: call.path.clone(),
            recursive: false,
            exclude: Vec::new(),
            debounce: Within(50),
            include_patterns: Vec::new(),
        };
        let start = if wanted(ChangeKind::Create) { Subject::announce } else { |_: &mut _| {} };
        let (id, mut log) = self.follow(settings, 0, start).await?;

        let (mut cursor, mut found) = (0, None);
        let arrival = log.wait_for(|log| {
            let batch = log.after(cursor, usize::MAX);
            cursor = batch.cursor;
            found = batch.events.into_iter().find(|event| wanted(event.kind));
            found.is_some()
        });
        let _ = timeout(Duration::from_secs(call.timeout.0 as u64), arrival).await;
        self.unfollow(id).await?;
        Ok(found)
    }

    pub async fn stop(&self, call: WatchStop) -> Result<Response<Body>> {
        let WatchStop { watcher_id } = call;
        let index = self.position(&watcher_id)?;
        self.all.borrow_mut()[index].subscribers -= 1;
        let subscribers = self.all.borrow()[index].subscribers;
        if subscribers == 0 {
            self.all.borrow_mut().remove(index);
            self.unfollow(watcher_id.clone()).await.map_err(|e| e.into_error(&watcher_id))?;
        }
        Ok(answer(&Reply::ok(WatchStopped { watcher_id, subscribers })))
    }
}

fn server_event(name: &str, watcher: &str, seq: u64, data: &impl Serialize) -> String {
    format!("event: {name}\nid: {watcher}:{seq}\ndata: {}\n\n", json!(data))
}

/// Some of AIO's clients look for a watch result in `data`, and some beside it.
fn answer(reply: &Reply<impl Serialize>) -> Response<Body> {
    let mut both = json!(reply.data);
    for (name, value) in json!(reply).as_object().into_iter().flatten() {
        both[name] = value.clone();
    }
    wire::json_response(&both)
}
