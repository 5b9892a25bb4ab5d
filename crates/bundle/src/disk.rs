//! A top-level directory on disk.
//!
//! Each segment is opened from its parent's descriptor and never through a link, so a rename during
//! a freeze cannot lead outside the directory. A file's kind is checked again once it is open.

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use crate::{
    Excluded, Exclusion, FreezeError, Witness,
    rules::{
        COLLECTION_BYTES_MAX, COLLECTION_FILES_MAX, ExclusionRule, PathRule, SCANNED_ENTRIES_MAX,
        ancestors, check_path,
    },
    threads::{THREADS, in_parallel},
    tree::{Content, Listing, Tree, read_in_turn},
};

/// Does not wait for the other end of a FIFO.
pub(crate) const FILE_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);
pub(crate) const DIRECTORY_FLAGS: OFlags = FILE_FLAGS.union(OFlags::DIRECTORY);

/// Reading so many takes longer than starting a thread.
const SHARED_FILES_MIN: usize = 64;

pub(crate) struct DiskTree {
    top: OwnedFd,
    /// The directory opened last. Files are read in order, so the next one is mostly in it too.
    recent: Option<(String, OwnedFd)>,
    entries_scanned: usize,
}

impl DiskTree {
    /// `None` if there is no directory at `location`.
    pub fn open(
        name: &str,
        location: &Path,
        witness: &mut Witness,
    ) -> Result<Option<Self>, FreezeError> {
        let top = open_directory(fs::CWD, location, name, witness)?;
        Ok(top.map(|top| Self { top, recent: None, entries_scanned: 0 }))
    }

    /// The directory that holds `path`, and the name that `path` has in it.
    fn locate<'a>(
        &mut self,
        path: &'a str,
        witness: &mut Witness,
    ) -> Result<Option<(BorrowedFd<'_>, &'a str)>, FreezeError> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", "."));
        if self.recent.as_ref().is_none_or(|(recent, _)| recent != parent) {
            self.recent = None;
            for directory in ancestors(path).skip(1) {
                let segment = Path::new(directory.rsplit('/').next().unwrap_or_default());
                match open_directory(self.current(), segment, directory, witness)? {
                    Some(opened) => self.recent = Some((directory.into(), opened)),
                    None => return Ok(None),
                }
            }
        }
        Ok(Some((self.current(), name)))
    }

    fn current(&self) -> BorrowedFd<'_> {
        self.recent.as_ref().map_or(&self.top, |(_, recent)| recent).as_fd()
    }
}

impl Tree for DiskTree {
    fn size(&mut self, path: &str, witness: &mut Witness) -> Result<Option<u64>, FreezeError> {
        let Some((parent, name)) = self.locate(path, witness)? else { return Ok(None) };
        let stat = stat(parent, Path::new(name)).map_err(|e| FreezeError::unreadable(path, e))?;
        witness.saw_kind(path, stat.as_ref().map(kind));
        stat.filter(|stat| !kind(stat).is_dir()).map(|stat| file_size(path, &stat)).transpose()
    }

    fn scan(
        &mut self,
        directory: &str,
        rule: ExclusionRule,
        witness: &mut Witness,
    ) -> Result<Listing, FreezeError> {
        let entries = self.entries_scanned;
        let Some((parent, name)) = self.locate(directory, witness)? else {
            return Ok(Listing::default());
        };
        let mut scan = Scan { rule, witness, listing: Listing::default(), entries };
        scan.directory(parent, name, directory)?;
        self.entries_scanned = scan.entries;
        Ok(scan.listing)
    }

    fn read(&mut self, path: &str, witness: &mut Witness) -> Result<Option<Content>, FreezeError> {
        let Some((parent, name)) = self.locate(path, witness)? else { return Ok(None) };
        let file = match fs::openat(parent, name, FILE_FLAGS, Mode::empty()) {
            Ok(file) => file,
            Err(Errno::NOENT) => {
                witness.saw_kind(path, None);
                return Ok(None);
            }
            Err(Errno::LOOP) => return Err(FreezeError::Symlink { path: path.into() }),
            Err(error) => return Err(FreezeError::unreadable(path, error)),
        };
        let stat = fs::fstat(&file).map_err(|error| FreezeError::unreadable(path, error))?;
        let size = file_size(path, &stat)?;
        let data = read_file(file, size).map_err(|error| FreezeError::unreadable(path, error))?;
        witness.saw_file(path, &stat, &data);
        // Only the owner's bit, because a umask clears the others.
        let executable = Mode::from_raw_mode(stat.st_mode).contains(Mode::XUSR);
        Ok(Some(Content { data: data.into(), executable }))
    }

    fn read_all(
        &mut self,
        listed: &[(String, u64)],
        witness: &mut Witness,
    ) -> Result<Vec<(String, Content)>, FreezeError> {
        if listed.len() < SHARED_FILES_MIN {
            return read_in_turn(self, listed, witness);
        }
        let shares = in_parallel(listed.chunks(listed.len().div_ceil(*THREADS)), |share| {
            let top = self.top.try_clone().map_err(|e| FreezeError::unreadable(&share[0].0, e))?;
            let (mut tree, mut seen) =
                (Self { top, recent: None, entries_scanned: 0 }, witness.fork());
            read_in_turn(&mut tree, share, &mut seen).map(|files| (files, seen))
        });
        let mut all = Vec::with_capacity(listed.len());
        for share in shares {
            let (files, seen) = share?;
            all.extend(files);
            witness.absorb(seen);
        }
        Ok(all)
    }
}

struct Scan<'a> {
    rule: ExclusionRule,
    witness: &'a mut Witness,
    listing: Listing,
    entries: usize,
}

impl Scan<'_> {
    fn directory(&mut self, parent: BorrowedFd, name: &str, path: &str) -> Result<(), FreezeError> {
        let Some(directory) = open_directory(parent, Path::new(name), path, self.witness)? else {
            return Ok(());
        };
        let stat = fs::fstat(&directory).map_err(|error| FreezeError::unreadable(path, error))?;
        let names = names_in(&directory).map_err(|error| FreezeError::unreadable(path, error))?;
        self.entries += names.len();
        if self.entries > SCANNED_ENTRIES_MAX {
            return Err(FreezeError::TooManyEntries { path: path.into() });
        }
        self.witness.saw_directory(path, &stat, &names);
        if names.is_empty() {
            self.exclude(path.into(), Exclusion::EmptyDirectory);
        }
        names.iter().try_for_each(|(name, _)| self.entry(directory.as_fd(), name, path))
    }

    fn entry(&mut self, parent: BorrowedFd, name: &CString, at: &str) -> Result<(), FreezeError> {
        let path = format!("{at}/{}", name.to_string_lossy());
        let Ok(name) = name.to_str() else {
            return Err(FreezeError::InvalidPath { path, rule: PathRule::Characters });
        };
        let stat = stat(parent, Path::new(name)).map_err(|e| FreezeError::unreadable(&path, e))?;
        // An editor's temporary file can go between the listing and here.
        let Some(stat) = stat else {
            self.witness.saw_kind(&path, None);
            return Ok(());
        };
        if let Some(rule) = (self.rule)(name, kind(&stat).is_dir()) {
            self.exclude(path, rule);
        } else if let Err(rule) = check_path(&path) {
            return Err(FreezeError::InvalidPath { path, rule });
        } else if kind(&stat).is_dir() {
            self.directory(parent, name, &path)?;
        } else if self.listing.files.len() == COLLECTION_FILES_MAX {
            return Err(FreezeError::TooManyFiles { path });
        } else {
            let size = file_size(&path, &stat)?;
            self.listing.files.push((path, size));
        }
        Ok(())
    }

    fn exclude(&mut self, path: String, rule: Exclusion) {
        self.listing.excluded.push(Excluded { path, rule });
    }
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Of the link itself, if it is one. `None` if nothing is there.
pub(crate) fn stat(parent: BorrowedFd, name: &Path) -> io::Result<Option<Stat>> {
    match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(stat) => Ok(Some(stat)),
        Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Refuses all but a regular file.
pub(crate) fn file_size(path: &str, stat: &Stat) -> Result<u64, FreezeError> {
    match kind(stat) {
        FileType::RegularFile => Ok(stat.st_size as u64),
        FileType::Symlink => Err(FreezeError::Symlink { path: path.into() }),
        _ => Err(FreezeError::SpecialFile { path: path.into() }),
    }
}

/// Stops at a collection's limit, because a file can grow after it was found to fit.
pub(crate) fn read_file(file: OwnedFd, size: u64) -> io::Result<Vec<u8>> {
    let size = size.min(COLLECTION_BYTES_MAX);
    let mut data = Vec::with_capacity(size as usize);
    File::from(file).take(size).read_to_end(&mut data)?;
    Ok(data)
}

/// Sorted. Stops at one more than a scan allows.
pub(crate) fn names_in(directory: &OwnedFd) -> io::Result<Vec<(CString, FileType)>> {
    let mut names = Dir::read_from(directory)?
        .map(|entry| entry.map(|entry| (entry.file_name().to_owned(), entry.file_type())))
        .filter(|entry| !matches!(entry, Ok((name, _)) if matches!(name.as_bytes(), b"." | b"..")))
        .take(SCANNED_ENTRIES_MAX + 1)
        .collect::<Result<Vec<_>, _>>()?;
    names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(names)
}

/// `None` if nothing, or something other than a directory or a link, is there.
fn open_directory(
    parent: BorrowedFd,
    name: &Path,
    path: &str,
    witness: &mut Witness,
) -> Result<Option<OwnedFd>, FreezeError> {
    let found = match fs::openat(parent, name, DIRECTORY_FLAGS, Mode::empty()) {
        Ok(directory) => {
            witness.saw_kind(path, Some(FileType::Directory));
            return Ok(Some(directory));
        }
        Err(Errno::NOENT) => None,
        Err(Errno::NOTDIR | Errno::LOOP) => {
            stat(parent, name).map_err(|error| FreezeError::unreadable(path, error))?
        }
        Err(error) => return Err(FreezeError::unreadable(path, error)),
    };
    match found.as_ref().map(kind) {
        Some(FileType::Symlink) => Err(FreezeError::Symlink { path: path.into() }),
        other => {
            // A directory here appeared after the open failed, and counts as a later edit.
            witness.saw_kind(path, other.filter(|kind| !kind.is_dir()));
            Ok(None)
        }
    }
}
