//! Both TLS ends of an opened connection.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use belljar_protocol::{ByteStream, Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, pem::PemObject},
};
use tokio::io::DuplexStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const PROTOCOL: &[u8] = b"http/1.1";

/// Vouches for a secret's hosts to one sandbox, until it stops. Its key is only ever in memory.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The file of those whom the host trusts, by which the real servers are verified.
    roots: Option<PathBuf>,
    connector: OnceLock<TlsConnector>,
}

impl Authority {
    pub fn new(sandbox: &str, roots: Option<PathBuf>) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Belljar sandbox {sandbox}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Self { issuer: issuer.map_err(Error::unavailable)?, roots, connector: OnceLock::new() })
    }

    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// Answers as `host`.
    pub(super) async fn accept(
        &self,
        host: &str,
        client: DuplexStream,
    ) -> io::Result<Box<dyn ByteStream>> {
        let (certificate, key) = self.certify(host).map_err(io::Error::other)?;
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let mut config = builder
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_no_client_auth().with_single_cert(vec![certificate], key.into()))
            .map_err(io::Error::other)?;
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![PROTOCOL.into()], 0);
        Ok(Box::new(TlsAcceptor::from(Arc::new(config)).accept(client).await?))
    }

    /// Succeeds only if `server` proves to be `host`.
    pub(super) async fn connect(
        &self,
        host: &str,
        server: Box<dyn ByteStream>,
    ) -> io::Result<Box<dyn ByteStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connector = self.connector.get_or_init(|| self.make_connector());
        Ok(Box::new(connector.connect(name, server).await?))
    }

    fn certify(
        &self,
        host: &str,
    ) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), rcgen::Error> {
        // A connection to the host's loopback does not tell by which name it was asked for.
        let names = if host == "localhost" { vec![host, "127.0.0.1", "::1"] } else { vec![host] };
        let mut params =
            CertificateParams::new(Vec::from_iter(names.into_iter().map(String::from)))?;
        params.distinguished_name.push(DnType::CommonName, "A secret's host, through Belljar");
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict checks demand it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.der().clone(), key.serialize_der().into()))
    }

    fn make_connector(&self) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        let listed = self.roots.iter().flat_map(CertificateDer::pem_file_iter).flatten().flatten();
        roots.add_parsable_certificates(listed);
        let mut config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider has them")
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![PROTOCOL.into()];
        Arc::new(config).into()
    }
}
