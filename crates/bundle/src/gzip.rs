//! How every blob is stored: one gzip member, named by the digest of what it holds.

use std::io::{Read, Write};

use botferry_types::Digest;
use flate2::{Compression, Crc, bufread::MultiGzDecoder, write::DeflateEncoder};

use crate::{
    Corrupt,
    threads::{SHARED_BYTES_MIN, THREADS, THREADS_MAX, in_parallel},
};

/// Deflate, with no name or time, from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const LAST_BLOCK: [u8; 2] = [3, 0];
/// Pieces are deflated apart and end on a byte boundary, so they join into one stream.
const PIECE_BYTES_MAX: usize = 1 << 20;
/// Below this, setting up a compressor costs more than it saves.
const DEFLATED_BYTES_MIN: usize = 512;
const SAMPLES: usize = 16;
const SAMPLE_BYTES: usize = 1024;

/// Favours speed over size. The result does not depend on the number of cores.
pub fn compress(content: &[u8]) -> Vec<u8> {
    let (pieces, threads) = match content.len() {
        ..SHARED_BYTES_MIN => (1, 1),
        bytes => (bytes.div_ceil(PIECE_BYTES_MAX).next_multiple_of(THREADS_MAX), *THREADS),
    };
    let piece_bytes = content.len().div_ceil(pieces).max(1);
    let shares = content.chunks(pieces.div_ceil(threads) * piece_bytes);
    let shares = in_parallel(shares, |share| {
        let mut crc = Crc::new();
        let blocks = share.chunks(piece_bytes).inspect(|piece| crc.update(piece)).map(blocks);
        (blocks.collect::<Vec<_>>(), crc)
    });
    let (mut parts, mut crc) = (vec![&HEADER[..]], Crc::new());
    for (blocks, share_crc) in &shares {
        parts.extend(blocks.iter().map(Vec::as_slice));
        crc.combine(share_crc);
    }
    let (sum, length) = (crc.sum().to_le_bytes(), crc.amount().to_le_bytes());
    parts.extend([&LAST_BLOCK[..], &sum, &length]);
    parts.concat()
}

fn blocks(piece: &[u8]) -> Vec<u8> {
    if let Some(deflated) = looks_compressible(piece).then(|| shrink(piece)).flatten() {
        return deflated;
    }
    let mut out = Vec::with_capacity(piece.len() + piece.len() / 1024 + 8);
    for block in piece.chunks(u16::MAX.into()) {
        let length = block.len() as u16;
        out.push(0);
        out.extend(length.to_le_bytes());
        out.extend((!length).to_le_bytes());
        out.extend_from_slice(block);
    }
    out
}

fn looks_compressible(piece: &[u8]) -> bool {
    if piece.len() < 8 * SAMPLES * SAMPLE_BYTES {
        return piece.len() >= DEFLATED_BYTES_MIN;
    }
    let samples = piece.chunks_exact(piece.len() / SAMPLES).map(|part| &part[..SAMPLE_BYTES]);
    shrink(&samples.collect::<Vec<_>>().concat()).is_some()
}

fn shrink(piece: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::with_capacity(piece.len() / 2), Compression::fast());
    encoder.write_all(piece).and_then(|()| encoder.flush()).ok()?;
    // Taken before the encoder can end the stream.
    Some(std::mem::take(encoder.get_mut())).filter(|deflated| deflated.len() < piece.len())
}

/// The content of a stored blob, if it has the expected digest and at most `bytes_max` bytes.
pub fn decompress(stored: &[u8], expected: &Digest, bytes_max: u64) -> Result<Vec<u8>, Corrupt> {
    let mut content = Vec::new();
    let mut decoder = MultiGzDecoder::new(stored).take(bytes_max.saturating_add(1));
    decoder.read_to_end(&mut content).map_err(Corrupt::Encoding)?;
    if content.len() as u64 > bytes_max {
        return Err(Corrupt::TooLarge { bytes_max });
    }
    match Digest::of(&content) {
        found if found == *expected => Ok(content),
        found => Err(Corrupt::Digest { expected: *expected, found }),
    }
}
