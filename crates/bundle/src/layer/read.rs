//! The one reader of layers. It trusts nothing, and holds one header and the paths seen so far.
//!
//! A file's path, kind and size are checked before anybody sees it. Its content is known to be
//! right only once the whole read succeeds, because the digest comes last.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, Read, Write},
};

use botferry_types::{Digest, Hasher};
use tar::Header;

use super::{BLOCK, LAYER_BYTES_MAX, header};
use crate::{
    Corrupt, LayerError, LayerRef,
    rules::{
        COLLECTION_BYTES_MAX, COLLECTION_FILES_MAX, PATH_BYTES_MAX, PathRule, ancestors, check_path,
    },
};

/// Most files fit, so most are written with one call.
pub(super) const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Member {
    pub path: String,
    /// Where its content starts in the tar.
    pub offset: u64,
    pub size: u64,
    pub executable: bool,
}

/// Marks an error as this host's, so that it is still known as such after passing a decoder.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct LocalFailure(io::Error);

impl LocalFailure {
    pub fn mark(error: io::Error) -> io::Error {
        io::Error::new(error.kind(), Self(error))
    }
}

/// A reader whose failures say nothing about the bytes.
pub(super) struct Local<R>(pub R);

impl<R: Read> Read for Local<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(LocalFailure::mark)
    }
}

/// Sends the content of the member that is being visited to a writer.
pub(super) type CopyTo<'a> = &'a mut dyn FnMut(&mut dyn Write) -> Result<(), LayerError>;

/// Reads a layer that must match `layer`.
pub(super) fn read_listed(
    tar: impl BufRead,
    layer: &LayerRef,
    visit: impl FnMut(&Member, CopyTo) -> Result<(), LayerError>,
) -> Result<(), LayerError> {
    let (files, bytes) = Reader::new(tar, layer.bytes, layer.files).read(&layer.digest, visit)?;
    if (files, bytes) != (layer.files, layer.bytes) {
        return Err(Corrupt::Shape { files, bytes }.into());
    }
    Ok(())
}

/// Reads a layer of which only the digest is known.
pub(super) fn read_unlisted(tar: impl BufRead, digest: &Digest) -> Result<(), LayerError> {
    Reader::new(tar, u64::MAX, usize::MAX).read(digest, |_, _| Ok(())).map(drop)
}

struct Reader<R> {
    tar: R,
    hasher: Hasher,
    offset: u64,
    bytes_max: u64,
    files_max: usize,
    paths: BTreeSet<String>,
    /// File bytes plus path bytes so far.
    weight: u64,
}

impl<R: BufRead> Reader<R> {
    fn new(tar: R, bytes_max: u64, files_max: usize) -> Self {
        Self {
            tar,
            hasher: Hasher::default(),
            offset: 0,
            bytes_max: bytes_max.min(LAYER_BYTES_MAX),
            files_max: files_max.min(COLLECTION_FILES_MAX),
            paths: BTreeSet::new(),
            weight: 0,
        }
    }

    /// Gives the number of files and of tar bytes.
    fn read(
        mut self,
        expected: &Digest,
        mut visit: impl FnMut(&Member, CopyTo) -> Result<(), LayerError>,
    ) -> Result<(usize, u64), LayerError> {
        while let Some(member) = self.next_member()? {
            self.admit(&member)?;
            let end = member.offset + member.size;
            visit(&member, &mut |out| self.copy(end - self.offset, out))?;
            self.copy(end - self.offset, &mut io::sink())?;
            self.zeros(member.size.next_multiple_of(BLOCK as u64) - member.size)?;
            self.paths.insert(member.path);
        }
        self.zeros(BLOCK as u64)?;
        if self.paths.is_empty() || self.fill()? > 0 {
            return Err(Corrupt::NotCanonical { offset: self.offset }.into());
        }
        match self.hasher.finish() {
            found if found == *expected => Ok((self.paths.len(), self.offset)),
            found => Err(Corrupt::Digest { expected: *expected, found }.into()),
        }
    }

    fn next_member(&mut self) -> Result<Option<Member>, LayerError> {
        let start = self.offset;
        let not_canonical = || Corrupt::NotCanonical { offset: start };
        let mut raw = Vec::with_capacity(BLOCK);
        self.copy(BLOCK as u64, &mut raw)?;
        if raw == [0; BLOCK] {
            return Ok(None);
        }
        let first = Header::from_byte_slice(&raw);
        let mut path = first.path_bytes().into_owned();
        if first.entry_type().is_gnu_longname() {
            let length = first.entry_size().map_err(|_| not_canonical())?.saturating_sub(1);
            if length > PATH_BYTES_MAX as u64 {
                return Err(bad_path(&path, PathRule::Length).into());
            }
            self.copy((length + 1).next_multiple_of(BLOCK as u64) + BLOCK as u64, &mut raw)?;
            path = raw[BLOCK..][..length as usize].to_vec();
        }
        let path = String::from_utf8(path)
            .map_err(|error| bad_path(error.as_bytes(), PathRule::Characters))?;
        let last = Header::from_byte_slice(&raw[raw.len() - BLOCK..]);
        if !last.entry_type().is_file() {
            return Err(Corrupt::NotAFile { path }.into());
        }
        check_path(&path).map_err(|rule| bad_path(path.as_bytes(), rule))?;
        let size = last.entry_size().map_err(|_| not_canonical())?;
        let executable = last.mode().is_ok_and(|mode| mode == 0o755);
        let mut canonical = Vec::with_capacity(raw.len());
        header(&mut canonical, &path, size, executable);
        if raw != canonical {
            return Err(not_canonical().into());
        }
        Ok(Some(Member { path, offset: self.offset, size, executable }))
    }

    fn admit(&mut self, Member { path, size, .. }: &Member) -> Result<(), Corrupt> {
        self.weight = size.saturating_add(self.weight + path.len() as u64);
        if self.paths.last().is_some_and(|last| last >= path)
            || ancestors(path).any(|directory| self.paths.contains(directory))
        {
            Err(Corrupt::Order { path: path.clone() })
        } else if self.paths.len() == self.files_max {
            Err(Corrupt::TooManyFiles { files_max: self.files_max })
        } else if self.weight > COLLECTION_BYTES_MAX {
            Err(Corrupt::TooLarge { bytes_max: COLLECTION_BYTES_MAX })
        } else {
            Ok(())
        }
    }

    fn zeros(&mut self, length: u64) -> Result<(), LayerError> {
        let (offset, mut padding) = (self.offset, [0; BLOCK]);
        self.copy(length, &mut &mut padding[..])?;
        if padding == [0; BLOCK] { Ok(()) } else { Err(Corrupt::NotCanonical { offset }.into()) }
    }

    fn copy(&mut self, length: u64, out: &mut dyn Write) -> Result<(), LayerError> {
        let end = self.offset + length;
        if end > self.bytes_max {
            return Err(Corrupt::TooLarge { bytes_max: self.bytes_max }.into());
        }
        while self.offset < end {
            let taken = self.fill()?.min((end - self.offset) as usize);
            if taken == 0 {
                return Err(Corrupt::Encoding(io::ErrorKind::UnexpectedEof.into()).into());
            }
            let part = &self.tar.fill_buf()?[..taken];
            self.hasher.update(part);
            out.write_all(part)?;
            self.tar.consume(taken);
            self.offset += taken as u64;
        }
        Ok(())
    }

    /// How many bytes are ready: none only at the end.
    fn fill(&mut self) -> Result<usize, LayerError> {
        loop {
            match self.tar.fill_buf() {
                Ok(ready) => return Ok(ready.len()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    return Err(match error.downcast() {
                        Ok(LocalFailure(local)) => LayerError::Io(local),
                        Err(decoding) => Corrupt::Encoding(decoding).into(),
                    });
                }
            }
        }
    }
}

fn bad_path(path: &[u8], rule: PathRule) -> Corrupt {
    Corrupt::Path { path: String::from_utf8_lossy(path).into_owned(), rule }
}
