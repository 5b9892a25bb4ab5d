//! The keys that a process holds. It needs none until a secret is used.

use std::{
    fs,
    io::{self, Write as _},
    path::{Path, PathBuf},
};

use botferry_types::Coded;

use crate::{KeyId, Sealed, seal::Key};

const KEY: &str = "BOTFERRY_SECRETS_KEY";
const FORMER_KEYS: &str = "BOTFERRY_SECRETS_FORMER_KEYS";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0} must hold the base64 of 32 bytes, as `openssl rand -base64 32` prints it")]
    Malformed(String),
    #[error("cannot use the key file {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("secrets need a key, and {KEY} is not set")]
    Missing,
    #[error("secrets are sealed under the key {needed}, and this process has only {held}")]
    Wrong { needed: KeyId, held: String },
    #[error("the secret {0} is damaged, or was sealed under another name")]
    Damaged(String),
}

impl Coded for KeyError {
    fn code(&self) -> &'static str {
        match self {
            Self::Malformed(_) | Self::File { .. } => "secrets_key_unusable",
            Self::Missing => "secrets_key_missing",
            Self::Wrong { .. } => "secrets_key_wrong",
            Self::Damaged(_) => "secret_damaged",
        }
    }

    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Malformed(_) | Self::File { .. } => return None,
            Self::Missing => format!(
                "give every publisher and runner the same {KEY}; `openssl rand -base64 32` makes one"
            ),
            Self::Wrong { .. } => format!(
                "put that key in {KEY} or {FORMER_KEYS}; if it is lost, run `botferry secrets \
                 rotate` and set each secret again"
            ),
            Self::Damaged(_) => "set it again".into(),
        })
    }
}

#[derive(Default)]
pub struct Keyring {
    own: Option<Key>,
    former: Vec<Key>,
    /// Holds the own key if none is set, and is otherwise a former one.
    file: Option<PathBuf>,
}

impl Keyring {
    /// Keys are never options, because other processes can read a command line.
    pub fn from_env(file: Option<PathBuf>) -> Result<Self, KeyError> {
        let [own, former] = [KEY, FORMER_KEYS]
            .map(|name| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned());
        Self::parse(&own, &former, file)
    }

    fn parse(own: &str, former: &str, file: Option<PathBuf>) -> Result<Self, KeyError> {
        let key = |name: &str, text: &str| {
            let parse = || Key::parse(text).ok_or_else(|| KeyError::Malformed(name.into()));
            (!text.trim().is_empty()).then(parse)
        };
        let former = former.split(',').filter_map(|text| key(FORMER_KEYS, text));
        Ok(Self {
            own: key(KEY, own).transpose()?,
            former: former.collect::<Result<_, _>>()?,
            file,
        })
    }

    /// The key that a first secret or a rotation makes the store's. Makes the key file if need be.
    pub fn own(&self) -> Result<KeyId, KeyError> {
        match (&self.own, &self.file) {
            (Some(key), _) => Ok(key.id()),
            (None, Some(path)) => Ok(read(path)?.map_or_else(|| create(path), Ok)?.id()),
            (None, None) => Err(KeyError::Missing),
        }
    }

    /// The keys that the settings name.
    pub fn ids(&self) -> Vec<KeyId> {
        self.own.iter().chain(&self.former).map(Key::id).collect()
    }

    /// The result opens only for the same `place`.
    pub fn seal(&self, key: &KeyId, place: &str, value: &str) -> Result<Sealed, KeyError> {
        Ok(self.find(key)?.seal(place, value))
    }

    pub fn open(&self, place: &str, sealed: &Sealed) -> Result<String, KeyError> {
        self.find(&sealed.key)?.open(place, sealed).ok_or_else(|| KeyError::Damaged(place.into()))
    }

    fn find(&self, needed: &KeyId) -> Result<Key, KeyError> {
        let filed = self.file.as_deref().map(read).transpose()?.flatten();
        let keys = || self.own.iter().chain(&self.former).chain(&filed);
        if let Some(key) = keys().find(|key| key.id() == *needed) {
            return Ok(key.clone());
        }
        let held: Vec<_> = keys().map(|key| key.id().to_string()).collect();
        Err(match (held.as_slice(), &self.file) {
            ([], None) => KeyError::Missing,
            ([], Some(path)) => unusable(path, io::ErrorKind::NotFound.into()),
            _ => KeyError::Wrong { needed: needed.clone(), held: held.join(", ") },
        })
    }
}

fn unusable(path: &Path, source: io::Error) -> KeyError {
    KeyError::File { path: path.into(), source }
}

fn read(path: &Path) -> Result<Option<Key>, KeyError> {
    match fs::read_to_string(path) {
        Ok(text) => Key::parse(&text)
            .map(Some)
            .ok_or_else(|| KeyError::Malformed(path.display().to_string())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(path, error)),
    }
}

/// The file is private, and on disk before anything is sealed under it. The first maker wins.
fn create(path: &Path) -> Result<Key, KeyError> {
    let write = || {
        let directory = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(file, "{}", Key::random().text())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(refused) if refused.error.kind() != io::ErrorKind::AlreadyExists => {
                Err(refused.error)
            }
            _ => fs::File::open(directory)?.sync_all(),
        }
    };
    write().map_err(|error| unusable(path, error))?;
    read(path)?.ok_or(KeyError::Missing)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt as _;

    use super::*;

    fn sealed_by(ring: &Keyring) -> Sealed {
        ring.seal(&ring.own().unwrap(), "team/bot/token", "välue").unwrap()
    }

    #[test]
    fn a_value_opens_only_in_its_place_and_under_its_key() {
        let [old, new] = [(); 2].map(|()| Key::random().text());
        let ring = |own: &str, former: &str| Keyring::parse(own, former, None).unwrap();
        let sealed = sealed_by(&ring(&format!("{old}\r\n"), ""));
        assert_eq!(
            ring(&new, &format!("{new}, {old}")).open("team/bot/token", &sealed).unwrap(),
            "välue"
        );
        let code = |ring: Keyring, place| ring.open(place, &sealed).unwrap_err().code();
        assert_eq!(code(ring(&old, ""), "other/bot/token"), "secret_damaged");
        assert_eq!(code(ring(&new, ""), "team/bot/token"), "secrets_key_wrong");
        assert_eq!(code(ring("", ""), "team/bot/token"), "secrets_key_missing");
    }

    #[test]
    fn a_malformed_key_is_named_and_not_shown() {
        let error = Keyring::parse("", "c2hvcnQ=", None).err().unwrap().to_string();
        assert!(error.starts_with(FORMER_KEYS) && !error.contains("c2hvcnQ"), "{error}");
    }

    #[test]
    fn the_key_file_is_private_and_outlives_a_new_key() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("secrets.key");
        let ring = |own: &str| Keyring::parse(own, "", Some(path.clone())).unwrap();
        let first = ring("");
        assert!(!path.exists());
        let sealed = sealed_by(&first);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(ring("").own().unwrap(), sealed.key);
        let newer = ring(&Key::random().text());
        assert_ne!(newer.own().unwrap(), sealed.key);
        assert_eq!(newer.open("team/bot/token", &sealed).unwrap(), "välue");
    }
}
