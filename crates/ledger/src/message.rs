//! Rings the doorbell for a queued run.

use botferry_broker::Message;
use botferry_engine::lifecycle::Run;
use botferry_queue_schema::{Address, Body, InlineBlob, RunMessage, queue_name};

use crate::{Ledger, LedgerError};

impl Ledger {
    /// Returns once the broker has confirmed. Sending the same dispatch twice is harmless.
    pub fn dispatch(
        &self,
        run: &Run,
        mark: u64,
        inline: Vec<InlineBlob>,
    ) -> impl Future<Output = Result<(), LedgerError>> + use<> {
        let address = Address { key: run.key(), dispatch: run.dispatch };
        let pool = run.launch.pool.clone();
        let body = Body { pool, snapshot: run.code.snapshot, plan: run.code.plan, inline };
        let message = RunMessage { version: run.format, address, epoch: mark, body };
        let (broker, urgency) = (self.broker.clone(), run.urgency());
        async move {
            let queue = queue_name(&message.body.pool, message.version);
            let id = message.address.to_string();
            let message = Message { id, body: message.encode().into() };
            Ok(broker.publish_with_priority(&queue, message, urgency).await?)
        }
    }
}
