//! A TCP proxy on loopback, which stands for a network that fails.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use url::Url;

use crate::until;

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
    trigger: Option<Trigger>,
}

/// What makes the proxy begin to swallow replies.
enum Trigger {
    RequestWith(Vec<u8>),
    ReplyBytesLeft(usize),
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

    /// Swallows replies from the first request that holds `text` on, its own reply included.
    pub fn swallow_replies_from(&self, text: &str) {
        self.state.send_modify(|state| state.trigger = Some(Trigger::RequestWith(text.into())));
    }

    /// Lets at most this many more bytes of replies through, and swallows the rest.
    pub fn swallow_replies_beyond(&self, bytes: usize) {
        self.state.send_modify(|state| state.trigger = Some(Trigger::ReplyBytesLeft(bytes)));
    }

    /// Waits until replies are being swallowed.
    pub async fn swallowing(&self) -> Result<()> {
        let is_swallowing = || self.state.borrow().fault == Some(Fault::SwallowReplies);
        until("the proxy to swallow replies", || async { is_swallowing().then_some(()) }).await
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

/// Each returns whether the trigger fired.
impl State {
    fn see_request(&mut self, bytes: &[u8]) -> bool {
        let Some(Trigger::RequestWith(text)) = &self.trigger else { return false };
        self.fire_if(bytes.windows(text.len()).any(|window| window == text))
    }

    fn see_reply(&mut self, bytes: usize) -> bool {
        let Some(Trigger::ReplyBytesLeft(left)) = &mut self.trigger else { return false };
        *left = left.saturating_sub(bytes);
        let is_spent = *left == 0;
        self.fire_if(is_spent)
    }

    fn fire_if(&mut self, is_due: bool) -> bool {
        if is_due {
            (self.trigger, self.fault) = (None, Some(Fault::SwallowReplies));
        }
        is_due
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
        let forward = forward(client, target, state.clone());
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
    state: watch::Sender<State>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            state.send_if_modified(|state| state.see_request(&buffer[..length]));
            to_server.write_all(&buffer[..length]).await?;
        }
        to_server.shutdown().await
    };
    let replies = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            state.send_if_modified(|state| state.see_reply(length));
            if state.borrow().fault.is_none() {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        to_client.shutdown().await
    };
    tokio::try_join!(requests, replies).map(drop)
}
