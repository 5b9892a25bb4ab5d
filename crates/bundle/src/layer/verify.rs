//! Checks a layer without unpacking it.

use std::io::{self, BufReader, Read, Write};

use botferry_types::Digest;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;

use super::{
    LAYER_STORED_BYTES_MAX,
    read::{BUFFER_BYTES, Local, LocalFailure, read_listed, read_unlisted},
};
use crate::{Corrupt, Layer, LayerError, LayerRef, tree::Content};

/// Checks a stored layer that no snapshot describes yet.
pub fn verify_stored(gzip: &[u8], expected: &Digest) -> Result<Layer, Corrupt> {
    let mut tar = Vec::new();
    let tee = Tee { from: decoder(gzip), to: &mut tar };
    read_unlisted(BufReader::with_capacity(BUFFER_BYTES, tee), expected).map_err(in_memory)?;
    Ok(Layer { digest: *expected, tar: tar.into() })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayerFile {
    /// Below the layer's directory.
    pub path: String,
    pub content: Bytes,
    pub executable: bool,
}

/// Checks a layer's tar, and gives its files, sorted by path.
pub fn read_layer(tar: &Bytes, layer: &LayerRef) -> Result<Vec<LayerFile>, Corrupt> {
    let file = |(path, Content { data, executable })| LayerFile { path, content: data, executable };
    Ok(files_of(tar, layer)?.into_iter().map(file).collect())
}

/// The files of a layer, which share the tar's memory.
pub(crate) fn files_of(tar: &Bytes, layer: &LayerRef) -> Result<Vec<(String, Content)>, Corrupt> {
    let mut members = Vec::new();
    read_listed(&tar[..], layer, |member, _| {
        let range = member.offset as usize..(member.offset + member.size) as usize;
        members.push((member.path.clone(), range, member.executable));
        Ok(())
    })
    .map_err(in_memory)?;
    let file = |(path, range, executable)| (path, Content { data: tar.slice(range), executable });
    Ok(members.into_iter().map(file).collect())
}

/// The bound ends a stream of blocks that hold nothing.
pub(super) fn decoder(gzip: impl Read) -> impl Read {
    MultiGzDecoder::new(Local(gzip).take(LAYER_STORED_BYTES_MAX))
}

/// Memory does not fail, so whatever went wrong is in the bytes.
fn in_memory(error: LayerError) -> Corrupt {
    match error {
        LayerError::Corrupt(corrupt) => corrupt,
        LayerError::Io(error) => Corrupt::Encoding(error),
    }
}

pub(super) struct Tee<R, W> {
    pub from: R,
    pub to: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(buffer)?;
        self.to.write_all(&buffer[..length]).map_err(LocalFailure::mark)?;
        Ok(length)
    }
}
