//! One contract per port, run against both of its drivers, and what is particular to each driver.

/// A test for each case. `$with` makes a fresh store, runs the case on it and cleans up.
macro_rules! contract {
    ($suite:ident, $with:ident: $($case:ident)+) => {
        $(
            #[tokio::test(flavor = "multi_thread")]
            async fn $case() {
                $with(crate::$suite::$case).await;
            }
        )+
    };
}

#[macro_use]
mod blob_contract;
#[macro_use]
mod record_contract;
#[macro_use]
mod run_contract;
#[macro_use]
mod survey_contract;
#[macro_use]
mod sweep_contract;

mod directory;
mod mongo;
mod s3;
mod sqlite;
mod support;
