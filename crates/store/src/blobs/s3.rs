//! The blob store in an S3 bucket.
//!
//! Only `NoSuchKey` means that a key is missing. Every other failure is an outage, because a
//! missing blob fails its run and an outage is waited out.

use std::{error::Error, time::Duration};

use async_trait::async_trait;
use aws_config::{
    environment::EnvironmentVariableRegionProvider, meta::region::RegionProviderChain,
    profile::ProfileFileRegionProvider,
};
use aws_sdk_s3::{
    Client,
    config::{Region, RequestChecksumCalculation, ResponseChecksumValidation, retry::RetryConfig},
    error::{ProvideErrorMetadata, SdkError},
    types::CreateBucketConfiguration,
};
use backon::{ExponentialBuilder, Retryable};
use botferry_types::{Digest, Tenant, error_chain};
use bytes::Bytes;
use futures::FutureExt;

use super::{
    BLOB_STORED_BYTES_MAX, BlobStore, Fetched, KEY_PREFIX, MARKER_KEY, Object, Put, blob_key,
};
use crate::{
    StoreError,
    limits::{check_size, within},
};

const STORE: &str = "S3";
const DEFAULT_REGION: &str = "us-east-1";

/// Above the 19 s for which SeaweedFS can stall a write after it starts.
const CALL_TIME_MAX: Duration = Duration::from_secs(30);
/// A probe needs its answer sooner than a transfer does.
const PING_TIME_MAX: Duration = Duration::from_secs(5);
/// A transfer gets extra time at this rate, which many at once on a thin link still reach.
const TRANSFER_BYTES_PER_SECOND_MIN: usize = 256 << 10;

const MOVED: u16 = 301;
const BAD_REQUEST: u16 = 400;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const PRECONDITION_FAILED: u16 = 412;

pub struct S3Blobs {
    client: Client,
    bucket: String,
}

/// A request that failed, with the status of its answer if there was one.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Failure {
    status: Option<u16>,
    reason: String,
}

impl<E: Error + ProvideErrorMetadata + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let reason = match (status, error.as_service_error()) {
            (Some(status), Some(answer)) => [answer.code(), answer.message()]
                .into_iter()
                .flatten()
                .fold(format!("status {status}"), |line, part| format!("{line}: {part}")),
            _ => error_chain(&error),
        };
        Self { status, reason }
    }
}

impl Failure {
    fn is_conflict(&self) -> bool {
        self.status == Some(CONFLICT)
    }

    fn unanswered(cause: impl Error) -> Self {
        Self { status: None, reason: error_chain(&cause) }
    }
}

impl S3Blobs {
    /// Sends nothing. Credentials come from the AWS default chain when they are first needed.
    pub async fn open(bucket: &str, endpoint: Option<&str>) -> Result<Self, StoreError> {
        if bucket.is_empty() || bucket.contains('/') {
            let reason = format!("{bucket:?} is not a bucket name: give the name alone");
            return Err(StoreError::unusable(STORE, reason));
        }
        // The default chain would also ask the instance metadata service, which delays a start.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new())
            .or_else(Region::from_static(DEFAULT_REGION));
        let mut loader = aws_config::from_env().region(region);
        if let Some(endpoint) = endpoint {
            check_endpoint(endpoint)?;
            loader = loader.endpoint_url(endpoint);
        }
        let shared = loader.load().await;
        let config = aws_sdk_s3::config::Builder::from(&shared)
            .force_path_style(shared.endpoint_url().is_some())
            // Some compatible stores reject these, and callers verify digests anyway.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .build();
        Ok(Self { client: Client::from_conf(config), bucket: bucket.into() })
    }

    /// S3 answers 409 while another writer is busy with the same name. Asking again learns how
    /// that ended.
    async fn call<T, F: Future<Output = Result<T, Failure>> + Send>(
        &self,
        limit: Duration,
        request: impl FnMut() -> F + Send,
    ) -> Result<T, StoreError> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_times(8)
            .with_jitter();
        let retried = request.retry(backoff).when(Failure::is_conflict).boxed();
        let answer = within(limit, retried).await.map_err(|error| self.unavailable(error))?;
        answer.map_err(|failure| self.unavailable(failure))
    }

    fn unavailable(&self, cause: impl Error) -> StoreError {
        StoreError::unavailable(STORE, format!("bucket {}: {}", self.bucket, error_chain(&cause)))
    }

    /// The answer to a `HEAD` has no body, so its cause is put into words here.
    async fn find_bucket(&self) -> Result<(), Failure> {
        let Err(error) = self.client.head_bucket().bucket(&self.bucket).send().await else {
            return Ok(());
        };
        let own = self.client.config().region().map(Region::as_ref);
        let region = error.raw_response().and_then(|it| it.headers().get("x-amz-bucket-region"));
        let region = region.filter(|&region| Some(region) != own).map(String::from);
        let mut failure = Failure::from(error);
        match (failure.status, region) {
            // The SDK follows no redirect.
            (Some(MOVED..=BAD_REQUEST), Some(region)) => {
                failure.reason += &format!(": it lies in another region: set AWS_REGION={region}");
            }
            (Some(FORBIDDEN), _) => {
                failure.reason += ": the credentials are wrong, or lack s3:ListBucket on it";
            }
            _ => {}
        }
        Err(failure)
    }

    async fn create_bucket(&self) -> Result<(), Failure> {
        // S3 refuses a constraint in its default region, and needs one in every other.
        let region = self.client.config().region().map(Region::as_ref);
        let location = region.filter(|&region| region != DEFAULT_REGION).map(|region| {
            CreateBucketConfiguration::builder().location_constraint(region.into()).build()
        });
        let request = self.client.create_bucket().bucket(&self.bucket);
        request.set_create_bucket_configuration(location).send().await?;
        Ok(())
    }

    async fn write(
        &self,
        key: String,
        stored: Bytes,
        if_none_match: Option<&str>,
    ) -> Result<Put, StoreError> {
        check_size(STORE, "a blob", stored.len(), BLOB_STORED_BYTES_MAX)?;
        self.call(transfer_time_max(stored.len()), || async {
            let request = self.client.put_object().bucket(&self.bucket).key(&key);
            let request = request.set_if_none_match(if_none_match.map(String::from));
            match request.body(stored.clone().into()).send().await.map_err(Failure::from) {
                Ok(_) => Ok(Put::Created),
                Err(Failure { status: Some(PRECONDITION_FAILED), .. }) => Ok(Put::Existed),
                Err(failure) => Err(failure),
            }
        })
        .await
    }

    async fn read(&self, key: String) -> Result<Fetched, StoreError> {
        let request = self.client.get_object().bucket(&self.bucket).key(key);
        let found = self.call(CALL_TIME_MAX, || async {
            match request.clone().send().await {
                Ok(object) => Ok(Some(object)),
                Err(error) if error.code() == Some("NoSuchKey") => Ok(None),
                Err(error) => Err(error.into()),
            }
        });
        let Some(mut object) = found.await? else { return Ok(Fetched::Missing) };

        // A proxy may drop the length, so the limit is checked on the stream as well.
        let length = object.content_length.and_then(|length| usize::try_from(length).ok());
        if length > Some(BLOB_STORED_BYTES_MAX) {
            return Ok(Fetched::Oversized);
        }
        let read = async {
            let mut stored = Vec::with_capacity(length.unwrap_or(0));
            while let Some(chunk) = object.body.try_next().await.map_err(Failure::unanswered)? {
                if stored.len() + chunk.len() > BLOB_STORED_BYTES_MAX {
                    return Ok(Fetched::Oversized);
                }
                stored.extend_from_slice(&chunk);
            }
            Ok::<_, Failure>(Fetched::Found(stored.into()))
        };
        let limit = transfer_time_max(length.unwrap_or(BLOB_STORED_BYTES_MAX));
        let read = within(limit, read).await.map_err(|error| self.unavailable(error))?;
        read.map_err(|failure| self.unavailable(failure))
    }
}

fn check_endpoint(endpoint: &str) -> Result<(), StoreError> {
    match url::Url::parse(endpoint) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.password().is_none() => Ok(()),
        _ => Err(StoreError::unusable(
            STORE,
            "the endpoint must be an http:// or https:// URL without credentials",
        )),
    }
}

fn transfer_time_max(bytes: usize) -> Duration {
    CALL_TIME_MAX + Duration::from_secs((bytes / TRANSFER_BYTES_PER_SECOND_MIN) as u64)
}

#[async_trait]
impl BlobStore for S3Blobs {
    async fn prepare(&self) -> Result<(), StoreError> {
        // Looking first spares an existing bucket's users the right to create one.
        self.call(CALL_TIME_MAX, || async {
            match self.find_bucket().await {
                Err(Failure { status: Some(NOT_FOUND), .. }) => self.create_bucket().await,
                found => found,
            }
        })
        .await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.call(PING_TIME_MAX, || self.find_bucket()).await
    }

    async fn put(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<Put, StoreError> {
        self.write(blob_key(tenant, digest), stored, Some("*")).await
    }

    async fn repair(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<(), StoreError> {
        self.write(blob_key(tenant, digest), stored, None).await.map(drop)
    }

    async fn get(&self, tenant: &Tenant, digest: &Digest) -> Result<Fetched, StoreError> {
        self.read(blob_key(tenant, digest)).await
    }

    async fn list(&self) -> Result<Vec<Object>, StoreError> {
        let mut request = self.client.list_objects_v2().bucket(&self.bucket).prefix(KEY_PREFIX);
        let mut objects = Vec::new();
        loop {
            let page = self.call(CALL_TIME_MAX, || async { Ok(request.clone().send().await?) });
            let page = page.await?;
            objects.extend(page.contents().iter().filter_map(|object| {
                Object::at(object.key()?, object.size().unwrap_or_default().unsigned_abs())
            }));
            match page.next_continuation_token.filter(|_| page.is_truncated == Some(true)) {
                Some(token) => request = request.continuation_token(token),
                None => return Ok(objects),
            }
        }
    }

    async fn delete(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let request =
            self.client.delete_object().bucket(&self.bucket).key(blob_key(tenant, digest));
        // A second try could succeed while the first is still on its way, to hit a new object.
        let once = aws_sdk_s3::Config::builder().retry_config(RetryConfig::disabled());
        let delete = || async {
            request.clone().customize().config_override(once.clone()).send().await?;
            Ok(())
        };
        self.call(CALL_TIME_MAX, delete).await
    }

    async fn marker(&self) -> Result<Fetched, StoreError> {
        self.read(MARKER_KEY.into()).await
    }

    async fn set_marker(&self, marker: Bytes) -> Result<(), StoreError> {
        self.write(MARKER_KEY.into(), marker, None).await.map(drop)
    }
}
