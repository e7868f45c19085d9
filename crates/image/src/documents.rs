//! What is read of an image's indexes, manifests and configuration. Docker's and OCI's agree in it.

use std::{collections::BTreeMap, io};

use belljar_protocol::ARCHITECTURE;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Digest, malformed};

pub const MAX_DOCUMENT: u64 = 8 << 20;
/// Indexes within indexes.
pub const MAX_NESTING: usize = 4;
const MAX_LAYERS: usize = 256;
const MAX_ENV: usize = 256 << 10;
const MAX_VARIABLES: usize = 4096;

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

pub enum Document {
    Index(Vec<Descriptor>),
    Manifest { config: Descriptor, layers: Vec<Descriptor> },
}

pub struct Config {
    /// The digest of the configuration, which covers the layers. Docker calls it the image's id too.
    pub id: Digest,
    pub env: Vec<(String, String)>,
    /// Of each layer, uncompressed.
    pub layers: Vec<Digest>,
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> io::Result<T> {
    serde_json::from_slice(bytes).map_err(|error| malformed(format_args!("{what}: {error}")))
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == ARCHITECTURE
    }

    fn name(&self) -> String {
        format!("{:.20}/{:.20}", self.os, self.architecture)
    }
}

impl Descriptor {
    pub fn may_run_here(&self) -> bool {
        self.platform.as_ref().is_none_or(Platform::is_ours)
    }
}

impl Document {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Either {
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        match parse(bytes, "its manifest")? {
            Either { manifests: Some(manifests), config: None, .. } => Ok(Self::Index(manifests)),
            Either { manifests: None, config: Some(config), layers } => {
                Ok(Self::Manifest { config, layers: layers.unwrap_or_default() })
            }
            _ => Err(malformed("its manifest is neither OCI's nor Docker's schema 2")),
        }
    }
}

/// The entry of an index for this machine. The lowest variant runs on every processor.
pub fn choose(entries: &[Descriptor]) -> io::Result<&Descriptor> {
    let rank = |entry: &&Descriptor| {
        (entry.platform.is_none(), entry.platform.as_ref().and_then(|it| it.variant.clone()))
    };
    entries.iter().filter(|entry| entry.may_run_here()).min_by_key(rank).ok_or_else(|| {
        let others = entries.iter().filter_map(|entry| entry.platform.as_ref());
        let others = others.filter(|it| it.os != "unknown").map(Platform::name).take(16);
        foreign(&others.collect::<Vec<_>>().join(", "))
    })
}

fn foreign(platforms: &str) -> io::Error {
    malformed(format_args!("it is not made for linux/{ARCHITECTURE}, only for: {platforms}"))
}

impl Config {
    /// `layers` is how many the manifest has.
    pub fn parse(bytes: &[u8], layers: usize) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            config: Option<Process>,
            rootfs: Root,
        }
        #[derive(Deserialize)]
        struct Process {
            #[serde(rename = "Env")]
            env: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Root {
            diff_ids: Option<Vec<Digest>>,
        }

        let platform: Platform = parse(bytes, "its configuration")?;
        let Whole { config, rootfs } = parse(bytes, "its configuration")?;
        let env = config.and_then(|process| process.env).unwrap_or_default();
        let digests = rootfs.diff_ids.unwrap_or_default();
        if !platform.is_ours() {
            return Err(foreign(&platform.name()));
        } else if digests.len() != layers {
            return Err(malformed("its manifest and its configuration list different layers"));
        } else if layers > MAX_LAYERS {
            return Err(malformed(format_args!("it has over {MAX_LAYERS} layers")));
        } else if env.len() > MAX_VARIABLES {
            return Err(malformed(format_args!("it has over {MAX_VARIABLES} variables")));
        } else if env.concat().len() > MAX_ENV || env.concat().contains('\0') {
            return Err(malformed(
                "its variables are longer than 256 KiB, or hold a NUL character",
            ));
        }
        let pairs = env.iter().filter_map(|entry| entry.split_once('='));
        let env = pairs.filter(|(name, _)| !name.is_empty()).map(|(a, b)| (a.into(), b.into()));
        Ok(Self { id: Digest::of(bytes), env: env.collect(), layers: digests })
    }
}
