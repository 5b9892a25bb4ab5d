//! Finds the scripts of a bundle that were saved as Windows saves text.
//!
//! They travel unchanged. A shell takes a CR for part of a word, and goes on with a wrong value.
//! Other interpreters cope, and only the kernel fails on the first line.

use encoding_rs::{Encoding, UTF_8};

use crate::code::Code;

/// The first line shows how a file was saved, and the kernel reads no more of it than this.
const HEAD_BYTES: usize = 256;
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];

pub fn flaw(path: &str, content: &[u8]) -> Option<(Code, String)> {
    let head = &content[..content.len().min(HEAD_BYTES)];
    let flaw = match Encoding::for_bom(head) {
        Some((encoding, _)) if encoding == UTF_8 => "starts with a BOM",
        Some(_) => "is UTF-16",
        None => {
            let end = head.iter().position(|&byte| byte == b'\n')?;
            head[..end].ends_with(b"\r").then_some("has CRLF line ends")?
        }
    };
    let text = UTF_8.decode(head).0;
    let shebang = text.lines().next()?.strip_prefix("#!");
    let is_shell = match shebang {
        Some(line) => line.split(['/', ' ']).any(|word| SHELLS.contains(&word)),
        None => SHELLS.contains(&path.rsplit_once('.')?.1),
    };
    if is_shell {
        Some((Code::UnrunnableScript, format!("the script {flaw}, which a shell misreads")))
    } else {
        shebang.map(|_| (Code::BadShebang, format!("the script {flaw}, so its `#!` line fails")))
    }
}
