//! A proxy on loopback that notes the uploads which pass through it.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{self, AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

type Paths = Arc<Mutex<Vec<String>>>;

pub struct Tap {
    pub url: String,
    puts: Paths,
    _acceptor: JoinSet<()>,
}

impl Tap {
    pub async fn on(url: &str) -> Self {
        let target = url.strip_prefix("http://").unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (puts, mut acceptor) = (Paths::default(), JoinSet::new());
        let noted = puts.clone();
        acceptor.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, target.clone(), noted.clone()));
            }
        });
        Self { url, puts, _acceptor: acceptor }
    }

    /// The paths of the PUT requests since the last call.
    pub fn take_puts(&self) -> Vec<String> {
        std::mem::take(&mut self.puts.lock().unwrap())
    }
}

async fn forward(mut client: TcpStream, target: String, puts: Paths) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut buffer = vec![0; 256 << 10];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            // A client waits for each reply, so every request starts a read.
            if let Some(rest) = buffer[..length].strip_prefix(b"PUT ") {
                let path = rest.split(|byte| b" ?".contains(byte)).next().unwrap();
                puts.lock().unwrap().push(String::from_utf8_lossy(path).into_owned());
            }
            to_server.write_all(&buffer[..length]).await?;
        }
        to_server.shutdown().await
    };
    let replies = async {
        io::copy(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(requests, replies).map(drop)
}
