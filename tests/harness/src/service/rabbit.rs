//! RabbitMQ, with a port mapper of its own.

use std::time::Duration;
use std::{env, fs};

use anyhow::Result;

use super::{DATA, Launch, Readiness, Service, accepts, tool, tools};
use crate::support::Port;
use crate::{Directory, Process};

const ERLANG_ARGUMENTS: [&str; 4] = [
    "-noinput -start_epmd false",
    "-kernel inet_dist_use_interface {127,0,0,1}",
    // Idle schedulers sleep rather than spin, since they share their cores with the tests.
    "+sbwt none +sbwtdcpu none +sbwtdio none",
    // How often `consumer_timeout` is checked. The default is once a minute.
    "-rabbit channel_tick_interval 1000",
];

impl Service {
    pub async fn rabbit() -> Result<Self> {
        Self::rabbit_with_config("").await
    }

    pub async fn rabbit_with_consumer_timeout(timeout: Duration) -> Result<Self> {
        Self::rabbit_with_config(&format!("consumer_timeout = {}", timeout.as_millis())).await
    }

    /// `config` holds more lines of `rabbitmq.conf`.
    pub async fn rabbit_with_config(config: &str) -> Result<Self> {
        Self::start(launch(config, "").await?).await
    }

    /// Also returns the URL of its management API, which makes virtual hosts.
    pub(crate) async fn managed_rabbit() -> Result<(Self, String)> {
        let port = Port::reserve()?;
        let config = format!(
            "management.tcp.ip = 127.0.0.1\n\
             management.tcp.port = {}\n\
             management_agent.disable_metrics_collector = true",
            port.number
        );
        let url = format!("http://guest:guest@{port}");
        let mut launch = launch(&config, "rabbitmq_management").await?;
        launch.readiness = Readiness::Answers(format!("{url}/api/vhosts"));
        launch.ports.push(port);
        Ok((Self::start(launch).await?, url))
    }
}

async fn launch(config: &str, plugins: &str) -> Result<Launch> {
    let directory = Directory::new()?;
    let (amqp, mapper, distribution) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);

    let mut epmd = tool("bin/epmd", &directory)?;
    epmd.args(["-address", "127.0.0.1", "-port", &mapper.number.to_string()]);
    let mut epmd = Process::spawn_logged(&mut epmd, &directory.join("epmd.log"))?;
    epmd.until("epmd to listen", |_| accepts(&mapper)).await?;

    let config = format!(
        "listeners.tcp.1 = {amqp}\n\
         distribution.listener.interface = 127.0.0.1\n\
         {config}\n"
    );
    fs::write(directory.join("rabbitmq.conf"), config)?;
    fs::write(directory.join("plugins"), format!("[{plugins}].\n"))?;

    let mut command = tool("lib/rabbitmq/sbin/rabbitmq-server", &directory)?;
    let path = format!("{}:{}", tools()?.join("bin").display(), env::var("PATH")?);
    command.envs([
        ("PATH", path.as_str()),
        ("ERL_EPMD_ADDRESS", "127.0.0.1"),
        ("ERL_EPMD_PORT", &mapper.number.to_string()),
        // The script then becomes the server instead of forking it, so signals reach the server.
        ("RABBITMQ_ALLOW_INPUT", "true"),
        ("RABBITMQ_DIST_PORT", &distribution.number.to_string()),
        ("RABBITMQ_LOGS", "-"),
        ("RABBITMQ_NODENAME", "botferry@localhost"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &ERLANG_ARGUMENTS.join(" ")),
    ]);
    // Each of these would default to a place that a RabbitMQ installed on this host uses.
    for (variable, name) in [
        ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
        ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
        ("RABBITMQ_LOG_BASE", "logs"),
        ("RABBITMQ_MNESIA_BASE", DATA),
        ("RABBITMQ_PID_FILE", "pid"),
    ] {
        command.env(variable, directory.join(name));
    }
    Ok(Launch {
        command,
        url: format!("amqp://guest:guest@{amqp}"),
        readiness: Readiness::Listening,
        _helper: Some(epmd),
        ports: vec![amqp, mapper, distribution],
        directory,
    })
}
