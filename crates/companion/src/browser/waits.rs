//! Waits for what a caller names, and for a person to solve a captcha.

use std::time::Duration;

use belljar_protocol::{Error, Result, browser::*};
use serde_json::{Value, json};
use tokio::time::{sleep_until, timeout, timeout_at};

use super::{
    call::Call,
    downloads,
    evaluate::NAVIGATED,
    frames::{Answer, FRAME_PATIENCE},
    locate::{NOTHING, about},
    patterns,
};

/// A script's variables, and a captcha's token, change without an event.
const RECHECK: Duration = Duration::from_millis(50);
const CAPTCHA_RECHECK: Duration = Duration::from_millis(250);

fn required(field: &str, value: Option<String>) -> Result<String> {
    value.ok_or_else(|| Error::invalid(field, "this type of wait needs it"))
}

impl Call {
    pub async fn wait(&self, wait: PageWait) -> Result<Value> {
        let url = wait.url.or(wait.url_pattern);
        match wait.kind {
            WaitKind::Selector => {
                self.await_element(&required("selector", wait.selector)?, wait.state).await?;
            }
            WaitKind::Load => {
                let stage = serde_json::from_value(wait.state.unwrap_or("load".into()).into());
                self.await_stage(stage.map_err(|error| Error::invalid("state", error))?).await?;
            }
            WaitKind::NetworkIdle => self.await_stage(LoadStage::NetworkIdle).await?,
            WaitKind::Url => {
                let pattern = required("url", url)?;
                let is_there = || patterns::matches(&pattern, &self.tab.url()).then_some(());
                self.until(is_there).await?.ok_or_else(|| {
                    self.timed_out(&format!("the address is {}, not {pattern}", self.tab.url()))
                })?;
                self.await_stage(LoadStage::DomContentLoaded).await?;
            }
            WaitKind::Request | WaitKind::Response => {
                let pattern = required("url_pattern", url)?;
                let is_answered = wait.kind == WaitKind::Response;
                let traffic = &self.chromium.memory.traffic;
                let since = traffic.borrow().last_action();
                let found = self.until(|| traffic.borrow_mut().claim(since, &pattern, is_answered));
                let what = if is_answered { "response from" } else { "request to" };
                let missing = || self.timed_out(&format!("there was no {what} {pattern}"));
                return Ok(json!(found.await?.ok_or_else(missing)?));
            }
            WaitKind::Download => return Ok(json!(downloads::claim(self, wait.save_path).await?)),
            WaitKind::Function => {
                let recheck = match wait.polling {
                    None => RECHECK,
                    Some(period) => Duration::try_from_secs_f64(period.max(1.0) / 1000.0)
                        .map_err(|error| Error::invalid("polling", error))?,
                };
                return self.await_truth(&required("expression", wait.expression)?, recheck).await;
            }
            WaitKind::Timeout => sleep_until(self.deadline).await,
        }
        Ok(json!({ "url": self.tab.url() }))
    }

    async fn await_element(&self, selector: &str, state: Option<String>) -> Result<()> {
        let state = state.as_deref().unwrap_or("visible");
        if !["attached", "detached", "hidden", "visible"].contains(&state) {
            return Err(Error::invalid("state", "expected visible, hidden, attached or detached"));
        }
        let attempt = async || {
            let present = match self.seek(selector, "see", &Value::Null).await? {
                Ok(found) if found.value == true => "visible",
                Ok(_) => "hidden",
                Err(reason) if reason == NOTHING => "detached",
                Err(reason) => return Ok(Err(reason)),
            };
            Ok(match (state, present) {
                ("attached", "visible" | "hidden") | ("hidden", "detached") => Ok(()),
                _ if state == present => Ok(()),
                (_, "detached") => Err(NOTHING.into()),
                _ => Err(format!("it is still {present}")),
            })
        };
        self.retry(attempt).await.map_err(about(selector))
    }

    async fn await_truth(&self, source: &str, recheck: Duration) -> Result<Value> {
        let code = self.runnable(source).await?;
        let attempt = async || {
            self.ask(&self.tab.id, "watch", json!([])).await?;
            match self.run(&code).await {
                Ok(value) if is_falsy(&value) => {
                    Ok(Err(format!("the expression is still {value}")))
                }
                Ok(value) => Ok(Ok(value)),
                Err(error) if error.message == NAVIGATED => Ok(Err(error.message)),
                Err(error) => Err(error),
            }
        };
        let outcome = self.try_until_deadline(recheck, attempt).await?;
        outcome.map_err(|reason| self.timed_out(&reason))
    }

    /// The kind of the unsolved captcha that the page or one of its frames shows.
    async fn captcha_kind(&self) -> Result<Option<String>> {
        if let Some(kind) = self.read("captcha", json!([])).await? {
            return Ok(Some(kind));
        }
        let frames = self.tab.frames.borrow().children();
        for frame in frames {
            let answer = timeout(FRAME_PATIENCE, self.ask(&frame, "captcha", json!([]))).await;
            if let Ok(Ok(Answer::Done(Value::String(kind)))) = answer {
                return Ok(Some(kind));
            }
        }
        Ok(None)
    }

    pub async fn detect_captcha(&self) -> Result<Captcha> {
        let kind = self.captcha_kind().await?;
        if kind.is_some() {
            self.note(
                "A person has to solve this. Ask them to open `vnc_url` from /v1/browser/info, \
                 and wait with /v1/browser/captcha/wait.",
            );
        }
        Ok(Captcha { detected: kind.is_some(), kind, url: self.tab.url() })
    }

    /// The person may meet dialogs and slow pages, and neither ends the wait.
    pub async fn await_captcha(&self) -> Result<CaptchaWaited> {
        self.chromium.activate(&self.tab);
        let attempt = async || {
            self.ask(&self.tab.id, "watch", json!([])).await?;
            Ok(self.captcha_kind().await?.map_or(Ok(()), Err))
        };
        let solved = self.try_until_deadline(CAPTCHA_RECHECK, attempt);
        let resolved = match timeout_at(self.deadline + FRAME_PATIENCE, solved).await {
            Ok(outcome) => outcome?.is_ok(),
            Err(_) => false,
        };
        Ok(CaptchaWaited { resolved })
    }
}

fn is_falsy(value: &Value) -> bool {
    value.is_null() || *value == false || *value == "" || value.as_f64() == Some(0.0)
}
