"""A first install, and leaving again."""

import pytest

from fantail_sandbox.objects import NAMESPACE, labels
from node.scenery import proxies, serves_a_new_ingress, summary, uids

pytestmark = pytest.mark.node


def device_names(world) -> set[str]:
    return {device["hostname"] for device in world.tailnet.devices.values()}


async def test_a_first_install_is_healthy_and_makes_no_warning_event(world, release):
    events = world.mirror.objects["Event"]
    earlier = uids(events.values())

    await release.install()
    await release.healthy()

    new = [one for one in events.values() if one["metadata"]["uid"] not in earlier]
    assert {one["involvedObject"]["uid"] for one in new if one["reason"] == "Started"} >= uids(release.pods())
    assert [summary(one) for one in new if one["type"] == "Warning"] == []


async def test_uninstalling_leaves_no_device_proxy_or_pod(world, release):
    await release.install()
    await serves_a_new_ingress(world, "front")
    assert device_names(world) == {"laptop", "front"}
    assert len(proxies(world)) == 1

    await release.uninstall()

    await world.until("no Pod is left", lambda: not world.objects("Pod", NAMESPACE))
    assert device_names(world) == {"laptop"}
    assert not world.tailnet.unused_keys
    assert (await world.kubectl("get", "statefulsets,deployments,services", "-n", NAMESPACE, "-o=name")).stdout == ""
    assert (await world.kubectl("get", "secrets", "-n", NAMESPACE, "-o=name")).stdout == "secret/operator-oauth\n"
    assert "finalizers" not in world.get("Ingress", "shop/front")["metadata"]


async def test_the_takeover_check_passes_and_the_compact_pod_serves(world, release):
    await release.install("compact=true", "takeover.alwaysCheck=true")
    await release.healthy()

    completed = [one["involvedObject"] for one in world.objects("Event", NAMESPACE) if one["reason"] == "Completed"]
    assert [(job["kind"], job["name"]) for job in completed] == [("Job", "fantail-takeover-check")]
    assert [labels(pod)["app.kubernetes.io/component"] for pod in release.pods()] == ["compact"]
    await serves_a_new_ingress(world, "front")
