//! Which times a schedule has, and which of those that have passed still fire. No clock, no I/O.

use std::{iter, time::Duration};

use botferry_types::Timestamp;
use croner::{
    Cron, Direction,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{ZonedDateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ApiError;

/// Room to list every value of every field.
const CRON_BYTES_MAX: usize = 1024;
/// Four days of an hourly schedule. Older times share one record, so an outage costs a bounded write.
const CATCH_UP_TIMES_MAX: usize = 100;
/// Over a year of days. They are recorded in one transaction.
const BACKFILL_TIMES_MAX: usize = 500;

/// What becomes of times that no publisher saw within the grace.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum MissedPolicy {
    /// None of them fires
    Skip,
    /// The newest fires, unless a later time is on time
    #[default]
    Latest,
    /// Each fires, in order
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Fire(Timestamp),
    /// One of several that fire together, and so must not crowd each other out.
    CatchUp(Timestamp),
    Missed {
        from: Timestamp,
        through: Timestamp,
    },
}

pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub fn new(cron: &str, time_zone: &str) -> Result<Self, ApiError> {
        if cron.len() > CRON_BYTES_MAX {
            return Err(ApiError::invalid(format!("`cron` is over {CRON_BYTES_MAX} bytes long")));
        }
        // So that `30 2,14 * * *` names times of day, as `30 2 * * *` does.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(cron).map_err(|error| {
            ApiError::invalid(format!("`cron` is invalid: {error}"))
                .hint("write minute, hour, day, month and weekday, such as `30 2 * * MON-FRI`")
        })?;
        let zone = TimeZone::get(time_zone).map_err(|_| {
            ApiError::invalid(format!("`time_zone` is unknown: {time_zone:.100}"))
                .hint("use a name such as `Europe/Paris` or `UTC`")
        })?;
        Ok(Self { cron, zone })
    }

    fn zoned(&self, time: Timestamp) -> ZonedDateTime {
        let second = jiff::Timestamp::from_second(time.as_millis().div_euclid(1000));
        second.expect("a timestamp is in range").to_zoned_datetime(self.zone.clone())
    }

    /// RFC 3339 with the zone's offset, so that it begins with the local date.
    pub fn local(&self, time: Timestamp) -> String {
        let zoned = self.zoned(time);
        zoned.timestamp().display_with_offset(zoned.offset()).to_string()
    }

    pub fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.cron.iter_after(self.zoned(time)).map(instant)
    }

    /// Both ends count.
    pub fn between(&self, from: Timestamp, to: Timestamp) -> Result<Vec<Timestamp>, ApiError> {
        let times = self.after(Timestamp::from_millis(from.as_millis() - 1));
        let times: Vec<_> =
            times.take_while(|time| *time <= to).take(BACKFILL_TIMES_MAX + 1).collect();
        match times.len() {
            0 => Err(ApiError::invalid(format!("the schedule has no time from {from} to {to}"))),
            1..=BACKFILL_TIMES_MAX => Ok(times),
            _ => {
                let last = times[BACKFILL_TIMES_MAX - 1];
                Err(ApiError::invalid(format!("the range has over {BACKFILL_TIMES_MAX} times"))
                    .hint(format!("end it at {last}, and send the rest afterwards")))
            }
        }
    }

    /// Judges the times from `next`, which has come, until `now`. The oldest is first.
    pub fn judge(
        &self,
        next: Timestamp,
        now: Timestamp,
        policy: MissedPolicy,
        grace: Duration,
    ) -> Vec<Verdict> {
        let back = self.cron.iter_from(self.zoned(now), Direction::Backward).map(instant);
        let passed = back.take_while(|time| *time > next).chain(iter::once(next));
        let passed: Vec<_> = passed.take(CATCH_UP_TIMES_MAX + 1).collect();
        let judge = |(age, &time): (usize, &Timestamp)| match policy {
            _ if age == CATCH_UP_TIMES_MAX => Verdict::Missed { from: next, through: time },
            MissedPolicy::All if passed.len() > 1 => Verdict::CatchUp(time),
            MissedPolicy::All | MissedPolicy::Latest if age == 0 => Verdict::Fire(time),
            _ if now.since(time) <= grace => Verdict::Fire(time),
            _ => Verdict::Missed { from: time, through: time },
        };
        passed.iter().enumerate().rev().map(judge).collect()
    }
}

fn instant(time: ZonedDateTime) -> Timestamp {
    Timestamp::from_millis(time.timestamp().as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::{MissedPolicy::*, Verdict::*, *};

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(text: &str) -> Timestamp {
        Timestamp::try_from(text.to_owned()).unwrap()
    }

    /// What publishers that look every `step` fire in the 30 hours from `start`.
    fn fired(table: &Timetable, start: &str, step: Duration) -> Vec<Timestamp> {
        let (mut now, end) = (at(start), at(start).plus(30 * 60 * MINUTE));
        let (mut next, mut fired) = (table.after(now).next().unwrap(), Vec::new());
        while now < end {
            now = now.plus(step).min(end);
            if next <= now {
                let verdicts = table.judge(next, now, All, MINUTE).into_iter();
                fired.extend(verdicts.map(|verdict| match verdict {
                    Fire(time) | CatchUp(time) => time,
                    Missed { .. } => panic!("{verdict:?}"),
                }));
                next = table.after(now).next().unwrap();
            }
        }
        fired
    }

    fn in_paris(cron: &str, start: &str) -> Vec<String> {
        let table = Timetable::new(cron, "Europe/Paris").unwrap();
        fired(&table, start, MINUTE).into_iter().map(|time| table.local(time)).collect()
    }

    const SPRING: &str = "2027-03-28T00:00:00+01:00";
    const AUTUMN: &str = "2027-10-31T00:00:00+02:00";

    #[test]
    fn a_daily_time_fires_once_on_both_days_when_clocks_change() {
        let spring = ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"];
        assert_eq!(in_paris("30 2 * * *", SPRING), spring);
        let autumn = ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"];
        assert_eq!(in_paris("30 2 * * *", AUTUMN), autumn);
        for start in [SPRING, AUTUMN] {
            assert_eq!(in_paris("30 2,14 * * *", start).len(), 3, "{start}");
        }
    }

    #[test]
    fn an_hourly_time_stays_an_hour_apart_when_clocks_change() {
        let table = Timetable::new("30 * * * *", "Europe/Paris").unwrap();
        for start in [SPRING, AUTUMN] {
            let hourly = (0..30).map(|hour| at(start).plus((30 + 60 * hour) * MINUTE));
            assert_eq!(fired(&table, start, MINUTE), hourly.collect::<Vec<_>>());
        }
    }

    #[test]
    fn what_fires_is_the_preview_however_seldom_a_publisher_looks() {
        let changes = [
            ("Europe/Paris", SPRING),
            ("Europe/Paris", AUTUMN),
            ("America/Santiago", "2027-04-03T20:00:00Z"),
            ("America/Santiago", "2027-09-04T20:00:00Z"),
            ("Australia/Lord_Howe", "2027-04-03T10:00:00Z"),
            ("Australia/Lord_Howe", "2027-10-02T10:00:00Z"),
        ];
        let crons = ["30 2 * * *", "0 0 * * *", "45 1-3,23 * * *", "*/20 * * * *", "0 */2 * * *"];
        for ((zone, start), cron) in changes.into_iter().flat_map(|c| crons.map(|cron| (c, cron))) {
            let table = Timetable::new(cron, zone).unwrap();
            let end = at(start).plus(30 * 60 * MINUTE);
            let preview: Vec<_> = table.after(at(start)).take_while(|time| *time <= end).collect();
            for step in [MINUTE + Duration::from_millis(7), 47 * MINUTE, 1800 * MINUTE] {
                assert_eq!(fired(&table, start, step), preview, "{cron} {zone} {start} {step:?}");
            }
        }
    }

    #[test]
    fn each_policy_says_what_becomes_of_missed_times() {
        let table = Timetable::new("@hourly", "UTC").unwrap();
        let [one, two] = [at("2027-01-01T01:00:00Z"), at("2027-01-01T02:00:00Z")];
        let missed = |time| Missed { from: time, through: time };
        let (just, late) = (two.plus(MINUTE), two.plus(MINUTE + Duration::from_millis(1)));
        assert_eq!(table.judge(one, just, Skip, MINUTE), [missed(one), Fire(two)]);
        assert_eq!(table.judge(one, late, Skip, MINUTE), [missed(one), missed(two)]);
        assert_eq!(table.judge(one, late, Latest, MINUTE), [missed(one), Fire(two)]);
        assert_eq!(table.judge(one, late, All, MINUTE), [CatchUp(one), CatchUp(two)]);
        assert_eq!(table.judge(two, late, All, MINUTE), [Fire(two)]);
    }

    #[test]
    fn a_long_outage_and_a_long_backfill_are_bounded() {
        let table = Timetable::new("* * * * * *", "UTC").unwrap();
        let (from, now) = (at("2020-01-01T00:00:00Z"), at("2027-01-01T00:01:40Z"));
        let verdicts = table.judge(from, now, All, MINUTE);
        assert_eq!(verdicts[0], Missed { from, through: at("2027-01-01T00:00:00Z") });
        assert_eq!((verdicts.len(), verdicts[CATCH_UP_TIMES_MAX]), (101, CatchUp(now)));
        let over = |seconds| table.between(from, from.plus(Duration::from_secs(seconds)));
        assert_eq!(over(499).unwrap().len(), BACKFILL_TIMES_MAX);
        assert!(over(500).is_err());
    }

    #[test]
    fn the_ends_of_time_are_no_trouble() {
        let table = Timetable::new("0 0 * * *", "Pacific/Kiritimati").unwrap();
        assert_eq!(table.after(Timestamp::from_millis(i64::MAX)).next(), None);
        let first = Timestamp::from_millis(i64::MIN);
        assert!(table.between(first, Timestamp::default()).is_err());
    }
}
