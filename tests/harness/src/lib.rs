//! Starts real services and Botferry's programs for tests.
