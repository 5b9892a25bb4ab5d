//! One connection, made on first use and again whenever it is found dead.
//!
//! One task dials at a time. Callers wait for its first try; from then until it succeeds they
//! fail at once with its latest error.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties};
use tokio::sync::watch;

use super::{failure, in_time};

/// The jitter, of up to as much again, spreads out a fleet that lost the broker together.
const REDIAL: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();

pub(super) struct Link {
    uri: AMQPUri,
    name: &'static str,
    state: watch::Sender<State>,
    /// The dialling task stops when the last receiver is gone.
    observer: watch::Receiver<State>,
}

enum State {
    Unused,
    FirstTry,
    Up(Arc<Connection>),
    Down(lapin::Error),
}

impl Link {
    pub(super) fn new(uri: AMQPUri, name: &'static str) -> Self {
        let (state, observer) = watch::channel(State::Unused);
        Self { uri, name, state, observer }
    }

    /// A further connection to the same broker.
    pub(super) fn sibling(&self, name: &'static str) -> Self {
        Self::new(self.uri.clone(), name)
    }

    /// A new channel, which closes when it is dropped.
    pub(super) async fn channel(&self) -> lapin::Result<Channel> {
        self.connection().await?.create_channel().await
    }

    /// Refuses during an alarm, when whatever is sent would only pile up in this process.
    pub(super) fn ensure_unblocked(&self) -> lapin::Result<()> {
        match &*self.observer.borrow() {
            State::Up(connection)
                if connection.status().connected() && connection.status().blocked() =>
            {
                Err(failure("RabbitMQ is short of memory or disk, and accepts no messages"))
            }
            _ => Ok(()),
        }
    }

    async fn connection(&self) -> lapin::Result<Arc<Connection>> {
        let must_dial = self.state.send_if_modified(|state| {
            let must_dial = match state {
                State::Unused => true,
                State::Up(connection) => !connection.status().connected(),
                State::FirstTry | State::Down(_) => false,
            };
            if must_dial {
                *state = State::FirstTry;
            }
            must_dial
        });
        if must_dial {
            tokio::spawn(dial(self.uri.clone(), self.name, self.state.clone()));
        }
        let mut observer = self.observer.clone();
        loop {
            match &*observer.borrow_and_update() {
                State::Up(connection) => return Ok(connection.clone()),
                State::Down(error) => return Err(error.clone()),
                State::Unused | State::FirstTry => {}
            }
            observer.changed().await.expect("the link holds a sender");
        }
    }
}

async fn dial(uri: AMQPUri, name: &'static str, state: watch::Sender<State>) {
    let (host, port) = (&uri.authority.host, uri.authority.port);
    let connect = || {
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        in_time(Connection::connect_uri(uri.clone(), properties))
    };
    let connect = connect.retry(REDIAL).notify(|error, _| {
        if matches!(state.send_replace(State::Down(error.clone())), State::FirstTry) {
            tracing::warn!(host, port, connection = name, %error, "cannot connect to RabbitMQ");
        }
    });
    tokio::select! {
        Ok(connection) = connect => {
            if matches!(state.send_replace(State::Up(Arc::new(connection))), State::Down(_)) {
                tracing::info!(host, port, connection = name, "connected to RabbitMQ");
            }
            tokio::spawn(super::version::check_once(uri.clone()));
        }
        () = state.closed() => {}
    }
}
