//! How tenants and runs share the fleet.
