//! What is stored for the sake of repositories: credentials, and the listing of a checkout.

use std::collections::BTreeMap;

use botferry_git::{Credential, Remote};
use botferry_types::Tenant;

use crate::{Ledger, LedgerError, Purpose};

/// The SHA-256, in bare hex, and the size of each file of a checkout, by its path.
#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckoutListing {
    #[serde(rename = "v1")]
    pub files: BTreeMap<String, (String, u64)>,
}

impl Purpose {
    /// A [`Credential`] as JSON, under its host's name.
    pub const GIT: Self = Self("git");
}

/// Of the runs on the repository with this key.
pub fn repo_tag(key: &str) -> String {
    format!("repo\n{key}")
}

impl Ledger {
    pub async fn git_credential(
        &self,
        tenant: &Tenant,
        remote: &Remote,
    ) -> Result<Option<Credential>, LedgerError> {
        let Some(host) = remote.host() else { return Ok(None) };
        let text = self.open_secret(tenant, Purpose::GIT, &host).await?;
        // The parser's message could quote it.
        let unreadable = |_| {
            LedgerError::unreadable(
                format!("the credential for {host}"),
                "it is of another version",
            )
        };
        text.map(|text| serde_json::from_str(&text)).transpose().map_err(unreadable)
    }
}
