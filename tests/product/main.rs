//! What Botferry promises, checked from outside: the real programs, on the real services.

mod api;
mod authoring;
mod bulk;
mod commands;
mod conformance;
mod dead_letters;
mod delivery;
mod doctor;
mod examples;
mod journal;
mod limits;
mod ordinary;
mod refusals;
mod resume;
mod scale;
mod servers;
mod shipping;
mod snapshots;
mod tools;
