//! A sandbox's `/etc`. The host's holds secrets, often readable by all, so only what programs need
//! to run is shown, and the files that describe the machine are written anew.

use std::{
    fs,
    path::{Path, PathBuf},
};

use belljar_linux::jail::{Content, Entry};
use belljar_protocol::{HOME, USER, USER_ID, control::GIT_SETTINGS, network::RESOLVER};

use crate::disk;

pub const HOSTNAME: &str = "belljar";

/// Shown whole. A trailing `*` stands for a version.
const SHOWN: &[&str] = &[
    "ImageMagick-*",
    "R",
    "alternatives",
    "bash_completion",
    "chromium",
    "chromium.d",
    "crypto-policies",
    "debian_version",
    "dotnet",
    "emacs",
    "fonts",
    "ghostscript",
    "groff",
    "inputrc",
    "java",
    "java-*",
    "jvm",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "libreoffice",
    "locale.alias",
    "localtime",
    "lsb-release",
    "magic",
    "man_db.conf",
    "manpath.config",
    "matplotlibrc",
    "mime.types",
    "mono",
    "nanorc",
    "os-release",
    "papersize",
    "php",
    "protocols",
    "python3*",
    "redhat-release",
    "services",
    "sgml",
    "shells",
    "terminfo",
    "texmf",
    "timezone",
    "vim",
    "vimrc",
    "xml",
];

/// The public parts of folders that also hold keys or passwords.
const SHOWN_PARTS: &[(&str, &[&str])] = &[
    ("ca-certificates", &["extracted"]),
    ("maven", &["logging", "m2.conf"]),
    ("pki", &["ca-trust", "java", "tls/cert.pem", "tls/certs", "tls/openssl.cnf"]),
    ("ssl", &["cert.pem", "certs", "openssl.cnf"]),
];

/// The host paths to show.
pub fn shown() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for path in disk::children(Path::new("/etc")) {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let matches = |pattern: &&str| {
            pattern.strip_suffix('*').map_or(*pattern == name, |stem| name.starts_with(stem))
        };
        if let Some((_, parts)) = SHOWN_PARTS.iter().find(|(folder, _)| *folder == name) {
            paths.extend(
                parts
                    .iter()
                    .map(|part| path.join(part))
                    .filter(|part| fs::symlink_metadata(part).is_ok()),
            );
        } else if SHOWN.iter().any(matches) {
            paths.push(path);
        }
    }
    paths
}

pub fn written() -> Vec<Entry> {
    let passwd = format!(
        "root:x:0:0:root:/root:/bin/bash\n\
         {USER}:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash\n\
         nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"
    );
    let files = [
        ("passwd", passwd),
        ("group", format!("root:x:0:\n{USER}:x:{USER_ID}:\nnogroup:x:65534:\n")),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        // Unlike a distribution's, it leaves PATH alone, so that login shells find the toolchains.
        ("profile", String::new()),
    ];
    files.map(file).into_iter().chain(of_machine()).collect()
}

fn file((name, text): (&str, String)) -> Entry {
    Entry::new(Path::new("etc").join(name), Content::File(text))
}

/// Those that replace an image's too.
pub fn of_machine() -> Vec<Entry> {
    let files = [
        ("hostname", format!("{HOSTNAME}\n")),
        ("hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")),
        // The guest answers every query, as soon as the host's resolver has.
        ("resolv.conf", format!("nameserver {RESOLVER}\noptions timeout:25 attempts:1\n")),
    ];
    let links = [("etc/mtab", "/proc/self/mounts"), ("etc/gitconfig", GIT_SETTINGS)];
    files
        .map(file)
        .into_iter()
        .chain(links.map(|(path, target)| Entry::new(path, Content::Link(target.into()))))
        .collect()
}
