//! A client of another Belljar's `/api`.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use belljar_protocol::{Code, Error, Result, conversation::Update, event::Event, sandbox::Page};
use belljar_sandbox::outbound;
use futures_util::{StreamExt, stream, stream::BoxStream};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use tokio::{sync::Mutex, time::sleep};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a server to restart, after which its turns go on.
const RECONNECTS: u32 = 30;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Remote {
    client: Client,
    base: Url,
    key: String,
    /// For each conversation, the `seq` of the last event that was read.
    followed: Arc<Mutex<HashMap<String, Arc<AtomicU64>>>>,
}

impl Remote {
    pub fn new(url: &str, key: &str) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| Error::invalid("url", "expected http[s]://host[:port]"))?;
        let client = outbound::client_for(&base).connect_timeout(CONNECT_TIMEOUT);
        Ok(Self {
            client: client.build().map_err(Error::unavailable)?,
            base,
            key: key.trim().into(),
            followed: Arc::default(),
        })
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        read(self.request(Method::GET, path, &[])).await
    }

    pub(super) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> Result<T> {
        read(self.request(Method::POST, path, &[]).json(&body)).await
    }

    /// Every page of a list.
    pub(super) async fn all<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>> {
        let (mut all, mut after) = (Vec::new(), None::<String>);
        loop {
            let place = after.as_deref().map(|after| ("after", after));
            let query: Vec<_> = [("limit", "1000")].into_iter().chain(place).collect();
            let page: Page<T> = read(self.request(Method::GET, path, &query)).await?;
            all.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// From the last event that was followed, as is a connection that breaks.
    pub(super) async fn follow(&self, id: &str) -> Result<BoxStream<'static, Result<Update>>> {
        let after = self.followed.lock().await.entry(id.into()).or_default().clone();
        let mut follower = Follower {
            server: self.clone(),
            id: id.into(),
            after,
            frames: stream::empty().boxed(),
        };
        follower.connect().await?;
        let next = async |mut follower: Follower| Ok(Some((follower.next().await?, follower)));
        Ok(stream::try_unfold(follower, next).boxed())
    }

    fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().push("api").extend(path);
        url.query_pairs_mut().extend_pairs(query);
        self.client.request(method, url).bearer_auth(&self.key)
    }
}

struct Follower {
    server: Remote,
    id: String,
    after: Arc<AtomicU64>,
    frames: BoxStream<'static, Result<Sse, sse_stream::Error>>,
}

impl Follower {
    async fn next(&mut self) -> Result<Update> {
        loop {
            let Some(Ok(Sse { event, data, .. })) = self.frames.next().await else {
                self.reconnect().await?;
                continue;
            };
            let data = data.unwrap_or_default();
            if event.as_deref() == Some("delta") {
                return serde_json::from_str(&data).map(Update::Delta).map_err(Error::failed);
            }
            // A newer server may have kinds of event that are not known here.
            if let Ok(event) = serde_json::from_str::<Box<Event>>(&data) {
                self.after.store(event.seq, Relaxed);
                return Ok(Update::Event(event));
            }
        }
    }

    async fn connect(&mut self) -> Result<()> {
        let (path, after) =
            (["conversations", &self.id, "events"], self.after.load(Relaxed).to_string());
        let request =
            self.server.request(Method::GET, &path, &[("follow", "true"), ("after", &after)]);
        self.frames = SseStream::from_bytes_stream(send(request).await?.bytes_stream()).boxed();
        Ok(())
    }

    async fn reconnect(&mut self) -> Result<()> {
        let mut tries = 0;
        loop {
            sleep(RECONNECT_PAUSE).await;
            match self.connect().await {
                Err(error) if error.code == Code::Unavailable && tries < RECONNECTS => tries += 1,
                outcome => return outcome,
            }
        }
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(|error| {
        let cause = outbound::root_cause(error);
        Error::unavailable(format_args!("the server cannot be reached: {cause}"))
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let unexplained = |_| Error::unavailable(format_args!("the server answered {status}"));
    Err(response.json().await.unwrap_or_else(unexplained))
}

async fn read<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let unreadable =
        |error| Error::failed(format_args!("the server's answer cannot be read: {error}"));
    send(request).await?.json().await.map_err(unreadable)
}
