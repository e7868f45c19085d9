//! Uploads and downloads, streamed. A stalled peer holds no thread.

use std::{
    fs::File,
    io::{self, Write},
    pin::pin,
};

use belljar_protocol::{
    AbsolutePath, Code, Error, Operation, Reply,
    file::{ChangePolicy, FileDownload, FileUpload, FileUploaded},
    wire::{self, Body},
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::{Response, header::CONTENT_LENGTH};
use http_body_util::BodyExt;
use rustix::buffer::spare_capacity;

use super::{
    blocking,
    draft::{Draft, Turn},
    failure::{self, Result},
    place::{self, Parents, Place, Stamp},
};

const CHUNK: usize = 256 << 10;
/// The most pieces of an upload that one trip to the blocking pool writes.
const BATCH: usize = 4;

pub async fn upload(call: FileUpload, input: Body) -> belljar_protocol::Result<Response<Body>> {
    let path = call.target()?;
    let result = receive(path.clone(), input).await;
    Ok(wire::json_response(&failure::reply(FileUpload::INFO.name, path.as_str(), result)?))
}

async fn receive(path: AbsolutePath, input: Body) -> Result<Reply<FileUploaded>> {
    let mut batches = pin!(input.into_data_stream().ready_chunks(BATCH).peekable());
    let (mut begun, mut file_size) = (None, 0);
    loop {
        let batch = batches.next().await.unwrap_or_default();
        let batch: Vec<Bytes> = batch.into_iter().collect::<io::Result<_>>().map_err(|cause| {
            Error::refused(format_args!("the upload was cut off, and nothing changed: {cause}"))
        })?;
        file_size += batch.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        // A small file is made, written and put in place in one visit to the blocking pool.
        let is_last = matches!(batches.as_mut().peek().now_or_never(), Some(None));
        let path = path.clone();
        begun = blocking(move || {
            let mut draft = match begun {
                Some(draft) => draft,
                None => Draft::new(Place::behind(&path, Parents::Make)?)?,
            };
            batch.iter().try_for_each(|chunk| draft.file.write_all(chunk))?;
            if is_last {
                draft.publish(&Turn::take())?;
                return Ok(None);
            }
            Ok(Some(draft))
        })
        .await?;
        if is_last {
            break;
        }
    }
    Ok(Reply::ok(FileUploaded { file_path: path.display().to_string(), file_size, success: true }))
}

pub async fn download(call: FileDownload) -> belljar_protocol::Result<Response<Body>> {
    let path = call.path.clone();
    let (mut source, first) = blocking(move || Source::open(&call)?.read())
        .await
        .map_err(|failure| failure.into_error(path.as_str()))?;

    // Files in /proc and /sys misstate their size, so a short file's is taken from its content.
    let (length, body) = if first.len() < CHUNK {
        (Some(first.len() as u64), wire::full(first))
    } else {
        let length = source.length;
        let (sender, body) = wire::channel();
        tokio::task::spawn_local(async move {
            let mut chunk = first;
            while !chunk.is_empty() && sender.send(Ok(chunk)).await.is_ok() {
                match blocking(move || source.read()).await {
                    Ok(next) => (source, chunk) = next,
                    Err(failure) => {
                        let error = io::Error::other(failure.into_error(path.as_str()));
                        let _ = sender.send(Err(error)).await;
                        return;
                    }
                }
            }
        });
        (length, body)
    };
    let mut response = wire::response("application/octet-stream", body);
    response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    Ok(response)
}

struct Source {
    file: File,
    /// What is promised: what the file held when it was opened, unless that was little.
    length: Option<u64>,
    sent: u64,
    /// Under [`ChangePolicy::Abort`].
    pinned: Option<Stamp>,
}

impl Source {
    fn open(call: &FileDownload) -> Result<Self> {
        let (file, metadata) = place::open_file(&call.path)?;
        let length = Some(metadata.len()).filter(|length| *length >= CHUNK as u64);
        let pinned = (call.change_policy == ChangePolicy::Abort).then(|| Stamp::of(&metadata));
        Ok(Self { file, length, sent: 0, pinned })
    }

    /// A chunk that is short only at the end.
    fn read(mut self) -> Result<(Self, Bytes)> {
        let left = self.length.and_then(|length| usize::try_from(length - self.sent).ok());
        let wanted = left.map_or(CHUNK, |left| left.min(CHUNK));
        let mut chunk = Vec::with_capacity(wanted);
        while chunk.len() < wanted && rustix::io::read(&self.file, spare_capacity(&mut chunk))? > 0
        {
        }
        chunk.truncate(wanted);
        self.sent += chunk.len() as u64;

        let shrank = self.length.is_some() && chunk.len() < wanted;
        let changed = match self.pinned {
            Some(pinned) if wanted > 0 => pinned != Stamp::of(&self.file.metadata()?),
            _ => false,
        };
        if shrank || changed {
            return Err(Error::new(Code::Conflict, "the file changed while it was read").into());
        }
        Ok((self, chunk.into()))
    }
}
