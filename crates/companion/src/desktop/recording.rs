//! The one recording of the screen.

use std::{
    cell::RefCell,
    fs,
    num::NonZeroU16,
    rc::Rc,
    time::{Duration, Instant},
};

use belljar_protocol::{
    AbsolutePath, Code, Error, Result,
    desktop::{RecordDisplay, Recording, RecordingAction, RecordingStatus, Size},
};
use tokio::{sync::Mutex, task::spawn_local};

use super::{
    Desktop, Display,
    encoder::{Encoder, Source, Video},
};

const DEFAULT_LIMIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Recorder(Mutex<Option<Take>>);

struct Take {
    path: AbsolutePath,
    began: Instant,
    encoder: Option<Encoder>,
    /// How long it ran, once it has ended.
    outcome: Rc<RefCell<Option<Result<Duration>>>>,
}

impl Recorder {
    pub async fn serve(&self, desktop: &Desktop, call: RecordDisplay) -> Result<Recording> {
        let mut take = self.0.lock().await;
        match (call.action, take.as_mut()) {
            (RecordingAction::Start, Some(take)) if take.is_running() => {
                let cause = format_args!("{} is being recorded; stop that first", take.path);
                Err(Error::new(Code::Conflict, cause))
            }
            (RecordingAction::Start, _) => take.insert(Take::start(desktop, call).await?).report(),
            (_, None) => Ok(Recording::default()),
            (RecordingAction::Status, Some(take)) => take.report(),
            (RecordingAction::Stop, Some(take)) => {
                if let Some(encoder) = take.encoder.take() {
                    let outcome = encoder.finish().await.map(|()| take.began.elapsed());
                    take.outcome.borrow_mut().get_or_insert(outcome);
                }
                take.report()
            }
        }
    }

    pub async fn is_running(&self) -> bool {
        self.0.lock().await.as_ref().is_some_and(Take::is_running)
    }
}

impl Take {
    async fn start(desktop: &Desktop, call: RecordDisplay) -> Result<Self> {
        let (fps, crf) = (call.fps.unwrap_or(5), call.crf.unwrap_or(28));
        let limit = call.max_duration.map_or(DEFAULT_LIMIT, |limit| limit.0);
        let checks = [
            ("fps", (1..=30).contains(&fps), "expected 1 to 30"),
            ("crf", crf <= 51, "expected 0 to 51"),
            ("max_duration", !limit.is_zero(), "expected more than zero seconds"),
        ];
        if let Some((field, _, cause)) = checks.into_iter().find(|(_, holds, _)| !holds) {
            return Err(Error::invalid(field, cause));
        }
        let path = call.save_path.unwrap_or_else(|| {
            let now = jiff::Timestamp::now().strftime("%Y%m%d_%H%M%S_%3f");
            format!("/tmp/recordings/recording_{now}.mp4").parse().expect("it is absolute")
        });

        let seat = desktop.seat().await?;
        let size = scaled(Display::size()?, call.width, call.height);
        let video = Video { path: &path, fps, crf, size: Some(size) };
        let encoder = Encoder::start(Source::Display(limit), &video).await?;
        let (began, ended, outcome) =
            (Instant::now(), encoder.ended(), Rc::new(RefCell::new(None)));
        let shared = outcome.clone();
        spawn_local(async move {
            shared.replace(Some(ended.await.map(|()| began.elapsed().min(limit))));
            drop(seat);
        });
        Ok(Self { path, began, encoder: Some(encoder), outcome })
    }

    fn is_running(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    fn report(&self) -> Result<Recording> {
        let (status, duration) = match self.outcome.borrow().clone() {
            None => (RecordingStatus::Recording, self.began.elapsed()),
            Some(duration) => (RecordingStatus::Stopped, duration?),
        };
        Ok(Recording {
            status,
            save_path: Some(self.path.clone()),
            duration: duration.as_secs_f64(),
            file_size_bytes: fs::metadata(&self.path).ok().map(|file| file.len()),
        })
    }
}

/// A side that is not given keeps the screen's proportions.
fn scaled(screen: Size, width: Option<NonZeroU16>, height: Option<NonZeroU16>) -> Size {
    let other = |side: NonZeroU16, own: u16, other: u16| {
        (u32::from(side.get()) * u32::from(other) / u32::from(own)).try_into().unwrap_or(u16::MAX)
    };
    match (width, height) {
        (None, None) => screen,
        (Some(width), Some(height)) => Size { width: width.get(), height: height.get() },
        (Some(w), None) => Size { width: w.get(), height: other(w, screen.width, screen.height) },
        (None, Some(h)) => Size { width: other(h, screen.height, screen.width), height: h.get() },
    }
}
