//! Webhooks: launches that a signed delivery from another system starts.
//!
//! Nothing is parsed, written or revealed before the signature holds. A delivery is known by what
//! is signed, and launches under that as its idempotency key.

mod format;
mod intake;
mod routes;
mod webhook;

use botferry_ledger::Purpose;

pub(crate) use self::routes::routes;
pub use self::{format::WebhookFormat, webhook::WebhookRequest};

const SECRETS: Purpose = Purpose("webhook");
