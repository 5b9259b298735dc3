"""The sandbox by itself, with no operator."""

import json

import aiohttp
import pytest
from aiohttp import web

from fantail_sandbox.cluster import Refused, connect
from fantail_sandbox.demo import examples
from fantail_sandbox.manifests import backend
from fantail_sandbox.objects import Object, labels
from fantail_sandbox.pod_status import Trouble
from fantail_sandbox.progress import rows
from fantail_sandbox.reuse import borrowed
from fantail_sandbox.tailnet_api import Call, refusal
from fantail_sandbox.waiting import SandboxError
from fantail_sandbox.world import World

POD = "tailscale/web-0"
PROXY = """
kind: StatefulSet
metadata: {name: web, namespace: tailscale}
spec:
  selector: {matchLabels: &labels {tailscale.com/parent-resource: web}}
  template:
    metadata: {labels: *labels}
    spec:
      containers: [{name: tailscale, image: proxy, volumeMounts: [{name: config, mountPath: /etc/tsconfig/web-0}]}]
      volumes: [{name: config, secret: {secretName: web-0}}]
"""
KEY_REQUEST = {"capabilities": {"devices": {"create": {"tags": ["tag:k8s"]}}}, "expirySeconds": 3600}


def config_secret(key: Object) -> Object:
    files = {"cap-107.hujson": json.dumps({"Hostname": "web", "AuthKey": key["key"]})}
    return {"kind": "Secret", "metadata": {"name": "web-0", "namespace": "tailscale"}, "stringData": files}


async def test_a_proxy_logs_in_and_can_be_held_in_terminating(bare_world: World) -> None:
    world = bare_world
    await world.apply(config_secret(world.tailnet.mint(KEY_REQUEST)), PROXY)
    await world.until("it reports", lambda: "device_id" in world.data("Secret", "web-0"))
    assert world.device_names() == ["web"]
    assert labels(world.get("Pod", POD))["fantail/simulated"] == "true"

    world.nodes.hold("web")
    await world.delete("StatefulSet", "tailscale/web")
    await world.until("it is Terminating", lambda: "deletionTimestamp" in world.get("Pod", POD)["metadata"])
    await world.quiet(0.2)
    assert world.pods("web")

    world.nodes.release("web")
    await world.until("it has gone", lambda: not world.pods("web"))
    assert [device["connectedToControl"] for device in world.tailnet.devices.values()] == [False]


async def test_a_proxy_with_an_expired_key_asks_for_another(bare_world: World) -> None:
    key = bare_world.tailnet.mint(KEY_REQUEST)
    bare_world.tailnet.expire_keys()
    await bare_world.apply(config_secret(key), PROXY)
    await bare_world.until("it asks", lambda: bare_world.data("Secret", "web-0").get("reissue_authkey") == key["key"])
    assert bare_world.device_names() == []


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [("unschedulable", "Unschedulable"), ("image-pull", "ImagePullBackOff"), ("crash-loop", "CrashLoopBackOff")],
)
async def test_a_troubled_pod_says_why_and_recovers(bare_world: World, trouble: Trouble, reason: str) -> None:
    world = bare_world
    world.nodes.afflict("web", trouble)
    await world.apply(config_secret(world.tailnet.mint(KEY_REQUEST)), PROXY)
    await world.until("its status says why", lambda: reason in str(world.get("Pod", POD)))
    assert not world.holds("Pod", POD, "Ready")
    assert world.device_names() == []

    world.nodes.cure("web")
    await world.until("it logs in", world.device_names)
    assert reason not in str(world.get("Pod", POD))


async def test_the_tailscale_api_fails_on_demand(bare_world: World) -> None:
    api = bare_world.api

    async def refuse_writes(call: Call) -> web.Response | None:
        return refusal(503, "injected") if call.is_write else None

    async with aiohttp.ClientSession(f"{api.url}/api/v2/") as http:
        grant = await http.post("oauth/token", data={"client_id": "second", "client_secret": "second-secret"})
        http.headers["Authorization"] = f"Bearer {(await grant.json())['access_token']}"
        assert (await http.post("tailnet/-/keys", json=KEY_REQUEST)).ok
        api.hook = refuse_writes
        assert (await http.post("tailnet/-/keys", json=KEY_REQUEST)).status == 503
        api.outage = 429
        assert (await http.get("tailnet/-/devices")).headers["Retry-After"] == "2"
        api.outage = "html"
        assert (await http.get("tailnet/-/devices")).content_type == "text/html"
        api.outage = "hang"
        with pytest.raises(TimeoutError):
            await http.get("tailnet/-/devices", timeout=aiohttp.ClientTimeout(total=0.2))

    assert [key["expirySeconds"] for key in api.tailnets["second"].minted] == [3600]
    assert bare_world.tailnet_writes() == [("POST", "/api/v2/tailnet/-/keys")] * 2


async def test_rbac_holds_and_the_audit_log_leaves_out_the_administrator(bare_world: World) -> None:
    plane = bare_world.control_plane
    await bare_world.apply(backend())
    token = await bare_world.cluster.token("tailscale/proxies")
    async with connect(plane.listen.url("https"), plane.folder / "ca.crt", token) as account:
        with pytest.raises(Refused):
            await account.delete("Service", "shop/cart")

    await bare_world.until("it is in the log", bare_world.writes)
    [write] = bare_world.writes()
    assert (write.verb, write.user, write.status) == ("delete", "system:serviceaccount:tailscale:proxies", 403)


async def test_the_mirror_survives_a_restart_of_the_api_server(bare_world: World) -> None:
    await bare_world.apply(backend("before"))
    await bare_world.control_plane.restart_apiserver()
    await bare_world.delete("Service", "shop/before")
    await bare_world.apply(backend("after"))
    assert bare_world.get("Service", "shop/after")
    assert not bare_world.get("Service", "shop/before")


async def test_a_scenario_finds_nothing_of_the_one_before(shared_world: World) -> None:
    async with borrowed(shared_world, operator=False) as world:
        await world.apply(PROXY, backend(), "{apiVersion: v1, kind: LimitRange, metadata: {name: unmirrored}}")
        await world.edit("Service", "shop/cart", "{metadata: {finalizers: [example.com/stuck]}}")
        await world.edit("Namespace", "shop", "{metadata: {labels: {edited: 'true'}}}")
        await world.delete("Node", "node-2")
        await world.until("the Node has gone", lambda: not world.get("Node", "node-2"))
        world.tailnet.add_device("stray", [])
        with pytest.raises(SandboxError, match=r"left .*Service shop/cart.*device stray"):
            await world.leaves_nothing(seconds=0.2)

    async with borrowed(shared_world, operator=False) as world:
        assert (world.get("Service", "shop/cart"), world.pods(), world.device_names()) == ({}, [], [])
        assert "edited" not in labels(world.get("Namespace", "shop"))
        assert world.get("Node", "node-2")


async def test_the_examples_are_valid_and_not_ready_without_an_operator(bare_world: World) -> None:
    await bare_world.apply(*(file.read_text() for file in examples()))
    assert [row.ready for row in rows(bare_world)] == [False] * 10
