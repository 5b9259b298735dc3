"""The last check before a write."""

import time

import anyio


def refuse_if_overdue() -> None:
    """Stop a run whose lease has ended.

    A process that was frozen runs one more step before cancellation reaches it, and the
    event loop's cached clock is stale then. So this reads the real clock.
    """
    if anyio.current_effective_deadline() <= time.monotonic():
        raise TimeoutError("the run's lease on its key has ended")
