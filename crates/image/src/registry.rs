//! Pulls an image from its registry.

use std::{
    fs::File,
    io::{self, Seek, Write},
};

use belljar_protocol::{Error, Result};
use futures_util::{StreamExt, stream};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};

use crate::{
    Digest, Image, Name, Progress, Store,
    credentials::{self, Credential},
    digest::Digesting,
    documents::{Config, Descriptor, Document, MAX_DOCUMENT, MAX_NESTING, choose},
    layer::{MAX_BYTES, too_large},
    malformed,
    name::Version,
    session::{PATIENCE, Session, document, no_answer},
};

const DOWNLOADS: usize = 3;

struct Repository(Session);

impl Store {
    /// Asks the registry what `name` stands for now, and fetches that unless it is here. Blocks, on
    /// a thread that is not one of the runtime's own.
    pub fn pull(&self, name: &Name, progress: &Progress) -> Result<Image> {
        // A broken helper need not keep anyone from a public image.
        let (credential, trouble) = match credentials::find(name) {
            Ok(credential) => (credential, String::new()),
            Err(error) => (None, format!(" ({error})")),
        };
        self.fetch(name, credential, progress).map_err(|error| {
            let message = format!("cannot pull {name}: {error}");
            match error.kind() {
                io::ErrorKind::PermissionDenied => Error::invalid("image", message + &trouble),
                io::ErrorKind::InvalidData => Error::invalid("image", message),
                _ => Error::unavailable(message),
            }
        })
    }

    fn fetch(
        &self,
        name: &Name,
        login: Option<Credential>,
        progress: &Progress,
    ) -> io::Result<Image> {
        let runtime = Handle::current();
        let describe = async {
            let repository = Repository(Session::open(name, login).await?);
            let (config, layers) = repository.describe(name.version.clone()).await?;
            io::Result::Ok((repository, config, layers))
        };
        let (repository, config, layers) =
            runtime.block_on(async { timeout(2 * PATIENCE, describe).await })??;
        let total = layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum));
        if total > MAX_BYTES {
            return Err(too_large());
        }
        self.add(&config, std::slice::from_ref(name), |unpacker| {
            let (meter, store) = (progress.begin(total), self.clone());
            // Layers are unpacked in order, while the later ones arrive.
            let (sender, mut arrived) = mpsc::unbounded_channel();
            let (_unpacking, ended) = tokio::sync::oneshot::channel::<()>();
            runtime.spawn(async move {
                let download = async |layer: Descriptor| {
                    let mut file = store.scratch_file()?;
                    repository.blob(&layer, &mut file, |bytes| meter.advance(bytes)).await?;
                    file.rewind().map(|()| file)
                };
                let all = stream::iter(layers).map(download).buffered(DOWNLOADS);
                let pass_on = async {
                    all.for_each(async |file: io::Result<File>| drop(sender.send(file))).await;
                    std::future::pending::<()>().await;
                };
                tokio::select! { () = pass_on => {}, _ = ended => {} }
            });
            config.layers.iter().try_for_each(|digest| {
                let file = runtime.block_on(arrived.recv()).ok_or(io::ErrorKind::Interrupted)?;
                unpacker.apply(file?, digest)
            })
        })
    }
}

impl Repository {
    async fn describe(&self, mut version: Version) -> io::Result<(Config, Vec<Descriptor>)> {
        for _ in 0..MAX_NESTING {
            match Document::parse(&self.manifest(&version).await?)? {
                Document::Index(entries) => {
                    version = Version::Digest(choose(&entries)?.digest.clone());
                }
                Document::Manifest { config, .. } if config.size > MAX_DOCUMENT => {
                    return Err(malformed("its configuration is larger than 8 MiB"));
                }
                Document::Manifest { config, layers } => {
                    let mut bytes = Vec::new();
                    self.blob(&config, &mut bytes, drop).await?;
                    return Ok((Config::parse(&bytes, layers.len())?, layers));
                }
            }
        }
        Err(malformed("its indexes are nested too deeply"))
    }

    async fn manifest(&self, version: &Version) -> io::Result<Vec<u8>> {
        let path = match version {
            Version::Tag(tag) => format!("manifests/{tag}"),
            Version::Digest(digest) => format!("manifests/{digest}"),
        };
        let bytes = document(self.0.get(&path).await?).await?;
        if let Version::Digest(digest) = version {
            digest.expect(&Digest::of(&bytes))?;
        }
        Ok(bytes)
    }

    /// Always from the registry, whatever addresses the manifest names for it.
    async fn blob(
        &self,
        blob: &Descriptor,
        out: &mut impl Write,
        count: impl Fn(u64),
    ) -> io::Result<()> {
        let (digest, mut left, mut out) = (&blob.digest, blob.size, Digesting::new(out));
        let mut answer = self.0.get(&format!("blobs/{digest}")).await?;
        while let Some(chunk) = answer.chunk().await.map_err(|error| no_answer(&error))? {
            let too_long = || malformed(format_args!("{digest} is longer than its manifest says"));
            left = left.checked_sub(chunk.len() as u64).ok_or_else(too_long)?;
            out.write_all(&chunk)?;
            count(chunk.len() as u64);
        }
        digest.expect(&out.finish())
    }
}
