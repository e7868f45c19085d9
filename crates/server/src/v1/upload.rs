//! Reads an upload's multipart form in bounded memory.

use std::{
    io::{self, Seek, Write},
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, ready},
};

use axum::{body::Body, extract::Request};
use belljar_protocol::{Code, Error, Result, wire};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use multer::Multipart;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::parameters::Fields;

/// The most of a form that may come between two pieces of its file.
const MAX_BESIDES_FILE: usize = 2 << 20;
/// How much of a file that comes before its path is held in memory; the rest waits on disk.
const IN_MEMORY: usize = 1 << 20;
const CHUNK: usize = 256 << 10;

pub struct Content {
    pub bytes: wire::Body,
    /// Set if the form turns out wrong while it streams. The guest only sees its input break off.
    pub fault: Arc<OnceLock<Error>>,
}

impl Content {
    fn streamed(chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
        let fault = Arc::new(OnceLock::new());
        let noted = fault.clone();
        let chunks =
            chunks.map_err(move |error| io::Error::other(noted.get_or_init(|| error).clone()));
        Self { bytes: wire::streamed(chunks), fault }
    }
}

/// The form's `path`, the file's `name`, and its content. A file that comes before its path must
/// wait for it, in a nameless file in `spool_folder`.
pub async fn read(request: Request, spool_folder: &Path) -> Result<(Fields, Content)> {
    let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(media_type.unwrap_or_default())
        .map_err(|_| Error::invalid("file", "send the file in a multipart/form-data body"))?;
    let held = Arc::new(AtomicUsize::new(0));
    let mut form = Multipart::new(paced(request.into_body(), held.clone()), boundary);

    let mut fields = Fields::new();
    let mut spooled = None;
    while let Some(part) = form.next_field().await.map_err(malformed)? {
        match part.name() {
            Some("path") => {
                let path = String::from_utf8(part.bytes().await.map_err(malformed)?.into())
                    .map_err(|error| Error::invalid("path", error))?;
                if !path.is_empty() {
                    fields.insert("path".into(), path.into());
                }
            }
            Some("file") if spooled.is_some() => return Err(second_file()),
            Some("file") => {
                fields.extend(part.file_name().map(|name| ("name".into(), name.into())));
                let held = held.clone();
                let content = part.inspect(move |_| held.store(0, Relaxed)).map_err(malformed);
                if fields.contains_key("path") {
                    return Ok((
                        fields,
                        Content::streamed(content.chain(stream::once(finish(form)))),
                    ));
                }
                spooled = Some(spool(content, spool_folder).await?);
            }
            _ => {}
        }
    }
    let bytes = spooled.ok_or_else(|| Error::invalid("file", "missing field `file`"))?;
    Ok((fields, Content { bytes, fault: Arc::default() }))
}

/// Fails the content's stream, and so the upload, if the rest of the form is wrong.
async fn finish(mut form: Multipart<'static>) -> Result<Bytes> {
    while let Some(part) = form.next_field().await.map_err(malformed)? {
        if part.name() == Some("file") {
            return Err(second_file());
        }
    }
    Ok(Bytes::new())
}

/// The parser buffers whatever is ready, and whatever precedes the end of a header, without bound.
/// So it gets one chunk at a time, and an error once it has taken too many without giving any back.
fn paced(body: Body, held: Arc<AtomicUsize>) -> impl Stream<Item = io::Result<Bytes>> {
    let mut chunks = body.into_data_stream();
    let mut pause = false;
    stream::poll_fn(move |context| {
        if std::mem::take(&mut pause) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let chunk = ready!(chunks.poll_next_unpin(context));
        pause = true;
        Poll::Ready(chunk.map(|chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            if held.fetch_add(chunk.len(), Relaxed) > MAX_BESIDES_FILE {
                return Err(io::Error::other("it holds more than 2 MiB besides its file"));
            }
            Ok(chunk)
        }))
    })
}

async fn spool(
    mut content: impl Stream<Item = Result<Bytes>> + Unpin,
    folder: &Path,
) -> Result<wire::Body> {
    let (sender, mut receiver) = mpsc::channel::<Bytes>(2);
    let mut file = tempfile::spooled_tempfile_in(IN_MEMORY, folder);
    let writer = spawn_blocking(move || {
        while let Some(chunk) = receiver.blocking_recv() {
            file.write_all(&chunk)?;
        }
        file.rewind().map(|()| file)
    });
    while let Some(chunk) = content.try_next().await? {
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    let file = writer.await.map_err(Error::failed)?.map_err(|error| {
        Error::unavailable(format_args!("the server could not hold the upload: {error}"))
    })?;

    Ok(match file.into_inner() {
        tempfile::SpooledData::InMemory(bytes) => wire::full(bytes.into_inner()),
        tempfile::SpooledData::OnDisk(file) => wire::streamed(
            tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK),
        ),
    })
}

pub fn malformed(error: multer::Error) -> Error {
    let cause = match error {
        multer::Error::StreamReadFailed(cause) => cause.to_string(),
        other => other.to_string(),
    };
    Error::new(Code::Invalid, format_args!("the multipart form could not be read: {cause}"))
}

pub fn second_file() -> Error {
    Error::invalid("file", "send one file in each request")
}

/// The form, for the OpenAPI document.
pub fn describe() -> Value {
    let schema = json!({
        "type": "object",
        "required": ["file"],
        "properties": {
            "file": {
                "type": "string",
                "contentMediaType": "application/octet-stream",
                "description": "The content.",
            },
            "path": {
                "type": "string",
                "description": "Where to write it. Sent before `file`, it saves a copy on the way.",
            },
        },
    });
    json!({ "required": true, "content": { "multipart/form-data": { "schema": schema } } })
}
