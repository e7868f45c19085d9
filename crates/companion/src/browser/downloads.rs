//! Downloads. Each is fetched outside the workspace, and enters it whole and under a free name.

use std::{
    fs, io,
    path::{Path, PathBuf},
    rc::Rc,
};

use belljar_protocol::{AbsolutePath, Error, Result, browser::Download};
use serde_json::{Value, json};
use tokio::task::{spawn_blocking, spawn_local};

use super::{
    call::Call,
    cdp::{BROWSER, text},
    chromium::Chromium,
    files, launch,
};

/// AIO's `/home/gem/Downloads` leads here.
const RUNNING: &str = "in_progress";
const KEPT: usize = 1000;

pub fn staging() -> PathBuf {
    launch::profile().join("Incoming")
}

pub fn folder() -> PathBuf {
    Path::new(belljar_protocol::places::workspace()).join("Downloads")
}

#[derive(Default)]
pub struct Downloads {
    entries: Vec<Entry>,
    /// How many earlier ones are forgotten.
    dropped: usize,
}

struct Entry {
    guid: String,
    /// The action that was the latest when it began.
    action: u64,
    /// Whether a wait has returned it.
    claimed: bool,
    download: Download,
}

impl Downloads {
    pub fn count(&self) -> usize {
        self.dropped + self.entries.len()
    }

    pub fn run_since(&self, count: usize) -> bool {
        let mut since = self.entries.iter().skip(count.saturating_sub(self.dropped));
        since.any(|entry| entry.download.state == RUNNING)
    }

    pub fn are_running(&self) -> bool {
        self.run_since(0)
    }

    pub fn list(&self) -> Vec<Download> {
        self.entries.iter().map(|entry| entry.download.clone()).collect()
    }

    pub fn abandon(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.download.state == RUNNING) {
            entry.download.state = "failed".into();
            entry.download.error = Some("the browser ended".into());
        }
    }

    fn get(&mut self, guid: &str) -> Option<&mut Download> {
        Some(&mut self.entries.iter_mut().rev().find(|entry| entry.guid == guid)?.download)
    }
}

/// Leads a context's downloads here. A DevTools client can lead them elsewhere.
pub fn direct(chromium: &Chromium, context: Option<&str>) {
    let mut params =
        json!({ "behavior": "allowAndName", "downloadPath": staging(), "eventsEnabled": true });
    if let Some(context) = context {
        params["browserContextId"] = context.into();
    }
    chromium.cdp.tell(BROWSER, "Browser.setDownloadBehavior", params);
}

pub fn begin(chromium: &Chromium, params: &Value) {
    let downloads = &mut *chromium.memory.downloads.borrow_mut();
    if downloads.entries.len() == KEPT {
        downloads.entries.remove(0);
        downloads.dropped += 1;
    }
    let download = Download {
        url: text(&params["url"]).chars().take(2000).collect(),
        suggested_filename: text(&params["suggestedFilename"]).into(),
        state: RUNNING.into(),
        path: None,
        bytes: 0,
        error: None,
    };
    let (guid, action) =
        (text(&params["guid"]).into(), chromium.memory.traffic.borrow().last_action());
    downloads.entries.push(Entry { guid, action, claimed: false, download });
}

pub fn progress(chromium: &Rc<Chromium>, params: &Value) {
    let guid = text(&params["guid"]).to_owned();
    let mut downloads = chromium.memory.downloads.borrow_mut();
    let Some(download) = downloads.get(&guid) else { return };
    download.bytes = params["receivedBytes"].as_u64().unwrap_or(download.bytes);
    let (state, name) = (text(&params["state"]).to_owned(), download.suggested_filename.clone());
    if state == "inProgress" {
        return;
    }
    let (chromium, reported) = (chromium.clone(), PathBuf::from(text(&params["filePath"])));
    spawn_local(async move {
        let staged = staging().join(&guid);
        let placed = spawn_blocking(move || match state.as_str() {
            "completed" if staged.exists() => {
                let placed = place(&staged, &name);
                fs::remove_file(staged).ok();
                placed
            }
            "completed" if reported.starts_with(folder()) => Ok(reported),
            // A DevTools client has led it to a folder of its own, and expects it to stay there.
            "completed" => place(&reported, &name),
            _ => Err(io::Error::other("it was cancelled or cut short")),
        });
        let placed = placed.await.unwrap_or_else(|panic| Err(io::Error::other(panic)));
        if let Some(download) = chromium.memory.downloads.borrow_mut().get(&guid) {
            download.state = if placed.is_ok() { "completed" } else { "failed" }.into();
            chromium.memory.note(match &placed {
                Ok(path) => format!("Downloaded {}.", path.display()),
                Err(error) => {
                    format!("The download of {} failed: {error}.", download.suggested_filename)
                }
            });
            download.path = placed.as_ref().ok().map(|path| path.display().to_string());
            download.error = placed.err().map(|error| error.to_string());
        }
        chromium.pulse.notify_waiters();
    });
}

fn place(source: &Path, name: &str) -> io::Result<PathBuf> {
    let name = Path::new(name).file_name().and_then(|name| name.to_str()).unwrap_or("download");
    files::copy_to_free_name(source, &folder(), name)
}

/// Waits for a download that no wait has returned, and that still runs or that the last action began.
pub async fn claim(call: &Call, save_path: Option<AbsolutePath>) -> Result<Download> {
    let memory = &call.chromium.memory;
    let action = memory.traffic.borrow().last_action();
    let ended = || {
        let entries = &mut memory.downloads.borrow_mut().entries;
        let is_due =
            |it: &&mut Entry| !it.claimed && (it.action >= action || it.download.state == RUNNING);
        let entry = entries.iter_mut().find(is_due)?;
        // One that this wait has seen running stays due when it ends.
        entry.action = entry.action.max(action);
        entry.claimed = entry.download.state != RUNNING;
        entry.claimed.then(|| (entry.guid.clone(), entry.download.clone()))
    };
    let (guid, mut download) =
        call.chromium.until(call.deadline, ended).await?.ok_or_else(|| {
            let is_running = memory.downloads.borrow().are_running();
            call.timed_out(if is_running {
                "the download is still running"
            } else {
                "no download began"
            })
        })?;
    let Some(path) = download.path.clone() else {
        return Err(Error::refused(format_args!("the download of {} failed", download.url)));
    };
    if let Some(target) = save_path {
        download.path = Some(target.to_string());
        let moved = spawn_blocking(move || files::relocate(Path::new(&path), &target));
        moved.await.map_err(Error::failed)?.map_err(|error| Error::invalid("save_path", error))?;
        if let Some(kept) = memory.downloads.borrow_mut().get(&guid) {
            kept.path.clone_from(&download.path);
        }
    }
    Ok(download)
}
