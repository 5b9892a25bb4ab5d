//! Nothing is lost: the real programs and services, under crashes, outages and races.
//!
//! Tools report to a listener of the test's own, which counts executions and holds a tool until
//! the test lets it go.

mod bounds;
mod broker;
mod chaos;
mod control;
mod drain;
mod embedded;
mod isolation;
mod lineage;
mod ownership;
mod shipping;
mod stage;
mod stores;
mod workspace;

#[tokio::test(flavor = "multi_thread")]
async fn a_short_spell_of_chaos_loses_and_repeats_nothing() {
    println!("{}", chaos::run(chaos::Plan { runs: 200, seed: 1 }).await.unwrap());
}
