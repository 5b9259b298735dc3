"""TenantPolicies on a real API server: every case in a namespace of its own, through a policy's whole life."""

from pathlib import Path

import anyio
import pytest

from cli.shell import against, as_json, checks
from fantail.kube import client
from fantail.settings import ProxySettings
from fantail_kinds import queries
from fantail_kinds.registry import RESOURCES
from fantail_kinds.summaries import POLICIES_IN_FORCE
from fantail_kinds.watching import ListWatch
from fantail_sandbox.manifests import backend, balancer
from fantail_sandbox.objects import labels
from fantail_sandbox.waiting import PATIENCE
from fantail_watcher.cache import Cache
from fantail_watcher.reflector import Reflector
from tenants.cases import CASES, SURROUNDINGS, namespace, policy

TEAMS = {f"team{number}": case for number, case in enumerate(CASES)}
EXAMPLE = Path(__file__).parents[2] / "examples/options/two-teams.yaml"
LONG = 4 * PATIENCE


def is_served(world, kind, where):
    conditions = world.get(kind, where).get("status", {}).get("conditions", [])
    return world.address(kind, where) or any(
        one["status"] == "True"
        for one in conditions
        if one["type"] in ("TailscaleProxyReady", "TailscaleEgressSvcReady")
    )


def has_anything(world, where):
    team, name = where.split("/")
    children = (one for kind in ("Service", "Secret", "StatefulSet") for one in world.children(kind, name))
    configs = str([world.data("ConfigMap", "doors-ingress-config"), world.api.tailnets["first"].services])
    has_child = any(labels(one).get("tailscale.com/parent-resource-ns") == team for one in children)
    return has_child or f"-{team}-{name}" in configs


def counts(world, name):
    status = world.get("TenantPolicy", name).get("status", {})
    return status.get("namespaces"), status.get("breaches")


async def for_all(world, what, check):
    for team, case in TEAMS.items():
        await world.until(f"{what}: {case}", lambda team=team, case=case: check(team, case), LONG)


@pytest.mark.journeys
async def test_each_field_in_each_mode(world):
    await world.apply(*SURROUNDINGS, *map(namespace, TEAMS), *(backend(f"{team}/cart") for team in TEAMS))
    await world.apply(*(case.manifest(f"{team}/old", case.forbidden) for team, case in TEAMS.items()))
    await for_all(world, "it is served", lambda team, case: is_served(world, case.kind, f"{team}/old"))
    await world.quiet()
    tailnet_writes, pods = len(world.tailnet_writes()), world.nodes.pods_started

    await world.apply(*(case.policy(team, covers=team) for team, case in TEAMS.items()))
    await for_all(world, "its policy counts it", lambda team, _: counts(world, team)[1])
    await world.apply(*(case.manifest(f"{team}/new", case.forbidden) for team, case in TEAMS.items()))
    for team, case in TEAMS.items():
        await world.explains(case.kind, f"{team}/old", f"in breach.*{case.told}")
        await world.explains(case.kind, f"{team}/new", case.told)
    await world.rests()
    assert (len(world.tailnet_writes()), world.nodes.pods_started) == (tailnet_writes, pods)
    for team, case in TEAMS.items():
        assert is_served(world, case.kind, f"{team}/old"), case
        assert not has_anything(world, f"{team}/new"), case

    allowed = {team: case for team, case in TEAMS.items() if case.allowed is not None}
    await world.apply(*(case.manifest(f"{team}/fine", case.allowed) for team, case in allowed.items()))
    for team in TEAMS:
        await world.edit("TenantPolicy", team, "{spec: {enforcement: Evict}}")
    await for_all(world, "it is evicted", lambda team, _: not has_anything(world, f"{team}/old"))
    await for_all(world, "no breach is left", lambda team, _: counts(world, team)[1] == 0)
    await for_all(
        world,
        "the allowed is served",
        lambda team, case: team not in allowed or is_served(world, case.kind, f"{team}/fine"),
    )
    await world.rests()

    for team in TEAMS:
        await world.delete("TenantPolicy", team)
    await for_all(world, "the refused is served", lambda team, case: is_served(world, case.kind, f"{team}/new"))
    await for_all(world, "the evicted is back", lambda team, case: is_served(world, case.kind, f"{team}/old"))
    await world.leaves_nothing(LONG)


async def test_a_namespaces_labels_bring_it_under_a_policy_and_out_again(world):
    selector = {"matchLabels": {"team": "a"}}
    await world.apply(policy(covers="", namespaceSelector=selector, tags=["tag:a"]), balancer(tags="tag:admin"))
    await world.until(
        "it is served", lambda: world.address("Service", "shop/till") and counts(world, "teams") == (0, 0)
    )
    await world.edit("Namespace", "shop", "{metadata: {labels: {team: a}}}")
    await world.until("it is a breach", lambda: counts(world, "teams") == (1, 1))
    await world.apply(balancer("scale", tags="tag:admin"))
    await world.explains("Service", "shop/scale", 'TenantPolicy teams does not allow the tag "tag:admin"')

    refused, kept = [await against(world, "why", f"service/{name}", "-n", "shop") for name in ("scale", "till")]
    assert (refused.exit_code, "TenantPolicy teams does not allow" in refused.stdout) == (1, True)
    assert (kept.exit_code, "in breach" in kept.stdout) == (0, True)
    assert "TenantPolicy teams does not allow" in str(await as_json(world, "plan"))

    await world.edit("Namespace", "shop", "{metadata: {labels: {team: null}}}")
    await world.until(
        "both are served", lambda: world.address("Service", "shop/scale") and counts(world, "teams") == (0, 0)
    )
    await world.until(
        "the breach is over", lambda: not world.condition("Service", "shop/till", "TailscalePolicyBreached")
    )


@pytest.mark.journeys
async def test_a_burst_gets_no_more_proxies_than_the_quota(world):
    names = [f"app{number}" for number in range(12)]
    await world.apply(policy(maxProxies=3), *map(backend, names))
    await world.until("it is in force", lambda: world.holds("TenantPolicy", "teams", "TenantPolicyReady"))
    async with anyio.create_task_group() as tasks:
        for name in reversed(names):
            tasks.start_soon(world.annotate, "Service", f"shop/{name}", "expose", "true")
    await world.until("three have devices", lambda: len(world.device_names()) == 3)
    await world.rests()
    assert (len(world.api.tailnets["first"].minted), len(world.children("Service"))) == (3, 3)


@pytest.mark.journeys
async def test_without_the_crd_nothing_changes(world):
    await world.delete("CustomResourceDefinition", "tenantpolicies.policy.fantail")
    await world.until("it has gone", lambda: not world.get("CustomResourceDefinition", "tenantpolicies.policy.fantail"))
    await world.operator.restart()
    await world.apply(balancer(tags="tag:admin"))
    await world.until("it is served", lambda: world.address("Service", "shop/till"))
    assert not world.explanations("ConfigMap", "tailscale/fantail-identity")
    assert (await checks(world))["CRDs"].startswith("ok")


@pytest.mark.journeys
@pytest.mark.parametrize("is_served", [True, False])
async def test_without_the_right_to_list_policies_only_their_crd_closes_the_cluster(bare_world, is_served):
    world, cache = bare_world, Cache()
    await world.set_served("TenantPolicy", is_served)
    kubeconfig = world.control_plane.kubeconfig("nobody", await world.cluster.token("tailscale/proxies"))
    async with client.connect(RESOURCES, path=str(kubeconfig)) as kube, anyio.create_task_group() as tasks:
        source = ListWatch("TenantPolicy", "", "", "", is_optional=True)
        tasks.start_soon(Reflector(kube, source, ProxySettings(), cache.put).run)

        def has_the_answer():
            return [off.is_unserved for off in cache.find(queries.kind_off("TenantPolicy"))] == [not is_served]

        await world.until("it knows whether the kind exists", has_the_answer)
        tasks.cancel_scope.cancel()
    assert [bool(policy.fault) for policy in cache.find(POLICIES_IN_FORCE)] == [True] * is_served


@pytest.mark.journeys
async def test_the_guides_two_teams(world):
    await world.apply(EXAMPLE.read_text())
    await world.until("both are in force", lambda: counts(world, "payments") == counts(world, "web") == (1, 0))
    await world.apply(balancer("payments/api"), balancer("web/site"), balancer("web/fake", hostname="pay"))
    await world.explains("Service", "web/fake", "reserved")
    await world.until("both have devices", lambda: world.device_names() == ["payments-api", "web-site"])
    tags = sorted(one["tags"] for one in world.api.tailnets["first"].devices.values())
    assert tags == [["tag:payments"], ["tag:web"]]
