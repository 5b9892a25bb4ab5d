//! A loopback port at which tools report and wait, since they cannot write a test's files.

use botferry_harness::PATIENCE;
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

pub struct Gate(TcpListener);

/// A tool that waits at the gate.
pub struct Visitor {
    pub said: String,
    connection: BufReader<TcpStream>,
}

impl Gate {
    pub async fn open() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// Bash that says `words`, waits to be released, and exits with the status that it is given.
    pub fn visit(&self, words: &str) -> String {
        let port = self.0.local_addr().unwrap().port();
        format!(
            "exec 3<>/dev/tcp/127.0.0.1/{port}; echo {words} >&3; read -r status <&3; exit \"$status\""
        )
    }

    pub async fn visitor(&self) -> Visitor {
        let accepted = timeout(PATIENCE, self.0.accept()).await.expect("no tool came");
        let (mut connection, mut line) = (BufReader::new(accepted.unwrap().0), String::new());
        connection.read_line(&mut line).await.unwrap();
        Visitor { said: line.trim_end().to_owned(), connection }
    }
}

impl Visitor {
    pub async fn release(mut self, status: u8) {
        self.connection.write_all(format!("{status}\n").as_bytes()).await.unwrap();
    }
}
