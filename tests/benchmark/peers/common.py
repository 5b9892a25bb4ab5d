"""What both peers share: the step, and the conversation with the benchmark."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# How many steps have run, and when the first one began.
Progress = tuple[int, float]
NOT_BEGUN: Progress = (0, 0.0)

# Seldom enough to cost nothing. The drain's end is read from the results, not from this clock.
DRAIN_POLL_SECONDS = 0.2


def run_step(progress: Progress) -> Progress:
    """Runs /bin/true in the cheapest way that Python has: no shell, no pipes, no environment."""
    count, began = progress
    began = began or time.time()
    _, status = os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
    if status != 0:
        raise ChildProcessError(f"/bin/true ended with {status}")
    return count + 1, began


def checked_start(progress: Progress, steps: int) -> float:
    count, began = progress
    if count != steps:
        raise ValueError(f"a run of {steps} steps ran {count}")
    return began


def announce_ready() -> None:
    os.write(1, b"the worker is ready\n")


def serve(call: Callable[[str, list[Any]], object]) -> None:
    """Says that it has loaded, then answers each line `[method, argument, ...]` with JSON."""
    print("null", flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(call(method, arguments)), flush=True)
