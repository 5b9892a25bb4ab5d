//! What a runner counts. No label takes its value from a launch or a bot, so all are bounded.

use botferry_server::Setbacks;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};

use crate::Runner;

/// From a run that starts at once to one that takes hours.
const BUCKET_SECONDS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 300.0, 900.0, 3600.0, 14400.0];

type Timings<const LABELS: usize> = Family<[(&'static str, String); LABELS], Histogram>;

fn timing() -> Histogram {
    Histogram::new(BUCKET_SECONDS)
}

pub struct Metrics {
    pub attempts: Counter,
    pub dead_letters: Counter,
    pub setbacks: Setbacks,
    pub runs_active: Gauge,
    pub queue_wait: Histogram,
    /// By `status`.
    pub run_time: Timings<1>,
    /// By `kind` and `status`.
    pub operation_time: Timings<2>,
    cache_lookups: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            attempts: Counter::default(),
            dead_letters: Counter::default(),
            setbacks: Setbacks::default(),
            runs_active: Gauge::default(),
            queue_wait: timing(),
            run_time: Family::new_with_constructor(timing),
            operation_time: Family::new_with_constructor(timing),
            cache_lookups: Family::default(),
        }
    }
}

/// Of one cache. Attempts that share a download make one miss.
pub struct Lookups {
    pub hits: Counter,
    pub misses: Counter,
}

impl Metrics {
    pub fn lookups(&self, cache: &'static str) -> Lookups {
        let [hits, misses] = ["hit", "miss"].map(|result| {
            self.cache_lookups.get_or_create_owned(&[("cache", cache), ("result", result)])
        });
        Lookups { hits, misses }
    }
}

impl Runner {
    pub fn metrics(&self) -> Registry {
        let (mut all, own) = (botferry_server::registry(), &self.metrics);
        own.setbacks.register(&mut all);
        all.register("attempts", "Attempts that this runner began", own.attempts.clone());
        all.register("dead_letters", "Damaged messages that it met", own.dead_letters.clone());
        all.register("run_duration_seconds", "Time that runs executed", own.run_time.clone());
        let operation_time = own.operation_time.clone();
        all.register("operation_duration_seconds", "Time that operations took", operation_time);
        all.register("cache_lookups", "Uses of its caches", own.cache_lookups.clone());

        let pool = all.sub_registry_with_label(("pool".into(), self.pool.to_string().into()));
        pool.register("slots", "Runs that it can execute", ConstGauge::new(i64::from(self.slots)));
        pool.register("runs_active", "Runs that it is executing", own.runs_active.clone());
        pool.register("queue_wait_seconds", "Time from queued to claimed", own.queue_wait.clone());
        all
    }
}
