//! A provider's key and address. They always come from one source, together, so nobody can have
//! another's key sent to an address of their own.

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
    /// The names of a provider's key and address, such as `OPENAI_API_KEY` and `OPENAI_BASE_URL`.
    pub fn variables(provider: &str) -> [String; 2] {
        let prefix = provider.to_ascii_uppercase().replace('-', "_");
        [format!("{prefix}_API_KEY"), format!("{prefix}_BASE_URL")]
    }

    /// None if the source has neither variable.
    pub fn read(
        provider: &str,
        owner: Owner,
        source: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let [key, base_url] = Self::variables(provider).map(|name| {
            source(&name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
        });
        (key.is_some() || base_url.is_some()).then_some(Self { key, base_url, owner })
    }
}
