//! From a node's `model` and `provider` to a protocol, an address and a key.

use std::time::Duration;

use botferry_engine::graph::{Cause, Route, provider_variables, split_model};
use reqwest::{Client, RequestBuilder, Url, header::CONTENT_TYPE};

use super::fault::Fault;
use crate::{Account, Agents, Halt, Host, Owner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// Anthropic's.
    Messages,
    /// OpenAI's older one, which other servers speak.
    Chat,
    /// OpenAI's newer one. Its reasoning models take tools in no other.
    Responses,
}

#[derive(Clone)]
pub struct Endpoint {
    /// Without its provider.
    pub model: String,
    pub wire: Wire,
    pub silence_max: Duration,
    pub(super) url: Url,
    pub(super) key: Option<String>,
    pub(super) client: Client,
}

fn address(maker: &str, provider: &str, base_url: Option<&str>) -> Option<(Wire, String)> {
    let wire = match (maker, base_url) {
        ("anthropic", _) => Wire::Messages,
        ("openai-responses", _) | ("openai", None) => Wire::Responses,
        _ => Wire::Chat,
    };
    let base_url = match (base_url, provider, wire) {
        (Some(base_url), ..) => base_url.trim_end_matches('/'),
        (None, "anthropic", Wire::Messages) => "https://api.anthropic.com",
        (None, "openai", Wire::Responses) => "https://api.openai.com/v1",
        _ => return None,
    };
    let url = match wire {
        // Anthropic's own clients add the version, and people write it all the same.
        Wire::Messages => format!("{}/v1/messages", base_url.trim_end_matches("/v1")),
        Wire::Chat => format!("{base_url}/chat/completions"),
        Wire::Responses => format!("{base_url}/responses"),
    };
    Some((wire, url))
}

/// An address of an account, and the client that may be used for it.
pub fn dial(
    agents: &Agents,
    provider: &str,
    owner: Owner,
    url: &str,
) -> Result<(Url, Client), Halt> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        let [_, variable] = provider_variables(provider);
        let message = format!("{variable} is not an http or https URL");
        Halt::failed(Cause::Unavailable, "MODEL_UNKNOWN", message)
    })?;
    let client = agents.client_for(owner, &url);
    Ok((url, client.map_err(|error| Fault::Unreachable(error).into_halt(provider))?))
}

impl Endpoint {
    pub fn find(agents: &Agents, route: &Route, host: &dyn Host) -> Result<Self, Halt> {
        let unknown = |message: String| Halt::failed(Cause::Unavailable, "MODEL_UNKNOWN", message);
        let name = route.model.as_deref().or(agents.settings.default_model.as_deref());
        let name = name.filter(|name| !name.is_empty()).ok_or_else(|| {
            unknown("the node names no `model`; name one, or set BOTFERRY_DEFAULT_MODEL".into())
        })?;
        let (maker, model) = split_model(name, route.provider.as_deref()).ok_or_else(|| {
            unknown(format!("`{name}` names no provider; write it as in `openai/{name}`"))
        })?;
        let provider = route.provider.as_deref().unwrap_or(maker.trim_end_matches("-responses"));
        let missing = || {
            let has_address =
                provider == "openai" || (provider, maker) == ("anthropic", "anthropic");
            let fix = Account::how_to_get(provider, has_address);
            let message = format!("this run has no account with `{provider}` for `{name}`; {fix}");
            Halt::failed(Cause::Auth, "MODEL_KEY_MISSING", message)
        };
        let Account { key, base_url, owner } = host.account(provider).ok_or_else(missing)?;
        let (wire, url) = address(maker, provider, base_url.as_deref()).ok_or_else(missing)?;
        let (url, client) = dial(agents, provider, owner, &url)?;
        let silence_max = agents.settings.model_silence;
        Ok(Self { model: model.into(), wire, silence_max, url, key, client })
    }

    pub fn post(&self) -> RequestBuilder {
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        let request = match self.wire {
            Wire::Messages => request.header("anthropic-version", "2023-06-01"),
            Wire::Chat | Wire::Responses => request,
        };
        match (&self.key, self.wire) {
            (None, _) => request,
            (Some(key), Wire::Messages) => request.header("x-api-key", key),
            (Some(key), _) => request.bearer_auth(key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_states_or_implies_its_provider() {
        assert_eq!(split_model("openai/org/tiny", None), Some(("openai", "org/tiny")));
        assert_eq!(split_model("claude-x", Some("proxy")), Some(("anthropic", "claude-x")));
        assert_eq!(split_model("o3", None), Some(("openai", "o3")));
        assert_eq!(split_model("olmo", Some("local")), Some(("local", "olmo")));
        assert_eq!(split_model("olmo", None), None);
    }

    #[test]
    fn a_key_goes_only_to_its_own_providers_address() {
        let url = |maker, provider, base_url| address(maker, provider, base_url).map(|to| to.1);
        assert_eq!(url("openai", "openai", None).unwrap(), "https://api.openai.com/v1/responses");
        assert_eq!(url("anthropic", "openai", None), None);
        assert_eq!(url("anthropic", "proxy", None), None);
        assert_eq!(url("openai", "anthropic", None), None);
        assert_eq!(
            url("openai", "openai", Some("http://a/v1/")).unwrap(),
            "http://a/v1/chat/completions"
        );
        for base_url in ["http://a", "http://a/v1/"] {
            assert_eq!(url("anthropic", "proxy", Some(base_url)).unwrap(), "http://a/v1/messages");
        }
    }
}
