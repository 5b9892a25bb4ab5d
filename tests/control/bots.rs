//! Stored bots.
