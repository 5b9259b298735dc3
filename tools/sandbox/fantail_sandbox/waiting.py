"""Waiting on state, and running things meanwhile."""

import contextlib
import inspect
import signal
import time
from collections.abc import AsyncIterator, Callable

import anyio
from anyio.abc import TaskGroup, TaskStatus

PATIENCE = 30.0


class SandboxError(Exception):
    """The sandbox broke, or something expected in it did not happen."""


async def until(what: str, check: Callable[[], object], seconds: float = PATIENCE) -> None:
    """Wait until `check`, plain or async, gives something true."""
    deadline = time.monotonic() + seconds
    while True:
        outcome = check()
        if await outcome if inspect.isawaitable(outcome) else outcome:
            return
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {seconds:g} s in vain until {what}")
        await anyio.sleep(0.02)


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group that ends with its block, and raises a lone error as itself."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) == 1:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        raise


@contextlib.asynccontextmanager
async def until_signalled() -> AsyncIterator[None]:
    """Leave the block quietly on Ctrl-C, SIGTERM or SIGHUP."""

    async def listen(scope: anyio.CancelScope, *, task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            task_status.started()
            async for _ in signals:  # It keeps listening, so that a second Ctrl-C cannot break off the cleanup.
                scope.cancel()

    async with background() as tasks:
        with anyio.CancelScope() as scope:
            await tasks.start(listen, scope)
            yield
