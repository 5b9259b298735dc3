"""Random edits, moves and deletions, with runs on stale views in between."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fantail_sandbox.model import KINDS, PLACES, SETTING, Model, Shape, Slot
from faults.stepper import open_stepper

pytestmark = pytest.mark.faults

WATCHED = ["Service", "Ingress", "Connector", "Secret", "StatefulSet", "Pod", "ConfigMap", "EndpointSlice", "Role"]


def edits(sort):
    shapes = st.builds(Shape, st.sampled_from(PLACES[sort]), st.integers(0, 1), st.sampled_from(["tag:a", "tag:b"]))
    return st.tuples(st.just(Slot(sort, 0)), st.one_of(shapes, shapes, shapes, st.none()))


# After each edit come a few rounds of runs, each of which sees the news of only some kinds.
rounds = st.lists(st.sets(st.sampled_from(WATCHED), min_size=2), max_size=4)
stories = st.lists(st.tuples(st.one_of(*map(edits, KINDS)), rounds), min_size=12, max_size=24)


@settings(
    max_examples=settings.default.max_examples // 5,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(story=stories)
async def test_any_story_converges_rests_and_leaks_nothing(bare_world, monkeypatch, story):
    world, model = bare_world, Model(bare_world)
    async with open_stepper(world, monkeypatch) as stepper:
        await world.apply(*SETTING)
        await stepper.drive("the groups run", model.differences)
        for (slot, shape), views in story:
            await model.set(slot, shape)
            for kinds in views:
                stepper.show(*sorted(kinds))
                await stepper.run_woken()
        await stepper.drive("all is as wanted", model.differences)
        assert not world.tailnet.unused_keys

        for slot in list(model.wanted):
            await model.set(slot, None)
        await stepper.drive("only the groups are left", model.differences)
        assert [len(world.children(kind)) for kind in ("Secret", "Service", "EndpointSlice", "Role")] == [8, 0, 0, 4]
