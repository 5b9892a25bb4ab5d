//! Schedules: launches at the times of a cron expression.
//!
//! A time becomes an occurrence in the commit that moves its schedule on, so it does so once. An
//! occurrence launches under idempotency keys of its own, so firing it again makes no second run.

mod firing;
mod occurrence;
mod occurrence_routes;
mod routes;
mod schedule;
mod timetable;

pub use self::schedule::ScheduleRequest;
pub(crate) use self::{
    firing::Timekeeper, occurrence::Occurrence, routes::routes, schedule::Schedule,
};
