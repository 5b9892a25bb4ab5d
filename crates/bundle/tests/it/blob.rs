//! The stored form of a blob.

use std::io::Read;

use botferry_bundle::*;
use botferry_types::Digest;

use crate::support::noise;

fn text(length: usize) -> Vec<u8> {
    b"fn main() {}\n".iter().copied().cycle().take(length).collect()
}

#[test]
fn any_content_becomes_one_plain_gzip_member() {
    const MIB: usize = 1 << 20;
    let mixed = [text(MIB), noise(2 * MIB), text(MIB), noise(5)].concat();
    let lengths = [0, 1, 511, 512, 65_535, 65_536, 131_072, MIB, MIB + 1];
    for content in lengths.into_iter().flat_map(|n| [text(n), noise(n)]).chain([mixed]) {
        let stored = compress(&content);
        let mut first_member = Vec::new();
        flate2::read::GzDecoder::new(&stored[..]).read_to_end(&mut first_member).unwrap();
        assert!(first_member == content, "{} bytes", content.len());
        assert!(
            decompress(&stored, &Digest::of(&content), content.len() as u64).unwrap() == content
        );
    }
}

#[test]
fn text_shrinks_and_noise_hardly_grows() {
    for length in [4096, 3 << 20] {
        assert!(compress(&text(length)).len() < length / 10);
        assert!(compress(&noise(length)).len() < length + length / 100);
    }
}

#[test]
fn a_wrong_oversized_or_damaged_blob_is_corrupt() {
    let (stored, digest) = (compress(&text(1000)), Digest::of(text(1000)));
    assert!(matches!(decompress(&stored, &Digest::of(""), 1000), Err(Corrupt::Digest { .. })));
    assert!(matches!(decompress(&stored, &digest, 999), Err(Corrupt::TooLarge { bytes_max: 999 })));
    for damaged in [&stored[..stored.len() - 1], &[&stored[..], b"more"].concat(), b"plain"] {
        assert!(matches!(decompress(damaged, &digest, 1000), Err(Corrupt::Encoding(_))));
    }
}
