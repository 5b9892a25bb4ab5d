//! HTTP requests to addresses that users choose.
