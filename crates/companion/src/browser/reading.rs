//! Reads a page across its frames: snapshot, text, elements and pictures.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{Error, Result, browser::*, desktop::PictureFormat};
use serde::Deserialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};
use tokio::time::timeout;

use super::{
    call::Call,
    cdp::text,
    frames::{FRAME_PATIENCE, decode},
    locate::{Point, about},
};

/// In a script's text, it stands before the id of a frame whose text belongs there.
const FRAME_MARK: char = '\x01';
const DIFF_PATIENCE: std::time::Duration = std::time::Duration::from_millis(500);
/// The references that are set aside for a script whose answer never came. It may yet give them out.
const RESERVED: u64 = 100_000;
/// Chromium draws nothing beyond this many pixels.
const TALLEST: f64 = 16_384.0;

/// What callers were last shown of a tab's document.
#[derive(Default)]
pub struct Seen {
    /// The references behind the indexes.
    pub elements: Vec<String>,
    /// The region and text of the last snapshot.
    snapshot: Option<(Value, String)>,
}

#[derive(Deserialize)]
struct Numbered {
    found: Value,
    next: u64,
    title: String,
}

impl Call {
    /// Calls a script that may give out references.
    async fn numbered(&self, frame: &str, name: &str, options: &Value) -> Result<Numbered> {
        let mut last = self.chromium.memory.last_reference.lock().await;
        let next = *last + 1;
        *last += RESERVED;
        let answer: Numbered = self.read_in(frame, name, json!([next, options])).await?;
        *last = answer.next - 1;
        Ok(answer)
    }

    /// The same in an inner frame, which may have gone or hang.
    async fn inner(&self, frame: &str, name: &str, options: &Value) -> Option<Value> {
        self.tab.frames.borrow().world(frame)?;
        let answer = timeout(FRAME_PATIENCE, self.numbered(frame, name, options)).await;
        if answer.is_err() {
            self.note("A frame did not answer, and is left out.");
        }
        Some(answer.ok()?.ok()?.found)
    }

    /// Puts each frame's text in place of its mark, indented as the mark is.
    async fn with_frames(&self, found: &Value, name: &str, options: &Value) -> String {
        if !text(found).contains(FRAME_MARK) {
            return text(found).into();
        }
        let mut pending = VecDeque::from_iter(text(found).lines().map(String::from));
        let mut lines = Vec::new();
        while let Some(line) = pending.pop_front() {
            let Some((indent, frame)) = line.split_once(FRAME_MARK) else {
                lines.push(line);
                continue;
            };
            let inner = self.inner(frame.trim(), name, options).await.unwrap_or_default();
            for line in text(&inner).lines().rev() {
                pending.push_front(format!("{indent}{line}"));
            }
        }
        lines.join("\n")
    }

    /// A script's list, with each frame's in place of its entry.
    async fn list(&self, name: &str, options: Value) -> Result<Value> {
        self.introduce_frames().await;
        let mut pending: VecDeque<Value> =
            decode(self.numbered(&self.tab.id, name, &options).await?.found)?;
        let mut all = Vec::new();
        while let Some(entry) = pending.pop_front() {
            let Some(frame) = entry["frame"].as_str() else {
                all.push(entry);
                continue;
            };
            if let Some(Value::Array(inner)) = self.inner(frame, name, &options).await {
                inner.into_iter().rev().for_each(|entry| pending.push_front(entry));
            }
        }
        Ok(all.into())
    }

    pub async fn snapshot(&self, call: PageSnapshot) -> Result<Snapshot> {
        let PageSnapshot { selector, viewport, changed, urls } = call;
        let frame = match &selector {
            Some(selector) => self.locate(selector, "hold", json!({})).await?.frame,
            None => self.tab.id.clone(),
        };
        self.introduce_frames().await;
        let whole = json!({ "viewport": viewport, "urls": urls });
        let mut region = whole.clone();
        region["held"] = json!(selector);
        let Numbered { found, mut title, .. } = self.numbered(&frame, "outline", &region).await?;
        if frame != self.tab.id {
            title = self.read("title", json!([])).await?;
        }
        let mut snapshot = self.with_frames(&found, "outline", &whole).await;

        let last = self.tab.seen.borrow_mut().snapshot.replace((region.clone(), snapshot.clone()));
        match last.filter(|(of, _)| *of == region) {
            Some((_, last)) if changed => snapshot = changes(&last, &snapshot),
            None if changed => self.note("This is the first snapshot here, so it is whole."),
            _ => {}
        }
        Ok(Snapshot { url: self.tab.url(), title, snapshot })
    }

    pub async fn text(&self) -> Result<String> {
        self.introduce_frames().await;
        let found = self.numbered(&self.tab.id, "text", &Value::Null).await?.found;
        Ok(self.with_frames(&found, "text", &Value::Null).await)
    }

    pub async fn markdown(&self) -> Result<Markdown> {
        let html: String = self.read("article", json!([])).await?;
        let Location { url, title, .. } = self.location().await?;
        let markdown = crate::convert::html_to_markdown(html, url.clone()).await?;
        Ok(Markdown { url, title, markdown })
    }

    pub async fn elements(&self) -> Result<Vec<Element>> {
        let mut elements: Vec<Element> = decode(self.list("controls", Value::Null).await?)?;
        elements.iter_mut().enumerate().for_each(|(index, element)| element.index = index);
        self.tab.seen.borrow_mut().elements =
            elements.iter().map(|it| it.selector.clone()).collect();
        Ok(elements)
    }

    pub async fn find_text(&self, keyword: &str) -> Result<Vec<FoundText>> {
        if keyword.trim().is_empty() {
            return Err(Error::invalid("keyword", "it is empty"));
        }
        decode(self.list("findText", json!({ "keyword": keyword })).await?)
    }

    pub async fn screenshot(&self, call: &PageScreenshot) -> Result<Vec<u8>> {
        let mut params = match call.format {
            PictureFormat::Png => json!({ "format": "png" }),
            _ => json!({ "format": "jpeg", "quality": call.quality.0 }),
        };
        params["optimizeForSpeed"] = true.into();
        if call.full_page || call.selector.is_some() {
            let mut clip = match &call.selector {
                Some(selector) => self.box_of(selector).await?,
                None => {
                    self.page("Page.getLayoutMetrics", json!({})).await?["cssContentSize"].take()
                }
            };
            for side in ["width", "height"] {
                clip[side] = clip[side].as_f64().unwrap_or_default().clamp(1.0, TALLEST).into();
            }
            clip["scale"] = 1.into();
            params["clip"] = clip;
            params["captureBeyondViewport"] = true.into();
        }
        let picture = self.page("Page.captureScreenshot", params).await?;
        BASE64_STANDARD.decode(text(&picture["data"])).map_err(Error::failed)
    }

    /// In the coordinates of the whole page.
    async fn box_of(&self, selector: &str) -> Result<Value> {
        let mut found = self.locate(selector, "measure", json!({})).await?;
        let corner = self.point_in_tab(&found.frame, decode(found.value.clone())?, false).await?;
        let corner = corner.map_err(Error::refused).map_err(about(selector))?;
        let scrolled: Point = self.read("scrolled", json!([])).await?;
        found.value["x"] = (corner.x + scrolled.x).into();
        found.value["y"] = (corner.y + scrolled.y).into();
        Ok(found.value)
    }
}

/// The lines that went and came, each run of them with a line on either side to place it.
fn changes(old: &str, new: &str) -> String {
    let (old, new) = (format!("{old}\n"), format!("{new}\n"));
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(&old, &new);
    let runs = diff.grouped_ops(1).into_iter().map(|run| {
        let lines = run.iter().flat_map(|op| diff.iter_changes(op)).map(|change| {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            format!("{sign}{}", change.value())
        });
        lines.collect::<String>()
    });
    Vec::from_iter(runs).join("…\n").trim_end().into()
}
