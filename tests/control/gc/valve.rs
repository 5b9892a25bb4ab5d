//! A way to the bucket that holds back some requests for blobs until it is opened, or refuses them.

use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Default)]
struct State {
    held: usize,
    is_open: bool,
    refuses: bool,
}

pub struct Valve {
    pub url: String,
    state: watch::Sender<State>,
}

impl Valve {
    pub async fn before(endpoint: &str, method: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let target = endpoint.trim_start_matches("http://").trim_end_matches('/').to_owned();
        let state = watch::Sender::new(State::default());
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(&target).await.unwrap();
                tokio::spawn(relay(client, server, method, shared.clone()));
            }
        });
        Self { url, state }
    }

    pub async fn holding(&self, requests: usize) {
        let mut state = self.state.subscribe();
        let reached = state.wait_for(|state| state.held >= requests);
        tokio::time::timeout(botferry_harness::PATIENCE, reached).await.unwrap().unwrap();
    }

    pub fn refuse(&self) {
        self.state.send_modify(|state| state.refuses = true);
    }

    pub fn open(&self) {
        self.state.send_modify(|state| state.is_open = true);
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    method: &str,
    state: watch::Sender<State>,
) {
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let forward = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(bytes @ 1..) = requests.read(&mut buffer).await {
            let text = String::from_utf8_lossy(&buffer[..bytes]);
            if text.starts_with(method) && text.contains("/sha256/") {
                if state.borrow().refuses {
                    return true;
                }
                state.send_modify(|state| state.held += 1);
                state.subscribe().wait_for(|state| state.is_open).await.map(drop).unwrap();
            }
            if to_server.write_all(&buffer[..bytes]).await.is_err() {
                break;
            }
        }
        false
    };
    let back = tokio::io::copy(&mut replies, &mut to_client);
    if tokio::select! { is_refused = forward => is_refused, _ = back => false } {
        let refusal = b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
        to_client.write_all(refusal).await.unwrap();
    }
}
