//! What a tool reports of its own copies, extractions and downloads.
//!
//! Nothing of a report is kept as it came: a path is kept only if it lies in the workspace or the
//! collection, and a URL only without its user, password, query and fragment.

use std::{
    collections::HashMap,
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;
use url::Url;

use super::{FileOperation, Mask, Origin, names::shown};

/// A line for each of 100,000 files, although one line can cover a directory.
pub const CLAIMS_BYTES_MAX: usize = 16 << 20;
/// Each record that a line covers repeats its source.
const FROM_BYTES_MAX: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    operation: FileOperation,
    from: String,
    path: String,
}

/// The attempt's directories.
pub struct Places {
    pub workspace: PathBuf,
    pub collection: PathBuf,
}

#[derive(Clone)]
pub(super) struct Claim {
    /// Counts from 1.
    pub line: usize,
    pub operation: FileOperation,
    /// `None` if it is nothing that a record may name.
    pub from: Option<Origin>,
}

/// By the path of the file or directory that was written.
#[derive(Default)]
pub struct Claims(HashMap<String, Claim>);

impl Claims {
    /// `None` if any of the report cannot be read.
    pub fn parse(report: &[u8], places: &Places, mask: Mask) -> Option<Self> {
        if report.len() > CLAIMS_BYTES_MAX {
            return None;
        }
        let report = report.strip_prefix("\u{feff}".as_bytes()).unwrap_or(report);
        let mut claims = HashMap::new();
        for (parsed, line) in serde_json::Deserializer::from_slice(report).into_iter().zip(1..) {
            let Line { operation, from, path } = parsed.ok()?;
            let from = Some(from).filter(|from| from.len() <= FROM_BYTES_MAX);
            let from = from.and_then(|from| match operation {
                FileOperation::Download => address(&from, mask),
                FileOperation::Extract if from.contains("://") => address(&from, mask),
                _ => places.origin(&from, mask),
            });
            let (FileOperation::Copy | FileOperation::Extract | FileOperation::Download) =
                operation
            else {
                return None;
            };
            if let Some(Origin::Path(path)) = places.origin(&path, mask) {
                claims.insert(path, Claim { line, operation, from });
            }
        }
        Some(Self(claims))
    }

    /// The claim on the file itself, or else on the nearest directory above it.
    pub(super) fn on(&self, path: &str) -> Option<Claim> {
        let mut places = Path::new(path).ancestors().filter_map(Path::to_str);
        let (place, claim) = places.find_map(|place| Some((place, self.0.get(place)?)))?;
        let below = path[place.len()..].trim_start_matches('/');
        let mut claim = claim.clone();
        if let (FileOperation::Copy, Some(Origin::Path(from) | Origin::Bundle(from))) =
            (claim.operation, &mut claim.from)
        {
            *from = format!("{from}/{below}").trim_matches('/').into();
        }
        // An archive may lie in the directory that it was extracted into.
        Some(claim).filter(|claim| !matches!(&claim.from, Some(Origin::Path(from)) if from == path))
    }
}

impl Places {
    fn origin(&self, text: &str, mask: Mask) -> Option<Origin> {
        let mut path = PathBuf::new();
        for component in self.workspace.join(text).components() {
            match component {
                Component::ParentDir => _ = path.pop(),
                other => path.push(other),
            }
        }
        let below = |directory| path.strip_prefix(directory).ok().map(|path| shown(path, mask));
        below(&self.workspace).map(Origin::Path).or(below(&self.collection).map(Origin::Bundle))
    }
}

fn address(text: &str, mask: Mask) -> Option<Origin> {
    let url = Url::parse(&mask(text.into())).ok()?;
    let bare = || mask(url.origin().ascii_serialization() + url.path());
    matches!(url.scheme(), "http" | "https").then(bare).map(Origin::Url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(report: &str) -> Option<Claims> {
        let places =
            Places { workspace: "/s/workspace".into(), collection: "/s/collection".into() };
        Claims::parse(report.as_bytes(), &places, &|text| text.replace("hunter2", "X"))
    }

    fn source(operation: &str, from: &str, path: &str, file: &str) -> Option<Origin> {
        let line = serde_json::json!({"operation": operation, "from": from, "path": path});
        parse(&format!("\u{feff}{line}\r\n")).unwrap().on(file).unwrap().from
    }

    #[test]
    fn a_source_keeps_no_host_path_credential_or_query() {
        let url = source("download", "https://me:pw@a.example:8443/hunter2/f?k=v#x", "f", "f");
        assert_eq!(url, Some(Origin::Url("https://a.example:8443/X/f".into())));
        let bundled = source("copy", "/s/collection/a/../b", "/s/workspace/d", "d/e");
        assert_eq!(bundled, Some(Origin::Bundle("b/e".into())));
        assert_eq!(source("extract", "./a.tar", ".", "d/e"), Some(Origin::Path("a.tar".into())));
        for from in ["/home/me/f", "../tmp/f"] {
            assert_eq!(source("copy", from, "f", "f"), None);
        }
        assert_eq!(source("download", "file:///home/me/f", "f", "f"), None);
    }

    #[test]
    fn a_report_is_read_whole_or_not_at_all() {
        assert!(parse(r#"{"operation": "rename", "from": "a", "path": "b"}"#).is_none());
        assert!(parse(r#"{"operation": "copy", "from": "a", "path": "b"} {"#).is_none());
        assert!(parse(&" ".repeat(CLAIMS_BYTES_MAX)).is_some());
        assert!(parse(&" ".repeat(CLAIMS_BYTES_MAX + 1)).is_none());
    }
}
