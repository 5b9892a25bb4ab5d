//! What earlier builds stored still opens, and what a later one stored is left alone.
//!
//! A fixture is all that one deployment kept after [`make`] had used it. Committed fixtures never
//! change: `tests/fixtures` adds a generation beside them.

mod database;
mod fixture;
mod kinds;
mod make;
mod open;
mod server;
mod too_new;

/// Makes two tests of each `async fn(Deployment)`.
macro_rules! for_each_deployment {
    ($($module:ident::$test:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $test() {
                crate::$module::$test(crate::fixture::Deployment::Embedded).await;
            })+
        }

        mod cluster {
            $(#[tokio::test]
            async fn $test() {
                crate::$module::$test(crate::fixture::Deployment::Cluster).await;
            })+
        }
    };
}

for_each_deployment!(
    kinds::all_that_this_build_stores_has_a_fixture,
    kinds::every_kind_of_record_and_blob_has_a_fixture,
    open::a_fixture_outlasts_gc_and_reads_as_it_did,
    open::the_live_runs_of_a_fixture_go_on,
);
