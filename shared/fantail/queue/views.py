"""Asking the active watcher, a page at a time."""

from fantail.bus import Bus
from fantail.messages import VIEW, ViewReply, ViewRequest, Work
from fantail.objects import Object
from fantail.queries import Query
from fantail.view import Source, decode

QUERIES_PER_REQUEST = 2000


def from_watcher(bus: Bus, work: Work) -> Source:
    first = True  # A span for every read would be a third of what tracing costs, and show microseconds.

    async def ask(asked: list[Query], subscribe: bool) -> list[list[Object]]:
        nonlocal first
        answers: list[list[Object]] = [[] for _ in asked]
        for start in range(0, len(asked), QUERIES_PER_REQUEST):
            request = ViewRequest(work.key, work.ticket, asked[start : start + QUERIES_PER_REQUEST], "", subscribe)
            while True:
                reply = await bus.ask(VIEW, request, ViewReply, traced=first)
                first = False
                for index, version, body in reply.items:
                    answers[start + index].append(decode(version, body))
                if not reply.next_page:
                    break
                request = ViewRequest(work.key, work.ticket, page=reply.next_page)
        return answers

    return ask
