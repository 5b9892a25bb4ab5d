//! Gathers concurrent requests into batches.
//!
//! A command costs the server as much as ten of its requests. So an idle batcher sends at once, and
//! a busy one lets each batch gather for a moment. A request joins only a batch that has not been
//! sent, so a read sees every write that returned before it.

use std::{sync::Arc, time::Duration};

use mongodb::error::{Error, Result};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::errors::timed;

/// Past this, a batch is no cheaper per request, and its first caller waits longer.
pub(super) const BATCH_REQUESTS_MAX: usize = 256;
/// A batch takes no more once it holds this much, which keeps it within one message of 48 MB.
const BATCH_BYTES_MAX: usize = 4 << 20;
/// The second batch is executed while the first waits for the journal. More only shrink batches.
const BATCHES_IN_FLIGHT_MAX: usize = 2;
/// A batch gathers this long for each request beyond the first in the batch before it.
const GATHERING_PER_REQUEST: Duration = Duration::from_millis(1);
const GATHERING_TIME_MAX: Duration = Duration::from_millis(8);
/// A batch of this many waits for no more.
const AMPLE_REQUESTS: usize = 16;

pub(super) struct Batcher<Request, Reply> {
    queue: mpsc::Sender<Waiting<Request, Reply>>,
}

struct Waiting<Request, Reply> {
    request: Request,
    bytes: usize,
    caller: oneshot::Sender<Result<Reply>>,
}

impl<Request: Send + 'static, Reply: Send + 'static> Batcher<Request, Reply> {
    /// `send` returns a reply for each request, in order, or an error for all of them.
    pub(super) fn start<F>(send: impl Fn(Vec<Request>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Reply>>> + Send + 'static,
    {
        let (queue, mut waiting) = mpsc::channel(BATCH_REQUESTS_MAX);
        let slots = Arc::new(Semaphore::new(BATCHES_IN_FLIGHT_MAX));
        tokio::spawn(async move {
            let mut due = Instant::now();
            while let Ok(slot) = slots.clone().acquire_owned().await
                && let Some((requests, callers)) = gather(&mut waiting, due).await
            {
                let others = requests.len() as u32 - 1;
                due = Instant::now() + GATHERING_TIME_MAX.min(GATHERING_PER_REQUEST * others);
                let sent = send(requests);
                tokio::spawn(async move {
                    let replies = timed(sent).await;
                    drop(slot);
                    answer(callers, replies);
                });
            }
        });
        Self { queue }
    }

    pub(super) async fn call(&self, request: Request, bytes: usize) -> Result<Reply> {
        let stopped = || Error::from(std::io::Error::other("the process is stopping"));
        let (caller, reply) = oneshot::channel();
        timed(async {
            self.queue.send(Waiting { request, bytes, caller }).await.map_err(|_| stopped())?;
            reply.await.map_err(|_| stopped())?
        })
        .await
    }
}

type Callers<Reply> = Vec<oneshot::Sender<Result<Reply>>>;

/// Waits for one request, then takes those that come until `due`. None once the batcher is gone.
async fn gather<Request, Reply>(
    waiting: &mut mpsc::Receiver<Waiting<Request, Reply>>,
    due: Instant,
) -> Option<(Vec<Request>, Callers<Reply>)> {
    let (mut requests, mut callers, mut bytes) = (Vec::new(), Vec::new(), 0);
    while requests.len() < BATCH_REQUESTS_MAX && bytes < BATCH_BYTES_MAX {
        let next = if requests.is_empty() {
            waiting.recv().await
        } else if requests.len() < AMPLE_REQUESTS && Instant::now() < due {
            timeout_at(due, waiting.recv()).await.ok().flatten()
        } else {
            waiting.try_recv().ok()
        };
        let Some(next) = next else { break };
        // Requests that timed out during an outage must not arrive long after it.
        if !next.caller.is_closed() {
            bytes += next.bytes;
            requests.push(next.request);
            callers.push(next.caller);
        }
    }
    (!requests.is_empty()).then_some((requests, callers))
}

fn answer<Reply>(callers: Callers<Reply>, replies: Result<Vec<Reply>>) {
    let mut replies = replies.map(Vec::into_iter);
    for caller in callers {
        let reply = match &mut replies {
            Ok(replies) => replies.next().map(Ok),
            Err(error) => Some(Err(error.clone())),
        };
        if let Some(reply) = reply {
            // The caller may have stopped waiting.
            let _ = caller.send(reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// For each of `count` requests made at once, the size of the batch that it went in.
    async fn batch_sizes(count: usize, bytes: usize) -> Vec<usize> {
        let batcher = Batcher::start(|batch: Vec<usize>| async move {
            Ok(batch.iter().map(|&request| (request, batch.len())).collect())
        });
        let replies = join_all((0..count).map(|request| batcher.call(request, bytes))).await;
        let (requests, sizes): (Vec<_>, _) = replies.into_iter().map(Result::unwrap).unzip();
        assert_eq!(requests, Vec::from_iter(0..count));
        sizes
    }

    #[tokio::test]
    async fn concurrent_requests_share_a_batch_within_its_bounds() {
        assert_eq!(batch_sizes(1, 0).await, [1]);
        assert_eq!(batch_sizes(3, 0).await, [3, 3, 3]);
        assert_eq!(batch_sizes(3, BATCH_BYTES_MAX / 2).await, [2, 2, 1]);
        let sizes = batch_sizes(4 * BATCH_REQUESTS_MAX, 0).await;
        assert!(sizes.iter().all(|&size| size <= BATCH_REQUESTS_MAX));
    }

    #[tokio::test]
    async fn a_batch_gathers_until_it_is_due_or_ample() {
        let (queue, mut waiting) = mpsc::channel(BATCH_REQUESTS_MAX);
        let mut replies = Vec::new();
        let trickle = async {
            for request in 0..=AMPLE_REQUESTS {
                let (caller, reply) = oneshot::channel::<Result<()>>();
                replies.push(reply);
                queue.send(Waiting { request, bytes: 0, caller }).await.unwrap();
                drop(queue.reserve_many(BATCH_REQUESTS_MAX).await);
            }
        };
        let sizes = async {
            let later = Instant::now() + Duration::from_secs(3600);
            let idle = gather(&mut waiting, Instant::now()).await.unwrap().0.len();
            (idle, gather(&mut waiting, later).await.unwrap().0.len())
        };
        assert_eq!(tokio::join!(trickle, sizes).1, (1, AMPLE_REQUESTS));
    }

    #[tokio::test]
    async fn batches_that_get_no_answer_time_out_and_free_their_slots() {
        let batcher = Batcher::start(|batch: Vec<bool>| async move {
            if batch.contains(&false) { std::future::pending().await } else { Ok(batch) }
        });
        let stuck = (0..BATCHES_IN_FLIGHT_MAX).map(|_| batcher.call(false, BATCH_BYTES_MAX));
        for reply in join_all(stuck).await {
            assert!(reply.unwrap_err().to_string().contains("no answer within"));
        }
        assert!(batcher.call(true, 0).await.unwrap());
    }
}
