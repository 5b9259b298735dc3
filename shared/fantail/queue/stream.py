"""The stream and its consumers. A key's message is its lock: while one exists, the server refuses another."""

from typing import NamedTuple, get_args

import anyio
import msgspec
import nats.errors
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from fantail.bus import Bus, NoAnswer
from fantail.messages import Lane, Work
from fantail.objects import digest, to_json

STREAM = "FANTAIL"
_SUBJECT_IS_FULL = 10077


class Timing(NamedTuple):
    """A worker gives up its key before the server can hand it to another."""

    ack_wait: float = 8.0
    lease: float = 6.0
    heartbeat: float = 1.5
    pull: float = 2.0
    hello: float = 0.5


def pull_subject(lane: Lane) -> str:
    return f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{lane}"


class Stream:
    """The watcher's end. One instance lasts across connections, to remember that the consumers existed."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self.existed = False

    async def prepare(self, bus: Bus) -> None:
        manager = bus.client.jsm()
        await manager.add_stream(
            name=STREAM,
            subjects=["fantail.work.>"],
            retention=api.RetentionPolicy.WORK_QUEUE,
            storage=api.StorageType.MEMORY,
            max_msgs_per_subject=1,
            discard=api.DiscardPolicy.NEW,
            discard_new_per_subject=True,
        )
        try:
            for lane in get_args(Lane):
                await manager.consumer_info(STREAM, lane)
        except NotFoundError:
            if self.existed:  # The locks are gone, but a worker that has not noticed may still be running.
                await anyio.sleep(self._timing.lease)
            for lane in get_args(Lane):
                await manager.add_consumer(STREAM, self._consumer(lane))
        self.existed = True

    def _consumer(self, lane: Lane) -> api.ConsumerConfig:
        return api.ConsumerConfig(
            name=lane,
            durable_name=lane,
            filter_subject=f"fantail.work.{lane}.*",
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=self._timing.ack_wait,
            max_deliver=-1,
            max_ack_pending=-1,
            max_waiting=65_536,
        )


async def publish(bus: Bus, lane: Lane, work: Work) -> bool:
    """False if the key already has a message."""
    # Names hold dots and wildcards, so the subject has only a digest, and the body has the key.
    subject = f"fantail.work.{lane}.{digest(to_json(work.key))[:32]}"
    try:
        await bus.client.jetstream().publish(subject, msgspec.json.encode(work), timeout=2)
    except nats.errors.Error as error:
        if isinstance(error, APIError) and error.err_code == _SUBJECT_IS_FULL:
            return False
        raise NoAnswer(f"cannot publish work ({error})") from None
    return True
