//! How a request reached the server: over its own TLS, or through a proxy that it trusts.

use std::{
    fs, io,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use belljar_protocol::{Error, Result, lock};
use belljar_sandbox::ServerSettings;
use http::{HeaderMap, HeaderValue};
use ipnet::IpNet;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

const PROTO: &str = "x-forwarded-proto";
pub const FORWARDED_HOST: &str = "x-forwarded-host";
const FROM_PROXIES: [&str; 5] =
    [PROTO, FORWARDED_HOST, "x-forwarded-prefix", "x-forwarded-for", "forwarded"];
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Front {
    tls: Option<TlsAcceptor>,
    proxies: Arc<[IpNet]>,
}

impl Front {
    pub fn new(settings: &ServerSettings) -> Result<Self> {
        let proxy = |text: &String| {
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
                let cause = format!("{text:?} is not an address, nor a range such as 10.0.0.0/8");
                Error::invalid("server.trusted_proxies", cause)
            })
        };
        let tls = match (&settings.tls_certificate, &settings.tls_key) {
            (Some(certificate), Some(key)) => Some(acceptor([certificate.clone(), key.clone()])?),
            (None, None) => None,
            _ => {
                return Err(Error::invalid(
                    "server.tls_certificate",
                    "give it together with server.tls_key",
                ));
            }
        };
        Ok(Self {
            tls,
            proxies: settings.trusted_proxies.iter().map(proxy).collect::<Result<_>>()?,
        })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub async fn open(
        &self,
        socket: TcpStream,
    ) -> io::Result<Either<TcpStream, Box<TlsStream<TcpStream>>>> {
        Ok(match &self.tls {
            None => Either::Left(socket),
            Some(tls) => {
                Either::Right(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await??.into())
            }
        })
    }

    /// Leaves only what a trusted proxy says of the client, and makes [`is_secure`] right.
    pub fn settle(&self, sender: IpAddr, headers: &mut HeaderMap) {
        if !self.proxies.iter().any(|proxies| proxies.contains(&sender.to_canonical())) {
            FROM_PROXIES.into_iter().for_each(|name| _ = headers.remove(name));
        }
        if self.has_tls() {
            headers.entry(PROTO).or_insert(HeaderValue::from_static("https"));
        }
    }
}

/// Whether the client uses TLS, to this server or to its proxy.
pub fn is_secure(headers: &HeaderMap) -> bool {
    matches!(first(headers, PROTO), Some("https" | "wss"))
}

/// Each proxy adds a value, and the first is the client's.
pub fn first<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim())
}

fn acceptor(files: [PathBuf; 2]) -> Result<TlsAcceptor> {
    let current = Mutex::new((stamps(&files), load(&files)?));
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the provider has them")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Renewed { files, current }));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

type Stamps = [Option<(u64, u64, i64, i64)>; 2];

fn stamps(files: &[PathBuf; 2]) -> Stamps {
    files.each_ref().map(|file| {
        fs::metadata(file).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    })
}

fn load([certificate, key]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>> {
    let unusable = |field: &str, file: &PathBuf, cause: &dyn std::fmt::Display| {
        Error::invalid(format!("server.{field}"), format_args!("{}: {cause}", file.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unusable("tls_certificate", certificate, &error))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("tls_key", key, &error))?;
    let pair = CertifiedKey::from_der(chain, secret, &default_provider()).map_err(|error| {
        unusable(
            "tls_certificate",
            certificate,
            &format_args!("it does not go with the key ({error})"),
        )
    });
    Ok(pair?.into())
}

/// The certificate and key as their files now stand. While they do not match, as halfway through a
/// renewal, the last good pair is served.
#[derive(Debug)]
struct Renewed {
    files: [PathBuf; 2],
    current: Mutex<(Stamps, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Renewed {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (now, mut current) = (stamps(&self.files), lock(&self.current));
        if std::mem::replace(&mut current.0, now) != now {
            match load(&self.files) {
                Ok(pair) => current.1 = pair,
                Err(error) => tracing::warn!("the last good certificate stays in use: {error}"),
            }
        }
        Some(current.1.clone())
    }
}
