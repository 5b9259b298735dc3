"""Since when this process has seen a state of affairs, for backing off. Losing that costs only a few more reads."""

from collections import OrderedDict
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from fantail_reconciler.context import ExternalClients, RunContext

MOST_REMEMBERED = 10_000

_times: WeakKeyDictionary[ExternalClients, OrderedDict[Hashable, float]] = WeakKeyDictionary()


def first_seen(context: RunContext, state: Hashable) -> float:
    times = _times.setdefault(context.clients, OrderedDict())
    since = times.setdefault(state, context.now)
    times.move_to_end(state)
    if len(times) > MOST_REMEMBERED:
        times.popitem(last=False)
    return since
