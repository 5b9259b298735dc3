"""Every case in memory, where it can be checked that a refusal leaves no trace at all."""

import pytest
import yaml

from fantail.problems import Severity
from fantail_sandbox.manifests import backend
from fantail_sandbox.objects import is_child, is_claim
from planners.memory import key, reasons, settled
from tenants.cases import CASES, SURROUNDINGS, namespace

each_case = pytest.mark.parametrize("case", CASES, ids=str)


def footprint(memory):
    """All that is there for tenants, in the cluster, in the groups' configs and in the tailnet."""
    children = {where for where, obj in memory.server.objects.items() if is_child(obj) or is_claim(obj)}
    configs = [
        memory.file("exits-egress-config", "egress-services"),
        memory.file("doors-ingress-config", "serve-config.json"),
        memory.file("doors-ingress-config", "ingress-config.json"),
    ]
    devices = {node_id: (one["name"], one["tags"]) for node_id, one in memory.tailnet.devices.items()}
    services = {name: one["tags"] for name, one in memory.tailnet.services.items()}
    return children, configs, devices, services, set(memory.tailnet.unused_keys)


def counts(memory, name="teams"):
    status = memory.stored("TenantPolicy", name)["status"]
    return status["namespaces"], status["breaches"]


async def cluster(*documents, **settings):
    return await settled(namespace("shop"), namespace("yard"), *SURROUNDINGS, backend(), *documents, **settings)


@each_case
async def test_a_refused_object_gets_nothing_until_the_policy_goes(case):
    memory = await cluster(case.policy())
    before = footprint(memory)
    await memory.apply(case.manifest("shop/app", case.forbidden))
    await memory.settle()
    problem = await memory.problem(case.kind, "shop/app")
    assert (problem.severity, footprint(memory)) == (Severity.INVALID, before)
    assert case.told in problem.message
    assert ("TenantPolicy teams" in problem.message) == (case.field != "reservedHostnames")
    assert "RefusedByPolicy" in reasons(memory, case.kind, "shop/app")
    assert not memory.stored(case.kind, "shop/app")["metadata"].get("finalizers")

    await memory.delete("TenantPolicy", "teams")
    await memory.settle()
    assert await memory.problem(case.kind, "shop/app") is None


@pytest.mark.faults
@pytest.mark.parametrize("enforcement", ["Keep", "Evict"])
@pytest.mark.parametrize("case", [case for case in CASES if case.allowed is not None], ids=str)
async def test_what_is_allowed_is_served_and_a_forbidden_edit_changes_nothing(case, enforcement):
    memory = await cluster(case.policy(enforcement=enforcement), case.manifest("shop/app", case.allowed))
    assert await memory.problem(case.kind, "shop/app") is None
    before, edited = footprint(memory), yaml.safe_load(case.manifest("shop/app", case.forbidden))
    edited["spec"].pop("externalName", None)
    await memory.edit(
        case.kind, "shop/app", {"metadata": edited["metadata"], "spec": {"tls": edited["spec"].get("tls")}}
    )
    await memory.settle()
    assert case.told in (await memory.problem(case.kind, "shop/app")).message
    assert (footprint(memory), counts(memory)[1]) == (before, 0)


@each_case
async def test_what_runs_is_kept_and_says_so_or_is_evicted(case):
    memory = await cluster()
    empty = footprint(memory)
    await memory.apply(case.manifest("shop/app", case.forbidden))
    running = footprint(await memory.settle())
    await memory.apply(case.policy())
    await memory.settle()
    plan = await memory.plan(key(case.kind, "shop/app"), memory.now)
    [breach] = [one for one in plan.warnings if one.reason == "PolicyBreach"]
    assert (plan.problem, footprint(memory), counts(memory)[1]) == (None, running, 1)
    assert case.told in breach.message

    await memory.edit("TenantPolicy", "teams", "{spec: {enforcement: Evict}}")
    await memory.settle()
    assert (footprint(memory), counts(memory)[1]) == (empty, 0)
    assert "EvictedByPolicy" in reasons(memory, case.kind, "shop/app")
    assert case.told in (await memory.problem(case.kind, "shop/app")).message
    assert not memory.address(case.kind, "shop/app")
    assert not memory.stored(case.kind, "shop/app")["metadata"].get("finalizers")


@pytest.mark.faults
@pytest.mark.parametrize("shelter", ["fantail/suspend", "proxy-group", "tags", "no finalizer"])
@each_case
async def test_a_tenant_has_no_shelter_from_eviction(case, shelter):
    memory = await cluster()
    empty = footprint(memory)
    await memory.apply(case.manifest("shop/app", case.forbidden))
    await memory.settle()
    if shelter == "no finalizer":
        await memory.edit(case.kind, "shop/app", {"metadata": {"finalizers": None}})
    else:
        await memory.annotate(case.kind, "shop/app", shelter, "true")  # It is no tag, and no group.
    await memory.apply(case.policy(enforcement="Evict"))
    assert footprint(await memory.settle()) == empty
