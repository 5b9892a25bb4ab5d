//! How long a server asks its client to wait.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};

/// `Retry-After` holds seconds or a date. OpenAI's protocol has a finer header beside it.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let millis = headers.get("retry-after-ms").and_then(|it| it.to_str().ok()?.parse().ok());
    if let Some(millis) = millis {
        return Some(Duration::from_millis(millis));
    }
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date() {
        let wait = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers, SystemTime::UNIX_EPOCH).map(|wait| wait.as_millis())
        };
        assert_eq!(wait("1.5"), Some(1500));
        assert_eq!(wait("Thu, 01 Jan 1970 00:01:00 GMT"), Some(60_000));
        assert_eq!([wait("-1"), wait("NaN"), wait("1e99"), wait("soon")], [None; 4]);
        let finer = HeaderMap::from_iter([("retry-after-ms".parse().unwrap(), 250.into())]);
        assert_eq!(retry_after(&finer, SystemTime::UNIX_EPOCH), Some(Duration::from_millis(250)));
    }
}
