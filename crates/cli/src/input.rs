//! The files that a command line names.

use std::{fs::File, io::Read as _, path::Path};

use botferry_lang::saved::{decode, with_lf};
use botferry_publisher::ApiError;

use crate::output::local;

/// Each goes into a request, which holds no more.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// The same text however the file was saved. It may be a pipe, and need not end.
pub fn read_text(path: &Path) -> Result<String, ApiError> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.map_err(|error| local(path.display(), error))? as u64 > FILE_BYTES_MAX {
        let message = format!("{} is over the limit of {FILE_BYTES_MAX} bytes", path.display());
        return Err(ApiError::new("request_too_large", message));
    }
    let text = decode(&bytes);
    let text = text.map_err(|error| local(path.display(), error).hint("save it as UTF-8"))?;
    Ok(with_lf(&text).into_owned())
}
