"""Temporal: `worker` runs a worker, and `driver` launches and checks runs.

`plain-driver` asks for no local activity. `eager-driver` is its own worker.
"""

import asyncio
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from common import (
    DRAIN_POLL_SECONDS,
    NOT_BEGUN,
    Progress,
    announce_ready,
    checked_start,
    run_step,
    serve,
)
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowHandle
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

ADDRESS = "127.0.0.1:7233"
QUEUE = "runs"
REQUESTS_AT_ONCE = 64
POLLERS = 8
SLOTS = 64
STEP_TIME_MAX = timedelta(minutes=1)

T = TypeVar("T")


@activity.defn
async def step(progress: Progress) -> Progress:
    return run_step(progress)


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, steps: int, is_plain: bool) -> Progress:
        progress = NOT_BEGUN
        for later in reversed(range(steps)):
            # A local activity is durable only once the workflow next waits for the server, or ends.
            is_local = later == 0 and not is_plain
            execute = workflow.execute_local_activity if is_local else workflow.execute_activity
            progress = await execute(step, progress, start_to_close_timeout=STEP_TIME_MAX)
        return progress


def worker(client: Client) -> Worker:
    return Worker(
        client,
        task_queue=QUEUE,
        workflows=[Chain],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_tasks=SLOTS,
        max_concurrent_activities=SLOTS,
        max_concurrent_local_activities=SLOTS,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
    )


async def work() -> None:
    ready = worker(await Client.connect(ADDRESS))
    announce_ready()
    await ready.run()


async def for_each(count: int, request: Callable[[int], Awaitable[T]]) -> list[T]:
    turns = asyncio.Semaphore(REQUESTS_AT_ONCE)

    async def in_turn(index: int) -> T:
        async with turns:
            return await request(index)

    return await asyncio.gather(*map(in_turn, range(count)))


class Driver:
    runs: list[WorkflowHandle[Chain, Progress]]

    def __init__(self, client: Client, role: str) -> None:
        self.client = client
        self.is_plain = role == "plain-driver"
        self.worker = asyncio.create_task(worker(client).run()) if role == "eager-driver" else None

    @classmethod
    async def connect(cls, role: str) -> "Driver":
        return cls(await Client.connect(ADDRESS), role)

    async def start(self, steps: int) -> WorkflowHandle[Chain, Progress]:
        return await self.client.start_workflow(
            Chain.run,
            args=[steps, self.is_plain],
            id=str(uuid.uuid4()),
            task_queue=QUEUE,
            request_eager_start=self.worker is not None,
        )

    async def launch(self, steps: int, runs: int) -> float:
        first = await self.start(steps)
        began = time.monotonic()
        others = await for_each(runs - 1, lambda _: self.start(steps))
        self.runs = [first, *others]
        return len(others) / (time.monotonic() - began)

    async def wait(self) -> None:
        await self.runs[-1].result()
        while (await self.client.count_workflows("ExecutionStatus = 'Running'")).count:
            await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def check(self, steps: int) -> float:
        async def span(index: int) -> tuple[float, float]:
            began = checked_start(await self.runs[index].result(), steps)
            ended = (await self.runs[index].describe()).close_time
            assert ended
            return began, ended.timestamp()

        began, ended = zip(*await for_each(len(self.runs), span), strict=True)
        return float(max(ended) - min(began))

    async def time(self, steps: int) -> float:
        began = time.monotonic()
        progress = await (await self.start(steps)).result()
        seconds = time.monotonic() - began
        checked_start(progress, steps)
        return seconds


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        if sys.argv[1] == "worker":
            runner.run(work())
        else:
            driver = runner.run(Driver.connect(sys.argv[1]))
            serve(lambda method, arguments: runner.run(getattr(driver, method)(*arguments)))
