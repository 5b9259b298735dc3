"""Asking the active watcher, a page at a time."""

from weakref import WeakKeyDictionary

import anyio

from fantail.bus import Bus
from fantail.index import Answer
from fantail.messages import VIEW, ViewReply, ViewRequest, Work
from fantail.view import Reader

TERMS_PER_REQUEST = 2000
# NATS drops a client that has 64 MiB waiting for it, and heartbeats wait behind the pages that are on their way.
MOST_READS_AT_ONCE = 16

_turns: WeakKeyDictionary[Bus, anyio.Semaphore] = WeakKeyDictionary()


def from_watcher(bus: Bus, work: Work) -> Reader:
    first = True  # A span for every read would be a third of what tracing costs, and show microseconds.
    if bus not in _turns:
        _turns[bus] = anyio.Semaphore(MOST_READS_AT_ONCE, fast_acquire=True)
    turn = _turns[bus]

    async def ask(terms: list[str], subscribe: bool) -> list[Answer]:
        async with turn:  # For all its pages, since the watcher keeps the later ones only for a while.
            return await read_pages(terms, subscribe)

    async def read_pages(terms: list[str], subscribe: bool) -> list[Answer]:
        nonlocal first
        answers: list[Answer] = [[] for _ in terms]
        for start in range(0, len(terms), TERMS_PER_REQUEST):
            request = ViewRequest(work.key, work.ticket, terms[start : start + TERMS_PER_REQUEST], "", subscribe)
            while True:
                reply = await bus.ask(VIEW, request, ViewReply, traced=first)
                first = False
                for index, version, body in reply.items:
                    answers[start + index].append((version, body))
                if not reply.next_page:
                    break
                request = ViewRequest(work.key, work.ticket, page=reply.next_page)
        return answers

    return ask
