//! ID tokens of the issuers that the operator trusts.
//!
//! A token only chooses among the configured issuers and their keys. No address in it is dialled,
//! and no key in it is used.

mod keys;
mod settings;

use std::{str::FromStr, sync::Arc};

use botferry_types::Timestamp;
use jsonwebtoken::{AlgorithmFamily, Validation, dangerous::insecure_decode, errors::ErrorKind};
use serde_json::Value;

use self::{keys::Keys, settings::IssuerSettings};
use super::{
    Caller,
    identity::{invalid_token, unauthorized},
};
use crate::ApiError;

/// OpenID Connect allows no longer subject.
const SUBJECT_CHARS_KEPT: usize = 255;

#[derive(Clone, Default)]
pub struct Issuers(Arc<[Issuer]>);

struct Issuer {
    settings: IssuerSettings,
    keys: Keys,
}

impl FromStr for Issuers {
    type Err = String;

    fn from_str(yaml: &str) -> Result<Self, String> {
        let issuers = settings::parse(yaml)?.into_iter().map(|settings| {
            let keys = settings.source().and_then(|source| Keys::new(source, &settings));
            let keys = keys.map_err(|problem| format!("{}: {problem}", settings.issuer))?;
            Ok(Issuer { settings, keys })
        });
        issuers.collect::<Result<_, String>>().map(Self)
    }
}

impl Issuers {
    pub(super) async fn verify(&self, token: &str) -> Result<Caller, ApiError> {
        let unverified = insecure_decode::<Value>(token).map_err(|_| invalid_token())?;
        let (header, claimed) = (unverified.header, &unverified.claims["iss"]);
        let issuer = self.0.iter().find(|issuer| *claimed == issuer.settings.issuer);
        let Issuer { settings, keys } =
            issuer.ok_or_else(|| unauthorized("the token's issuer is not trusted here"))?;
        // Whoever knows a shared secret can sign, and an issuer's keys are public.
        if header.alg.family() == AlgorithmFamily::Hmac || header.crit.is_some() {
            return Err(unauthorized("the token is signed in a way that is not accepted"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&settings.audience]);
        validation.set_required_spec_claims(&["exp", "aud", "sub"]);
        validation.validate_nbf = true;

        let mut problem = "its issuer has no such key".to_owned();
        for key in keys.fitting(&header).await? {
            match jsonwebtoken::decode::<Value>(token, &key, &validation) {
                Ok(verified) => return caller(settings, &verified.claims),
                Err(error) => problem = explain(error.kind()),
            }
        }
        Err(unauthorized(format!("the token is not valid: {problem}")))
    }
}

fn explain(error: &ErrorKind) -> String {
    match error {
        ErrorKind::ExpiredSignature => "it has expired".into(),
        ErrorKind::ImmatureSignature => "its `nbf` lies in the future".into(),
        ErrorKind::InvalidAudience => "it is meant for another audience".into(),
        ErrorKind::MissingRequiredClaim(claim) => format!("it lacks the claim `{claim}`"),
        ErrorKind::InvalidClaimFormat(claim) => format!("its claim `{claim}` is malformed"),
        _ => "its signature is wrong".into(),
    }
}

fn caller(settings: &IssuerSettings, claims: &Value) -> Result<Caller, ApiError> {
    let subject = claims["sub"].as_str().unwrap_or_default();
    let actor = format!("oidc:{}#{subject:.SUBJECT_CHARS_KEPT$}", settings.issuer);
    let rule = settings.rules.iter().find(|rule| rule.matches(claims)).ok_or_else(|| {
        ApiError::new("forbidden", format!("no rule admits {actor}"))
            .hint("the operator lists the rules in BOTFERRY_OIDC_ISSUERS")
    })?;
    let expiry = claims["exp"].as_f64().unwrap_or_default();
    Ok(Caller {
        bots: rule.bots.clone(),
        expires_at: Some(Timestamp::from_millis((expiry * 1000.0) as i64)),
        ..Caller::new(rule.tenant.clone(), actor, rule.role)
    })
}
