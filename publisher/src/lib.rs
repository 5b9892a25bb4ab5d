//! Botferry's publisher: freezes, records and enqueues bots, and answers for their runs.
//!
//! A launch is accepted once its run is in the store. Everything after that is repaired by
//! [`Upkeep`] if it fails, so a publisher can be killed at any moment.

mod access;
mod activity;
mod attempts;
mod audit;
mod bots;
pub mod bulk;
mod callbacks;
mod code;
mod continuation;
mod control;
pub mod dead_letters;
pub mod doctor;
mod error;
mod filter;
mod fleet;
mod gc;
mod http;
mod idempotency;
mod invocations;
mod launch;
mod outbox;
mod places;
mod relay;
mod repo_list;
mod repositories;
pub mod request;
mod schedules;
mod secrets;
mod server;
mod sharing;
mod signing;
mod stored_launch;
mod sweeper;
mod toolchains;
mod upkeep;
mod usage;
mod waiters;
mod waivers;
mod webhooks;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use botferry_bundle::Catalog;
use botferry_egress::{AddressRule, Egress};
use botferry_engine::{fleet::Role, lifecycle::Author};
use botferry_ledger::{DailyCosts, Ledger, Membership};
use botferry_server::Setbacks;
use prometheus_client::metrics::counter::Counter;
use tokio_util::sync::CancellationToken;

use access::Caller;
pub use access::{Issuers, TENANT_HEADER};
pub use attempts::WorkflowView;
pub use error::{ApiError, refusal_of};
pub use gc::{GcReport, Removed, Retention};
pub use repositories::AUTHOR_DEFAULT;
pub use schedules::ScheduleRequest;
pub use secrets::{KeyRotation, SECRET_BYTES_MAX};
pub use upkeep::Upkeep;
pub use webhooks::{WebhookFormat, WebhookRequest};

pub struct Options {
    pub catalog: Catalog,
    pub admin_token: String,
    pub issuers: Issuers,
    /// Where callbacks may go.
    pub addresses: AddressRule,
    pub git: botferry_git::Rules,
    /// For a launch that names none.
    pub author: Author,
    /// Embedded: the providers that the user's shell has variables for. They serve `default`.
    pub shell_providers: Option<BTreeSet<String>>,
    pub epoch: u64,
    /// How long a frozen publisher can hold up `rollout promote`.
    pub lease: Duration,
    pub retention: Retention,
}

pub struct Publisher {
    ledger: Ledger,
    membership: Arc<Membership>,
    /// Whether it keeps a lease, as a server does.
    is_member: AtomicBool,
    recent_census: fleet::RecentCensus,
    access: access::Access,
    activity: activity::Activity,
    egress: Egress,
    git: botferry_git::Rules,
    author: Author,
    shell_providers: Option<BTreeSet<String>>,
    shelf: code::Shelf,
    changing_bots: tokio::sync::Mutex<()>,
    collector: gc::Collector,
    outbox: Arc<outbox::Outbox>,
    waiters: Arc<waiters::Waiters>,
    listings: http::Listings,
    downloads: http::Downloads,
    pins: repositories::Pins,
    queue_seats: sharing::QueueSeats,
    daily_costs: DailyCosts,
    launches: Counter,
    setbacks: Setbacks,
    /// Ends held replies and streams, so that a shutdown need not wait for them.
    stopping: CancellationToken,
}

impl Publisher {
    pub fn new(ledger: Ledger, options: Options, stopping: CancellationToken) -> Arc<Self> {
        let membership =
            Membership::new(ledger.clone(), Role::Publisher, options.epoch, options.lease);
        Arc::new(Self {
            is_member: false.into(),
            recent_census: Default::default(),
            access: access::Access::new(&options.admin_token, options.issuers),
            activity: Default::default(),
            git: options.git,
            author: options.author,
            egress: Egress::new(options.addresses),
            shell_providers: options.shell_providers,
            shelf: code::Shelf::new(ledger.clone(), options.catalog),
            changing_bots: Default::default(),
            collector: gc::Collector::new(options.retention),
            outbox: Arc::new(outbox::Outbox::new(ledger.clone(), membership.clone())),
            waiters: waiters::Waiters::start(&ledger),
            listings: http::Listings::default(),
            downloads: http::Downloads::default(),
            pins: repositories::Pins::default(),
            queue_seats: Default::default(),
            daily_costs: DailyCosts::default(),
            launches: Counter::default(),
            setbacks: Setbacks::default(),
            membership,
            ledger,
            stopping,
        })
    }
}
