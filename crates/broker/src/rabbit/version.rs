//! Says so if the broker is older than the oldest that is supported.
//!
//! A server names its version in its greeting, which lapin keeps to itself. So a process opens one
//! further connection, reads the greeting and hangs up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::{AsyncReadExt as _, AsyncWriteExt as _};
use lapin::protocol::{AMQPClass, connection::AMQPMethod, parse_class};
use lapin::tcp::AMQPUriTcpExt as _;
use lapin::uri::AMQPUri;

use super::{failure, in_time};

/// Before it, quorum queues have no priorities.
const MAJOR_MIN: u32 = 4;

pub(super) async fn check_once(uri: AMQPUri) {
    static IS_CHECKED: AtomicBool = AtomicBool::new(false);
    if !IS_CHECKED.swap(true, Relaxed)
        && let Ok(Some(version)) = in_time(too_old(&uri)).await
    {
        tracing::error!(
            "RabbitMQ {version} is too old, and ignores priorities: Botferry needs {MAJOR_MIN}.0 or later"
        );
    }
}

/// The server's version, if it names one that is too old.
async fn too_old(uri: &AMQPUri) -> lapin::Result<Option<String>> {
    let mut stream = uri.connect_async(&lapin::runtime::default_runtime()?).await?;
    stream.write_all(b"AMQP\0\0\x09\x01").await?;
    stream.flush().await?;
    // A frame's type, channel and size. A greeting's size fits the last two bytes.
    let mut header = [0; 7];
    stream.read_exact(&mut header).await?;
    let mut payload = vec![0; u16::from_be_bytes([header[5], header[6]]).into()];
    stream.read_exact(&mut payload).await?;
    let Ok((_, AMQPClass::Connection(AMQPMethod::Start(greeting)))) = parse_class(&payload[..])
    else {
        return Err(failure("the server sent no greeting"));
    };
    let version = greeting.server_properties.inner().get("version");
    let version = version.and_then(|it| it.as_long_string()).map(ToString::to_string);
    let major = |version: &str| version.split('.').next()?.parse::<u32>().ok();
    Ok(version.filter(|version| major(version).is_some_and(|major| major < MAJOR_MIN)))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn sized(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
    }

    #[tokio::test]
    async fn an_old_server_is_known_by_its_greeting() {
        for (version, is_old) in [("3.13.7", true), ("4.0.0", false), ("10.1.0", false)] {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let uri: AMQPUri =
                format!("amqp://{}", listener.local_addr().unwrap()).parse().unwrap();
            let properties = sized(&[&b"\x07versionS"[..], &sized(version.as_bytes())].concat());
            let start = [vec![0, 10, 0, 10, 0, 9], properties, sized(b"PLAIN"), sized(b"en_US")];
            let greeting = [vec![1, 0, 0], sized(&start.concat()), vec![0xce]].concat();
            let greet = async {
                let (mut stream, _) = listener.accept().await.unwrap();
                AsyncReadExt::read_exact(&mut stream, &mut [0; 8]).await.unwrap();
                AsyncWriteExt::write_all(&mut stream, &greeting).await.unwrap();
            };
            let ((), found) = tokio::join!(greet, too_old(&uri));
            assert_eq!(found.unwrap().as_deref(), is_old.then_some(version));
        }
    }
}
