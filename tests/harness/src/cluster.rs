//! One installation of Botferry, which shares services with others but none of its data.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::support::unique_name;
use crate::{AWS_ENV, Directory, Server, ServerBuilder, Services, embedded_cli};

/// Every server has it, unless a test says otherwise.
pub const SECRETS_KEY: &str = "YSBrZXkgZm9yIHRlc3RzIGFuZCBub3RoaW5nIGVsc2U=";

/// The programs make the database and the bucket. What they store goes when the services do.
pub struct Cluster {
    pub amqp_url: String,
    /// With the database's name as its path.
    pub mongo_url: String,
    pub s3_endpoint: String,
    pub bucket: String,
    pub admin_token: String,
    /// Starts empty.
    pub catalog: PathBuf,
    /// Holds the catalog and each program's home. A test may keep its own files here too.
    pub directory: Directory,
}

impl Cluster {
    /// On the services that `tests/run` started.
    pub async fn shared() -> Result<Self> {
        Self::new(&Services::from_env()?).await
    }

    pub async fn new(services: &Services) -> Result<Self> {
        let (name, directory) = (unique_name(), Directory::new()?);
        let catalog = directory.join("catalog");
        fs::create_dir(&catalog)?;
        Ok(Self {
            amqp_url: services.private_amqp_url(&name).await?,
            mongo_url: format!("{}/{name}", services.mongo_url),
            s3_endpoint: services.s3_endpoint.clone(),
            bucket: name,
            admin_token: unique_name(),
            catalog,
            directory,
        })
    }

    pub fn publisher(&self) -> Result<ServerBuilder> {
        let publisher = self.server("botferry-publisher")?;
        Ok(publisher
            .env("BOTFERRY_ADMIN_TOKEN", &self.admin_token)
            .env("BOTFERRY_CATALOG", &self.catalog))
    }

    /// Each runner has its own scratch.
    pub fn runner(&self) -> Result<ServerBuilder> {
        Ok(self.server("botferry-runner")?.with_own_scratch())
    }

    pub async fn start_publisher(&self) -> Result<Server> {
        self.publisher()?.start().await
    }

    pub async fn start_runner(&self) -> Result<Server> {
        self.runner()?.start().await
    }

    /// `botferry`, as the administrator of `publisher`.
    pub fn remote_cli(&self, publisher: &Server) -> Result<tokio::process::Command> {
        let mut command = embedded_cli(&self.directory)?;
        command.env("BOTFERRY_URL", publisher.url()).env("BOTFERRY_TOKEN", &self.admin_token);
        Ok(command)
    }

    /// `botferry`, embedded, with this cluster's catalog and a store that such commands share.
    pub fn embedded_cli(&self) -> Result<tokio::process::Command> {
        let mut command = embedded_cli(&self.directory)?;
        command.env("BOTFERRY_CATALOG", &self.catalog);
        Ok(command)
    }

    fn server(&self, program: &str) -> Result<ServerBuilder> {
        let mut server = ServerBuilder::new(program, &self.admin_token, &self.directory)?;
        server.command().envs(AWS_ENV).envs([
            ("BOTFERRY_AMQP_URL", &self.amqp_url),
            ("BOTFERRY_MONGO_URL", &self.mongo_url),
            ("BOTFERRY_S3_ENDPOINT", &self.s3_endpoint),
            ("BOTFERRY_S3_BUCKET", &self.bucket),
        ]);
        server.command().env("BOTFERRY_SECRETS_KEY", SECRETS_KEY);
        Ok(server)
    }
}
