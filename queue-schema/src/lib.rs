//! The wire contract between Botferry's publishers and runners.
