//! A provider's key and address. They always come from one source, together, so nobody can have
//! another's key sent to an address of their own.

use botferry_engine::graph::provider_variables;

/// Has no `Debug`, because of its key.
#[derive(Clone)]
pub struct Account {
    /// A server of one's own may need none.
    pub key: Option<String>,
    /// None is the provider's own address.
    pub base_url: Option<String>,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Whoever started this process, and may name any address.
    Operator,
    /// Its address is held to the rule for addresses that users choose.
    Tenant,
}

impl Account {
    /// For a run that has none. `has_address` says whether the provider's own address would serve.
    pub(crate) fn how_to_get(provider: &str, has_address: bool) -> String {
        let [key, base_url] = provider_variables(provider);
        let (needed, listing) = match has_address {
            true => (key, String::new()),
            false => (base_url, format!(", list `{provider}` in BOTFERRY_PROVIDERS")),
        };
        format!(
            "run `botferry secrets set {needed}`; or set {needed} for the runner{listing}, and on a \
             cluster run `botferry secrets grant {provider}`"
        )
    }

    /// None if the source has neither variable.
    pub fn read(
        provider: &str,
        owner: Owner,
        source: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let [key, base_url] = provider_variables(provider).map(|name| {
            source(&name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
        });
        (key.is_some() || base_url.is_some()).then_some(Self { key, base_url, owner })
    }
}
