//! Pulls an image from its registry.

use std::{
    error::Error as _,
    fs::File,
    io::{self, Seek, Write},
    time::Duration,
};

use belljar_protocol::{Error, Result};
use futures_util::{StreamExt, stream};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::{OciDistributionError as Failure, OciErrorCode},
    secrets::RegistryAuth,
};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};

use crate::{
    Digest, Image, Name, Progress, Store,
    credentials::{self, Credential},
    documents::{Config, Descriptor, Document, MAX_DOCUMENT, MAX_NESTING, choose},
    layer::{MAX_BYTES, too_large},
    malformed,
    name::Version,
};

const PATIENCE: Duration = Duration::from_mins(1);
const DOWNLOADS: usize = 3;
const MANIFESTS: &[&str] = &[
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// With this user, Azure's registries take an identity token as the password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Clone)]
struct Repository {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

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
            let repository = Repository::connect(name, login).await?;
            let (config, layers) = repository.describe().await?;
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
    /// As in Docker, only a registry on loopback may lack TLS.
    async fn connect(name: &Name, login: Option<Credential>) -> io::Result<Self> {
        let (registry, repository) = (name.registry.clone(), name.repository.clone());
        let reference = match &name.version {
            Version::Tag(tag) => Reference::with_tag(registry, repository, tag.clone()),
            Version::Digest(it) => Reference::with_digest(registry, repository, it.to_string()),
        };
        let auth = match login {
            None => RegistryAuth::Anonymous,
            Some(Credential::UsernamePassword(user, secret)) => RegistryAuth::Basic(user, secret),
            Some(Credential::IdentityToken(token)) => RegistryAuth::Basic(TOKEN_USER.into(), token),
        };
        let is_local = name.is_on_loopback();
        let sign_in = async |protocol| {
            let client = Client::try_from(ClientConfig {
                protocol,
                connect_timeout: Some(PATIENCE / 2),
                read_timeout: Some(PATIENCE),
                user_agent: concat!("belljar/", env!("CARGO_PKG_VERSION")),
                // Naming a proxy that no host uses is how the library ignores the environment's.
                http_proxy: is_local.then(|| "http://unused.invalid".into()),
                no_proxy: is_local.then(|| "*,0.0.0.0/0,::/0".into()),
                ..ClientConfig::default()
            })?;
            client.auth(&reference, &auth, RegistryOperation::Pull).await?;
            Ok(client)
        };
        let client = match sign_in(ClientProtocol::Https).await {
            Err(Failure::RequestError(error)) if is_local && !is_about_certificate(&error) => {
                sign_in(ClientProtocol::Http).await
            }
            client => client,
        };
        Ok(Self { client: client.map_err(explain)?, reference, auth })
    }

    async fn describe(&self) -> io::Result<(Config, Vec<Descriptor>)> {
        let mut reference = self.reference.clone();
        for _ in 0..MAX_NESTING {
            // The library checks the digest, where the reference has one.
            let manifest = self.client.pull_manifest_raw(&reference, &self.auth, MANIFESTS).await;
            match Document::parse(&manifest.map_err(explain)?.0)? {
                Document::Index(entries) => {
                    reference = reference.clone_with_digest(choose(&entries)?.digest.to_string());
                }
                Document::Manifest { config, .. } if config.size > MAX_DOCUMENT => {
                    return Err(malformed("its configuration is larger than 8 MiB"));
                }
                Document::Manifest { config, layers } => {
                    let mut bytes = Vec::new();
                    self.blob(&config, &mut bytes, drop).await?;
                    config.digest.expect(&Digest::of(&bytes))?;
                    return Ok((Config::parse(&bytes, layers.len())?, layers));
                }
            }
        }
        Err(malformed("its indexes are nested too deeply"))
    }

    /// Given only the digest, the library follows no address that a manifest names. Its stream ends
    /// in an error if the digest is wrong.
    async fn blob(
        &self,
        blob: &Descriptor,
        out: &mut impl Write,
        count: impl Fn(u64),
    ) -> io::Result<()> {
        let (digest, mut left) = (blob.digest.to_string(), blob.size);
        let opened = self.client.pull_blob_stream(&self.reference, digest.as_str()).await;
        let mut chunks = opened.map_err(explain)?.stream;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| io::Error::other(format!("{digest}: {error}")))?;
            let too_long = || malformed(format_args!("{digest} is longer than its manifest says"));
            left = left.checked_sub(chunk.len() as u64).ok_or_else(too_long)?;
            out.write_all(&chunk)?;
            count(chunk.len() as u64);
        }
        Ok(())
    }
}

/// The innermost one, which has no URL: that of a download can hold a token.
fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

fn is_about_certificate(error: &dyn std::error::Error) -> bool {
    cause(error).contains("certificate")
}

fn explain(failure: Failure) -> io::Error {
    use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, NotFound, Unauthorized};
    let denied = || {
        let text = "it does not exist, or the registry wants a login for it; see `docker login`";
        io::Error::new(io::ErrorKind::PermissionDenied, text)
    };
    match failure {
        Failure::UnauthorizedError { .. } | Failure::AuthenticationFailure(_) => denied(),
        Failure::RegistryError { envelope, .. } => match envelope.errors.first() {
            Some(first) if matches!(first.code, Denied | Unauthorized) => denied(),
            Some(first) if matches!(first.code, ManifestUnknown | NameUnknown | NotFound) => {
                malformed("the registry has no such image")
            }
            _ => io::Error::other(format!("the registry says {:.300?}", envelope.to_string())),
        },
        Failure::ServerError { code, .. } => {
            io::Error::other(format!("the registry answers with status {code}"))
        }
        Failure::RequestError(error) => {
            let cause = error.source().map_or_else(|| "no answer".into(), cause);
            io::Error::other(format!("the registry cannot be reached: {cause}"))
        }
        other => malformed(other),
    }
}
