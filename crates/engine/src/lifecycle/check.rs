//! Check digits for what is stored under no digest: a run's record, and each event.
//!
//! They are a JSON object's last member, and cover its text without them. They tell which object
//! was damaged by accident, and stop nobody who means to change it.

use std::borrow::Cow;

use botferry_types::Digest;

const MEMBER: &str = ",\"check\":\"";
const DIGITS: usize = 8;
const END: &str = "\"}";

/// Adds the digits to the text of an object that has members. Also returns what they are cut from.
pub fn with_check(mut object: String) -> (String, Digest) {
    let digest = Digest::of(&object);
    object.pop();
    object.extend([MEMBER, &digest.hex()[..DIGITS], END]);
    (object, digest)
}

fn split(text: &str) -> Option<(String, &str)> {
    let rest = text.strip_suffix(END)?;
    let (head, digits) = rest.split_at_checked(rest.len().checked_sub(DIGITS)?)?;
    Some(([head.strip_suffix(MEMBER)?, "}"].concat(), digits))
}

pub fn without_check(text: &str) -> Cow<'_, str> {
    split(text).map_or(text.into(), |(object, _)| object.into())
}

/// The digest that [`with_check`] gave, if the text is as it left it.
pub fn checked_digest(text: &str) -> Option<Digest> {
    let (object, digits) = split(text)?;
    Some(Digest::of(object)).filter(|digest| digest.hex().starts_with(digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_changes_unnoticed() {
        let object = r#"{"text":"é","n":1}"#;
        let (text, digest) = with_check(object.into());
        assert_eq!((&*without_check(&text), checked_digest(&text)), (object, Some(digest)));
        for at in 0..text.len() {
            let mut bytes = text.clone().into_bytes();
            bytes[at] ^= 1;
            assert_eq!(checked_digest(&String::from_utf8_lossy(&bytes)), None, "{at}");
        }
    }
}
