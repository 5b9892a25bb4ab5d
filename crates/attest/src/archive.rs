//! An export: a plain tar of regular files, which is read in place and never unpacked.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek as _, SeekFrom, Write},
    os::unix::ffi::OsStringExt as _,
    path::{Path, PathBuf},
};

use botferry_types::{Coded, Digest, RunId};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use crate::{Store, Stretch};

const FORMAT: u32 = 1;
pub const MANIFEST: &str = "botferry-export.json";
pub const STATEMENT: &str = "statement.json";
pub const RECORD: &str = "record.json";
pub const END: [u8; 1024] = [0; 1024];

/// Of a member that is read into memory: no store holds a larger object.
const OBJECT_BYTES_MAX: u64 = 64 << 20;
/// Above the deepest path of a workspace, with the longest names.
const NAME_BYTES_MAX: u64 = 64 << 10;
/// Bounds the table of members. It holds the largest workspace, and a million other objects.
const TABLE_BYTES_MAX: usize = 384 << 20;
const TABLE_ROW_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum InvalidExport {
    #[error("it cannot be read as an export")]
    Unreadable(#[from] io::Error),
    #[error("it is not a whole export: {0}")]
    Malformed(String),
    #[error("it has format {0}, and this version reads format {FORMAT}")]
    Format(u64),
}

impl Coded for InvalidExport {
    fn code(&self) -> &'static str {
        "export_invalid"
    }

    fn hint(&self) -> Option<String> {
        Some("give the tar file as `botferry runs export` wrote it, uncompressed".into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    format: u32,
    run_id: RunId,
}

pub fn manifest(root: &RunId) -> Vec<u8> {
    serde_json::to_vec(&Manifest { format: FORMAT, run_id: root.clone() }).expect("plain data")
}

pub fn record_name(run_id: &RunId) -> String {
    if run_id.is_root() { RECORD.into() } else { format!("children/{run_id}.json") }
}

pub fn stretch_name(first: u64, last: u64) -> String {
    format!("journal/{first:012}-{last:012}.json")
}

fn stretch_named(name: &Path) -> Option<(u64, u64)> {
    let range = name.to_str()?.strip_prefix("journal/")?.strip_suffix(".json")?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}

pub fn blob_name(digest: &Digest) -> String {
    format!("blobs/{}.gz", digest.hex())
}

pub fn file_name(path: &Path) -> PathBuf {
    Path::new("files").join(path)
}

/// The same run gives the same bytes, so a member has no time and no owner.
pub fn append(out: &mut dyn Write, name: &Path, bytes: u64, content: impl Read) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Regular);
    header.set_size(bytes);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    // Dropping a builder ends the archive. It owns nothing here.
    std::mem::ManuallyDrop::new(tar::Builder::new(out)).append_data(&mut header, name, content)
}

struct Member {
    offset: u64,
    bytes: u64,
    is_read: bool,
}

pub struct Archive {
    file: File,
    members: RefCell<HashMap<PathBuf, Member>>,
    /// The first event of each stretch, by its last.
    stretches: BTreeMap<u64, u64>,
}

/// Reads raw headers, because the library would hold an extension of any size in memory.
fn members_of(file: &File) -> Result<HashMap<PathBuf, Member>, InvalidExport> {
    let length = file.metadata()?.len();
    let (mut members, mut long_name, mut table_bytes) = (HashMap::new(), None, 0);
    let mut tar = tar::Archive::new(file);
    for entry in tar.entries_with_seek()?.raw(true) {
        let mut entry = entry?;
        let (offset, bytes) = (entry.raw_file_position(), entry.size());
        let name = long_name.take().unwrap_or_else(|| entry.header().path_bytes().into_owned());
        table_bytes += name.len() + TABLE_ROW_BYTES;
        let name = PathBuf::from(OsString::from_vec(name));
        let refuse = |why| Err(InvalidExport::Malformed(format!("{:.200} {why}", name.display())));
        match entry.header().entry_type() {
            _ if offset.saturating_add(bytes) > length => return refuse("is cut short"),
            _ if table_bytes > TABLE_BYTES_MAX => return refuse("is one member too many"),
            EntryType::GNULongName if bytes > NAME_BYTES_MAX => {
                return refuse("is too long a name");
            }
            EntryType::GNULongName => {
                let mut name = Vec::new();
                entry.read_to_end(&mut name)?;
                name.pop_if(|last| *last == 0);
                long_name = Some(name);
            }
            EntryType::Regular if members.contains_key(&name) => return refuse("is there twice"),
            EntryType::Regular => {
                _ = members.insert(name, Member { offset, bytes, is_read: false })
            }
            _ => return refuse("is not a regular file"),
        }
    }
    // Another reader could find members behind the end, which this one would not have checked.
    let mut rest = Vec::new();
    tar.into_inner().take(END.len() as u64).read_to_end(&mut rest)?;
    if rest != END[END.len() / 2..] {
        return Err(InvalidExport::Malformed("it does not end after its last member".into()));
    }
    Ok(members)
}

impl Archive {
    /// Also gives the id of its run.
    pub fn open(file: File) -> Result<(Self, RunId), InvalidExport> {
        let members = members_of(&file)?;
        let stretches = members.keys().filter_map(|name| stretch_named(name));
        let stretches = stretches.map(|(first, last)| (last, first)).collect();
        let archive = Self { file, members: members.into(), stretches };
        let malformed = |why: &dyn std::fmt::Display| {
            InvalidExport::Malformed(format!("{MANIFEST}: {why:.200}"))
        };
        let text = archive.object(MANIFEST)?.ok_or_else(|| malformed(&"it is missing"))?;
        let loose: serde_json::Value = serde_json::from_slice(&text).map_err(|e| malformed(&e))?;
        if let Some(format) = loose["format"].as_u64().filter(|it| *it != u64::from(FORMAT)) {
            return Err(InvalidExport::Format(format));
        }
        let Manifest { run_id, .. } = Manifest::deserialize(loose).map_err(|e| malformed(&e))?;
        Ok((archive, run_id))
    }

    /// Members share the file's position, so read one at a time.
    pub fn member(&self, name: &Path) -> io::Result<Option<io::Take<&File>>> {
        let mut members = self.members.borrow_mut();
        let Some(member) = members.get_mut(name) else { return Ok(None) };
        member.is_read = true;
        (&self.file).seek(SeekFrom::Start(member.offset))?;
        Ok(Some((&self.file).take(member.bytes)))
    }

    fn object(&self, name: &str) -> io::Result<Option<Bytes>> {
        let Some(mut member) = self.member(name.as_ref())? else { return Ok(None) };
        if member.limit() > OBJECT_BYTES_MAX {
            return Err(io::Error::other(format!("{name} has over {OBJECT_BYTES_MAX} bytes")));
        }
        let mut content = Vec::with_capacity(member.limit() as usize);
        member.read_to_end(&mut content)?;
        Ok(Some(content.into()))
    }

    pub fn unread(&self) -> Vec<PathBuf> {
        let members = self.members.borrow();
        members.iter().filter(|(_, member)| !member.is_read).map(|(name, _)| name.clone()).collect()
    }
}

impl Store for Archive {
    fn record(&self, run_id: &RunId) -> io::Result<Option<Bytes>> {
        self.object(&record_name(run_id))
    }

    fn stretch(&self, seq: u64) -> io::Result<Option<Stretch>> {
        let Some((&last, &first)) = self.stretches.range(seq..).next() else { return Ok(None) };
        Ok(self.object(&stretch_name(first, last))?.map(|text| Stretch { first, last, text }))
    }

    fn blob(&self, digest: &Digest) -> io::Result<Option<Bytes>> {
        self.object(&blob_name(digest))
    }
}

#[cfg(test)]
mod tests {
    use botferry_types::error_chain;

    use super::*;

    const ROOT: &str = "019b7d3e-5a00-7000-8000-000000000000";

    fn tar_of(members: &[(&str, &[u8])]) -> Vec<u8> {
        let mut tar = Vec::new();
        for (name, content) in members {
            append(&mut tar, name.as_ref(), content.len() as u64, *content).unwrap();
        }
        [&tar[..], &END].concat()
    }

    fn open(tar: &[u8]) -> Result<Archive, String> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(tar).and_then(|()| file.rewind()).unwrap();
        Archive::open(file).map(|(archive, _)| archive).map_err(|error| error_chain(&error))
    }

    #[test]
    fn a_bad_archive_is_refused_by_its_cause() {
        let manifest = manifest(&ROOT.parse().unwrap());
        let first = (MANIFEST, &manifest[..]);
        let good = tar_of(&[first, ("a", &[1; 600])]);
        let mut link = tar::Builder::new(Vec::new());
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Symlink);
        header.set_size(0);
        link.append_link(&mut header, "link", "target").unwrap();
        for (tar, cause) in [
            (tar_of(&[]), "it is missing"),
            (tar_of(&[(MANIFEST, br#"{"format":2,"new":1}"#)]), "format 2"),
            (tar_of(&[first, first]), "is there twice"),
            (good[..1600].to_vec(), "a is cut short"),
            (good[..1024].to_vec(), "does not end"),
            (good.repeat(2), "does not end"),
            (link.into_inner().unwrap(), "not a regular file"),
            (vec![7; 2000], "cannot be read"),
        ] {
            let refusal = open(&tar).err().expect(cause);
            assert!(refusal.contains(cause), "{refusal}");
        }
        assert_eq!(open(&good).unwrap().unread(), [Path::new("a")]);
    }

    #[test]
    fn names_and_objects_have_limits() {
        let manifest = manifest(&ROOT.parse().unwrap());
        let with =
            |name: &str, content: &[u8]| open(&tar_of(&[(MANIFEST, &manifest), (name, content)]));
        let name = "n".repeat(NAME_BYTES_MAX as usize);
        assert_eq!(with(&name[1..], b"x").unwrap().object(&name[1..]).unwrap().unwrap(), "x");
        assert!(with(&name, b"x").err().unwrap().contains("too long a name"));
        let large = vec![0; OBJECT_BYTES_MAX as usize + 1];
        assert!(with("a", &large[1..]).unwrap().object("a").is_ok());
        assert!(with("a", &large).unwrap().object("a").is_err());
    }
}
