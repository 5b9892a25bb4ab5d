//! What a scrape gives: the program's own metrics, and a recent sample of all else.
//!
//! Anyone may scrape, so the services are asked only once in a while, however many do.

mod fleet;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use botferry_engine::{
    fleet::{Identity, Role},
    lifecycle::Command,
};
use botferry_ledger::{Ledger, Membership, Record};
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{counter::Counter, family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};
use tokio::sync::Mutex;

use crate::probes::Health;

const SAMPLE_AGE_MAX: Duration = Duration::from_secs(3);

/// An empty registry, with the prefix that every metric has.
pub fn registry() -> Registry {
    Registry::with_prefix("botferry")
}

/// What befalls runs through no fault of their own. Either program may be the one to record it.
#[derive(Default)]
pub struct Setbacks {
    recoveries: Counter,
    parked: Counter,
}

impl Setbacks {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("recoveries", "Runs taken from a lost runner", self.recoveries.clone());
        registry.register("runs_parked", "Runs that this process parked", self.parked.clone());
    }

    /// Call it once `command` is applied to a record that was loaded for it.
    pub fn count(&self, command: &Command, record: &Record) {
        if !record.is_own_write() {
            return;
        }
        let is_recovery = matches!(command, Command::OwnerLost { .. });
        self.recoveries.inc_by(is_recovery.into());
        let run = record.run();
        if run.is_parked() && (is_recovery || matches!(command, Command::MessageDamaged { .. })) {
            self.parked.inc();
            tracing::warn!(run_id = %run.run_id, tenant = %run.tenant, "the run is parked");
        }
    }
}

pub(crate) struct Scrapes {
    ledger: Ledger,
    membership: Arc<Membership>,
    own: Registry,
    sample: Mutex<Option<(Instant, String)>>,
}

impl Scrapes {
    pub(crate) fn new(ledger: Ledger, membership: Arc<Membership>, mut own: Registry) -> Self {
        let Identity { role, epoch, build, window } = &membership.identity;
        let about = [
            ("role", role_label(role).into()),
            // The encoder escapes nothing.
            ("build", build.replace(['"', '\\', '\n'], "_")),
            ("epoch", epoch.to_string()),
            ("versions", window.to_string()),
        ];
        own.register("build", "What this process is", Info::new(about));
        Self { ledger, membership, own, sample: Mutex::default() }
    }

    pub(crate) async fn text(self: Arc<Self>) -> String {
        let mut sample = self.sample.lock().await;
        let mut text = match &*sample {
            Some((taken_at, text)) if taken_at.elapsed() < SAMPLE_AGE_MAX => text.clone(),
            _ => {
                let text = self.take_sample().await;
                *sample = Some((Instant::now(), text.clone()));
                text
            }
        };
        encode(&mut text, &self.own).expect("a string takes any text");
        text
    }

    async fn take_sample(&self) -> String {
        let (mut registry, role) = (registry(), &self.membership.identity.role);
        let (health, ()) = tokio::join!(Health::check(&self.ledger, &self.membership), async {
            if *role == Role::Publisher {
                fleet::sample(&self.ledger, &mut registry).await;
            }
        });
        let ready = gauges([([("role", role_label(role))], health.is_ready.into())]);
        registry.register("ready", "Whether /readyz answers 200", ready);
        let services = health.services.map(|(name, up)| ([("dependency", name)], up.into()));
        registry.register("dependency_ready", "Whether a service answers", gauges(services));
        let mut text = String::new();
        encode_registry(&mut text, &registry).expect("a string takes any text");
        text
    }
}

fn role_label(role: &Role) -> &'static str {
    match role {
        Role::Publisher => "publisher",
        Role::Runner { .. } => "runner",
    }
}

/// Values with the same labels add up.
fn gauges<Labels: Clone + Eq + std::hash::Hash>(
    values: impl IntoIterator<Item = (Labels, u64)>,
) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).inc_by(value.try_into().unwrap_or(i64::MAX));
    }
    family
}
