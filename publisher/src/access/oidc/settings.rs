//! `BOTFERRY_OIDC_ISSUERS`: whom the operator trusts, and what their tokens may do.

use std::path::PathBuf;

use botferry_types::Tenant;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::{Host, Url};

use super::keys::Source;
use crate::access::{Role, caller::check_limit, tenants::check_unreserved};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerSettings {
    pub issuer: String,
    pub audience: String,
    jwks_url: Option<String>,
    jwks_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub bearer_file: Option<PathBuf>,
    pub rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// By name, or by JSON pointer for a nested one.
    claims: Map<String, Value>,
    pub tenant: Tenant,
    pub role: Role,
    pub bots: Option<Vec<String>>,
}

pub fn parse(yaml: &str) -> Result<Vec<IssuerSettings>, String> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let issuers: Option<Vec<IssuerSettings>> =
        serde_saphyr::from_str_with_options(yaml, options).map_err(|error| error.to_string())?;
    let mut checked: Vec<IssuerSettings> = Vec::new();
    for mut settings in issuers.unwrap_or_default() {
        if checked.iter().any(|earlier| earlier.issuer == settings.issuer) {
            return Err(format!("{} is listed twice", settings.issuer));
        }
        settings.check().map_err(|problem| format!("{}: {problem}", settings.issuer))?;
        checked.push(settings);
    }
    Ok(checked)
}

/// Whoever could change keys on their way could sign tokens.
pub fn secure_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("`{text}` is not a URL: {error}"))?;
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_loopback => Ok(url),
        _ => Err(format!("`{text}` must use https")),
    }
}

impl IssuerSettings {
    fn check(&mut self) -> Result<(), String> {
        if self.audience.is_empty() || self.rules.is_empty() {
            return Err("neither `audience` nor `rules` may be empty".into());
        }
        for rule in &mut self.rules {
            // A public issuer gives anybody a token, for any audience.
            if rule.claims.keys().all(|claim| matches!(&**claim, "iss" | "aud")) {
                return Err("each rule needs `claims` that say who is meant, such as `sub`".into());
            }
            check_unreserved(&rule.tenant)?;
            let bots = rule.bots.take().map(|bots| check_limit(rule.role, bots));
            rule.bots = bots.transpose().map_err(|refusal| refusal.error)?;
        }
        Ok(())
    }

    pub fn source(&self) -> Result<Source, String> {
        match (&self.jwks_url, &self.jwks_file) {
            (Some(_), Some(_)) => Err("give `jwks_url` or `jwks_file`, not both".into()),
            (Some(url), None) => secure_url(url).map(Source::Url),
            (None, Some(path)) => Ok(Source::File(path.clone())),
            (None, None) => {
                let base = self.issuer.trim_end_matches('/');
                let url = secure_url(&format!("{base}/.well-known/openid-configuration"))?;
                Ok(Source::Discovery { url, issuer: self.issuer.clone() })
            }
        }
    }
}

impl Rule {
    /// A claim that is a list matches if one of its items does.
    pub fn matches(&self, claims: &Value) -> bool {
        self.claims.iter().all(|(name, wanted)| {
            let claim = if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) };
            claim.is_some_and(|claim| {
                claim == wanted || claim.as_array().is_some_and(|items| items.contains(wanted))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Issuers;

    const SOUND: &str = "\
- issuer: https://issuer.invalid
  audience: bots
  rules:
    - claims: {groups: ops, /k8s.io/namespace: reports, verified: true}
      tenant: team
      role: launch
";

    #[test]
    fn every_claim_of_a_rule_must_match() {
        let issuers = parse(&format!("\u{feff}{}", SOUND.replace('\n', "\r\n"))).unwrap();
        let rule = &issuers[0].rules[0];
        let claims =
            json!({"groups": ["dev", "ops"], "k8s.io": {"namespace": "reports"}, "verified": true});
        assert!(rule.matches(&claims));
        for (name, value) in
            [("groups", json!("devops")), ("k8s.io", json!({})), ("verified", json!("true"))]
        {
            let mut other = claims.clone();
            other[name] = value;
            assert!(!rule.matches(&other), "{other}");
        }
    }

    #[test]
    fn an_unsafe_setting_is_refused_with_its_cause() {
        assert!(SOUND.parse::<Issuers>().is_ok() && "".parse::<Issuers>().is_ok());
        let claims = "groups: ops, /k8s.io/namespace: reports, verified: true";
        for (from, to, cause) in [
            ("https:", "http:", "must use https"),
            ("  audience: bots\n", "", "audience"),
            ("audience: bots", "audience: ''", "audience"),
            ("audience:", "colour: red\n  audience:", "colour"),
            ("audience:", "jwks_file: /absent/keys\n  audience:", "/absent/keys"),
            ("audience:", "ca_file: /absent/ca\n  audience:", "/absent/ca"),
            (claims, "", "who is meant"),
            (claims, "aud: bots", "who is meant"),
            ("team", "_platform", "reserved"),
            ("launch", "admin\n      bots: [a]", "limited to bots"),
            ("launch", "launch\n      bots: []", "at least one"),
            (SOUND, &SOUND.repeat(2), "twice"),
        ] {
            let problem = SOUND.replace(from, to).parse::<Issuers>().err().expect(to);
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
