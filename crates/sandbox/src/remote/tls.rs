//! Mutual TLS with pinned certificates. Each Belljar makes its own, and its key never leaves it.

use std::{fs, io, sync::Arc};

use belljar_protocol::{Error, Result, random_id, to_hex};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs::default_provider, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    version::TLS13,
};
use sha2::{Digest, Sha256};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Home, disk};

pub const SERVER_NAME: &str = "belljar";

pub struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

/// SHA-256, in hexadecimal.
pub fn fingerprint(bytes: &[u8]) -> String {
    to_hex(&Sha256::digest(bytes))
}

impl Identity {
    /// It is made on first use.
    pub fn of(home: &Home) -> Result<Self> {
        let path = home.state().join("identity.pem");
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format_args!("{}: {cause}", path.display()))
        };
        if !path.exists() {
            let made = rcgen::generate_simple_self_signed([SERVER_NAME.into()]);
            let made = made.map_err(|error| unusable(&error))?;
            let draft = path.with_extension(random_id(4));
            disk::replace(&draft, &(made.cert.pem() + &made.signing_key.serialize_pem()))?;
            // Unlike a rename, this leaves one that another process has made meanwhile.
            fs::hard_link(&draft, &path).ok();
            fs::remove_file(draft).ok();
        }
        let pem = fs::read(&path).map_err(|error| unusable(&error))?;
        Ok(Self {
            certificate: CertificateDer::from_pem_slice(&pem).map_err(|error| unusable(&error))?,
            key: PrivateKeyDer::from_pem_slice(&pem).map_err(|error| unusable(&error))?,
        })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.certificate)
    }

    /// Always the same for `purpose`, and nobody else can tell what it is.
    pub fn derive(&self, purpose: &[u8]) -> String {
        fingerprint(&[purpose, self.key.secret_der()].concat())
    }

    /// Connects only to the holder of the certificate with this fingerprint.
    pub fn connector(self, pinned: &str) -> Result<TlsConnector> {
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&TLS13])
            .and_then(|builder| {
                builder
                    .dangerous()
                    .with_custom_certificate_verifier(Holder::of(Some(pinned.into())))
                    .with_client_auth_cert(vec![self.certificate], self.key)
            });
        Ok(Arc::new(config.map_err(Error::unavailable)?).into())
    }

    /// Has each client prove that it holds a certificate. The caller must check which.
    pub fn acceptor(self) -> Result<TlsAcceptor> {
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&TLS13])
            .and_then(|builder| {
                builder
                    .with_client_cert_verifier(Holder::of(None))
                    .with_single_cert(vec![self.certificate], self.key)
            });
        let mut config = config.map_err(Error::unavailable)?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

/// Whether a handshake failed because the server has another certificate than the pinned one.
pub fn is_impostor(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

/// Checks that the other side holds its certificate's key. Names and dates play no part.
#[derive(Debug)]
struct Holder {
    pinned: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = Result<T, rustls::Error>;

impl Holder {
    fn of(pinned: Option<String>) -> Arc<Self> {
        Arc::new(Self { pinned, algorithms: default_provider().signature_verification_algorithms })
    }
}

/// The part that rustls's two verifier traits have in common.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Checked<HandshakeSignatureValid> {
            Err(rustls::Error::General("only TLS 1.3 is spoken".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Checked<HandshakeSignatureValid> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Holder {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        match self.pinned == Some(fingerprint(certificate)) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    signatures!();
}

impl ClientCertVerifier for Holder {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Checked<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    signatures!();
}
