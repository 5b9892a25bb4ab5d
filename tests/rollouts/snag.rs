//! A proxy to MongoDB that keeps back the requests which hold some text, and lets all others pass.

use botferry_harness::PATIENCE;
use tokio::{
    io::{self, AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use url::Url;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Set,
    Caught,
    Open,
}

pub struct Snag {
    pub url: String,
    phase: watch::Sender<Phase>,
    _acceptor: JoinSet<()>,
}

impl Snag {
    pub async fn on(mongo_url: &str, text: &'static str) -> Self {
        let mut url = Url::parse(mongo_url).unwrap();
        let (port, phase) = (url.port().unwrap(), watch::Sender::new(Phase::Set));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("directConnection=true"));
        let (mut acceptor, shared) = (JoinSet::new(), phase.clone());
        acceptor.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, port, text, shared.clone()));
            }
        });
        Self { url: url.into(), phase, _acceptor: acceptor }
    }

    pub async fn caught(&self) {
        let mut phase = self.phase.subscribe();
        let caught = phase.wait_for(|phase| *phase == Phase::Caught);
        tokio::time::timeout(PATIENCE, caught).await.expect("no such request came").unwrap();
    }

    pub fn open(&self) {
        self.phase.send_replace(Phase::Open);
    }
}

async fn forward(
    mut client: TcpStream,
    port: u16,
    text: &str,
    phase: watch::Sender<Phase>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        // Each message starts with its own length.
        while let Ok(length) = from_client.read_u32_le().await {
            let mut request = length.to_le_bytes().to_vec();
            request.resize(length as usize, 0);
            from_client.read_exact(&mut request[4..]).await?;
            if String::from_utf8_lossy(&request).contains(text) && *phase.borrow() != Phase::Open {
                phase.send_replace(Phase::Caught);
                drop(phase.subscribe().wait_for(|phase| *phase == Phase::Open).await);
            }
            to_server.write_all(&request).await?;
        }
        to_server.shutdown().await
    };
    tokio::try_join!(requests, io::copy(&mut from_server, &mut to_client)).map(drop)
}
