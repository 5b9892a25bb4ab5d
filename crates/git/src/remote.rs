//! Where a repository is. git is given an address that is written anew from its checked parts, so
//! it cannot read another host out of it than was judged here.

use std::path::Path;

use url::{Host, Url};

use crate::GitError;

/// It is in the record that every step of a run rewrites.
const URL_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Https,
    Http,
    Ssh,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Https => "https",
            Self::Http => "http",
            Self::Ssh => "ssh",
        }
    }

    pub fn usual_port(self) -> u16 {
        match self {
            Self::Https => 443,
            Self::Http => 80,
            Self::Ssh => 22,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Server {
    pub transport: Transport,
    pub host: Host,
    /// None for the transport's usual one.
    pub port: Option<u16>,
    user: String,
}

impl Server {
    /// `host` or `host:port`.
    pub fn name(&self) -> String {
        self.port.map_or_else(|| self.host.to_string(), |port| format!("{}:{port}", self.host))
    }

    /// A credential is stored without a transport, so the web's ports count as none, even for SSH.
    fn credential_name(&self) -> String {
        Self { port: self.port.filter(|port| ![80, 443].contains(port)), ..self.clone() }.name()
    }
}

#[derive(Clone, Debug)]
pub struct Remote {
    /// None for a path on this machine.
    pub(crate) server: Option<Server>,
    /// On a server, one without a leading `/` is that of `user@host:path`.
    pub(crate) path: String,
}

/// No message quotes the text, which may hold a password.
fn invalid(flaw: &str) -> GitError {
    GitError::Invalid(format!("the repository's address {flaw}"))
}

/// The name under which a credential is kept: `host` or `host:port`.
pub fn parse_host(text: &str) -> Result<String, GitError> {
    let remote = Remote::parse(&format!("ssh://{text}/-")).ok();
    let server = remote.filter(|remote| remote.path == "/-").and_then(|remote| remote.server);
    let server = server.filter(|server| server.user.is_empty());
    let server =
        server.ok_or_else(|| GitError::Invalid("write the host as HOST or HOST:PORT".into()))?;
    Ok(server.credential_name())
}

fn is_word(text: &str) -> bool {
    !text.starts_with('-') && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl Remote {
    pub fn parse(text: &str) -> Result<Self, GitError> {
        if text.len() > URL_BYTES_MAX || text.contains(char::is_control) {
            return Err(invalid(&format!(
                "takes at most {URL_BYTES_MAX} bytes, without control characters"
            )));
        }
        let path = text.strip_prefix("file://").unwrap_or(text);
        if path.starts_with('/') {
            return Ok(Self { server: None, path: path.into() });
        }
        let unknown =
            || invalid("is not an https, http or ssh URL, `user@host:path` or an absolute path");
        if text.contains("://") {
            return Self::of_url(&Url::parse(text).map_err(|_| unknown())?);
        }
        match text.split_once(':') {
            Some((login, path)) if !login.contains('/') && !path.starts_with([':', '-']) => {
                let url = Url::parse(&format!("ssh://{login}/-")).map_err(|_| unknown())?;
                // In `user:password@host`, what looks like a path is the password.
                let is_path = !path.is_empty() && !path.contains('@');
                if is_path {
                    Ok(Self { path: path.into(), ..Self::of_url(&url)? })
                } else {
                    Err(unknown())
                }
            }
            _ => Err(unknown()),
        }
    }

    fn of_url(url: &Url) -> Result<Self, GitError> {
        let transport = [Transport::Https, Transport::Http, Transport::Ssh]
            .into_iter()
            .find(|transport| transport.name() == url.scheme())
            .ok_or_else(|| invalid("has a scheme other than https, http and ssh"))?;
        if url.password().is_some() || (transport != Transport::Ssh && !url.username().is_empty()) {
            return Err(invalid("holds a login: store it with `botferry credentials set HOST`"));
        }
        let host = url.host_str().and_then(|host| Host::parse(host).ok());
        let host = host.filter(|host| !matches!(host, Host::Domain(name) if !is_word(name)));
        let host = host.filter(|_| is_word(url.username()));
        let host = host.ok_or_else(|| invalid("has no valid user and host"))?;
        if url.query().is_some() || url.fragment().is_some() || url.path().len() < 2 {
            return Err(invalid("needs a path, and takes no query or fragment"));
        }
        // git decodes an SSH URL whole, and takes `@[host]:port` for the server wherever it stands.
        let has_bracket = url.path().contains('[') || url.path().to_lowercase().contains("%5b");
        if transport == Transport::Ssh && has_bracket {
            return Err(invalid("has a `[` in its path"));
        }
        let port = url.port().filter(|port| *port != transport.usual_port());
        let server = Server { transport, host, port, user: url.username().into() };
        Ok(Self { server: Some(server), path: url.path().trim_end_matches('/').into() })
    }

    pub fn url(&self) -> String {
        let Some(server) = &self.server else { return self.path.clone() };
        let user = if server.user.is_empty() { String::new() } else { format!("{}@", server.user) };
        if self.path.starts_with('/') {
            format!("{}://{user}{}{}", server.transport.name(), server.name(), self.path)
        } else {
            format!("{user}{}:{}", server.name(), self.path)
        }
    }

    /// `host/path`, whatever the transport and the user, and with or without `.git`.
    pub fn key(&self) -> String {
        let path = self.path.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path).trim_end_matches('/');
        format!("{}/{path}", self.host().unwrap_or_default())
    }

    /// The name of the credential that serves it.
    pub fn host(&self) -> Option<String> {
        self.server.as_ref().map(Server::credential_name)
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.server.is_none().then(|| Path::new(&self.path))
    }

    /// Where a token reaches a repository that is written for SSH.
    pub(crate) fn over_https(self) -> Self {
        match self.server {
            Some(server @ Server { transport: Transport::Ssh, port: None, .. }) => Self {
                server: Some(Server { transport: Transport::Https, user: String::new(), ..server }),
                path: format!("/{}", self.path.trim_start_matches('/')),
            },
            _ => self,
        }
    }

    /// The address of a submodule. A repository on a server can name no path on this machine.
    pub(crate) fn join(&self, url: &str) -> Result<Self, GitError> {
        if !url.starts_with("./") && !url.starts_with("../") {
            let named = Self::parse(url)?;
            let is_allowed = named.server.is_some() || self.server.is_none();
            return if is_allowed { Ok(named) } else { Err(invalid("of a submodule is a path")) };
        }
        let mut names: Vec<_> = self.path.split('/').collect();
        for name in url.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name != ".." {
                names.push(name);
            } else if names.pop().is_none_or(str::is_empty) {
                return Err(invalid("of a submodule leads above its server"));
            }
        }
        let joined = Self::parse(&Self { path: names.join("/"), ..self.clone() }.url())?;
        if joined.host() == self.host() {
            Ok(joined)
        } else {
            Err(invalid("of a submodule is invalid"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_repository_has_one_key() {
        for text in [
            "https://Git.Example.com/team/app",
            "https://git.example.com:443/team/app.git/",
            "ssh://git@git.example.com:22/team/app.git",
            "git@git.example.com:team/app.git",
        ] {
            let remote = Remote::parse(text).unwrap();
            assert_eq!(remote.key(), "git.example.com/team/app", "{text}");
            assert!(remote.over_https().url().starts_with("https://git.example.com/team/app"));
        }
        assert_eq!(parse_host("Git.Example.com:443").unwrap(), "git.example.com");
        let ssh = Remote::parse("ssh://git@git.example.com:443/team/app").unwrap();
        assert_eq!(ssh.host(), parse_host("git.example.com:443").ok());
        assert_eq!(ssh.url(), "ssh://git@git.example.com:443/team/app");
        assert_eq!(parse_host("[::1]:8443").unwrap(), "[::1]:8443");
        assert!(["", "https://a", "a/b", "u@a"].iter().all(|text| parse_host(text).is_err()));
    }

    #[test]
    fn options_helpers_and_logins_are_refused_and_not_quoted() {
        let of_size = |bytes: usize| format!("/{}", "a".repeat(bytes - 1));
        assert!(Remote::parse(&of_size(URL_BYTES_MAX)).is_ok());
        for text in [
            "--upload-pack=hush",
            "-oHush=x:path",
            "ssh://-ohush/path",
            "ssh://-hush@host/path",
            "ssh://host/a@[hush]:2222/path",
            "ssh://host/a%40%5Bhush%5D:2222/path",
            "host:-hush",
            "ext::hush",
            "git://host/hush",
            "https://hush@host/path",
            "ssh://user:hush@host/path",
            "user:hush@host/path",
            "https://host/path?token=hush",
            "relative/hush",
            &of_size(URL_BYTES_MAX + 1),
        ] {
            let message = Remote::parse(text).unwrap_err().to_string();
            assert!(!message.contains("hush"), "{message}");
        }
    }

    #[test]
    fn a_submodule_stays_on_servers() {
        let join = |parent, url| Remote::parse(parent).unwrap().join(url).map(|it| it.url()).ok();
        assert_eq!(join("https://h/a/b.git", "../c.git").unwrap(), "https://h/a/c.git");
        assert_eq!(join("git@h:a/b", "../../x/y").unwrap(), "git@h:x/y");
        assert_eq!(join("/a/b", "./c").unwrap(), "/a/b/c");
        for url in ["/etc", "file:///etc", "../../../x"] {
            assert_eq!(join("https://h/a/b", url), None, "{url}");
        }
    }
}
