"""Asking the active watcher, a page at a time."""

from fantail.bus import Bus
from fantail.index import Answer
from fantail.messages import VIEW, ViewReply, ViewRequest, Work
from fantail.view import Reader

TERMS_PER_REQUEST = 2000


def from_watcher(bus: Bus, work: Work) -> Reader:
    first = True  # A span for every read would be a third of what tracing costs, and show microseconds.

    async def ask(terms: list[str], subscribe: bool) -> list[Answer]:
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
