//! Botferry's publisher: freezes, records and enqueues bots.
