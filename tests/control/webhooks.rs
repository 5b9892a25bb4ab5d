//! Signed deliveries that launch runs.
