//! What black-box tests of Botferry's programs share. It knows only what users and operators can
//! see: commands, routes, and the contents of the three services.
//!
//! Everything here panics on failure, which makes the harness print the programs' logs.

mod browser;
mod gate;
mod observe;
mod profile;
mod runs;
mod secrets;
mod site;
mod tap;

pub use browser::browser_script;
pub use gate::{Gate, Visitor};
pub use observe::{Bucket, Letter, Queues};
pub use profile::{Profile, Write};
pub use runs::{assert_mentions, column, id, noise, one_tool, operations, result};
pub use site::{Printed, Site, write_file};
pub use tap::Tap;

/// Makes two tests of each `async fn(site: Site)`: one embedded, and one on a cluster.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::Site::embedded()).await;
            })+
        }

        mod cluster {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::Site::cluster().await).await;
            })+
        }
    };
}
