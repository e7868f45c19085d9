//! Finds the element that a caller means, in whichever frame, and waits until it is ready.

use belljar_protocol::{Error, Result};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    call::Call,
    frames::{Answer, FRAME_PATIENCE, decode},
};

pub const NOTHING: &str = "nothing matches";
const INDEX: &str = "index=";

/// A script's task that was done to an element.
pub struct Found {
    pub frame: String,
    pub value: Value,
}

/// In CSS pixels of a frame's viewport.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

pub type Attempt<T> = Result<Result<T, String>>;

/// Says which selector an error is about.
pub fn about(selector: &str) -> impl Fn(Error) -> Error {
    move |error| Error { message: format!("{selector}: {}", error.message), ..error }
}

fn number_after(prefix: &str, selector: &str) -> Option<usize> {
    selector.trim().strip_prefix(prefix)?.parse().ok()
}

impl Call {
    /// Does the script's `task` to the element, once that can be done.
    pub async fn locate(&self, selector: &str, task: &str, options: Value) -> Result<Found> {
        let found = self.retry(async || self.attempt(selector, task, &options).await);
        found.await.map_err(about(selector))
    }

    /// As [`seek`](Self::seek), but a reference that is gone will not come back.
    pub async fn attempt(&self, selector: &str, task: &str, options: &Value) -> Attempt<Found> {
        let is_reference = number_after("@", selector).or(number_after(INDEX, selector)).is_some();
        match self.seek(selector, task, options).await? {
            Err(reason) if reason == NOTHING && is_reference => {
                Err(Error::refused("this element is not in the page any more; take a new snapshot"))
            }
            outcome => Ok(outcome),
        }
    }

    /// The main frame is searched first, and the others only if it has no match.
    pub async fn seek(&self, selector: &str, task: &str, options: &Value) -> Attempt<Found> {
        if selector.trim().is_empty() {
            return Err(Error::invalid("selector", "it is empty"));
        }
        let mut selector = match number_after(INDEX, selector) {
            Some(index) => self.selector(None, Some(index)).await?,
            None => selector.to_owned(),
        };
        let mut frame = self.tab.id.clone();
        let (mut widened, mut introduced) = (false, false);
        loop {
            match self.ask(&frame, "act", json!([selector, task, options])).await? {
                Answer::Done(value) => return Ok(Ok(Found { frame, value })),
                Answer::NotYet(reason) => return Ok(Err(reason)),
                Answer::Failed(cause) => return Err(Error::refused(cause)),
                Answer::Within { frame: Some(inner), rest } => {
                    (frame, selector, widened) = (inner, rest, true);
                }
                Answer::Within { .. } if introduced => {
                    return Ok(Err("its frame is still loading".into()));
                }
                Answer::Within { .. } => {
                    self.introduce_frames().await;
                    introduced = true;
                }
                Answer::Nothing if widened => return Ok(Err(NOTHING.into())),
                Answer::Nothing => match self.frame_with(&selector).await? {
                    Some(inner) => (frame, widened) = (inner, true),
                    None => return Ok(Err(NOTHING.into())),
                },
            }
        }
    }

    async fn frame_with(&self, selector: &str) -> Result<Option<String>> {
        let frames = self.tab.frames.borrow().children();
        let weigh = async |frame: &String| match timeout(
            FRAME_PATIENCE,
            self.ask(frame, "weigh", json!([selector])),
        )
        .await
        {
            Ok(Ok(Answer::Done(weight))) => weight.as_u64().unwrap_or(0),
            _ => 0,
        };
        let weights = join_all(frames.iter().map(weigh)).await;
        let most = weights.iter().copied().max().unwrap_or(0).max(1);
        let best = frames.into_iter().zip(weights).filter(|(_, weight)| *weight == most);
        let mut best = Vec::from_iter(best.map(|(frame, _)| frame));
        if best.len() > 1 && most > 1 {
            return Err(Error::refused(format_args!(
                "elements in {} frames match. Name one, as in \"iframe#pay >> button\"",
                best.len()
            )));
        }
        Ok(best.pop())
    }

    /// Where a point of `frame` is in the tab. With `reach`, nothing may cover it there.
    pub async fn point_in_tab(&self, frame: &str, mut point: Point, reach: bool) -> Attempt<Point> {
        if frame != self.tab.id {
            self.introduce_frames().await;
        }
        let mut frame = frame.to_owned();
        while frame != self.tab.id {
            let Some(parent) = self.tab.frames.borrow().parent(&frame) else {
                return Ok(Err("its frame has gone".into()));
            };
            match self.ask(&parent, "outOfFrame", json!([frame, point, { "reach": reach }])).await?
            {
                Answer::Done(outer) => point = decode(outer)?,
                Answer::NotYet(reason) | Answer::Failed(reason) => return Ok(Err(reason)),
                Answer::Nothing | Answer::Within { .. } => return Ok(Err(NOTHING.into())),
            }
            frame = parent;
        }
        Ok(Ok(point))
    }

    /// The selector that a call gives, directly or as an index.
    pub async fn selector(&self, selector: Option<String>, index: Option<usize>) -> Result<String> {
        let index = match (selector, index) {
            (Some(selector), _) => return Ok(selector),
            (None, Some(index)) => index,
            (None, None) => return Err(Error::invalid("selector", "give a selector or an index")),
        };
        if self.tab.seen.borrow().elements.is_empty() {
            self.elements().await?;
        }
        let elements = &self.tab.seen.borrow().elements;
        elements.get(index).cloned().ok_or_else(|| {
            let count = elements.len();
            Error::refused(format_args!("there is no element {index}; the last list had {count}"))
        })
    }
}
