//! What a tenant logs in to one host with.

use jsonwebtoken::EncodingKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GitError;

/// Holds the largest RSA key, or the keys of a host many times over.
const PART_BYTES_MAX: usize = 32 << 10;

/// Has no `Debug`, so that nothing can log it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "GitCredential")]
pub enum Credential {
    Token {
        token: String,
        /// Default: `x-access-token`, which GitHub, GitLab and Gitea accept.
        #[serde(default)]
        username: Option<String>,
        /// Also send it over plain HTTP, and not only to loopback.
        #[serde(default)]
        plain_http: bool,
    },
    Ssh {
        /// Without a passphrase.
        private_key: String,
        /// The host's keys, as lines of a `known_hosts` file. No other key is accepted.
        known_hosts: String,
    },
    GithubApp {
        /// The app's id, or its client id.
        app_id: String,
        private_key: String,
    },
}

/// As `ssh` wants a file: without a byte order mark or CRs, and with a last line's end.
pub(crate) fn as_file(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim().lines().flat_map(|line| [line, "\n"]).collect()
}

impl Credential {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Token { .. } => "token",
            Self::Ssh { .. } => "ssh",
            Self::GithubApp { .. } => "github_app",
        }
    }

    pub fn check(&self) -> Result<(), GitError> {
        let is_word = |text: &str| !text.is_empty() && !text.contains(char::is_control);
        let (parts, flaw) = match self {
            Self::Token { token, username, .. } => {
                let username = username.as_deref().unwrap_or("-");
                let is_valid = is_word(token) && is_word(username) && !username.contains(':');
                (
                    [&**token, username],
                    (!is_valid).then_some("needs a token and a user name of one line each"),
                )
            }
            Self::Ssh { private_key, known_hosts } => {
                let is_key_line =
                    |line: &str| !line.starts_with('#') && line.split_whitespace().count() > 2;
                let flaw = if !private_key.contains("PRIVATE KEY-----") {
                    Some("needs a private key, and not a public one")
                } else {
                    (!known_hosts.lines().any(is_key_line))
                        .then_some("needs the host's keys, as `ssh-keyscan` prints them")
                };
                ([&**private_key, known_hosts], flaw)
            }
            Self::GithubApp { app_id, private_key } => {
                let key = EncodingKey::from_rsa_pem(as_file(private_key).as_bytes());
                let is_valid = is_word(app_id) && key.is_ok();
                (
                    [&**app_id, private_key],
                    (!is_valid).then_some("needs the app's id and its RSA key, as PEM"),
                )
            }
        };
        if parts.iter().any(|part| part.len() > PART_BYTES_MAX) {
            return Err(GitError::Invalid(format!(
                "a credential's parts take at most {PART_BYTES_MAX} bytes each"
            )));
        }
        flaw.map_or(Ok(()), |flaw| Err(GitError::Invalid(format!("the credential {flaw}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_one_line_within_the_limit() {
        let is_valid = |token: String| {
            Credential::Token { token, username: None, plain_http: false }.check().is_ok()
        };
        assert!(is_valid("a".repeat(PART_BYTES_MAX)));
        assert!(!is_valid("a".repeat(PART_BYTES_MAX + 1)));
        assert!(!is_valid("a\nb".into()));
        assert_eq!(as_file("\u{feff}a\r\nb"), "a\nb\n");
    }
}
