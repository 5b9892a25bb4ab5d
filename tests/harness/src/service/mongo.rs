//! MongoDB, as a replica set of one member or of three.

use std::time::Duration;

use anyhow::{Result, bail};
use mongodb::Client;
use mongodb::bson::doc;
use mongodb::error::ErrorKind;

use super::{DATA, Launch, Readiness, Service, tool};
use crate::support::Port;
use crate::{Directory, Proxy, until};

const SET_NAME: &str = "rs0";
const ALREADY_INITIALIZED: i32 = 23;

/// A third of the default, so that a failover takes seconds.
const ELECTION_TIMEOUT_MILLIS: i32 = 3000;

/// A dead or frozen member never answers.
const HELLO_TIME_MAX: Duration = Duration::from_secs(1);

impl Service {
    pub async fn mongo() -> Result<Self> {
        mongod(Readiness::SolePrimary).await
    }
}

/// Three members, of which any one may fail.
pub struct MongoSet {
    pub members: [Service; 3],
    /// Clients and the other members reach each member through its link.
    links: [Proxy; 3],
}

impl MongoSet {
    pub async fn start() -> Result<Self> {
        let member = || mongod(Readiness::Listening);
        let members: [Service; 3] = tokio::try_join!(member(), member(), member())?.into();
        let link = async |index: usize| {
            Proxy::to(&format!("tcp://{}", members[index].launch.ports[0])).await
        };
        let links = tokio::try_join!(link(0), link(1), link(2))?.into();
        let set = Self { members, links };
        form_set(&set.ports(), &set.hosts()).await?;
        Ok(set)
    }

    pub fn url(&self) -> String {
        format!("mongodb://{}", self.hosts().join(","))
    }

    /// Waits until a member is the primary.
    pub async fn primary(&mut self) -> Result<&mut Service> {
        let index = primary(&self.ports()).await?;
        Ok(&mut self.members[index])
    }

    /// Waits until a member is the primary. Once its link is cut, nobody can call it.
    pub async fn link_of_primary(&self) -> Result<&Proxy> {
        Ok(&self.links[primary(&self.ports()).await?])
    }

    fn hosts(&self) -> [String; 3] {
        self.links.each_ref().map(|link| link.url().trim_start_matches("tcp://").to_owned())
    }

    fn ports(&self) -> [&Port; 3] {
        self.members.each_ref().map(|member| &member.launch.ports[0])
    }
}

async fn mongod(readiness: Readiness) -> Result<Service> {
    let (directory, port) = (Directory::new()?, Port::reserve()?);
    let mut command = tool("bin/mongod", &directory)?;
    command.args(["--dbpath", DATA, "--replSet", SET_NAME, "--wiredTigerCacheSizeGB", "0.5"]);
    command.args(["--bind_ip", "127.0.0.1", "--port", &port.number.to_string(), "--nounixsocket"]);
    // By default the profiler drops an entry whose lock it cannot get within a millisecond.
    command.args(["--setParameter", "internalQueryGlobalProfilingLockDeadlineMs=10000"]);
    let url = format!("mongodb://{port}");
    Service::start(Launch { command, url, readiness, _helper: None, ports: vec![port], directory })
        .await
}

/// Joins listening members into a set, unless they are one, and waits for its primary.
pub(super) async fn form_set(ports: &[&Port], hosts: &[String]) -> Result<()> {
    let members = hosts.iter().zip(0..).map(|(host, id)| doc! {"_id": id, "host": host});
    let configuration = doc! {
        "_id": SET_NAME,
        "members": members.collect::<Vec<_>>(),
        "settings": {"electionTimeoutMillis": ELECTION_TIMEOUT_MILLIS},
    };
    let admin = client(ports[0]).await?.database("admin");
    if let Err(error) = admin.run_command(doc! {"replSetInitiate": configuration}).await
        && !matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == ALREADY_INITIALIZED)
    {
        bail!("cannot form the replica set: {error}");
    }
    primary(ports).await.map(drop)
}

async fn primary(ports: &[&Port]) -> Result<usize> {
    let mut clients = Vec::new();
    for port in ports {
        clients.push(client(port).await?);
    }
    until("a MongoDB primary", || async {
        for (index, client) in clients.iter().enumerate() {
            if is_primary(client).await {
                return Some(index);
            }
        }
        None
    })
    .await
}

async fn is_primary(client: &Client) -> bool {
    let admin = client.database("admin");
    let hello = tokio::time::timeout(HELLO_TIME_MAX, admin.run_command(doc! {"hello": 1})).await;
    matches!(hello, Ok(Ok(reply)) if matches!(reply.get_bool("isWritablePrimary"), Ok(true)))
}

async fn client(port: &Port) -> Result<Client> {
    Ok(Client::with_uri_str(format!("mongodb://{port}/?directConnection=true")).await?)
}
