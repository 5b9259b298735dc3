"""A parent's removal is evidence only about the children that it had then."""

import itertools

import pytest

from fantail.index import WHOLE, Part, Projection
from fantail.objects import Key
from fantail_kinds import queries
from fantail_watcher import markers
from fantail_watcher.cache import Cache

PARENT, CHILD = Key("Connector", "", "office"), Key("Secret", "tailscale", "state")


@pytest.mark.parametrize(("born_at", "counts"), [("9", True), ("11", False)])
def test_a_child_that_came_after_the_removal_voids_it_whichever_watch_is_ahead(born_at, counts):
    child = (CHILD, born_at, Projection({WHOLE: Part({}, ())}, (PARENT,)))
    for order in itertools.permutations([child, *markers.removed(PARENT, "uid", "10")]):
        cache = Cache()
        for news in order:
            cache.put(*news)
        assert bool(cache.find(queries.removal_of(PARENT))) == counts
