//! Names that are safe as a path segment, in a key and in a queue name.

use std::{borrow::Cow, fmt, str::FromStr, sync::Arc};

use crate::Digest;

const NAME_BYTES_MAX: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "{shown:?} is not a {kind}: use 1 to {NAME_BYTES_MAX} lower-case letters, digits, `-` and `_`"
)]
pub struct InvalidName {
    kind: &'static str,
    shown: String,
}

fn checked(kind: &'static str, text: &str) -> Result<Arc<str>, InvalidName> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if (1..=NAME_BYTES_MAX).contains(&text.len()) && text.bytes().all(allowed) {
        Ok(text.into())
    } else {
        Err(InvalidName { kind, shown: text.chars().take(2 * NAME_BYTES_MAX).collect() })
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                checked($kind, text).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let pattern = format!("^[a-z0-9_-]{{1,{NAME_BYTES_MAX}}}$");
                schemars::json_schema!({"type": "string", "pattern": pattern})
            }
        }
    };
}

name!(
    /// The owner of a record, blob or cache entry.
    Tenant, "tenant name"
);
name!(
    /// A set of runners that share a queue.
    PoolName, "pool name"
);
name!(
    /// What a user calls a schedule, a webhook or a token.
    Name, "name"
);
name!(
    /// One runner process, and the name of its lease. Never reused.
    RunnerId, "runner id"
);
name!(
    /// Root ids sort by launch time. A child's id starts with its root's.
    RunId, "run id"
);

impl Default for Tenant {
    fn default() -> Self {
        Self("default".into())
    }
}

impl Tenant {
    /// Owns what belongs to no team, such as the platform's bots. No token acts in it.
    pub fn platform() -> Self {
        Self("_platform".into())
    }
}

impl Default for PoolName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl RunId {
    /// The id of the child run that an operation starts, at any depth below this run's root.
    pub fn child(&self, operation_key: &str) -> Self {
        Self(format!("{}_{}", self.root(), &Digest::of(operation_key).hex()[..20]).into())
    }

    /// The id of this run's automatic retry: the next one up, so that retries list in order.
    pub fn successor(&self) -> Self {
        let (head, random) = self.0.rsplit_once('-').unwrap_or((&self.0, ""));
        let next = u64::from_str_radix(random, 16).unwrap_or(0).wrapping_add(1) % (1 << 48);
        Self(format!("{head}-{next:012x}").into())
    }

    /// The run whose record holds this run's state: itself, unless it is a child.
    pub fn root(&self) -> Self {
        match self.0.split_once('_') {
            Some((root, _)) if !root.is_empty() => Self(root.into()),
            _ => self.clone(),
        }
    }

    pub fn is_root(&self) -> bool {
        self.root() == *self
    }
}

/// Names a run across tenants, written `TENANT/RUN`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunKey {
    pub tenant: Tenant,
    pub run_id: RunId,
}

impl RunKey {
    pub fn new(tenant: &Tenant, run_id: &RunId) -> Self {
        Self { tenant: tenant.clone(), run_id: run_id.clone() }
    }

    pub fn root(&self) -> Self {
        Self::new(&self.tenant, &self.run_id.root())
    }
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.run_id)
    }
}

impl FromStr for RunKey {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (tenant, run_id) = text.split_once('/').unwrap_or((text, ""));
        Ok(Self { tenant: tenant.parse()?, run_id: run_id.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_path_segment() {
        for text in ["", "..", "a/b", "A", "a.b", "a b", "a\0", &"a".repeat(65)] {
            assert!(text.parse::<Tenant>().is_err(), "{text:?}");
        }
        assert!("a".repeat(64).parse::<Tenant>().is_ok());
    }

    #[test]
    fn a_retry_sorts_right_after_its_run() {
        let run: RunId = "019b7d3e-5a00-7000-8000-0000000000ff".parse().unwrap();
        assert_eq!(run.successor().as_str(), "019b7d3e-5a00-7000-8000-000000000100");
    }

    #[test]
    fn a_child_at_any_depth_names_its_root() {
        let root: RunId = "019b7d3e-5a00-7000-8000-000000000000".parse().unwrap();
        let grandchild = root.child("one").child("two");
        assert_eq!(grandchild.root(), root);
        assert_ne!(grandchild, root.child("one"));
        assert!(root.is_root() && !grandchild.is_root());
        assert!(grandchild.as_str().parse::<RunId>().is_ok());
    }
}
