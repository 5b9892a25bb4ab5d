//! Turns what a tool prints into log text, within a bound.

use botferry_engine::lifecycle::Stream;
use encoding_rs::{Decoder, UTF_8};

/// A stream is logged up to here. Of the rest only the end is, which is where errors are.
const HEAD_BYTES_MAX: usize = 1 << 20;
const TAIL_BYTES_MAX: usize = 16 << 10;
/// What a piece costs in the journal besides its text, so that many tiny ones are bounded too.
pub const PIECE_OVERHEAD_BYTES: usize = 200;

pub struct StreamLog {
    pub stream: Stream,
    /// Keeps a character whole that arrives in two reads.
    decoder: Decoder,
    logged_bytes: usize,
    unlogged_bytes: usize,
    tail: String,
}

impl StreamLog {
    pub fn new(stream: Stream) -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { stream, decoder, logged_bytes: 0, unlogged_bytes: 0, tail: String::new() }
    }

    /// The text to log now.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> String {
        let room = self.decoder.max_utf8_buffer_length(bytes.len()).expect("a read is small");
        let mut text = String::with_capacity(room);
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        self.tail.push_str(&text);
        self.tail.drain(..self.tail.len() - self.tail(TAIL_BYTES_MAX).len());
        if self.logged_bytes < HEAD_BYTES_MAX {
            self.logged_bytes += text.len();
            return text;
        }
        self.unlogged_bytes += text.len();
        match self.unlogged_bytes.checked_sub(self.tail.len()) {
            _ if !is_last => String::new(),
            Some(skipped @ 1..) => format!("\n[{skipped} bytes left out]\n{}", self.tail),
            _ => self.tail[self.tail.len() - self.unlogged_bytes..].to_owned(),
        }
    }

    pub fn tail(&self, bytes_max: usize) -> &str {
        botferry_types::tail(&self.tail, bytes_max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(printed: &[u8], read_bytes: usize) -> String {
        let mut log = StreamLog::new(Stream::Stdout);
        let text: String = printed.chunks(read_bytes).map(|read| log.push(read, false)).collect();
        text + &log.push(&[], true)
    }

    #[test]
    fn a_character_split_between_reads_stays_whole() {
        assert_eq!(logged("é€😀".as_bytes(), 1), "é€😀");
        assert_eq!(logged(b"a\xff\xe2\x82", 1), "a\u{fffd}\u{fffd}");
    }

    #[test]
    fn a_long_stream_keeps_its_start_and_its_end() {
        let fitting = "x".repeat(HEAD_BYTES_MAX + TAIL_BYTES_MAX - 3) + "end";
        assert_eq!(logged(fitting.as_bytes(), 4096), fitting);
        let text = logged(format!("12345{fitting}").as_bytes(), 4096);
        assert!(text.starts_with("12345x") && text.ends_with("xend"));
        assert!(text.contains("\n[5 bytes left out]\n"));
    }
}
