//! Fetches what a URI names.

use std::{
    env, fs,
    io::{self, Read},
};

use belljar_protocol::{Code, Error, Result, convert::Source};
use data_url::DataUrl;
use ureq::{
    Agent, ResponseExt,
    tls::{PemItem, RootCerts, TlsConfig, parse_pem},
};

use crate::regular_file;

const MAX_INPUT: u64 = 64 << 20;
const USER_AGENT: &str = concat!("Belljar/", env!("CARGO_PKG_VERSION"));

#[derive(Default)]
pub struct Input {
    pub bytes: Vec<u8>,
    /// The path in the sandbox, or on the server.
    pub path: String,
    pub media_type: Option<String>,
    pub charset: Option<String>,
    /// A web page's URL, after any redirects.
    pub address: Option<String>,
}

pub fn load(source: Source) -> Result<Input> {
    match source {
        Source::File(path) => {
            let bytes = regular_file::open(&path).and_then(|file| {
                within_limit(Some(file.metadata()?.len()))?;
                read_all(file)
            });
            let bytes = bytes.map_err(|error| regular_file::failure(&path, &error))?;
            Ok(Input { bytes, path: path.to_string(), ..Input::default() })
        }
        Source::Data(uri) => decode(&uri),
        Source::Web(url) => download(&url),
    }
}

fn decode(uri: &str) -> Result<Input> {
    // Callers do not escape it, and never mean a fragment.
    let uri = uri.replace('#', "%23");
    let invalid = |_| Error::invalid("uri", "expected data:[TYPE][;base64],DATA");
    let data = DataUrl::process(&uri).map_err(invalid)?;
    let (bytes, _) = data.decode_to_vec().map_err(|error| Error::invalid("uri", error))?;
    within_limit(Some(bytes.len() as u64)).map_err(|error| Error::new(Code::TooLarge, error))?;
    let kind = data.mime_type();
    // Where none is given the standard says ASCII, and callers send UTF-8.
    let charset = kind.get_parameter("charset").filter(|name| *name != "US-ASCII");
    Ok(Input {
        bytes,
        media_type: Some(format!("{}/{}", kind.type_, kind.subtype)),
        charset: charset.map(str::to_owned),
        ..Input::default()
    })
}

fn download(url: &str) -> Result<Input> {
    let failed = |cause: &dyn std::fmt::Display| format!("the download failed: {cause}");
    let mut config = Agent::config_builder().user_agent(USER_AGENT).http_status_as_error(false);
    if let Some(roots) = authorities() {
        config = config.tls_config(TlsConfig::builder().root_certs(roots).build());
    }
    let url = url.replace(' ', "%20");
    let response = config.build().new_agent().get(url).call().map_err(|error| match error {
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => Error::invalid("uri", error),
        _ => Error::refused(failed(&error)),
    })?;
    if !response.status().is_success() {
        let status = response.status();
        return Err(Error::refused(failed(&format_args!("the server answered {status}"))));
    }
    let address = response.get_uri().clone();
    let mut body = response.into_body();
    let bytes = within_limit(body.content_length()).and_then(|()| read_all(body.as_reader()));
    Ok(Input {
        bytes: bytes.map_err(|error| Error::new(regular_file::code(&error), failed(&error)))?,
        path: address.path().into(),
        media_type: body.mime_type().map(str::to_ascii_lowercase),
        charset: body.charset().map(str::to_owned),
        address: Some(without_password(&address)),
    })
}

/// It would otherwise show in every link of the page.
fn without_password(address: &http::Uri) -> String {
    let user = address.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    let text = address.to_string();
    user.map_or(text.clone(), |(user, _)| text.replacen(&format!("{user}@"), "", 1))
}

/// Those that the sandbox's other programs trust.
fn authorities() -> Option<RootCerts> {
    let bundle = fs::read(env::var_os("SSL_CERT_FILE")?).ok()?;
    let certificates = parse_pem(&bundle).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Some(certificates.into())
}

fn read_all(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = reader.take(MAX_INPUT + 1).read_to_end(&mut bytes)?;
    within_limit(Some(size as u64)).map(|()| bytes)
}

fn within_limit(size: Option<u64>) -> io::Result<()> {
    if size > Some(MAX_INPUT) {
        let cause = format!("it is over the limit of {} MiB", MAX_INPUT >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(())
}
