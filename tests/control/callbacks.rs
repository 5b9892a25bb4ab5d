//! Signed requests that tell of runs.
