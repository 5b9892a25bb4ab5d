//! A listener on loopback to which tools report, so that a test counts executions from outside.
//!
//! A tool that sources [`Witness::script`] gets two bash functions. `tell NOTE` returns at once.
//! `ask NOTE` returns when the test lets it, with the status that the test chose. Both leave the
//! call's number, which no other call has, in `$CALL`.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::until;

const SCRIPT: &str = r#"
call() {
  local status=1
  {
    echo "$1 $BOTFERRY_RUN_ID $BOTFERRY_OPERATION_KEY $2" >&9
    read -r status CALL <&9 || status=1
  } 9<>/dev/tcp/127.0.0.1/PORT
  return "$status"
}
tell() { call tell "$*"; }
ask() { call ask "$*"; }
"#;

#[derive(Clone, Debug)]
pub struct Call {
    /// Counts from 0, in the order of arrival.
    pub number: usize,
    pub run_id: String,
    pub operation_key: String,
    pub note: String,
}

/// A tool that waits in `ask`. Dropping this makes the `ask` fail.
pub struct Held {
    pub call: Call,
    connection: TcpStream,
}

pub struct Witness {
    port: u16,
    heard: Shared,
    acceptor: JoinHandle<()>,
}

#[derive(Default)]
struct Heard {
    calls: Vec<Call>,
    unclaimed: Vec<Held>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Heard>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().expect("no holder panics")
    }
}

impl Witness {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, heard) = (listener.local_addr()?.port(), Shared::default());
        Ok(Self { port, acceptor: tokio::spawn(accept(listener, heard.clone())), heard })
    }

    pub fn script(&self) -> String {
        SCRIPT.replace("PORT", &self.port.to_string())
    }

    pub fn calls(&self) -> Vec<Call> {
        self.heard.lock().calls.clone()
    }

    /// The note of every call so far.
    pub fn notes(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.note).collect()
    }

    /// The next tool that asks with a note that starts like this.
    pub async fn held(&self, note: &str) -> Result<Held> {
        until(&format!("a tool to ask `{note}`"), || async {
            let unclaimed = &mut self.heard.lock().unclaimed;
            let position = unclaimed.iter().position(|held| held.call.note.starts_with(note))?;
            Some(unclaimed.remove(position))
        })
        .await
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

impl Held {
    pub async fn release(self) {
        self.answer(0).await;
    }

    pub async fn fail(self) {
        self.answer(1).await;
    }

    async fn answer(mut self, status: u8) {
        // The tool may have been killed meanwhile.
        let line = format!("{status} {}\n", self.call.number);
        let _ = self.connection.write_all(line.as_bytes()).await;
    }

    /// Whether the process that asked has died, which is what closes its connection.
    pub fn is_gone(&self) -> bool {
        // Asks the kernel, since the runtime may not have heard yet.
        let flags = rustix::net::RecvFlags::DONTWAIT;
        !matches!(
            rustix::net::recv(&self.connection, &mut [0], flags),
            Err(rustix::io::Errno::AGAIN)
        )
    }

    pub async fn gone(&self) -> Result<()> {
        let what = format!("the tool that asked `{}` to die", self.call.note);
        until(&what, || async { self.is_gone().then_some(()) }).await
    }
}

async fn accept(listener: TcpListener, heard: Shared) {
    let mut callers = JoinSet::new();
    while let Ok((connection, _)) = listener.accept().await {
        while callers.try_join_next().is_some() {}
        callers.spawn(hear(connection, heard.clone()));
    }
}

async fn hear(mut connection: TcpStream, heard: Shared) -> Result<()> {
    let mut line = String::new();
    BufReader::new(&mut connection).read_line(&mut line).await?;
    let mut words = line.strip_suffix('\n').context("the tool died")?.splitn(4, ' ');
    let [verb, run_id, operation_key, note] =
        std::array::from_fn(|_| words.next().unwrap_or_default().to_owned());
    let held = {
        let mut heard = heard.lock();
        let call = Call { number: heard.calls.len(), run_id, operation_key, note };
        heard.calls.push(call.clone());
        let held = Held { call, connection };
        if verb == "ask" {
            heard.unclaimed.push(held);
            return Ok(());
        }
        held
    };
    held.release().await;
    Ok(())
}
