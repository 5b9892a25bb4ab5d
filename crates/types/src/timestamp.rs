//! Instants in whole milliseconds, written as RFC 3339.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Timestamp(i64);

impl Timestamp {
    /// Reads this host's clock. Pure code takes the result as an argument.
    pub fn now() -> Self {
        Self::default().plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// Since 1970. Stops at the instants that RFC 3339 can write.
    pub fn from_millis(millis: i64) -> Self {
        let [first, last] = [jiff::Timestamp::MIN, jiff::Timestamp::MAX];
        Self(millis.clamp(first.as_millisecond(), last.as_millisecond()))
    }

    pub fn as_millis(self) -> i64 {
        self.0
    }

    /// Stops at the last instant that RFC 3339 can write.
    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        Self::from_millis(self.0.saturating_add(millis))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?)
    }
}

impl TryFrom<String> for Timestamp {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(text.parse::<jiff::Timestamp>()?.as_millisecond()))
    }
}

impl serde::Serialize for Timestamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl schemars::JsonSchema for Timestamp {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_always_shows_milliseconds_and_never_overflows() {
        let second = Timestamp::default().plus(Duration::from_secs(1));
        assert_eq!(second.to_string(), "1970-01-01T00:00:01.000Z");
        let last = second.plus(Duration::MAX);
        assert_eq!(Timestamp::try_from(last.to_string()).unwrap(), last);
        assert_eq!(second.since(last), Duration::ZERO);
    }
}
