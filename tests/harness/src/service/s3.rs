//! MinIO, which stands for S3, and SeaweedFS as a second such store.

use anyhow::Result;
use tempfile::TempPath;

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

    pub async fn seaweedfs() -> Result<Self> {
        let (directory, mut ports, mut _strays) = (Directory::new()?, Vec::new(), Vec::new());
        let mut command = tool("bin/weed", &directory)?;
        command.args(["server", "-dir", DATA, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]);
        command.args(["-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0"]);
        command.args(["-master.volumeSizeLimitMB=64", "-volume.max=32"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        for part in ["s3", "master", "volume", "filer"] {
            let (http, grpc) = (Port::reserve()?, Port::reserve()?);
            command.arg(format!("-{part}.port={}", http.number));
            command.arg(format!("-{part}.port.grpc={}", grpc.number));
            let socket = format!("/tmp/seaweedfs-{part}-grpc-{}.sock", grpc.number);
            _strays.push(TempPath::try_from_path(socket)?);
            ports.extend([http, grpc]);
        }
        // It takes its first user from the same variables as its clients.
        command.envs(AWS_ENV);
        let url = format!("http://{}", ports[0]);
        let readiness = Readiness::Answers(format!("{url}/healthz"));
        let launch = Launch { command, url, readiness, _helper: None, ports, directory };
        Ok(Self { _strays, ..Self::start(launch).await? })
    }
}
