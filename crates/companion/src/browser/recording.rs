//! Records a tab. Chromium sends a picture when the page changes; each frame shows the latest.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{
    Code, Error, Result,
    browser::{PageRecord, PageRecordAction, PageRecording, PageScreenshot},
    desktop::PictureFormat,
    random_id,
};
use serde_json::json;
use tokio::{
    sync::{Mutex, SetOnce},
    task::spawn_local,
    time::interval,
};

use super::call::Call;
use crate::desktop::encoder::{Encoder, Source, Video};

/// A recording ends by itself at this length.
const LONGEST: Duration = Duration::from_secs(3600);
/// Of the encoder, whose input has already lost what `quality` allows.
const CRF: u8 = 23;

#[derive(Default)]
pub struct Recorder {
    latest: RefCell<Option<Rc<Take>>>,
    starting: Mutex<()>,
}

struct Take {
    path: String,
    fps: u32,
    frames: Cell<u32>,
    /// Lowered to stop it.
    most_frames: Cell<u32>,
    is_paused: Cell<bool>,
    outcome: SetOnce<Result<()>>,
}

impl Take {
    fn report(&self) -> Result<PageRecording> {
        let status = match self.outcome.get() {
            Some(outcome) => outcome.clone().map(|()| "stopped")?,
            None if self.is_paused.get() => "paused",
            None => "recording",
        };
        Ok(PageRecording {
            status: status.into(),
            save_path: Some(self.path.clone()),
            frames: self.frames.get().into(),
            duration: f64::from(self.frames.get()) / f64::from(self.fps),
        })
    }

    async fn film(&self, call: &Call, mut encoder: Encoder, mut picture: Vec<u8>) -> Result<()> {
        let mut ticks = interval(Duration::from_secs(1) / self.fps);
        loop {
            ticks.tick().await;
            if let Some(newer) = call.tab.state.borrow_mut().picture.take() {
                picture = BASE64_STANDARD.decode(newer).map_err(Error::failed)?;
            }
            // A video needs a frame, even if it is paused at once.
            if !self.is_paused.get() || self.frames.get() == 0 {
                encoder.add_frame(&picture).await?;
                self.frames.update(|frames| frames + 1);
            }
            let is_gone = call.tab.is_closed.get() || !call.chromium.cdp.is_open();
            if self.frames.get() >= self.most_frames.get() || is_gone {
                return encoder.finish().await;
            }
        }
    }
}

impl Recorder {
    pub async fn serve(&self, call: &Call, record: PageRecord) -> Result<PageRecording> {
        let action = record.action;
        let latest = self.latest.borrow().clone();
        let take = match (action, latest) {
            (PageRecordAction::Once | PageRecordAction::Start, _) => {
                self.start(call, record).await?
            }
            (PageRecordAction::Status, None) => {
                let status = "idle".into();
                return Ok(PageRecording { status, save_path: None, frames: 0, duration: 0.0 });
            }
            (PageRecordAction::Status | PageRecordAction::Stop, Some(take)) => take,
            (_, Some(take)) if !take.outcome.initialized() => take,
            _ => return Err(Error::refused("no tab is being recorded")),
        };
        match action {
            PageRecordAction::Pause => take.is_paused.set(true),
            PageRecordAction::Resume => take.is_paused.set(false),
            PageRecordAction::Stop => take.most_frames.set(0),
            _ => {}
        }
        if matches!(action, PageRecordAction::Once | PageRecordAction::Stop) {
            take.outcome.wait().await;
        }
        take.report()
    }

    async fn start(&self, call: &Call, record: PageRecord) -> Result<Rc<Take>> {
        let _alone = self.starting.lock().await;
        if self.latest.borrow().as_ref().is_some_and(|take| !take.outcome.initialized()) {
            return Err(Error::new(Code::Conflict, "a tab is being recorded; stop that first"));
        }
        let length =
            if record.action == PageRecordAction::Once { record.duration.0 } else { LONGEST };
        if length > LONGEST {
            return Err(Error::invalid("duration", "expected at most 3600 seconds"));
        }
        let unnamed = || format!("/tmp/recordings/page-{}.mp4", random_id(4));
        let path = record.save_path.map_or_else(unnamed, |path| path.to_string());
        let fps = u32::try_from(record.fps.0).map_err(Error::failed)?;
        let (format, quality) = (PictureFormat::Jpeg, record.quality);
        let first =
            call.screenshot(&PageScreenshot { format, quality, ..Default::default() }).await?;
        let video = Video { path: path.as_ref(), fps, crf: CRF, size: None };
        let encoder = Encoder::start(Source::Frames, &video).await?;
        call.page("Page.startScreencast", json!({ "format": "jpeg", "quality": quality.0 }))
            .await?;

        let take = Rc::new(Take {
            path,
            fps,
            frames: Cell::new(0),
            most_frames: Cell::new(u32::try_from((length * fps).as_secs()).unwrap_or(u32::MAX)),
            is_paused: Cell::new(false),
            outcome: SetOnce::new(),
        });
        self.latest.replace(Some(take.clone()));
        let (call, filmed) = (call.on(&call.tab), take.clone());
        spawn_local(async move {
            let outcome = filmed.film(&call, encoder, first).await;
            call.chromium.cdp.tell(&call.tab.session, "Page.stopScreencast", json!({}));
            call.tab.state.borrow_mut().picture = None;
            filmed.outcome.set(outcome).ok();
        });
        Ok(take)
    }
}
