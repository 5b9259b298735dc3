"""kubectl on the laptop reaches Kubernetes, as the laptop."""

import json

from dataplane.scenery import group
from fantail_sandbox.dataplane.clients import PATIENCE
from fantail_sandbox.dataplane.world import LAPTOP, LOGIN_SERVER, RealWorld
from fantail_sandbox.tailnet import SUFFIX

AS_THE_LAPTOP = {"username": f"{LAPTOP}.{SUFFIX}", "groups": ["tag:staff", "system:authenticated"]}


async def who_am_i(world: RealWorld, server: str) -> object:
    await world.laptop.reaches(f"{server}/version")
    said = await world.kubectl(server, "auth", "whoami", "--output=json")
    assert said.startswith("{"), said
    return json.loads(said)["status"]["userInfo"]


async def test_a_kube_apiserver_group_answers_kubectl(world: RealWorld) -> None:
    await world.apply(group("kube", "kube-apiserver"))
    await world.until("it has a URL", lambda: world.get("ProxyGroup", "kube").get("status", {}).get("url"), PATIENCE)
    server = world.get("ProxyGroup", "kube")["status"]["url"]

    assert await who_am_i(world, server) == AS_THE_LAPTOP
    assert f'User "{LAPTOP}.{SUFFIX}" cannot list resource "secrets"' in await world.kubectl(server, "get", "secrets")


async def leave_an_operator_device(world: RealWorld) -> str:
    """As the official operator does: by tsnet, with its state in `OPERATOR_SECRET`. Gives the device's ID."""
    config = {"Version": "v1alpha1", "State": "kube:operator", "ServerURL": LOGIN_SERVER}
    config |= {"Hostname": "tailscale-operator", "AuthKey": world.auth_key("tag:k8s-operator")}
    metadata = {"name": "predecessor", "namespace": "tailscale"}
    container = {"name": "tsnet", "image": "tailscale/k8s-proxy", "volumeMounts": [{"name": "c", "mountPath": "/c"}]}
    container["env"] = [{"name": "TS_K8S_PROXY_CONFIG", "value": "/c/config.hujson"}]
    volume = {"name": "c", "secret": {"secretName": "predecessor"}}
    spec = {"serviceAccountName": "proxies", "containers": [container], "volumes": [volume]}
    await world.apply(
        {"kind": "Secret", "metadata": metadata, "stringData": {"config.hujson": json.dumps(config)}},
        {"kind": "Pod", "metadata": metadata, "spec": spec},
    )
    await world.until("it has logged in", lambda: "_current-profile" in world.data("Secret", "operator"), PATIENCE)
    device = world.coordinator.member("tailscale-operator").device
    await world.until("it is online", lambda: device["connectedToControl"])
    await world.delete("Pod", "tailscale/predecessor")
    await world.until("it is offline", lambda: not device["connectedToControl"])
    return device["nodeId"]


async def test_apiserver_proxy_answers_as_the_official_operators_device(world: RealWorld) -> None:
    def operator_devices() -> dict[str, str]:
        devices = world.tailnet.devices.items()
        return {device["name"]: node for node, device in devices if device["name"].startswith("tailscale-operator")}

    name, device_id = f"tailscale-operator.{SUFFIX}", await leave_an_operator_device(world)
    try:
        await world.start_operator(APISERVER_PROXY="true")
        assert await who_am_i(world, f"https://{name}") == AS_THE_LAPTOP
        assert operator_devices().keys() == {name, f"tailscale-operator-whois.{SUFFIX}"}
        assert operator_devices()[name] == device_id

        await world.start_operator(APISERVER_PROXY="noauth")
        await world.until("the token counts", lambda: refuses_the_token(world, f"https://{name}"), PATIENCE)
    finally:
        await world.start_operator()

    await world.until("only the operator's own device is left", lambda: operator_devices() == {name: device_id})
    del world.tailnet.devices[device_id]
    state = world.data("Secret", "operator")
    assert json.loads(state[state["_current-profile"]])["Config"]["NodeID"] == device_id
    # The official operator would obey a stored serve config, and never see a connection to its own port 443.
    assert [text for key, text in state.items() if key.startswith("_serve")] == ["{}"]


async def refuses_the_token(world: RealWorld, server: str) -> bool:
    return "Unauthorized" in await world.kubectl(server, "auth", "whoami")
