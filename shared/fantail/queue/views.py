"""Asking the active watcher, a page at a time."""

from weakref import WeakKeyDictionary

import anyio

from fantail.bus import Bus
from fantail.index import Answer
from fantail.messages import VIEW, ViewReply, ViewRequest, Work
from fantail.view import Reader

TERMS_PER_REQUEST = 2000
MOST_READS, FEWEST_READS = 16, 2  # At once.
BYTES_ON_THE_WAY = 1 << 20
_FADE = 0.95  # How much of a large page is remembered after each further one.


class _Window:
    """Bounds a connection's reads, the more tightly the larger their pages have been of late.

    Heartbeats wait behind the pages that are on their way, and NATS drops a client that has 64 MiB waiting.
    """

    def __init__(self) -> None:
        self._reads = anyio.CapacityLimiter(FEWEST_READS)
        self._page_bytes = 1.0

    async def enter(self) -> None:
        try:
            self._reads.acquire_nowait()  # `acquire` would cost every read a turn of the event loop.
        except anyio.WouldBlock:
            await self._reads.acquire()

    def leave(self) -> None:
        self._reads.release()

    def note(self, page: ViewReply) -> None:
        size = sum(len(body) for _, _, body in page.items)
        self._page_bytes = max(size, self._page_bytes * _FADE, 1.0)
        allowed = min(max(int(BYTES_ON_THE_WAY / self._page_bytes), FEWEST_READS), MOST_READS)
        if allowed != self._reads.total_tokens:
            self._reads.total_tokens = allowed


_windows: WeakKeyDictionary[Bus, _Window] = WeakKeyDictionary()


def from_watcher(bus: Bus, work: Work) -> Reader:
    first = True  # A span for every read would be a third of what tracing costs, and show microseconds.
    window = _windows.get(bus) or _windows.setdefault(bus, _Window())

    async def ask(terms: list[str], subscribe: bool) -> list[Answer]:
        await window.enter()  # For all its pages, since the watcher keeps the later ones only for a while.
        try:
            return await read_pages(terms, subscribe)
        finally:
            window.leave()

    async def read_pages(terms: list[str], subscribe: bool) -> list[Answer]:
        nonlocal first
        answers: list[Answer] = [[] for _ in terms]
        for start in range(0, len(terms), TERMS_PER_REQUEST):
            request = ViewRequest(work.key, work.ticket, terms[start : start + TERMS_PER_REQUEST], "", subscribe)
            while True:
                reply = await bus.ask(VIEW, request, ViewReply, traced=first)
                first = False
                window.note(reply)
                for index, version, body in reply.items:
                    answers[start + index].append((version, body))
                if not reply.next_page:
                    break
                request = ViewRequest(work.key, work.ticket, page=reply.next_page)
        return answers

    return ask
