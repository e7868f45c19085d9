//! When a cron trigger fires.

use belljar_protocol::{Error, Result};
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use croner_jiff::{ZonedDateTime, tz::TimeZone};
use jiff::Timestamp;

use crate::{Source, Trigger};

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn of(trigger: &Trigger) -> Result<Option<Self>> {
        let new = || Self::new(trigger.schedule.as_deref(), trigger.timezone.as_deref());
        (trigger.source == Source::Cron).then(new).transpose()
    }

    fn new(pattern: Option<&str>, zone: Option<&str>) -> Result<Self> {
        const FIELD: &str = "trigger.schedule";
        let pattern =
            pattern.ok_or_else(|| Error::invalid(FIELD, "give one, such as 0 3 * * *"))?;
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(pattern).map_err(|error| Error::invalid(FIELD, error))?;
        let zone = zone.map_or(Ok(TimeZone::UTC), |name| {
            let cause = format!("{name:?} is not a time zone such as Europe/Berlin");
            TimeZone::get(name).map_err(|_| Error::invalid("trigger.timezone", cause))
        })?;
        let schedule = Self { cron, zone };
        let never = || Error::invalid(FIELD, "that time never comes");
        schedule.next(Timestamp::now()).map(|_| schedule).ok_or_else(never)
    }

    /// The first time after `now`.
    pub fn next(&self, now: Timestamp) -> Option<Timestamp> {
        instant(&self.cron.find_next_occurrence(&self.local(now)?, false).ok()?)
    }

    /// The last time up to `now`.
    pub fn latest(&self, now: Timestamp) -> Option<Timestamp> {
        instant(&self.cron.find_previous_occurrence(&self.local(now)?, true).ok()?)
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let time = croner_jiff::Timestamp::from_second(time.as_second()).ok()?;
        Some(time.to_zoned_datetime(self.zone.clone()))
    }
}

fn instant(time: &ZonedDateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.timestamp().as_second()).ok()
}

#[test]
fn a_daily_time_comes_once_when_the_clocks_change() {
    let schedule = Schedule::new(Some("30 2 * * *"), Some("Europe/Berlin")).unwrap();
    for (from, next) in [
        ("2026-03-28T01:30:00Z", "2026-03-29T01:00:00Z"),
        ("2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"),
        ("2026-10-24T00:30:00Z", "2026-10-25T00:30:00Z"),
        ("2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"),
    ] {
        let [from, next] = [from, next].map(|time| time.parse::<Timestamp>().unwrap());
        assert_eq!(schedule.next(from), Some(next));
        assert_eq!(schedule.latest(next), Some(next));
        assert_eq!(schedule.latest(next - std::time::Duration::from_secs(1)), Some(from));
    }
}
