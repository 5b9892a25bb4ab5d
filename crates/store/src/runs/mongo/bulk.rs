//! Sends a batch of writes as one unordered `bulkWrite`, and tells each write what became of it.

use std::{collections::HashMap, io};

use mongodb::{
    Client,
    error::{BulkWriteError, Error, ErrorKind, PartialBulkWriteResult, Result, WriteError},
    options::WriteModel,
    results::VerboseBulkWriteResult,
};

use super::errors::STORE;
use crate::StoreError;

pub(super) const DUPLICATE_KEY: i32 = 11000;
/// `BadValue`, `DocumentValidationFailure` and `BSONObjectTooLarge`: the document is at fault.
const BAD_DOCUMENT: [i32; 3] = [2, 121, 10334];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// A document was inserted or matched.
    Done,
    /// It was matched, and stays as it was. Only `MongoRuns::replace` tells this from `Done`.
    Unchanged,
    Unmatched,
    /// A unique index holds the key already.
    Duplicate,
}

pub(super) type Reply = std::result::Result<Outcome, StoreError>;

pub(super) async fn write(client: Client, models: Vec<WriteModel>) -> Result<Vec<Reply>> {
    let count = models.len();
    replies(count, client.bulk_write(models).ordered(false).verbose_results().await)
}

fn replies(count: usize, written: Result<VerboseBulkWriteResult>) -> Result<Vec<Reply>> {
    let (results, mut errors) = match written {
        Ok(results) => (results, Default::default()),
        Err(error) => match *error.kind {
            ErrorKind::BulkWrite(failure) => without_doubt(failure)?,
            _ => return Err(error),
        },
    };
    let reply = |index| match (errors.remove(&index), results.update_results.get(&index)) {
        (Some(error), _) => rejection(error),
        (_, Some(update)) if update.matched_count == 0 && update.upserted_id.is_none() => {
            Ok(Outcome::Unmatched)
        }
        (_, Some(update)) if update.modified_count == 0 && update.upserted_id.is_none() => {
            Ok(Outcome::Unchanged)
        }
        (_, Some(_)) => Ok(Outcome::Done),
        _ if results.insert_results.contains_key(&index) => Ok(Outcome::Done),
        _ => Err(StoreError::unavailable(STORE, "a batch was cut off before this write's result")),
    };
    Ok((0..count).map(reply).collect())
}

/// Without a majority, a write may be rolled back, and so may the one that it was refused for.
fn without_doubt(
    mut failure: BulkWriteError,
) -> Result<(VerboseBulkWriteResult, HashMap<usize, WriteError>)> {
    if let Some(doubt) = failure.write_concern_errors.pop() {
        let reason = format!("a majority did not confirm the write: {}", doubt.message);
        return Err(Error::from(io::Error::other(reason)));
    }
    match failure.partial_result {
        Some(PartialBulkWriteResult::Verbose(results)) => Ok((results, failure.write_errors)),
        _ => Ok((Default::default(), failure.write_errors)),
    }
}

fn rejection(WriteError { code, message, .. }: WriteError) -> Reply {
    if code == DUPLICATE_KEY {
        Ok(Outcome::Duplicate)
    } else if BAD_DOCUMENT.contains(&code) {
        Err(StoreError::unusable(STORE, message))
    } else {
        Err(StoreError::unavailable(STORE, message))
    }
}

#[cfg(test)]
mod tests {
    use mongodb::bson::{deserialize_from_document, doc};

    use super::*;

    fn failure(codes: &[i32]) -> BulkWriteError {
        let mut failure = BulkWriteError::default();
        let errors = codes.iter().map(|code| deserialize_from_document(doc! {"code": code}));
        failure.write_errors = errors.map(|error| error.unwrap()).enumerate().collect();
        failure
    }

    #[test]
    fn only_a_duplicate_key_refuses_and_no_result_is_no_answer() {
        let stepped_down = 189;
        let error = ErrorKind::BulkWrite(failure(&[DUPLICATE_KEY, 121, stepped_down]));
        assert!(matches!(
            replies(4, Err(error.into())).unwrap()[..],
            [
                Ok(Outcome::Duplicate),
                Err(StoreError::Unusable { .. }),
                Err(StoreError::Unavailable { .. }),
                Err(StoreError::Unavailable { .. })
            ]
        ));
    }

    #[test]
    fn a_write_concern_error_leaves_even_a_refusal_in_doubt() {
        let mut failure = failure(&[DUPLICATE_KEY]);
        let doubt = doc! {"code": 64, "errmsg": "waiting for replication timed out"};
        failure.write_concern_errors.push(deserialize_from_document(doubt).unwrap());
        let error = replies(1, Err(ErrorKind::BulkWrite(failure).into())).unwrap_err();
        assert!(matches!(super::super::store_error(error), StoreError::Unavailable { .. }));
    }
}
