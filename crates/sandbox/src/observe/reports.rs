//! Reports, in the sandbox's folder on the host. Every method blocks.

use std::{fs, io, path::PathBuf, sync::Mutex};

use belljar_protocol::{
    Error, Operation, Result, lock,
    observe::{ListUsageReports, UsageReport},
    random_id, wire,
};
use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::disk;

const MAX_REPORTS: usize = 20;

pub struct Reports {
    folder: PathBuf,
    /// So that two calls with one key make one report.
    writing: Mutex<()>,
}

/// Written after its archive, and removed before it.
#[derive(Serialize, Deserialize)]
struct Entry {
    report: UsageReport,
    key: Option<String>,
}

pub struct Contents {
    pub session_id: Option<String>,
    /// Names and bytes.
    pub files: Vec<(&'static str, Vec<u8>)>,
}

impl Reports {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, writing: Mutex::default() }
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<UsageReport> {
        self.entries().into_iter().map(|entry| entry.report).collect()
    }

    pub fn read(&self, id: &str) -> Result<Vec<u8>> {
        fs::read(self.file(&self.find(id)?, "tar.gz")).map_err(Error::failed)
    }

    pub fn delete(&self, id: &str) -> Result<UsageReport> {
        let report = self.find(id)?;
        let removed = ["json", "tar.gz"].map(|kind| fs::remove_file(self.file(&report, kind)));
        removed.into_iter().collect::<io::Result<()>>().map_err(Error::failed)?;
        Ok(report)
    }

    /// Returns the report that has `key` already, if one does.
    pub fn add(
        &self,
        contents: Contents,
        reason: String,
        key: Option<String>,
    ) -> Result<UsageReport> {
        let _turn = lock(&self.writing);
        let earlier = self.entries();
        if let Some(same) = earlier.iter().find(|entry| key.is_some() && entry.key == key) {
            return Ok(same.report.clone());
        }
        let (report_id, created_at) = (random_id(8), Timestamp::now());
        let routes = ListUsageReports::INFO.route.map_or("", |route| route.path);
        let write = || {
            let archive = pack(&contents.files, created_at)?;
            let report = UsageReport {
                path: format!("{routes}/{report_id}"),
                report_id,
                session_id: contents.session_id,
                reason,
                created_at,
                size_bytes: archive.len() as u64,
            };
            fs::create_dir_all(&self.folder)?;
            fs::write(self.file(&report, "tar.gz"), archive)?;
            let entry = Entry { report, key };
            fs::write(self.file(&entry.report, "json"), wire::to_json(&entry))?;
            io::Result::Ok(entry.report)
        };
        let report = write()
            .map_err(|error| Error::failed(format_args!("cannot save the report: {error}")))?;
        for old in earlier.iter().rev().skip(MAX_REPORTS - 1) {
            _ = self.delete(&old.report.report_id);
        }
        Ok(report)
    }

    fn find(&self, id: &str) -> Result<UsageReport> {
        let found = self.list().into_iter().find(|report| report.report_id == id);
        found.ok_or_else(|| Error::not_found(format_args!("there is no report {id:?}")))
    }

    fn entries(&self) -> Vec<Entry> {
        let files = disk::children(&self.folder);
        let files = files.filter(|file| file.extension().is_some_and(|kind| kind == "json"));
        let mut entries: Vec<Entry> =
            files.filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok()).collect();
        entries.sort_by_key(|entry| entry.report.created_at);
        entries
    }

    fn file(&self, report: &UsageReport, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}", report.report_id))
    }
}

fn pack(files: &[(&str, Vec<u8>)], time: Timestamp) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(time.as_second().unsigned_abs());
        archive.append_data(&mut header, name, &bytes[..])?;
    }
    archive.into_inner()?.finish()
}
