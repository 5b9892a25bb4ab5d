//! Finds the name that a mistyped one was meant to be.

/// Comparing takes time in proportion to the product of the lengths.
const NAME_BYTES_MAX: usize = 64;

/// The known name that the fewest slips lead to, if they are few for its length.
pub fn nearest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    (known.into_iter())
        .take_while(|_| name.len() <= NAME_BYTES_MAX)
        .filter(|other| other.as_ref().len().abs_diff(name.len()) <= 2)
        .map(|other| (strsim::osa_distance(name, other.as_ref()), other.as_ref().to_owned()))
        .filter(|(distance, _)| *distance <= (name.len() / 3).min(2))
        .min()
        .map(|(_, other)| other)
}
