//! The text files of a compilation: their paths, their normal form, and lines for positions.

use std::{cell::OnceCell, collections::HashMap, rc::Rc};

use crate::{
    Source, SourceError,
    code::Code,
    diagnostic::EXCERPT_REACH,
    limits::FILE_BYTES_MAX,
    saved::{NotText, composed, decode},
    text::{FileId, Span},
};

#[derive(Default)]
pub struct Files {
    files: Vec<File>,
    by_path: HashMap<Rc<str>, FileId>,
}

struct File {
    path: Rc<str>,
    /// In NFC, without a BOM, and with LF for CRLF.
    text: Rc<str>,
    line_starts: OnceCell<Vec<u32>>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("it is {0} bytes, over the limit of {FILE_BYTES_MAX} for a source file")]
    TooLarge(usize),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error("line {0} ends in a bare CR; save the file with LF or CRLF line ends")]
    BareCr(usize),
}

impl LoadError {
    pub fn code(&self) -> Code {
        match self {
            Self::Source(SourceError::Missing) => Code::MissingFile,
            Self::Source(SourceError::Refused(_)) | Self::NotText(_) | Self::BareCr(_) => {
                Code::UnreadableFile
            }
            Self::TooLarge(_) => Code::LimitExceeded,
        }
    }
}

impl Files {
    pub fn load(&mut self, source: &mut dyn Source, path: &str) -> Result<FileId, LoadError> {
        if let Some(&id) = self.by_path.get(path) {
            return Ok(id);
        }
        let bytes = source.read(path)?;
        if bytes.len() > FILE_BYTES_MAX {
            return Err(LoadError::TooLarge(bytes.len()));
        }
        let text = composed(&decode(&bytes)?).replace("\r\n", "\n");
        if let Some((before, _)) = text.split_once('\r') {
            return Err(LoadError::BareCr(before.split('\n').count()));
        }
        let id = self.add(path, &text);
        self.by_path.insert(self.path(id), id);
        Ok(id)
    }

    /// A position for a remark on a file that is not read.
    pub fn mention(&mut self, path: &str) -> Span {
        self.add(path, "").at(0)
    }

    fn add(&mut self, path: &str, text: &str) -> FileId {
        self.files.push(File {
            path: path.into(),
            text: text.into(),
            line_starts: OnceCell::new(),
        });
        FileId(self.files.len() as u32 - 1)
    }

    pub fn path(&self, id: FileId) -> Rc<str> {
        self.files[id.0 as usize].path.clone()
    }

    pub fn text(&self, id: FileId) -> Rc<str> {
        self.files[id.0 as usize].text.clone()
    }

    /// The line's number, from 1.
    pub fn line(&self, span: Span) -> u32 {
        self.line_starts(span.file).partition_point(|&start| start <= span.offset) as u32
    }

    /// The column, from 1, and the line's text around it.
    pub fn excerpt(&self, span: Span) -> (u32, String) {
        let text = self.text(span.file);
        let start = self.line_starts(span.file)[self.line(span) as usize - 1] as usize;
        let (before, after) = text.split_at(text.floor_char_boundary(span.offset as usize));
        let (before, after) = (&before[start..], after.split('\n').next().unwrap_or_default());
        let passed = before.chars().count();
        let mut excerpt = match passed.checked_sub(EXCERPT_REACH) {
            Some(cut @ 1..) => std::iter::once('…').chain(before.chars().skip(cut)).collect(),
            _ => before.to_owned(),
        };
        let mut after = after.chars();
        excerpt.extend(after.by_ref().take(EXCERPT_REACH));
        excerpt.extend(after.next().map(|_| '…'));
        (passed as u32 + 1, excerpt)
    }

    fn line_starts(&self, id: FileId) -> &[u32] {
        let file = &self.files[id.0 as usize];
        file.line_starts.get_or_init(|| {
            let ends = file.text.match_indices('\n').map(|(end, _)| end as u32 + 1);
            std::iter::once(0).chain(ends).collect()
        })
    }
}

pub fn directory_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

pub fn is_below(path: &str, directory: &str) -> bool {
    directory.is_empty() || path.strip_prefix(directory).is_some_and(|rest| rest.starts_with('/'))
}

/// The clean collection path that `relative` names from `directory`, or the rule that it breaks.
pub fn resolve(directory: &str, relative: &str) -> Result<String, &'static str> {
    if relative.starts_with('/') {
        return Err("the path is absolute");
    }
    if relative.contains(|c: char| c == '\\' || c.is_control()) {
        return Err("the path holds a backslash or a control character");
    }
    let mut segments = Vec::new();
    for segment in directory.split('/').chain(relative.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop().ok_or("the path escapes from the collection")?),
            segment => segments.push(segment),
        }
    }
    match relative.rsplit('/').next() {
        Some("" | "." | "..") => Err("the path names no file"),
        _ => Ok(segments.join("/")),
    }
}
