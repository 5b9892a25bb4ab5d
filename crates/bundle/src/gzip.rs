//! How every blob is stored: one gzip member, named by the digest of what it holds.

use std::{
    io::{Read, Write},
    num::NonZero,
    thread,
};

use botferry_types::Digest;
use flate2::{Compression, Crc, bufread::MultiGzDecoder, write::DeflateEncoder};

use crate::Corrupt;

/// Deflate, with no name or time, from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const LAST_BLOCK: [u8; 2] = [3, 0];
/// Pieces are deflated apart and end on a byte boundary, so they join into one stream.
const PIECE_BYTES: usize = 1 << 20;
/// Below this, setting up a compressor costs more than it saves.
const DEFLATED_BYTES_MIN: usize = 512;
const SAMPLES: usize = 16;
const SAMPLE_BYTES: usize = 1024;
/// One launch should not take over a large host.
const THREADS_MAX: usize = 4;

/// Favours speed over size. The result does not depend on the number of cores.
pub fn compress(content: &[u8]) -> Vec<u8> {
    let pieces = content.len().div_ceil(PIECE_BYTES);
    let threads = match pieces {
        0 | 1 => 1,
        _ => thread::available_parallelism().map_or(1, NonZero::get).min(THREADS_MAX),
    };
    let mut shares = content.chunks(pieces.div_ceil(threads).max(1) * PIECE_BYTES);
    let mut stored = HEADER.to_vec();
    let mut crc = Crc::new();
    thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> =
            shares.map(|share| scope.spawn(|| blocks(share, Vec::new()))).collect();
        stored = blocks(own, std::mem::take(&mut stored));
        crc.update(content);
        for other in others {
            stored.extend(other.join().expect("deflating into memory cannot fail"));
        }
    });
    stored.extend(LAST_BLOCK);
    stored.extend(crc.sum().to_le_bytes());
    stored.extend(crc.amount().to_le_bytes());
    stored
}

fn blocks(share: &[u8], mut out: Vec<u8>) -> Vec<u8> {
    for piece in share.chunks(PIECE_BYTES) {
        if let Some(deflated) = looks_compressible(piece).then(|| shrink(piece)).flatten() {
            out.extend(deflated);
            continue;
        }
        for block in piece.chunks(u16::MAX.into()) {
            let length = block.len() as u16;
            out.push(0);
            out.extend(length.to_le_bytes());
            out.extend((!length).to_le_bytes());
            out.extend_from_slice(block);
        }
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
