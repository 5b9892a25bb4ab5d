//! Freezes, packs, verifies and unpacks bot bundles.
