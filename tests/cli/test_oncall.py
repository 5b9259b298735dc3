"""`suspend`, `resume`, `reconcile`, `rotate`, `wait` and `rollout status` against a running operator."""

import pytest

from cli.shell import against, as_json
from fantail_sandbox.manifests import DOORS, EXITS, balancer, resource
from fantail_sandbox.objects import parent, ref
from fantail_sandbox.tailnet_api import FOREIGN_TAG

pytestmark = pytest.mark.journeys

SHOP = ("-n", "shop")


async def succeeds(world, *arguments, **more):
    result = await against(world, *arguments, **more)
    assert result.exit_code == 0, result.output
    return result.stdout


def reverts(world, kind, where):
    return [event["message"] for event in world.events(kind, where) if event["reason"] == "EditReverted"]


async def test_a_suspended_service_is_left_alone_and_resuming_names_what_it_reverts(world):
    await world.apply(balancer("till"))
    await succeeds(world, "wait", "svc/till", *SHOP)
    assert "Deleting it still removes everything" in await succeeds(world, "suspend", "svc", "till", *SHOP)
    await world.explains("Service", "shop/till", "fantail/suspend")
    [headless] = map(ref, world.children("Service", "till"))
    await world.edit("Service", headless, {"spec": {"selector": {"debug": "true"}}})
    await world.annotate("Service", "shop/till", "hostname", "pay")

    [row] = (await as_json(world, "status", "--not-ready", *SHOP))["items"]
    assert (row["name"], row["suspended"]) == ("till", True)
    assert "Suspended" in await succeeds(world, "status", "svc/till", *SHOP)
    assert (await as_json(world, "why", "svc/till", *SHOP))["cause"]["fix"] == "fantail resume service/till -n shop"
    refused = await against(world, "reconcile", "svc/till", *SHOP)
    assert (refused.exit_code, "is suspended" in refused.stderr) == (2, True)
    assert (await against(world, "wait", "svc/till", "--timeout", "1s", *SHOP)).exit_code == 1
    assert (world.device_names(), "debug" in world.get("Service", headless)["spec"]["selector"]) == (
        ["shop-till"],
        True,
    )

    assert "Service shop/till is ready" in await succeeds(world, "resume", "svc", "--all", *SHOP)
    await world.until("the edit is applied", lambda: world.device_names() == ["pay"])
    await world.until("an Event tells of the revert", lambda: reverts(world, "Service", "shop/till"))
    assert reverts(world, "Service", "shop/till") == [f"reverted an edit of spec.selector.debug in Service {headless}"]


async def test_only_someone_elses_edit_of_a_child_is_told_of_as_reverted(world):
    await world.apply(EXITS)
    await succeeds(world, "wait", "proxygroup/exits")
    await world.edit("ProxyGroup", "exits", {"spec": {"replicas": 1}})
    await succeeds(world, "wait", "proxygroup/exits")
    assert reverts(world, "ProxyGroup", "exits") == []
    change = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "debug"}]
    path = world.cluster.path("StatefulSet", "tailscale/exits")
    await world.cluster.request("PATCH", path, change, "application/json-patch+json")
    await world.until("an Event tells of it", lambda: reverts(world, "ProxyGroup", "exits"))
    field = "spec.template.spec.containers[0].image"
    assert reverts(world, "ProxyGroup", "exits") == [f"reverted an edit of {field} in StatefulSet tailscale/exits"]


async def test_reconcile_mends_what_changed_in_the_tailnet_and_gives_the_result(world):
    await world.apply(DOORS, balancer("till"), balancer("scale", proxy_group="doors"))
    await succeeds(world, "wait", "--all", *SHOP)
    [lost] = [id for id, device in world.tailnet.devices.items() if device["hostname"] == "shop-till"]
    del world.tailnet.devices[lost]
    world.tailnet.services.clear()
    assert (await succeeds(world, "reconcile", "svc/till", "svc/scale", *SHOP)).count("is ready") == 2
    assert ("shop-till" in world.device_names(), list(world.tailnet.services)) == (True, ["svc:shop-scale"])

    for _ in range(5):
        await succeeds(world, "reconcile", "svc/scale", *SHOP)
    assert "FieldContested" not in str(world.events("Service", "shop/scale"))

    await world.apply(balancer("odd", hostname="no_good"), balancer("tagged", tags=FOREIGN_TAG))
    for name, cause in [("odd", "no_good"), ("tagged", FOREIGN_TAG)]:
        result = await against(world, "reconcile", "svc", name, *SHOP)
        assert (result.exit_code, "is not ready: " in result.stdout, cause in result.stdout) == (1, True, True)


async def test_rotate_gives_each_replica_a_new_device_once_it_is_confirmed(world):
    await world.apply(DOORS, balancer("scale", proxy_group="doors"))
    await succeeds(world, "wait", "--all", *SHOP)
    old = set(world.tailnet.devices)
    listed = await succeeds(world, "rotate", "proxygroup/doors")
    assert ([id in listed for id in old], set(world.tailnet.devices)) == ([True, True], old)
    member = await against(world, "rotate", "svc/scale", "--yes", *SHOP)
    assert (member.exit_code, "served by proxygroup/doors" in member.stderr) == (2, True)

    await succeeds(world, "rotate", "proxygroup/doors", "--yes")
    assert (world.device_names(), old & set(world.tailnet.devices)) == (["doors-0", "doors-1"], set())
    await succeeds(world, "wait", "svc/scale", *SHOP)


def image(name):
    return {"spec": {"statefulSet": {"pod": {"tailscaleContainer": {"image": name}}}}}


async def test_plan_counts_restarts_that_take_turns_and_a_stopped_rollout_shows_everywhere(world):
    await world.operator.restart(FANTAIL_ROLLOUT_BATCH="2")
    names = ["a", "b", "c", "d", "e"]
    await world.apply(resource("ProxyClass", "prod"), *(balancer(name, proxy_class="prod") for name in names))
    await succeeds(world, "wait", "svc", "--all", *SHOP)
    nothing = dict.fromkeys(world.sandbox.operator_settings().keys() - {"KUBECONFIG"})
    assert "No Pod would restart" in await succeeds(world, "plan", "--strict", **nothing)
    newer = nothing | {"PROXY_IMAGE": "tailscale/tailscale:v9"}
    assert "5 Pods would restart or stop, 5 of them in turns" in await succeeds(world, "plan", **newer)
    data = await as_json(world, "plan", **newer)
    assert (data["summary"]["restarts"], [item["name"] for item in data["items"]]) == (5, names)
    assert {"action": "change", "restarts": 1, "deferred": True}.items() <= data["items"][0]["changes"][0].items()

    await succeeds(world, "suspend", "proxyclass/prod")
    await world.edit("ProxyClass", "prod", image("tailscale/tailscale:typo"))
    await world.until("all wait their turn", lambda: str(world.children("StatefulSet")).count("queued") == len(names))
    paused = await against(world, "rollout", "status", "--no-watch")
    assert (paused.exit_code, "5 waiting; the rollout is paused" in paused.stdout) == (1, True)

    world.nodes.running = False  # So that the first two stay as they are until they can be made to fail.
    await succeeds(world, "resume", "proxyclass/prod", "--no-wait")
    await world.until("two have the new image", lambda: len(with_typo(world)) == 2)
    for name in (broken := with_typo(world)):
        world.nodes.afflict(name, "image-pull")
    world.nodes.running = True
    stopped = await against(world, "rollout", "status", "proxyclass/prod")
    assert (stopped.exit_code, "ImagePullBackOff" in stopped.stdout) == (1, True)
    queued = min(set(names) - set(broken))
    rows = {row["name"]: row for row in (await as_json(world, "status", "--not-ready", *SHOP))["items"]}
    assert [(rows[name]["ready"], "has stopped" in rows[name]["waiting"]) for name in (queued, "prod")] == [
        (True, True)
    ] * 2
    cause = (await as_json(world, "why", "svc", queued, *SHOP))["cause"]
    assert ("has stopped" in cause["detail"], "correct the image" in cause["fix"]) == (True, True)

    await world.edit("ProxyClass", "prod", image("tailscale/tailscale:v9"))
    await world.until("the stuck Pods are replaced", lambda: not with_typo(world))
    world.nodes.heal()
    await succeeds(world, "wait", "svc", *broken, *SHOP)
    assert "5 of 5 proxies are updated" in await succeeds(world, "rollout", "status")
    assert {pod["spec"]["containers"][0]["image"] for pod in world.pods()} == {"tailscale/tailscale:v9"}


def with_typo(world):
    return [parent(pod) for pod in world.pods() if pod["spec"]["containers"][0]["image"].endswith("typo")]
