//! `.botz` archives: one bundle as a ZIP, or as a gzipped tar, which is only read.
//!
//! An archive is read into memory and never extracted. Content is kept only while it fits in a
//! collection; past that, sizes are still listed, so that the refusal can name the largest files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::Path,
};

use botferry_lang::saved::composed;
use flate2::bufread::MultiGzDecoder;
use rustix::fs::{self, FileType, Mode};
use tar::EntryType;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::{
    Excluded, Exclusion, FileInfo, FreezeError, Witness,
    composed::Composed,
    disk::{DiskTree, FILE_FLAGS, file_size},
    error::shown,
    freeze::{resolve, root_name},
    rules::{COLLECTION_BYTES_MAX, MAIN, PathRule, ancestors, check_path, split_top},
    tree::{Content, Files, Tree},
};

/// Packed or expanded. More than a collection, because excluded files count here.
pub const ARCHIVE_BYTES_MAX: u64 = 256 << 20;
/// Directories and excluded files count too.
pub const ARCHIVE_ENTRIES_MAX: usize = 10_000;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// What went into an archive and what did not, by collection path.
#[derive(Debug, serde::Serialize)]
pub struct Packed {
    pub files: Vec<FileInfo>,
    pub excluded: Vec<Excluded>,
}

/// Writes a bundle directory, without its siblings, as a ZIP. Equal files give equal bytes.
pub fn pack(dir: &Path, out: impl Write + Seek) -> Result<Packed, FreezeError> {
    let not_a_bot = || FreezeError::NotABot { path: shown(&dir.to_string_lossy()) };
    let directory = resolve(dir)?;
    let root = root_name(&directory)?;
    let witness = &mut Witness::default();
    let tree = DiskTree::open(&root, &directory, witness)?.ok_or_else(not_a_bot)?;
    let mut tree = Composed::new(tree);
    tree.size(&format!("{root}/{MAIN}"), witness)?.ok_or_else(not_a_bot)?;
    let listing = tree.scan(&root, excluded_from_packing, witness)?;
    let mut files = Files::default();
    files.read_from(&mut tree, listing.files, witness)?;
    write_zip(&files, out).map_err(FreezeError::Unwritable)?;
    Ok(Packed { files: files.infos(), excluded: listing.excluded })
}

fn write_zip(files: &Files, out: impl Write + Seek) -> io::Result<()> {
    let mut zip = ZipWriter::new(out);
    for (path, content) in files.iter() {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .last_modified_time(DateTime::DEFAULT)
            .unix_permissions(if content.executable { 0o755 } else { 0o644 });
        zip.start_file(split_top(path).1, options)?;
        zip.write_all(&content.data)?;
    }
    zip.finish()?.flush()
}

/// Also drops what macOS and Windows add to a folder or its archive.
fn excluded_from_reading(name: &str, is_directory: bool) -> Option<Exclusion> {
    let leftover = matches!(name, "__MACOSX" | ".DS_Store" | "desktop.ini" | "Thumbs.db")
        || name.starts_with("._");
    Exclusion::of_name(name, is_directory).or(leftover.then_some(Exclusion::Leftover))
}

fn excluded_from_packing(name: &str, is_directory: bool) -> Option<Exclusion> {
    let leftover = [".botz", ".swp", "~", ".pyc"].iter().any(|ending| name.ends_with(ending));
    excluded_from_reading(name, is_directory)
        .or((leftover && !is_directory).then_some(Exclusion::Leftover))
}

/// The files of the archive at `path`, below `root`. Errors call the archive `given`.
pub(crate) fn read(
    path: &Path,
    given: &str,
    root: &str,
) -> Result<(Files, Vec<Excluded>), FreezeError> {
    let unreadable = |error: io::Error| FreezeError::unreadable(given, error);
    let file = fs::open(path, FILE_FLAGS, Mode::empty()).map_err(|e| unreadable(e.into()))?;
    let size = file_size(given, &fs::fstat(&file).map_err(|e| unreadable(e.into()))?)?;
    let mut members = Members { archive: given, ..Members::default() };
    if size > ARCHIVE_BYTES_MAX {
        return Err(members.over_limits());
    }
    let mut file = BufReader::new(File::from(file));
    if file.fill_buf().map_err(unreadable)?.starts_with(&GZIP_MAGIC) {
        members.read_tar(file)?;
    } else {
        members.read_zip(file)?;
    }
    members.into_bundle(root)
}

struct Member<'a> {
    path: &'a [u8],
    kind: FileType,
    size: u64,
    /// `None` if the system that made the archive has no executable bit.
    mode: Option<u32>,
}

#[derive(Default)]
struct Members<'a> {
    archive: &'a str,
    entries: usize,
    expanded_bytes: u64,
    kept_bytes: u64,
    /// Sizes and contents, by path in the archive.
    kept: BTreeMap<String, (u64, Content)>,
    excluded: BTreeSet<(String, Exclusion)>,
}

impl Members<'_> {
    fn invalid(&self, source: impl Into<io::Error>) -> FreezeError {
        FreezeError::InvalidArchive { path: self.archive.into(), source: source.into() }
    }

    fn over_limits(&self) -> FreezeError {
        FreezeError::ArchiveTooLarge { path: self.archive.into() }
    }

    fn read_zip(&mut self, file: impl Read + Seek) -> Result<(), FreezeError> {
        let mut zip = ZipArchive::new(file).map_err(|error| self.invalid(error))?;
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(|error| self.invalid(error))?;
            let mode = entry.unix_mode().unwrap_or_default();
            let kind = match FileType::from_raw_mode(mode as _) {
                _ if entry.is_dir() => FileType::Directory,
                FileType::Unknown => FileType::RegularFile,
                kind => kind,
            };
            let mode = entry.unix_mode().filter(|_| entry.system() == System::Unix);
            // Some Windows tools separate with backslashes.
            let path = entry.name().map_err(|error| self.invalid(error))?.replace('\\', "/");
            self.add(Member { path: path.as_bytes(), kind, size: entry.size(), mode }, entry)?;
        }
        Ok(())
    }

    fn read_tar(&mut self, file: impl BufRead) -> Result<(), FreezeError> {
        let mut expanded = MultiGzDecoder::new(file).take(ARCHIVE_BYTES_MAX + 1);
        let result = self.read_tar_entries(&mut expanded).and_then(|()| {
            // The checksum comes last.
            io::copy(&mut expanded, &mut io::sink()).map(drop).map_err(|error| self.invalid(error))
        });
        if expanded.limit() == 0 { Err(self.over_limits()) } else { result }
    }

    fn read_tar_entries(&mut self, tar: impl Read) -> Result<(), FreezeError> {
        for entry in tar::Archive::new(tar).entries().map_err(|error| self.invalid(error))? {
            let entry = entry.map_err(|error| self.invalid(error))?;
            let kind = match entry.header().entry_type() {
                EntryType::Regular => FileType::RegularFile,
                EntryType::Directory | EntryType::XGlobalHeader => FileType::Directory,
                EntryType::Symlink | EntryType::Link => FileType::Symlink,
                _ => FileType::Unknown,
            };
            let mode = entry.header().mode().map_err(|error| self.invalid(error))?;
            // What the `tar` of Windows gives every file.
            let mode = Some(mode).filter(|mode| mode & 0o777 != 0o666);
            let path = &entry.path_bytes().into_owned();
            self.add(Member { path, kind, size: entry.size(), mode }, entry)?;
        }
        Ok(())
    }

    fn add(&mut self, member: Member, content: impl Read) -> Result<(), FreezeError> {
        let Member { path, kind, size, mode } = member;
        self.entries += 1;
        self.expanded_bytes = self.expanded_bytes.saturating_add(size);
        if self.entries > ARCHIVE_ENTRIES_MAX || self.expanded_bytes > ARCHIVE_BYTES_MAX {
            return Err(self.over_limits());
        }
        if kind.is_dir() {
            return Ok(());
        }
        let invalid_path =
            |rule| FreezeError::InvalidPath { path: shown(&String::from_utf8_lossy(path)), rule };
        let path = str::from_utf8(path).map_err(|_| invalid_path(PathRule::Characters))?;
        let path = &*composed(path.strip_prefix("./").unwrap_or(path));
        check_path(path).map_err(invalid_path)?;
        if let Some((part, rule)) = Exclusion::find(path, excluded_from_reading) {
            self.excluded.insert((part.into(), rule));
            return Ok(());
        }
        match kind {
            FileType::RegularFile => {}
            FileType::Symlink => return Err(FreezeError::Symlink { path: path.into() }),
            _ => return Err(FreezeError::SpecialFile { path: path.into() }),
        }
        self.kept_bytes += size;
        let mut data = Vec::new();
        if self.kept_bytes <= COLLECTION_BYTES_MAX {
            content.take(size + 1).read_to_end(&mut data).map_err(|error| self.invalid(error))?;
            if data.len() as u64 != size {
                return Err(self.invalid(io::Error::other(format!("{path:?} has the wrong size"))));
            }
        }
        let executable = mode.map_or(data.starts_with(b"#!"), |mode| mode & 0o100 != 0);
        let content = Content { data: data.into(), executable };
        match self.kept.insert(path.into(), (size, content)) {
            Some(_) => Err(self.invalid(io::Error::other(format!("it holds {path:?} twice")))),
            None => Ok(()),
        }
    }

    /// The innermost directory that all files are in, with its slash, or nothing.
    fn wrapper(&self) -> String {
        let first = self.kept.keys().next().map_or("", String::as_str);
        let mut wrappers = ancestors(first).rev().map(|directory| format!("{directory}/"));
        wrappers
            .find(|wrapper| self.kept.keys().all(|path| path.starts_with(wrapper)))
            .unwrap_or_default()
    }

    fn into_bundle(self, root: &str) -> Result<(Files, Vec<Excluded>), FreezeError> {
        let wrapper = self.wrapper();
        let placed = |path: &str| format!("{root}/{}", path.strip_prefix(&wrapper).unwrap_or(path));
        let mut files = Files::default();
        let sizes: Vec<_> =
            self.kept.iter().map(|(path, (size, _))| (placed(path), *size)).collect();
        files.check_room(&sizes)?;
        for (path, (_, content)) in &self.kept {
            if let Some(file) = ancestors(path).find(|above| self.kept.contains_key(*above)) {
                let reason = format!("{file:?} is both a file and a directory");
                return Err(self.invalid(io::Error::other(reason)));
            }
            let path = placed(path);
            check_path(&path)
                .map_err(|rule| FreezeError::InvalidPath { path: path.clone(), rule })?;
            files.insert(path, content.clone())?;
        }
        let excluded = self.excluded.iter();
        Ok((
            files,
            excluded.map(|(path, rule)| Excluded { path: placed(path), rule: *rule }).collect(),
        ))
    }
}
