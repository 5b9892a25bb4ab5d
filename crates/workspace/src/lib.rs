//! Saves and restores a run's files as content-addressed layers.
