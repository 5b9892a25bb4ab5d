//! Commits the engine's decisions to the stores and reads them back.
