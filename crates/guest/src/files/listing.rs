//! Listing a folder, and finding files by name.

use std::{
    cmp::Ordering,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use belljar_protocol::{
    Error, Reply,
    file::{
        FileFind, FileGlob, FileList, FoundFiles, GlobMatch, GlobMatches, ListedFile, Listing,
        SortKey,
    },
};
use globset::{GlobBuilder, GlobMatcher};
use jiff::Timestamp;
use rustix::{fs::FileType, io::Errno};

use super::{
    failure::{Failure, Result},
    ignored::Globs,
    place,
    walk::{Entry, Walk},
};

const MAX_LISTED: usize = 10_000;

pub fn list(call: FileList) -> Result<Reply<Listing>> {
    let depth = if call.recursive { call.max_depth.unwrap_or(usize::MAX) } else { 1 };
    let suffixes: Vec<_> = (call.file_types.iter())
        .map(|kind| format!(".{}", kind.trim_start_matches(['*', '.']).to_lowercase()))
        .collect();
    let mut first = First::new(MAX_LISTED, call.sort_by.unwrap_or(SortKey::Name), call.sort_desc);
    let mut directory_count = 0;
    let mut walk = Walk::new(&call.path, depth)?;
    while let Some(entry) = walk.next() {
        if entry.is_hidden() && !call.show_hidden {
            walk.prune();
            continue;
        }
        let found = Found::new(entry);
        let name = found.name().to_lowercase();
        if found.is_folder || suffixes.is_empty() || suffixes.iter().any(|s| name.ends_with(s)) {
            directory_count += usize::from(found.is_folder);
            first.offer(found);
        }
    }

    let (total_count, truncated) = (first.offered, first.offered > MAX_LISTED || walk.cut);
    let files = first.into_sorted().map(|mut found| ListedFile {
        size: found.size().filter(|_| call.include_size),
        modified_time: found.metadata().and_then(modified),
        permissions: found.metadata().filter(|_| call.include_permissions).map(permissions),
        extension: found.extension(),
        name: found.name(),
        path: found.path.display().to_string(),
        is_directory: found.is_folder,
    });
    let listing = Listing {
        path: call.path,
        files: files.collect(),
        total_count,
        directory_count,
        file_count: total_count - directory_count,
        truncated,
    };
    Ok(Reply::ok(listing).with_hint(walk.hint()))
}

pub fn find(call: FileFind) -> Result<Reply<FoundFiles>> {
    let pattern = matcher("glob", &format!("**/{}", call.glob.trim_start_matches("./")))?;
    let mut walk = Walk::new(&call.path, usize::MAX)?;
    let mut matching = (walk.by_ref())
        .filter(|entry| pattern.is_match(relative(&entry.path, &call.path)))
        .map(Found::new)
        .filter(|found| !found.is_folder)
        .map(|found| found.path.display().to_string());
    let files = matching.by_ref().take(MAX_LISTED).collect();
    let truncated = matching.next().is_some() || walk.cut;
    Ok(Reply::ok(FoundFiles { path: call.path, files, truncated }).with_hint(walk.hint()))
}

pub fn glob(call: FileGlob) -> Result<Reply<GlobMatches>> {
    // The walk starts below the pattern's plain folders, and goes no deeper than the rest can match.
    let whole = call.pattern.trim_end_matches('/');
    let wildcard = whole.find(['*', '?', '[', '{', '\\']).unwrap_or(whole.len());
    let (plain, rest) = whole.split_at(whole[..wildcard].rfind('/').map_or(0, |at| at + 1));
    let root: PathBuf = call.path.join(plain).components().collect();
    let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
    let pattern = matcher("pattern", rest)?;
    let exclude = Globs::new("exclude", &call.path, &call.exclude)?;
    // As in a shell, a hidden name is matched by a part of the pattern that starts with a dot.
    let dotted = rest.split('/').filter(|part| part.starts_with('.') || part.starts_with("{."));
    let dotted: Vec<_> = dotted.filter_map(|part| matcher("pattern", part).ok()).collect();

    if !place::locate(&call.path)?.metadata()?.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    let mut first =
        First::new(call.max_results.0, call.sort_by.unwrap_or(SortKey::Path), call.sort_desc);
    let (mut cut, mut hint) = (false, None);
    match Walk::new(&root, depth).map_err(Failure::from) {
        Err(failure) if failure.is(Errno::NOENT) || failure.is(Errno::NOTDIR) => {}
        Err(failure) => return Err(failure.at(&root)),
        Ok(mut walk) => {
            while let Some(entry) = walk.next() {
                let visible = call.include_hidden
                    || !entry.is_hidden()
                    || dotted.iter().any(|part| part.is_match(entry.name()));
                if !visible || exclude.matches(&entry.path, entry.is_folder()) {
                    walk.prune();
                } else if pattern.is_match(relative(&entry.path, &root)) {
                    let found = Found::new(entry);
                    if !(call.files_only && found.is_folder) {
                        first.offer(found);
                    }
                }
            }
            (cut, hint) = (walk.cut, walk.hint());
        }
    }

    let (total_count, truncated) = (first.offered, cut || first.offered > first.limit);
    let files = first.into_sorted().map(|mut found| GlobMatch {
        size: call.include_metadata.then(|| found.size()).flatten(),
        modified_time: call.include_metadata.then(|| found.metadata().and_then(modified)).flatten(),
        name: found.name(),
        path: found.path.display().to_string(),
        is_directory: found.is_folder,
    });
    let files = files.collect();
    let found =
        GlobMatches { path: call.path, pattern: call.pattern, files, total_count, truncated };
    Ok(Reply::ok(found).with_hint(hint))
}

fn matcher(field: &str, pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    Ok(glob.map_err(|error| Error::invalid(field, error.kind()))?.compile_matcher())
}

fn relative<'a>(path: &'a Path, root: &Path) -> &'a Path {
    path.strip_prefix(root).expect("a walk stays under its root")
}

pub fn modified(metadata: &Metadata) -> Option<Timestamp> {
    // Microseconds, which is as much as Python's `datetime` holds.
    Timestamp::new(metadata.mtime(), i32::try_from(metadata.mtime_nsec() / 1000 * 1000).ok()?).ok()
}

pub fn permissions(metadata: &Metadata) -> String {
    format!("{:03o}", metadata.mode() & 0o7777)
}

/// An entry, which is examined only once something needs that.
struct Found {
    path: PathBuf,
    is_folder: bool,
    metadata: Option<Box<Metadata>>,
}

impl Found {
    fn new(entry: Entry) -> Self {
        let mut found = Self { is_folder: entry.is_folder(), path: entry.path, metadata: None };
        if entry.kind == FileType::Symlink {
            let target = place::locate(&found.path).and_then(|target| target.metadata());
            found.metadata = target.ok().map(Box::new);
            found.is_folder = found.metadata.as_ref().is_some_and(|target| target.is_dir());
        }
        found
    }

    fn metadata(&mut self) -> Option<&Metadata> {
        if self.metadata.is_none() {
            self.metadata = self.path.symlink_metadata().ok().map(Box::new);
        }
        self.metadata.as_deref()
    }

    fn size(&mut self) -> Option<u64> {
        self.metadata().filter(|metadata| !metadata.is_dir()).map(Metadata::len)
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    fn extension(&self) -> Option<String> {
        self.path.extension().filter(|_| !self.is_folder).map(|end| format!(".{}", end.display()))
    }
}

/// Keeps the first `limit` entries, by some order, of however many it is offered.
struct First {
    limit: usize,
    key: SortKey,
    descending: bool,
    offered: usize,
    /// Each after its rank and its turn in the walk, which is the order of paths.
    kept: Vec<((i128, String), usize, Found)>,
}

impl First {
    fn new(limit: usize, key: SortKey, descending: bool) -> Self {
        Self { limit, key, descending, offered: 0, kept: Vec::new() }
    }

    fn offer(&mut self, mut found: Found) {
        let rank = match self.key {
            SortKey::Path => (0, String::new()),
            SortKey::Name => (0, found.name()),
            SortKey::Size => (found.size().unwrap_or(0).into(), String::new()),
            SortKey::Modified => {
                let time = found.metadata().and_then(modified);
                (time.map_or(0, Timestamp::as_nanosecond), String::new())
            }
            SortKey::Type => ((!found.is_folder).into(), found.extension().unwrap_or_default()),
        };
        self.kept.push((rank, self.offered, found));
        self.offered += 1;
        if self.kept.len() == 2 * self.limit {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let direction = if self.descending { Ordering::reverse } else { std::convert::identity };
        self.kept.sort_by(|a, b| direction((&a.0, a.1).cmp(&(&b.0, b.1))));
        self.kept.truncate(self.limit);
    }

    fn into_sorted(mut self) -> impl Iterator<Item = Found> {
        self.trim();
        self.kept.into_iter().map(|(.., found)| found)
    }
}
