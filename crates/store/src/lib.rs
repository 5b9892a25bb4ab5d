//! The run store and the blob store, with their drivers.
