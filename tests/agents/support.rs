//! A site whose models are a scripted provider.

use std::ops::{Deref, DerefMut};

use botferry_harness::Provider;
use botferry_tests::Site;

pub struct Stage {
    pub site: Site,
    pub provider: Provider,
}

/// Makes two tests of each `async fn(stage: Stage)`: one embedded, and one on a cluster.
macro_rules! agents_on_both {
    ($($test:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::support::Stage::embedded().await).await;
            })+
        }

        mod cluster {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::support::Stage::cluster().await).await;
            })+
        }
    };
}

impl Stage {
    pub async fn embedded() -> Self {
        Self::on(Site::embedded()).await
    }

    pub async fn cluster() -> Self {
        let site = Site::without_runner().await;
        for provider in ["anthropic", "openai"] {
            site.text(0, &format!("secrets grant {provider}")).await;
        }
        Self::on(site).await
    }

    async fn on(site: Site) -> Self {
        let provider = Provider::start().await.unwrap();
        let mut site = site.with_env(provider.env());
        site.new_runner().await;
        Self { site, provider }
    }
}

impl Deref for Stage {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}
