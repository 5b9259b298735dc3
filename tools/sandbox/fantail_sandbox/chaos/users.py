"""The steady edits that go on during the faults."""

import contextlib
import random
import re
from collections.abc import AsyncIterator, Iterable

import anyio

from fantail_sandbox.chaos.sentinel import Sentinel
from fantail_sandbox.cluster import UNREACHABLE, Refused
from fantail_sandbox.model import KINDS, PLACES, Model, Shape, Slot
from fantail_sandbox.waiting import SandboxError
from fantail_sandbox.world import World

EDIT_SECONDS = 0.5


class Users:
    def __init__(self, world: World, objects: int, chance: random.Random) -> None:
        self.model, self.sentinel, self._chance = Model(world), Sentinel(world), chance
        self.slots = [Slot(sort, number) for sort in KINDS for number in range(objects // len(KINDS))]
        self._locks = {slot: anyio.Lock() for slot in self.slots}
        self.edits = 0
        self._is_editing = True

    async def create_all(self) -> None:
        for slot in self.slots:
            await self.set(slot, self._shape(slot))

    async def edit_steadily(self) -> None:
        while self._is_editing:
            slot = self._chance.choice(self.slots)
            if not self._locks[slot].locked():
                async with self._locks[slot]:
                    await self.set(slot, None if self._chance.random() < 0.15 else self._shape(slot))
                self.edits += 1
            await anyio.sleep(EDIT_SECONDS)

    async def stop(self) -> None:
        """Returns once the last edit is stored."""
        async with self.leaving_alone(self.slots):
            self._is_editing = False

    async def set(self, slot: Slot, shape: Shape | None) -> None:
        while not await self._try(slot, shape):  # The outcome is unknown, so the same edit is made again.
            await anyio.sleep(EDIT_SECONDS)
        self.sentinel.edited(slot, self.model.wanted.get(slot))

    @contextlib.asynccontextmanager
    async def leaving_alone(self, slots: Iterable[Slot]) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            for slot in slots:
                await held.enter_async_context(self._locks[slot])
            yield

    def settled(self) -> list[Slot]:
        """Those that exist, and are served just as they ask."""
        unsettled = set(re.findall(r"[a-z]+\d+", " ".join(self.model.differences())))
        return [slot for slot in self.model.wanted if slot.name not in unsettled and not self._locks[slot].locked()]

    def _shape(self, slot: Slot) -> Shape:
        pick = self._chance.choice
        return Shape(pick(PLACES[slot.sort]), pick([0, 1]), pick(["tag:a", "tag:b"]))

    async def _try(self, slot: Slot, shape: Shape | None) -> bool:
        self.sentinel.expect_edit(slot, shape)
        with contextlib.suppress(*UNREACHABLE, Refused, SandboxError):
            await self.model.set(slot, shape)
            return True
        return False
