//! Loads images from what `docker save` writes, or from an OCI layout in a folder or tar file.

use std::{
    cell::Cell,
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Component, Path, PathBuf},
};

use belljar_protocol::{Error, Result};
use serde::Deserialize;

use crate::{
    Digest, Image, Name, Store,
    documents::{Config, Descriptor, Document, MAX_DOCUMENT, MAX_NESTING, choose, parse},
    layer::{MAX_BYTES, Rationed, decompressed, too_large},
    malformed,
    tree::open_file_within,
};

const MAX_MEMBERS: usize = 100_000;
/// Of all members together. The library reads long names into memory.
const MAX_HEADERS: u64 = 64 << 20;
const MAX_IMAGES: usize = 256;
const TAR_MAGIC_AT: u64 = 257;

pub struct Loaded {
    pub image: Image,
    pub names: Vec<Name>,
}

/// One image of an archive.
struct Listed {
    config: Config,
    layers: Vec<PathBuf>,
    names: Vec<Name>,
}

enum Archive {
    Folder(File),
    Tar(File, HashMap<PathBuf, Member>),
}

enum Member {
    File {
        start: u64,
        length: u64,
    },
    /// Older versions of Docker save a repeated layer as one.
    Link(PathBuf),
}

impl Store {
    /// `source` is a file, pipe or folder. `name` replaces the names of an archive's only image. Blocks.
    pub fn load(&self, source: File, name: Option<Name>) -> Result<Vec<Loaded>> {
        let load = || {
            let archive = Archive::open(source, self)?;
            let mut listed = archive.list()?;
            match (&mut listed[..], name) {
                ([], _) => return Err(malformed("it has no image for this machine")),
                ([only], Some(name)) => only.names = vec![name],
                (_, Some(_)) => {
                    return Err(malformed("it has several images, so none can be named"));
                }
                _ => {}
            }
            let add = |Listed { config, layers, names }| {
                let image = self.add(&config, &names, |unpacker| {
                    let mut pairs = layers.iter().zip(&config.layers);
                    pairs.try_for_each(|(path, digest)| unpacker.apply(archive.file(path)?, digest))
                })?;
                Ok(Loaded { image, names })
            };
            listed.into_iter().map(add).collect::<io::Result<_>>()
        };
        load().map_err(|error| Error::refused(format_args!("cannot load the archive: {error}")))
    }
}

impl Archive {
    fn open(mut file: File, store: &Store) -> io::Result<Self> {
        if file.metadata()?.is_dir() {
            return Ok(Self::Folder(file));
        }
        // Members are read in any order, which neither a pipe nor a compressed file allows.
        if !is_tar(&file) {
            let mut copy = store.scratch_file()?;
            if io::copy(&mut decompressed(&file)?.take(MAX_BYTES), &mut copy)? == MAX_BYTES {
                return Err(too_large());
            }
            file = copy;
        }
        if !is_tar(&file) {
            return Err(malformed("it is not a tar file, plain or compressed with gzip or zstd"));
        }
        file.rewind()?;
        let mut members = HashMap::new();
        let allowance = Cell::new(MAX_HEADERS);
        let headers = Rationed(&file, &allowance, "its headers are larger than 64 MiB");
        for entry in tar::Archive::new(headers).entries_with_seek()?.take(MAX_MEMBERS) {
            let entry = entry?;
            let path = tidy(&entry.path()?);
            let member = match entry.link_name()? {
                Some(target) if entry.header().entry_type().is_hard_link() => {
                    Member::Link(tidy(&target))
                }
                Some(target) => Member::Link(tidy(&path.join("..").join(target))),
                None => Member::File { start: entry.raw_file_position(), length: entry.size() },
            };
            members.insert(path, member);
        }
        Ok(Self::Tar(file, members))
    }

    /// Only one may be read at a time.
    fn file(&self, path: &Path) -> io::Result<io::Take<File>> {
        let open = || match self {
            Self::Folder(folder) => Ok(open_file_within(folder, path)?.take(u64::MAX)),
            Self::Tar(file, members) => {
                let mut member = members.get(&tidy(path));
                if let Some(Member::Link(target)) = member {
                    member = members.get(target);
                }
                let Some(&Member::File { start, length }) = member else {
                    return Err(io::ErrorKind::NotFound.into());
                };
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(start))?;
                Ok(file.take(length))
            }
        };
        open().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("{:.200?}: {error}", path.to_string_lossy()))
        })
    }

    fn document(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.file(path)?.take(MAX_DOCUMENT).read_to_end(&mut bytes)? as u64 {
            MAX_DOCUMENT => Err(malformed("one of its JSON files is larger than 8 MiB")),
            _ => Ok(bytes),
        }
    }

    fn blob(&self, digest: &Digest) -> io::Result<Vec<u8>> {
        let bytes = self.document(&blob_path(digest))?;
        digest.expect(&Digest::of(&bytes)).map(|()| bytes)
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        if self.file("manifest.json".as_ref()).is_ok() {
            return self.list_dockers();
        } else if self.file("index.json".as_ref()).is_err() {
            return Err(malformed("it is neither from `docker save` nor an OCI layout"));
        }
        let Document::Index(entries) = Document::parse(&self.document("index.json".as_ref())?)?
        else {
            return Err(malformed("index.json lists no manifests"));
        };
        let ours = few(&entries)?.iter().filter(|entry| entry.may_run_here());
        ours.map(|entry| self.follow(entry)).collect()
    }

    fn list_dockers(&self) -> io::Result<Vec<Listed>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: PathBuf,
            repo_tags: Option<Vec<String>>,
            layers: Option<Vec<PathBuf>>,
        }
        let list = |saved: Saved| {
            let layers = saved.layers.unwrap_or_default();
            let config = Config::parse(&self.document(&saved.config)?, layers.len())?;
            // Its file is named after its digest.
            let stem = saved.config.file_stem().and_then(|stem| Digest::from_hex(stem.to_str()?));
            stem.map_or(Ok(()), |digest| digest.expect(&config.id))?;
            let names =
                saved.repo_tags.iter().flatten().map(|name| name.parse().map_err(malformed));
            Ok(Listed { config, layers, names: tags_only(names.collect::<io::Result<_>>()?) })
        };
        let saved: Vec<_> = parse(&self.document("manifest.json".as_ref())?, "manifest.json")?;
        few(&saved)?;
        saved.into_iter().map(list).collect()
    }

    fn follow(&self, entry: &Descriptor) -> io::Result<Listed> {
        let note = |key: &str| entry.annotations.as_ref()?.get(key);
        // The second is often a tag alone, which names nothing.
        let name = note("io.containerd.image.name").or_else(|| {
            note("org.opencontainers.image.ref.name").filter(|name| name.contains([':', '/']))
        });
        let names = tags_only(name.and_then(|name| name.parse().ok()).into_iter().collect());
        let mut digest = entry.digest.clone();
        for _ in 0..MAX_NESTING {
            match Document::parse(&self.blob(&digest)?)? {
                Document::Index(entries) => digest = choose(&entries)?.digest.clone(),
                Document::Manifest { config, layers } => {
                    let config = Config::parse(&self.blob(&config.digest)?, layers.len())?;
                    let layers = layers.iter().map(|layer| blob_path(&layer.digest)).collect();
                    return Ok(Listed { config, layers, names });
                }
            }
        }
        Err(malformed("its indexes are nested too deeply"))
    }
}

/// All their configurations are in memory at once.
fn few<T>(images: &[T]) -> io::Result<&[T]> {
    match images.len() {
        0..=MAX_IMAGES => Ok(images),
        _ => Err(malformed(format_args!("it has over {MAX_IMAGES} images"))),
    }
}

/// A name with a digest promises content, which an archive's word does not prove.
fn tags_only(mut names: Vec<Name>) -> Vec<Name> {
    names.retain(|name| matches!(name.version, crate::name::Version::Tag(_)));
    names
}

fn is_tar(file: &File) -> bool {
    let mut magic = [0; 5];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut magic, TAR_MAGIC_AT).is_ok()
        && magic == *b"ustar"
}

fn blob_path(digest: &Digest) -> PathBuf {
    Path::new("blobs/sha256").join(digest.hex())
}

/// A member's path, as a key.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::Normal(name) => tidy.push(name),
            Component::ParentDir => _ = tidy.pop(),
            _ => {}
        }
        tidy
    })
}
