//! Makes a sandbox's programs trust the certificate authorities that the host's do.

use std::{
    collections::HashSet,
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use belljar_protocol::{Error, Result, random_id};

/// Where the sandbox finds [`Trust::bundle`].
pub const BUNDLE: &str = "/etc/ssl/belljar-bundle.pem";

/// Sandboxes are shown these at the same paths.
pub const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];
/// Where an administrator puts the authorities to add to those.
const LOCAL_ANCHORS: &[&str] = &[
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/ca-certificates/trust-source/anchors",
];
/// Each names a file of authorities: on the host to be read, and in the sandbox to be used.
const VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// The others are set only where the host adds authorities, as they have side effects: Node starts
/// slower, and `requests` ignores a session's own choice.
const ALWAYS_SET: &[&str] = &["PIP_CERT", "SSL_CERT_FILE"];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

#[derive(Default)]
pub struct Trust {
    /// A host file with the system's authorities and those that the host's variables name.
    pub bundle: Option<PathBuf>,
    /// The system's file, if the sandbox finds the bundle there too.
    pub replaces: Option<PathBuf>,
    pub env: Vec<(String, String)>,
}

impl Trust {
    /// Keeps the bundle, if one is needed, in `folder`.
    pub fn find(folder: &Path) -> Result<Self> {
        let system = system_bundle();
        let mut files = Vec::from_iter(system.clone());
        for named in VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from) {
            if !files.contains(&named) && named.is_file() {
                files.push(named);
            }
        }
        let bundle =
            files.iter().any(|file| Some(file) != system.as_ref()).then(|| combine(&files, folder));
        let bundle = bundle.transpose()?;
        let Some(path) = bundle.as_ref().map(|_| BUNDLE.into()).or(system) else {
            return Ok(Self::default());
        };
        let has_entries = |folder| fs::read_dir(folder).is_ok_and(|mut it| it.next().is_some());
        let adds = VARIABLES.iter().any(|name| env::var_os(name).is_some())
            || LOCAL_ANCHORS.iter().any(has_entries);
        let names = VARIABLES.iter().filter(|name| adds || ALWAYS_SET.contains(name));
        let env = names.map(|name| (name.to_string(), path.display().to_string())).collect();
        Ok(Self { bundle, replaces: None, env })
    }

    /// The host file with all that is trusted.
    pub fn roots(&self) -> Option<PathBuf> {
        self.bundle.clone().or_else(system_bundle)
    }

    /// For a system with a bundle of its own: all that is trusted, if the host adds anything, and
    /// the variables that must name it.
    pub fn additions(&self) -> Option<(String, &'static [&'static str])> {
        let roots = self.roots().filter(|_| self.env.len() > ALWAYS_SET.len())?;
        Some((certificates(&String::from_utf8_lossy(&fs::read(roots).ok()?)), VARIABLES))
    }

    /// For a native sandbox from an image. The image's own authorities count, if it has any and the
    /// host adds none.
    pub fn for_image(&self, has_own: bool) -> Self {
        let is_needed = !has_own || self.env.len() > ALWAYS_SET.len();
        let bundle = self.roots().filter(|_| is_needed).and_then(|file| file.canonicalize().ok());
        let names = self.env.iter().filter(|_| bundle.is_some());
        let env = names.map(|(name, _)| (name.clone(), BUNDLE.into())).collect();
        Self { bundle, replaces: None, env }
    }

    /// With one more authority, in a bundle that is kept in `folder`, one sandbox's own.
    pub fn adding(self, certificate: &str, folder: &Path) -> Result<Self> {
        let roots = self.roots().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        let path = folder.join("bundle.pem");
        write_public(&path, &[certificate.as_bytes(), &roots].concat())?;
        Ok(Self {
            bundle: Some(path),
            // For programs that heed no variable, such as those on GnuTLS.
            replaces: system_bundle().and_then(|file| file.canonicalize().ok()),
            env: VARIABLES.iter().map(|name| (name.to_string(), BUNDLE.into())).collect(),
        })
    }
}

fn system_bundle() -> Option<PathBuf> {
    SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|path| path.is_file())
}

fn write_public(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_file_name(random_id(8));
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&draft, content))
        .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(|error| Error::unavailable(format_args!("{}: {error}", path.display())))
}

fn combine(files: &[PathBuf], folder: &Path) -> Result<PathBuf> {
    let contents = files.iter().filter_map(|file| fs::read(file).ok());
    let text = certificates(&String::from_utf8_lossy(&contents.collect::<Vec<_>>().concat()));
    let path = folder.join(format!("{}.pem", &blake3::hash(text.as_bytes()).to_hex()[..32]));
    if !path.exists() {
        write_public(&path, text.as_bytes())?;
    }
    Ok(path)
}

/// Each certificate once, and nothing else: such a file can hold a private key too.
fn certificates(text: &str) -> String {
    let mut seen = HashSet::new();
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.trim()));
    let bodies = bodies.filter(|body| !body.contains('-') && seen.insert(*body));
    bodies.map(|body| format!("{BEGIN}\n{}\n{END}\n", body.replace('\r', ""))).collect()
}

#[test]
fn only_certificates_pass() {
    let key = "-----BEGIN PRIVATE KEY-----\nS0VZ\n-----END PRIVATE KEY-----\n";
    let one = format!("{BEGIN}\r\nQQ\r\nQg\r\n{END}");
    let text = format!("\u{feff}{one}{key}{one}{BEGIN}\ncut\n{key}{END}");
    assert_eq!(certificates(&text), format!("{BEGIN}\nQQ\nQg\n{END}\n"));
}
