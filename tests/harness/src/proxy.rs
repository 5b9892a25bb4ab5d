//! A TCP proxy on loopback, which stands for a network that fails.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use url::Url;

const BUFFER_BYTES: usize = 64 << 10;

/// Dropping it closes its port and every connection.
pub struct Proxy {
    url: Url,
    state: watch::Sender<State>,
    acceptor: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    /// Rises whenever the connections made so far must close.
    generation: u64,
    connections_accepted: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Cut,
    SwallowReplies,
}

impl Proxy {
    /// Forwards to the host and port of `url`.
    pub async fn to(url: &str) -> Result<Self> {
        let mut url = Url::parse(url)?;
        let target = (
            url.host_str().context("the URL has no host")?.to_owned(),
            url.port().context("the URL has no port")?,
        );
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        url.set_port(Some(listener.local_addr()?.port())).map_err(|()| anyhow!("invalid URL"))?;
        if url.scheme() == "mongodb" {
            // Or the driver would learn the member's real address, and go around the proxy.
            url.query_pairs_mut().append_pair("directConnection", "true");
        }
        let state = watch::Sender::default();
        let acceptor = tokio::spawn(accept(listener, target, state.clone()));
        Ok(Self { url, state, acceptor })
    }

    /// The URL it was given, leading through the proxy.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.state.send_modify(|state| {
            state.fault = Some(Fault::Cut);
            state.generation += 1;
        });
    }

    /// Requests still arrive and take effect, but their senders hear nothing.
    pub fn swallow_replies(&self) {
        self.state.send_modify(|state| state.fault = Some(Fault::SwallowReplies));
    }

    /// Ends the fault. Connections that lived through it close, since they may have lost bytes.
    pub fn restore(&self) {
        self.state.send_modify(|state| {
            if state.fault.take().is_some() {
                state.generation += 1;
            }
        });
    }

    /// How many connections clients have made, those closed at once included.
    pub fn connections_accepted(&self) -> u64 {
        self.state.borrow().connections_accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn accept(listener: TcpListener, target: (String, u16), state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        state.send_modify(|state| state.connections_accepted += 1);
        let (target, mut observer) = (target.clone(), state.subscribe());
        let forward = forward(client, target, observer.clone());
        let generation = observer.borrow().generation;
        connections.spawn(async move {
            let must_close =
                |state: &State| state.generation != generation || state.fault == Some(Fault::Cut);
            tokio::select! {
                biased;
                _ = observer.wait_for(must_close) => {}
                _ = forward => {}
            }
        });
    }
}

async fn forward(
    mut client: TcpStream,
    target: (String, u16),
    state: watch::Receiver<State>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let replies = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            if state.borrow().fault.is_none() {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        to_client.shutdown().await
    };
    tokio::try_join!(requests, replies).map(drop)
}
