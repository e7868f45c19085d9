//! A client of another Belljar's `/api`.

use std::time::Duration;

use belljar_protocol::{Code, Error, Result, conversation::Update, event::Event, sandbox::Page};
use futures_util::{StreamExt, stream, stream::BoxStream};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use tokio::time::sleep;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a server to restart, after which its turns go on.
const RECONNECTS: u32 = 30;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Remote {
    client: Client,
    base: Url,
    key: String,
}

impl Remote {
    pub fn new(url: &str, key: &str) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| Error::invalid("url", "expected http[s]://host[:port]"))?;
        let client = Client::builder().connect_timeout(CONNECT_TIMEOUT).build();
        Ok(Self { client: client.map_err(Error::unavailable)?, base, key: key.trim().into() })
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

    /// A connection that breaks is made again, from the last event.
    pub(super) fn follow(&self, id: &str, after: u64) -> BoxStream<'static, Result<Update>> {
        let follower = Follower { server: self.clone(), id: id.into(), after, frames: None };
        let next = async |mut follower: Follower| Ok(Some((follower.next().await?, follower)));
        stream::try_unfold(follower, next).boxed()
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
    after: u64,
    frames: Option<BoxStream<'static, Result<Sse, sse_stream::Error>>>,
}

impl Follower {
    async fn next(&mut self) -> Result<Update> {
        loop {
            let frames = match &mut self.frames {
                Some(frames) => frames,
                None => {
                    let (server, id) = (&self.server, &self.id);
                    let bytes = connect(server, id, self.after).await?.bytes_stream();
                    self.frames.insert(SseStream::from_bytes_stream(bytes).boxed())
                }
            };
            match frames.next().await {
                Some(Ok(Sse { event, data: Some(data), .. }))
                    if event.as_deref() == Some("delta") =>
                {
                    return serde_json::from_str(&data).map(Update::Delta).map_err(Error::failed);
                }
                // A newer server may have kinds of event that are not known here.
                Some(Ok(Sse { data, .. })) => {
                    if let Ok(event) = serde_json::from_str::<Box<Event>>(&data.unwrap_or_default())
                    {
                        self.after = event.seq;
                        return Ok(Update::Event(event));
                    }
                }
                Some(Err(_)) | None => {
                    self.frames = None;
                    sleep(RECONNECT_PAUSE).await;
                }
            }
        }
    }
}

async fn connect(server: &Remote, id: &str, after: u64) -> Result<Response> {
    let (after, mut tries) = (after.to_string(), 0);
    loop {
        let query = [("follow", "true"), ("after", &after)];
        match send(server.request(Method::GET, &["conversations", id, "events"], &query)).await {
            Err(error) if error.code == Code::Unavailable && tries < RECONNECTS => tries += 1,
            outcome => return outcome,
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(|error| {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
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
