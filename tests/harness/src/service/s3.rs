//! MinIO, which stands for S3.

use anyhow::Result;

use super::{DATA, Launch, Readiness, Service, tool};
use crate::Directory;
use crate::support::Port;

const ACCESS_KEY: &str = "botferry";
const SECRET_KEY: &str = "botferry-test";

/// What a client of the tests' S3 needs in its environment.
pub const AWS_ENV: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
    ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
    ("AWS_REGION", "us-east-1"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

impl Service {
    pub async fn s3() -> Result<Self> {
        let (directory, api, console) = (Directory::new()?, Port::reserve()?, Port::reserve()?);
        let mut command = tool("bin/minio", &directory)?;
        command.args(["server", DATA, "--certs-dir", "certs"]);
        command.args(["--address", &api.to_string(), "--console-address", &console.to_string()]);
        command.envs([
            ("MINIO_ROOT_USER", ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", SECRET_KEY),
            ("MINIO_BROWSER", "off"),
            ("MINIO_CALLHOME_ENABLE", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        Self::start(Launch {
            command,
            url: format!("http://{api}"),
            readiness: Readiness::Answers(format!("http://{api}/minio/health/cluster")),
            _helper: None,
            ports: vec![api, console],
            directory,
        })
        .await
    }
}
