"""Celery: `worker OPTION...` runs a worker, and `driver` launches and checks runs."""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC

from celery import Celery, chain, signals
from celery.worker.consumer.delayed_delivery import DelayedDelivery
from common import (
    DRAIN_POLL_SECONDS,
    NOT_BEGUN,
    Progress,
    announce_ready,
    checked_start,
    run_step,
    serve,
)

# A publish blocks until it is confirmed, so launching fast takes several processes.
LAUNCHERS = 16
# The MongoDB backend can only poll, by default twice a second.
RESULT_POLL_SECONDS = 0.0002

app = Celery(broker=os.environ["AMQP_URL"], backend=os.environ["MONGO_URL"])
app.conf.update(
    task_default_queue_type="quorum",
    broker_transport_options={"confirm_publish": True},
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    mongodb_backend_settings={"options": {"w": "majority", "journal": True}},
    worker_enable_remote_control=False,
    worker_disable_rate_limits=True,
)
# No task is delayed, so the 28 queues that a worker would declare for that only slow the broker.
DelayedDelivery.include_if = lambda *_: False
signals.worker_ready.connect(lambda **_: announce_ready(), weak=False)


@app.task(name="step")
def step(progress: Progress) -> Progress:
    return run_step(progress)


def launch(steps: int) -> str:
    """Only the last result is stored. The others are durable in the next step's message."""
    if steps == 1:
        return str(step.delay(NOT_BEGUN).id)
    earlier = [step.s().set(ignore_result=True) for _ in range(steps - 1)]
    return str(chain(*earlier, step.s()).delay(NOT_BEGUN).id)


all_connected = multiprocessing.Barrier(LAUNCHERS)


def launch_share(steps: int, runs: int) -> tuple[list[str], float, float]:
    """Returns the runs' ids, and when the launches after the first began and ended."""
    run_ids = [launch(steps)]
    all_connected.wait()
    began = time.monotonic()
    run_ids += [launch(steps) for _ in range(runs - 1)]
    return run_ids, began, time.monotonic()


class Driver:
    run_ids: list[str]

    def __init__(self) -> None:
        # Loaded before the launchers are forked, so that each need not do it again.
        app.finalize()
        app.connection_for_write()
        self.results = app.backend

    def launch(self, steps: int, runs: int) -> float:
        shares = [len(range(first, runs, LAUNCHERS)) for first in range(LAUNCHERS)]
        with ProcessPoolExecutor(LAUNCHERS, multiprocessing.get_context("fork")) as pool:
            run_ids, began, ended = zip(
                *pool.map(launch_share, [steps] * LAUNCHERS, shares), strict=True
            )
        self.run_ids = [run_id for share in run_ids for run_id in share]
        return (runs - LAUNCHERS) / float(max(ended) - min(began))

    def wait(self) -> None:
        while self.results.collection.estimated_document_count() < len(self.run_ids):
            time.sleep(DRAIN_POLL_SECONDS)

    def check(self, steps: int) -> float:
        results = [app.AsyncResult(run_id) for run_id in self.run_ids]
        began = min(checked_start(result.get(), steps) for result in results)
        ended: float = max(result.date_done.replace(tzinfo=UTC).timestamp() for result in results)
        return ended - began

    def time(self, steps: int) -> float:
        began = time.monotonic()
        progress = app.AsyncResult(launch(steps)).get(interval=RESULT_POLL_SECONDS)
        seconds = time.monotonic() - began
        checked_start(progress, steps)
        return seconds


if __name__ == "__main__":
    if sys.argv[1] == "worker":
        chatter = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        app.worker_main([*sys.argv[1:], *chatter])
    else:
        driver = Driver()
        serve(lambda method, arguments: getattr(driver, method)(*arguments))
