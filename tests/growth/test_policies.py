"""Under a TenantPolicy, one more object or namespace costs the same however many there are."""

import pytest

from fantail_sandbox.manifests import balancer
from growth.scheduled import Scheduled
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
