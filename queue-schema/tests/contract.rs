//! Golden messages are what released builds have queued: add to them, and never edit one.

use botferry_queue_schema::*;
use botferry_types::Digest;

fn message(inline: Vec<InlineBlob>) -> RunMessage {
    RunMessage {
        version: 1,
        address: "default/019b7d3e-5a00-7000-8000-000000000000/2".parse().unwrap(),
        epoch: 7,
        body: Body {
            pool: "gpu".parse().unwrap(),
            snapshot: Digest::of("snapshot"),
            plan: Digest::of("plan"),
            inline,
        },
    }
}

fn decode(bytes: &[u8]) -> Result<RunMessage, DecodeError> {
    RunMessage::decode(bytes, MIN_SCHEMA_VERSION..=SCHEMA_VERSION)
}

fn blob(bytes: usize) -> InlineBlob {
    InlineBlob { digest: Digest::of("plan"), gzip: vec![0xfb; bytes].into() }
}

fn refusal(edit: impl Fn(&str) -> String) -> String {
    let text = String::from_utf8(message(vec![blob(4)]).encode()).unwrap();
    decode(edit(&text).as_bytes()).unwrap_err().to_string()
}

#[test]
fn golden_messages_are_read_and_written_byte_for_byte() {
    for (golden, expected) in [
        (include_str!("../golden/v1-by-reference.json"), message(vec![])),
        (include_str!("../golden/v1-inline.json"), message(vec![blob(4)])),
    ] {
        assert_eq!(decode(golden.as_bytes()).unwrap(), expected);
        assert_eq!(String::from_utf8(expected.encode()).unwrap(), golden.trim_end());
    }
}

#[test]
fn the_checked_in_schema_is_the_generated_one() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/run-message.schema.json");
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(path, json_schema()).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), json_schema(), "set UPDATE_EXPECTED=1");
}

#[test]
fn the_version_is_read_before_anything_else() {
    for version in [MIN_SCHEMA_VERSION - 1, SCHEMA_VERSION + 1] {
        let text = format!(r#"{{"novel":[1],"tenant":5,"schema_version":{version}}}"#);
        let error = decode(text.as_bytes()).unwrap_err();
        assert!(
            matches!(error, DecodeError::OutsideWindow { version: found, .. } if found == version),
            "{error}"
        );
    }
}

#[test]
fn an_unknown_field_is_refused_by_name_at_every_level() {
    for neighbour in ["\"epoch\"", "\"pool\"", "\"gzip\""] {
        let error = refusal(|text| text.replace(neighbour, &format!("\"novel\":1,{neighbour}")));
        assert!(error.contains("unknown field `novel`"), "{error}");
    }
}

#[test]
fn a_name_that_could_leave_its_directory_is_refused() {
    assert!(refusal(|text| text.replace("\"default\"", "\"../x\"")).contains("not a tenant name"));
}

#[test]
fn no_flipped_bit_and_no_truncation_passes() {
    let bytes = message(vec![blob(40)]).encode();
    for position in 0..bytes.len() {
        assert!(decode(&bytes[..position]).is_err());
        for bit in 0..8 {
            let mut damaged = bytes.clone();
            damaged[position] ^= 1 << bit;
            assert!(decode(&damaged).is_err(), "byte {position}, bit {bit}");
        }
    }
}

#[test]
fn inline_limits_hold_at_their_boundary() {
    let decodes = |inline| decode(&message(inline).encode()).is_ok();
    assert!(decodes(vec![blob(INLINE_BYTES_MAX / INLINE_BLOBS_MAX); INLINE_BLOBS_MAX]));
    assert!(!decodes(vec![blob(INLINE_BYTES_MAX + 1)]));
    assert!(!decodes(vec![blob(1); INLINE_BLOBS_MAX + 1]));
    assert!(refusal(|text| format!("{text}{}", " ".repeat(MESSAGE_BYTES_MAX))).contains("limit"));
}
