//! Talks to models for Botferry's agents.
