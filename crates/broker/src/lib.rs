//! The run queue, with its drivers.
