use std::sync::Arc;

use botferry_store::{BLOB_STORED_BYTES_MAX, BlobStore, Fetched, Put, S3Blobs};
use botferry_types::Digest;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::mpsc,
};

use crate::{blob_contract::Handle, support::*};

async fn open(bucket: &str, endpoint: &str) -> S3Blobs {
    setting("AWS_ACCESS_KEY_ID");
    assert_eq!(setting("AWS_EC2_METADATA_DISABLED"), "true");
    S3Blobs::open(bucket, Some(endpoint)).await.unwrap()
}

async fn with_store(case: impl AsyncFnOnce(Handle)) {
    case(Arc::new(open(&fresh_name(), &setting("BOTFERRY_TEST_S3_ENDPOINT")).await)).await;
}

blob_contract!(with_store);

fn answer(status: u16, code: &str) -> String {
    let body =
        if code.is_empty() { code.into() } else { format!("<Error><Code>{code}</Code></Error>") };
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// A store whose server gives these answers in turn, and then repeats the last. With its requests.
async fn scripted(answers: Vec<String>) -> (S3Blobs, mpsc::UnboundedReceiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = open("bucket", &format!("http://{}", listener.local_addr().unwrap())).await;
    let (seen, requests) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        for answer in answers.iter().chain(answers.last().into_iter().cycle()) {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while stream.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = (&mut stream).take(length.map_or(0, name));
            body.read_to_string(&mut request).await.unwrap();
            // Not every test listens, and the client hangs up on an oversized answer.
            let _ = seen.send(request);
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    (store, requests)
}

#[tokio::test]
async fn only_no_such_key_means_missing() {
    let (tenant, digest) = (name("t"), Digest::of("a"));
    let (store, _) = scripted(vec![answer(404, "NoSuchKey")]).await;
    assert_eq!(store.get(&tenant, &digest).await.unwrap(), Fetched::Missing);
    for (doubt, shown) in [
        (answer(404, "NoSuchBucket"), "NoSuchBucket"),
        (answer(404, ""), "404"),
        (answer(403, "AccessDenied"), "AccessDenied"),
        (answer(503, "SlowDown"), "503"),
        ("HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf".into(), "body"),
    ] {
        let (store, _) = scripted(vec![doubt]).await;
        assert_unavailable(store.get(&tenant, &digest).await, shown);
    }
}

#[tokio::test]
async fn a_closed_port_is_an_outage() {
    let store = open("bucket", &format!("http://{}", closed_port())).await;
    let (tenant, digest) = (name("t"), Digest::of("a"));
    let (prepared, got, put) = tokio::join!(
        store.prepare(),
        store.get(&tenant, &digest),
        store.put(&tenant, &digest, "a".into())
    );
    for result in [prepared, got.map(drop), put.map(drop)] {
        assert_unavailable(result, "refused");
    }
}

#[tokio::test]
async fn a_silent_server_is_an_outage() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = open("bucket", &format!("http://{}", silent.local_addr().unwrap())).await;
    assert_unavailable(store.ping().await, "no answer within");
}

#[tokio::test]
async fn an_oversized_object_is_noticed_with_or_without_a_length() {
    let over = BLOB_STORED_BYTES_MAX + 1;
    for rest in [format!("content-length: {over}\r\n\r\n"), format!("\r\n{}", "x".repeat(over))] {
        let (store, _) = scripted(vec![format!("HTTP/1.1 200 OK\r\n{rest}")]).await;
        assert!(store.get(&name("t"), &Digest::of("a")).await.unwrap() == Fetched::Oversized);
    }
}

#[tokio::test]
async fn a_conflict_with_another_writer_is_asked_again() {
    for (end, expected) in [(answer(200, ""), Put::Created), (answer(412, ""), Put::Existed)] {
        let conflict = answer(409, "ConditionalRequestConflict");
        let (store, mut requests) = scripted(vec![conflict, end]).await;
        assert_eq!(store.put(&name("t"), &Digest::of("a"), "a".into()).await.unwrap(), expected);
        let request = requests.recv().await.unwrap();
        assert!(request.starts_with(&format!("PUT /bucket/v1/t/sha256/{}", Digest::of("a").hex())));
        assert!(request.contains("if-none-match: *") && !request.contains("checksum"), "{request}");
    }
}

#[tokio::test]
async fn a_bucket_that_exists_or_is_forbidden_is_not_created() {
    for status in [200, 403] {
        let (store, mut requests) = scripted(vec![answer(status, "")]).await;
        assert_eq!(store.prepare().await.is_ok(), status == 200);
        assert!(requests.recv().await.unwrap().starts_with("HEAD"));
        assert!(requests.is_empty());
    }
}

#[tokio::test]
async fn a_wrong_region_and_a_missing_right_are_named() {
    let region = "\r\nx-amz-bucket-region: eu-west-3\r\n";
    for (status, cause) in
        [(301, "AWS_REGION=eu-west-3"), (400, "AWS_REGION=eu-west-3"), (403, "s3:ListBucket")]
    {
        let (store, _) = scripted(vec![answer(status, "").replacen("\r\n", region, 1)]).await;
        assert_unavailable(store.prepare().await, cause);
    }
}

#[tokio::test]
async fn a_request_to_slow_down_is_followed_by_another_try() {
    let (store, _) = scripted(vec![answer(503, "SlowDown"), answer(200, "")]).await;
    assert_eq!(store.put(&name("t"), &Digest::of("a"), "a".into()).await.unwrap(), Put::Created);
}

#[tokio::test]
async fn a_listing_goes_on_past_an_empty_page() {
    let page =
        |xml: &str| format!("HTTP/1.1 200 OK\r\n\r\n<ListBucketResult>{xml}</ListBucketResult>");
    let more = "<IsTruncated>true</IsTruncated><NextContinuationToken>on</NextContinuationToken>";
    let last = format!("<Contents><Key>v1/t/sha256/{}</Key></Contents>", Digest::of("a").hex());
    let (store, mut requests) = scripted(vec![page(more), page(&last)]).await;
    assert_eq!(store.list().await.unwrap()[0].digest, Digest::of("a"));
    requests.recv().await.unwrap();
    assert!(requests.recv().await.unwrap().contains("continuation-token=on"));
}

#[tokio::test]
async fn a_missing_bucket_is_created_in_its_region() {
    const EXPECTED: &str = "BOTFERRY_TEST_EXPECTED_REGION";
    let Ok(region) = std::env::var(EXPECTED) else {
        let mut elsewhere = this_test();
        elsewhere.env(EXPECTED, "eu-west-3").env("AWS_REGION", "eu-west-3");
        let mut unset = this_test();
        unset.env(EXPECTED, "us-east-1").env("AWS_CONFIG_FILE", "/dev/null");
        unset.env_remove("AWS_REGION").env_remove("AWS_DEFAULT_REGION");
        return assert!(elsewhere.status().unwrap().success() && unset.status().unwrap().success());
    };
    let (store, mut requests) = scripted(vec![answer(404, ""), answer(200, "")]).await;
    store.prepare().await.unwrap();
    assert!(requests.recv().await.unwrap().contains(&format!("/{region}/s3/")));
    let creation = requests.recv().await.unwrap();
    let constrained = creation.contains(&format!("<LocationConstraint>{region}<"));
    assert_eq!(constrained, region != "us-east-1", "{creation}");
}

#[tokio::test]
async fn bad_settings_are_refused() {
    let endpoint = format!("http://{}", closed_port());
    assert_unusable(S3Blobs::open("s3://bucket", Some(&endpoint)).await, "bucket name");
    assert_unusable(S3Blobs::open("bucket", Some(&endpoint["http://".len()..])).await, "http://");
}
