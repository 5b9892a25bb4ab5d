//! Why a collection is refused, and why a blob is not what its digest names.

use std::io;

use botferry_types::{Coded, Digest};

use crate::{
    InvalidSnapshot,
    archive::{ARCHIVE_BYTES_MAX, ARCHIVE_ENTRIES_MAX},
    rules::{COLLECTION_BYTES_MAX, COLLECTION_FILES_MAX, PathRule, SCANNED_ENTRIES_MAX},
};

/// Enough to see where the bytes are.
const LARGEST_SHOWN: usize = 5;
/// Names come from requests, and messages go to logs.
const SHOWN_CHARS_MAX: usize = 1100;

#[derive(Debug, thiserror::Error)]
pub enum FreezeError {
    #[error("there is no bot named {name:?}")]
    BotNotFound { name: String },
    #[error("{name:?} is not a bot's name: use NAME or NAME/FILE.bot")]
    InvalidName { name: String },
    #[error("{path:?} does not exist")]
    PathNotFound { path: String },
    #[error(
        "{path:?} is not a bot: expected a .bot file, or a directory or .botz archive that holds a main.bot"
    )]
    NotABot { path: String },
    #[error(
        "the collection is too large: {bytes} bytes of files and paths, over the limit of {} MiB \
         ({COLLECTION_BYTES_MAX} bytes); the largest files are {}",
        COLLECTION_BYTES_MAX >> 20,
        describe(largest)
    )]
    TooLarge { bytes: u64, largest: Vec<(String, u64)> },
    #[error(
        "too many files: {path:?} takes the collection over the limit of {COLLECTION_FILES_MAX}"
    )]
    TooManyFiles { path: String },
    #[error(
        "too many files: {path:?} takes its bundle over the limit of {SCANNED_ENTRIES_MAX} names of \
         any kind, of which {COLLECTION_FILES_MAX} files can travel"
    )]
    TooManyEntries { path: String },
    #[error("{path:?} is a symlink, and links do not travel")]
    Symlink { path: String },
    #[error("{path:?} is a special file, and only regular files travel")]
    SpecialFile { path: String },
    #[error("{path:?} cannot travel: {rule}")]
    InvalidPath { path: String, rule: PathRule },
    #[error("{path:?} is unreadable: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("cannot read a stored bot: {0}")]
    Stored(#[source] io::Error),
    #[error("{path:?} is not a valid .botz archive: {source}")]
    InvalidArchive { path: String, source: io::Error },
    #[error(
        "{path:?} is over an archive's limits of {} MiB, packed or expanded, and \
         {ARCHIVE_ENTRIES_MAX} entries",
        ARCHIVE_BYTES_MAX >> 20
    )]
    ArchiveTooLarge { path: String },
    #[error("cannot write the archive: {0}")]
    Unwritable(#[source] io::Error),
    #[error(transparent)]
    InvalidSnapshot(#[from] InvalidSnapshot),
    #[error("layer {name:?} is corrupt: {source}")]
    CorruptLayer { name: String, source: Corrupt },
}

impl FreezeError {
    pub(crate) fn unreadable(path: &str, source: impl Into<io::Error>) -> Self {
        Self::Unreadable { path: shown(path), source: source.into() }
    }

    pub(crate) fn too_large<'a>(bytes: u64, files: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let mut largest: Vec<_> = files.map(|(path, size)| (path.to_owned(), size)).collect();
        largest.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        largest.truncate(LARGEST_SHOWN);
        Self::TooLarge { bytes, largest }
    }
}

pub(crate) fn shown(text: &str) -> String {
    text.chars().take(SHOWN_CHARS_MAX).collect()
}

fn describe(files: &[(String, u64)]) -> String {
    let files: Vec<_> =
        files.iter().map(|(path, size)| format!("{path:?} ({size} bytes)")).collect();
    files.join(", ")
}

impl Coded for FreezeError {
    fn code(&self) -> &'static str {
        match self {
            Self::BotNotFound { .. } | Self::PathNotFound { .. } => "bot_not_found",
            Self::InvalidName { .. } => "invalid_bot_name",
            Self::NotABot { .. } => "not_a_bot",
            Self::TooLarge { .. } => "bundle_too_large",
            Self::TooManyFiles { .. } | Self::TooManyEntries { .. } => "bundle_too_many_files",
            Self::Symlink { .. } => "bundle_symlink",
            Self::SpecialFile { .. } => "bundle_special_file",
            Self::InvalidPath { .. } => "bundle_invalid_path",
            Self::Unreadable { .. } | Self::Stored(_) => "bundle_unreadable",
            Self::InvalidArchive { .. } => "archive_invalid",
            Self::ArchiveTooLarge { .. } => "archive_too_large",
            Self::Unwritable(_) => "archive_unwritable",
            Self::InvalidSnapshot(_) => "snapshot_invalid",
            Self::CorruptLayer { .. } => "layer_corrupt",
        }
    }

    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::BotNotFound { .. } => {
                "a bot's name is that of its directory, as given to `botferry bots push` or in BOTFERRY_CATALOG"
            }
            Self::NotABot { .. } => "name the .bot file to run, or start with `botferry new DIR`",
            Self::TooLarge { .. }
            | Self::TooManyFiles { .. }
            | Self::TooManyEntries { .. }
            | Self::ArchiveTooLarge { .. } => {
                "remove what the bot does not need, or let a tool fetch it during the run"
            }
            Self::Symlink { .. } => "replace the link with a copy of its target",
            Self::SpecialFile { .. } => "move it out of the bundle",
            Self::InvalidPath { .. } => "rename it, or move it out of the bundle",
            Self::Unreadable { .. } => "check that it exists and that this user may read it",
            Self::InvalidArchive { .. } => "make the archive again with `botferry pack`",
            Self::CorruptLayer { .. } => "launch the bot again from its source",
            Self::InvalidName { .. }
            | Self::PathNotFound { .. }
            | Self::Stored(_)
            | Self::Unwritable(_)
            | Self::InvalidSnapshot(_) => return None,
        };
        Some(hint.into())
    }
}

/// The bytes themselves are wrong, so reading them again will not help.
#[derive(Debug, thiserror::Error)]
pub enum Corrupt {
    #[error("it is cut short or does not decompress: {0}")]
    Encoding(#[source] io::Error),
    #[error("its digest is {found}, not {expected}")]
    Digest { expected: Digest, found: Digest },
    #[error("it expands past the limit of {bytes_max} bytes")]
    TooLarge { bytes_max: u64 },
    #[error("it has more files than the limit of {files_max}")]
    TooManyFiles { files_max: usize },
    #[error("it has {files} files in {bytes} bytes, which is not what its snapshot says")]
    Shape { files: usize, bytes: u64 },
    #[error("it holds the path {path:?}, but {rule}")]
    Path { path: String, rule: PathRule },
    #[error("{path:?} is a link, directory or special entry, and a layer holds only regular files")]
    NotAFile { path: String },
    #[error("{path:?} is repeated, out of order or below a file")]
    Order { path: String },
    #[error("it is not a canonical tar at byte {offset}")]
    NotCanonical { offset: u64 },
}

#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    #[error("the layer is corrupt: {0}")]
    Corrupt(#[from] Corrupt),
    /// The reader, the writer or the disk failed. This says nothing about the layer.
    #[error("cannot copy the layer: {0}")]
    Io(#[from] io::Error),
}
