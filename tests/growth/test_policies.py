"""Under a TenantPolicy, one more object or namespace costs the same however many there are."""

import pytest

from fantail_kinds.summaries import MOST_JUDGED, Quota
from fantail_kinds.tenancy import Rules
from fantail_sandbox.manifests import balancer
from growth.scheduled import Scheduled
from planners.memory import settled
from tenants.cases import namespace, policy


async def runs_for(newcomer, count, most):
    cluster = Scheduled()
    teams = policy(covers="", tags=["tag:a"], reservedHostnames=["{namespace}-*"], maxProxies=most)
    await cluster.apply(namespace("shop"), teams, *(balancer(f"app{number}") for number in range(count)))
    await cluster.rest(5)
    assert len(cluster.device_names()) == min(count, most)
    await cluster.apply(newcomer)
    return (await cluster.rest(5)).runs


@pytest.mark.parametrize(
    ("newcomer", "most"),
    [(balancer("late"), 100), (balancer("late"), 3), (namespace("yard"), 100)],
    ids=["within the quota", "beyond it", "a namespace"],
)
async def test_a_newcomer_wakes_no_other_tenants_object(newcomer, most):
    assert 0 < await runs_for(newcomer, 5, most) == await runs_for(newcomer, 20, most)


@pytest.mark.parametrize(("most", "judged"), [(1, 0), (2, MOST_JUDGED), (1000, 0)], ids=["full", "contested", "roomy"])
@pytest.mark.parametrize("count", [100, 400])
async def test_the_watcher_judges_few_of_those_that_wait_for_a_quota(count, most, judged, monkeypatch):
    memory = await settled(namespace("shop"), policy(tags=["tag:a"], maxProxies=most), balancer("running"))
    await memory.apply(*(balancer(f"app{number}", tags="tag:admin") for number in range(count)))
    calls, admits = [], Rules.admits
    monkeypatch.setattr(Rules, "admits", lambda rules, asked: calls.append(asked) or admits(rules, asked))
    Quota("shop", most).answer(memory.cache.find)
    assert len(calls) == judged
