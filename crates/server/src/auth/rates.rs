//! How often each key may call, and how often anyone may show a wrong one.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use belljar_protocol::{Code, Error, Result, lock};
use belljar_sandbox::Settings;

const MINUTE: Duration = Duration::from_mins(1);

pub struct Rates {
    requests: Rate,
    failures: Rate,
    /// By key: when it has its whole allowance again.
    keys: Mutex<HashMap<String, Instant>>,
    /// The same for all strangers together, whose addresses a proxy or loopback would hide.
    strangers: Mutex<Instant>,
}

/// A minute's allowance can be used at once, and comes back evenly.
struct Rate {
    /// 0 is no limit.
    per_minute: u32,
    what: &'static str,
}

impl Rates {
    pub fn new(settings: &Settings) -> Self {
        Self {
            requests: Rate {
                per_minute: settings.server.requests_per_minute,
                what: "requests with one key (server.requests_per_minute)",
            },
            failures: Rate {
                per_minute: settings.server.failed_sign_ins_per_minute,
                what: "wrong keys (server.failed_sign_ins_per_minute)",
            },
            keys: Mutex::default(),
            strangers: Mutex::new(Instant::now()),
        }
    }

    pub fn count_request(&self, key: &str) -> Result<()> {
        let (mut keys, now) = (lock(&self.keys), Instant::now());
        if let Some(rested) = keys.get_mut(key) {
            *rested = self.requests.after_one_more(*rested, now)?;
            return Ok(());
        }
        if keys.len() == keys.capacity() {
            keys.retain(|_, rested| *rested > now);
        }
        keys.insert(key.into(), self.requests.after_one_more(now, now)?);
        Ok(())
    }

    pub fn count_failure(&self) -> Result<()> {
        let mut rested = lock(&self.strangers);
        *rested = self.failures.after_one_more(*rested, Instant::now())?;
        Ok(())
    }

    /// Fails as the next failure would.
    pub fn allow_guess(&self) -> Result<()> {
        self.failures.after_one_more(*lock(&self.strangers), Instant::now()).map(drop)
    }
}

impl Rate {
    fn after_one_more(&self, rested: Instant, now: Instant) -> Result<Instant> {
        let Self { per_minute, what } = self;
        let rested = rested.max(now) + MINUTE.checked_div(*per_minute).unwrap_or_default();
        let wait = rested.saturating_duration_since(now + MINUTE);
        if wait.is_zero() {
            return Ok(rested);
        }
        let seconds = wait.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX);
        let message = format!(
            "the limit is {per_minute} a minute for {what}; nothing ran, so try again in {seconds} s"
        );
        Err(Error { retry_after: Some(seconds), ..Error::new(Code::RateLimited, message) })
    }
}

#[test]
fn an_allowance_goes_at_once_and_comes_back_evenly() {
    let (rate, now) = (Rate { per_minute: 6, what: "" }, Instant::now());
    let rested = (0..6).fold(now, |rested, _| rate.after_one_more(rested, now).unwrap());
    let refusal = |after| rate.after_one_more(rested, now + Duration::from_millis(after)).err();
    assert_eq!(refusal(0).unwrap().retry_after, Some(10));
    assert_eq!(refusal(9999).unwrap().retry_after, Some(1));
    assert!(refusal(10_000).is_none());
    assert_eq!(Rate { per_minute: 0, what: "" }.after_one_more(now, now).unwrap(), now);
}
