//! The way to one repository: the address that was judged, and the credential for its host.
//!
//! git dials only that address and follows no redirect, so a credential can reach no other host.

use std::{
    fs::Permissions,
    io::{self, Write as _},
    net::{IpAddr, SocketAddr},
    os::unix::fs::PermissionsExt as _,
    path::Path,
    time::Duration,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use botferry_egress::{AddressRule, EgressError};
use url::Host;

use crate::{
    Command, Credential, GitError, Remote,
    credential::as_file,
    github::App,
    remote::{Server, Transport},
};

const LOOKUP_TIME_MAX: Duration = Duration::from_secs(10);
const USERNAME_DEFAULT: &str = "x-access-token";
/// A transfer ends once it has been silent for this long. A server is silent while it packs.
const SILENCE_SECONDS_MAX: &str = "120";

/// What git and ssh say, in lower case, when a host answers and does not give the repository.
const DENIALS: [&str; 12] = [
    "authentication failed",
    "could not read username",
    "could not read password",
    "returned error: 401",
    "returned error: 403",
    "returned error: 30",
    "not found",
    "permission denied",
    "host key verification failed",
    "does not appear to be a git repository",
    "dubious ownership",
    "is this a git repository?",
];
/// What they say when the host's answer concerns the refs or commits that were named.
const REJECTIONS: [&str; 4] =
    ["rejected]", "not our ref", "unadvertised object", "couldn't find remote ref"];

#[derive(Clone, Debug, Default, clap::Args)]
pub struct GitSettings {
    /// Let every tenant name repositories by their paths on this machine
    #[arg(long, env = "BOTFERRY_GIT_ALLOW_PATHS", value_parser = clap::builder::BoolishValueParser::new())]
    pub git_allow_paths: bool,
}

/// Which repositories may be named.
#[derive(Clone, Debug)]
pub enum Rules {
    Cluster(GitSettings, AddressRule),
    /// On the user's own machine: any, and with their own logins where no credential is stored.
    Personal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    Push,
}

pub struct Access {
    pub(crate) remote: Remote,
    addresses: Vec<SocketAddr>,
    login: Login,
}

enum Login {
    Nobody,
    User,
    Basic { token: String, encoded: String },
    Key { private_key: Memo, known_hosts: Memo },
}

/// A file for `ssh`, which only this process's own children can open.
struct Memo {
    path: String,
    _file: Box<dyn Send + Sync>,
}

impl Memo {
    fn of(text: &str) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let (mut file, path) = {
            use std::os::fd::AsRawFd as _;
            let file = rustix::fs::memfd_create("git", rustix::fs::MemfdFlags::CLOEXEC)?;
            let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
            (std::fs::File::from(file), path)
        };
        #[cfg(not(target_os = "linux"))]
        let (mut file, path) = {
            let file = tempfile::NamedTempFile::new()?;
            let path = file.path().display().to_string();
            (file, path)
        };
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        file.write_all(as_file(text).as_bytes())?;
        Ok(Self { path, _file: Box::new(file) })
    }
}

/// Where an organization's own git server lies. No cloud's metadata does.
fn is_in_house(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_private() || address.is_loopback(),
        IpAddr::V6(address) => address.is_loopback(),
    }
}

async fn resolve(remote: &Remote, server: &Server) -> Result<Vec<SocketAddr>, GitError> {
    let name = format!("{}:{}", server.host, server.port.unwrap_or(server.transport.usual_port()));
    let found = tokio::time::timeout(LOOKUP_TIME_MAX, tokio::net::lookup_host(name)).await;
    let found = found.ok().and_then(Result::ok).map(Vec::from_iter).filter(|all| !all.is_empty());
    let detail = format!("`{}` does not resolve", server.host);
    found.ok_or_else(|| GitError::Unreachable { url: remote.url(), detail })
}

impl Rules {
    /// Judges what can be known without the network.
    pub fn admit(&self, remote: &Remote) -> Result<(), GitError> {
        match self {
            Self::Cluster(settings, _) if remote.server.is_none() && !settings.git_allow_paths => {
                Err(GitError::TransportRefused(remote.url()))
            }
            _ => Ok(()),
        }
    }

    /// `credential` is the one that is stored for the remote's host.
    pub async fn access(
        &self,
        remote: Remote,
        credential: Option<Credential>,
        purpose: Purpose,
    ) -> Result<Access, GitError> {
        self.admit(&remote)?;
        let is_token = credential.as_ref().is_some_and(|it| !matches!(it, Credential::Ssh { .. }));
        let remote = if is_token { remote.over_https() } else { remote };
        let plain = |remote, login| Ok(Access { remote, addresses: Vec::new(), login });
        let server = match (self, &remote.server) {
            (_, None) => return plain(remote, Login::Nobody),
            (Self::Personal, _) if credential.is_none() => return plain(remote, Login::User),
            (_, Some(server)) => server,
        };
        let mut addresses = resolve(&remote, server).await?;
        if let Self::Cluster(_, rule) = self {
            addresses
                .retain(|it| rule.permits(it.ip()) || credential.is_some() && is_in_house(it.ip()));
        }
        if addresses.is_empty() {
            return Err(GitError::Address(EgressError::Refused { host: server.host.to_string() }));
        }
        // `ssh` is given one address, and more networks have IPv4.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let login = log_in(&remote, server, &addresses, credential, purpose).await?;
        Ok(Access { remote, addresses, login })
    }
}

async fn log_in(
    remote: &Remote,
    server: &Server,
    addresses: &[SocketAddr],
    credential: Option<Credential>,
    purpose: Purpose,
) -> Result<Login, GitError> {
    let denied = |has_credential, detail: &str| {
        Err(GitError::Denied { url: remote.url(), has_credential, detail: detail.into() })
    };
    let basic = |username: Option<String>, token: String| {
        let username = username.as_deref().unwrap_or(USERNAME_DEFAULT);
        Login::Basic { encoded: STANDARD.encode(format!("{username}:{token}")), token }
    };
    let is_exposed =
        server.transport == Transport::Http && !addresses.iter().all(|it| it.ip().is_loopback());
    match (server.transport, credential) {
        (Transport::Ssh, Some(Credential::Ssh { private_key, known_hosts })) => Ok(Login::Key {
            private_key: Memo::of(&private_key)?,
            known_hosts: Memo::of(&known_hosts)?,
        }),
        (Transport::Ssh, _) => denied(false, "SSH needs a stored key"),
        (_, None | Some(Credential::Ssh { .. })) => Ok(Login::Nobody),
        (_, Some(Credential::Token { token, username, plain_http }))
            if plain_http || !is_exposed =>
        {
            Ok(basic(username, token))
        }
        (_, Some(Credential::GithubApp { app_id, private_key })) if !is_exposed => {
            let app = App { id: &app_id, private_key: &private_key, remote };
            let token = app.token(server, addresses, purpose).await?;
            Ok(token.map_or(Login::Nobody, |token| basic(None, token)))
        }
        _ => denied(true, "it is not sent over plain HTTP"),
    }
}

impl Access {
    /// `git VERB OPTIONS --end-of-options URL NAMES`.
    pub(crate) fn command(&self, directory: &Path, options: &[&str], names: &[&str]) -> Command {
        let url = self.remote.url();
        let command =
            Command::new(directory, &[options, &["--end-of-options", &url], names].concat());
        let Some(server) = &self.remote.server else {
            return command.env("GIT_ALLOW_PROTOCOL", "file");
        };
        let command = command
            .config("http.lowSpeedLimit", "1")
            .config("http.lowSpeedTime", SILENCE_SECONDS_MAX);
        let command = match &self.login {
            // The user's settings may lead from one transport to another.
            Login::User => {
                return command.with_users_settings().env("GIT_ALLOW_PROTOCOL", "https:http:ssh");
            }
            Login::Nobody => command,
            Login::Basic { encoded, .. } => {
                command.config("http.extraHeader", format!("Authorization: Basic {encoded}"))
            }
            Login::Key { private_key, known_hosts } => command
                .env(
                    "GIT_SSH_COMMAND",
                    ssh(server, self.addresses[0].ip(), private_key, known_hosts),
                )
                .env("GIT_SSH_VARIANT", "ssh"),
        };
        let command = command
            .env("GIT_ALLOW_PROTOCOL", server.transport.name())
            .inherit(&["GIT_SSL_CAINFO", "GIT_SSL_CAPATH"])
            .config("http.followRedirects", "false");
        let Host::Domain(name) = &server.host else { return command };
        let written = self.addresses.iter().map(|address| match address.ip() {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        });
        let (port, addresses) = (self.addresses[0].port(), Vec::from_iter(written).join(","));
        command.config("http.curloptResolve", format!("{name}:{port}:{addresses}"))
    }

    /// Runs a [`Self::command`]. `GitError::Failed` then means that the host refused what was named.
    pub(crate) async fn run(&self, command: Command) -> Result<String, GitError> {
        let url = self.remote.url();
        let (verb, mut said) = match command.text().await {
            Err(GitError::Failed { verb, detail }) => (verb, detail),
            Err(late @ GitError::TimedOut { .. }) => {
                return Err(GitError::Unreachable { url, detail: late.to_string() });
            }
            other => return other,
        };
        if let Login::Basic { token, encoded } = &self.login {
            said = said.replace(encoded, "***").replace(token, "***");
        }
        let says =
            |phrases: &[&str]| phrases.iter().any(|phrase| said.to_lowercase().contains(phrase));
        // git quotes any server's error page. Only one that has taken a push is a git server for sure.
        let is_told = |line: &&str| {
            let is_hosts = line.starts_with("remote:") && !says(&REJECTIONS[..1]);
            !(line.is_empty() || is_hosts || line.starts_with("hint:"))
        };
        let detail = Vec::from_iter(said.lines().map(str::trim).filter(is_told)).join("; ");
        Err(if says(&REJECTIONS) {
            GitError::Failed { verb, detail }
        } else if says(&DENIALS) {
            let has_credential = matches!(self.login, Login::Basic { .. } | Login::Key { .. });
            let detail = if says(&DENIALS[..4]) {
                "authentication failed".into()
            } else if says(&["returned error: 30"]) {
                "it redirects, and no redirect is followed: give the URL that it has moved to"
                    .into()
            } else {
                detail
            };
            GitError::Denied { url, has_credential, detail }
        } else {
            GitError::Unreachable { url, detail }
        })
    }
}

fn ssh(server: &Server, address: IpAddr, private_key: &Memo, known_hosts: &Memo) -> String {
    let host = server.host.to_string();
    let host = host.trim_matches(['[', ']']);
    let alias = server.port.map_or_else(|| host.into(), |port| format!("[{host}]:{port}"));
    let options = [
        format!("HostName={address}"),
        format!("HostKeyAlias={alias}"),
        format!("IdentityFile={}", private_key.path),
        format!("UserKnownHostsFile={}", known_hosts.path),
    ];
    let fixed = [
        "BatchMode=yes",
        "IdentitiesOnly=yes",
        "IdentityAgent=none",
        "StrictHostKeyChecking=yes",
        "GlobalKnownHostsFile=/dev/null",
        "UpdateHostKeys=no",
        "ConnectTimeout=15",
        "ServerAliveInterval=30",
    ];
    let options = options.iter().map(String::as_str).chain(fixed).flat_map(|option| ["-o", option]);
    shlex::try_join(["ssh", "-F", "/dev/null"].into_iter().chain(options))
        .expect("none holds a NUL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_opens_private_ranges_and_no_others() {
        let is_open = |address: &str| is_in_house(address.parse().unwrap());
        assert!(
            ["10.1.2.3", "192.168.0.9", "127.0.0.1", "::1", "::ffff:10.0.0.1"]
                .into_iter()
                .all(is_open)
        );
        assert!(!["169.254.1.1", "100.64.0.1", "fd00::1", "0.0.0.0"].into_iter().any(is_open));
    }

    #[tokio::test]
    async fn a_token_crosses_a_network_in_the_clear_only_if_it_was_stored_so() {
        let remote = Remote::parse("http://git.invalid/a").unwrap();
        for (address, plain_http, is_sent) in [
            ("10.0.0.1:80", false, false),
            ("10.0.0.1:80", true, true),
            ("127.0.0.1:80", false, true),
        ] {
            let token = Credential::Token { token: "t".into(), username: None, plain_http };
            let (server, addresses) = (remote.server.as_ref().unwrap(), [address.parse().unwrap()]);
            let login = log_in(&remote, server, &addresses, Some(token), Purpose::Read).await;
            assert_eq!(login.is_ok(), is_sent, "{address}");
        }
    }
}
