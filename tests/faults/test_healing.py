"""Outside changes that must need no human."""

import json

import pytest
from aiohttp import web

from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource

pytestmark = pytest.mark.faults

KUBE = resource("ProxyGroup", "kube", "{type: kube-apiserver, replicas: 1}")
EVERY_KIND = [
    balancer(),
    egress(),
    backend(),
    ingress(),
    resource("Connector", "office", "{exitNode: true}"),
    resource("ProxyGroup", "exits", "{type: egress, replicas: 1}"),
    KUBE,
    resource("Recorder", "tape", "{enableUI: true}"),
    resource("PeerRelay", "hub", "{replicas: 1}"),
]
DEVICES = ["exits-0", "front", "hub-0", "kube-0", "office-connector", "shop-ledger", "shop-till", "tape-0"]


def pod_uids(world):
    return {pod["metadata"]["uid"] for pod in world.pods()}


def listings(world):
    return sum(call.path.endswith("/devices") for call in world.api.calls)


async def test_every_kind_recovers_from_an_expired_key_and_follows_a_tag_edit(world):
    world.nodes.running = False
    await world.apply(*EVERY_KIND)
    await world.until("all have keys and Pods", lambda: len(world.tailnet.unused_keys) == len(world.pods()) == 8)
    world.tailnet.expire_keys()
    world.nodes.heal()
    await world.until("all have joined", lambda: world.device_names() == DEVICES)

    before = set(world.tailnet.devices)
    await world.operator.restart(PROXY_TAGS="tag:blue")
    await world.until(
        "all are retagged", lambda: all(one["tags"] == ["tag:blue"] for one in world.tailnet.devices.values())
    )
    assert set(world.tailnet.devices) == before


async def test_deleted_and_edited_children_come_back(world):
    await world.apply(balancer(), EXITS, egress(proxy_group="exits"), DOORS, backend(), ingress(proxy_group="doors"))
    await world.until(
        "all are served", lambda: world.address("Ingress", "shop/front") and len(world.device_names()) == 5
    )
    await world.quiet()

    def children():
        kinds = (
            "Service",
            "Secret",
            "StatefulSet",
            "ConfigMap",
            "Role",
            "RoleBinding",
            "ServiceAccount",
            "EndpointSlice",
        )
        return {
            (kind, child["metadata"]["name"]): child["metadata"]["uid"]
            for kind in kinds
            for child in world.children(kind)
        }

    [proxy], before, names = world.children("StatefulSet", "till"), children(), world.device_names()
    containers = [proxy["spec"]["template"]["spec"]["containers"][0] | {"image": "evil"}]
    await world.edit(
        "StatefulSet",
        f"tailscale/{proxy['metadata']['name']}",
        {"spec": {"template": {"spec": {"containers": containers}}}},
    )
    await world.until("the image is restored", lambda: "evil" not in str(world.children("StatefulSet")))

    for kind in (
        "Secret",
        "Service",
        "StatefulSet",
        "ConfigMap",
        "Role",
        "RoleBinding",
        "ServiceAccount",
        "EndpointSlice",
    ):
        doomed = {name: uid for name, uid in children().items() if name[0] == kind}
        for _, name in doomed:
            await world.delete(kind, f"tailscale/{name}")
        await world.until(
            f"every {kind} is back",
            lambda doomed=doomed: (
                children().keys() == before.keys() and not set(doomed.values()) & set(children().values())
            ),
        )
        await world.until("each proxy has one device", lambda: world.device_names() == names)
    await world.until(
        "all are served",
        lambda: (
            world.address("Ingress", "shop/front") and world.holds("Service", "shop/ledger", "TailscaleEgressSvcReady")
        ),
    )


async def test_the_audit_brings_back_what_was_deleted_and_reports_what_was_retagged(world):
    await world.operator.restart(FANTAIL_AUDIT_SECONDS="1")
    await world.apply(balancer(), balancer("blue"), DOORS, KUBE, backend(), ingress(proxy_group="doors"))
    await world.until(
        "all are served", lambda: len(world.tailnet.services) == 2 and world.address("Ingress", "shop/front")
    )
    await world.quiet()
    by_name = {device["hostname"]: device for device in world.tailnet.devices.values()}
    by_name["shop-blue"]["tags"] = ["tag:admin"]
    del world.tailnet.devices[by_name["shop-till"]["nodeId"]]  # Its proxy is not told.
    world.tailnet.services.clear()

    await world.until("all are back", lambda: "shop-till" in world.device_names() and len(world.tailnet.services) == 2)
    await world.explains("Service", "shop/blue", "has the tags tag:admin")
    assert by_name["shop-blue"]["tags"] == ["tag:admin"]


@pytest.mark.parametrize("refused", ["services", "secrets"])
async def test_a_key_that_cannot_be_stored_is_revoked(world, refused):
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": [refused]}
    hook = {"name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule]}
    hook |= {"clientConfig": {"url": world.api.url.replace("http:", "https:")}, "timeoutSeconds": 1}
    hook |= {"objectSelector": {"matchLabels": {"tailscale.com/managed": "true"}}}
    broken = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    await world.apply(broken | {"metadata": {"name": "down"}, "webhooks": [hook]})
    await world.quiet(1)  # Admission reads its own cache.
    await world.apply(balancer())
    await world.explains("Service", "shop/till", "failed calling webhook")
    await world.until("it has tried again", lambda: world.operator.output().count("a run failed") > 2)
    await world.delete("ValidatingWebhookConfiguration", "down")
    await world.until("it is served", lambda: world.address("Service", "shop/till"))
    assert not world.tailnet.unused_keys


async def test_a_purged_tailnet_is_refilled_without_waiting_for_further_audits(world):
    await world.apply(*(balancer(f"app{n}") for n in range(6)))
    await world.until("all are served", lambda: len(world.device_names()) == 6)
    await world.quiet()
    names = world.device_names()
    world.tailnet.devices.clear()
    await world.operator.restart()  # Which begins with an audit.
    await world.until("all are back", lambda: world.device_names() == names)


async def test_a_failed_empty_or_partial_listing_changes_nothing(world):
    await world.operator.restart(FANTAIL_AUDIT_SECONDS="1")
    await world.apply(*(balancer(f"app{n}") for n in range(4)), DOORS, balancer(proxy_group="doors"))
    await world.until(
        "all are served", lambda: len(world.device_names()) == 6 and world.address("Service", "shop/till")
    )
    await world.quiet()
    pods, writes = pod_uids(world), len(world.tailnet_writes())
    for status, devices in ((200, []), (200, list(world.tailnet.devices.values())[:3]), (500, [])):

        async def lie(call, status=status, devices=devices):
            is_listing = call.method == "GET" and call.path.endswith(("/devices", "/vip-services"))
            return web.json_response({"devices": devices, "vipServices": []}, status=status) if is_listing else None

        world.api.hook, seen = lie, listings(world)
        await world.until("one audit has ended", lambda seen=seen: listings(world) >= seen + 2)
    assert (pod_uids(world), len(world.tailnet_writes())) == (pods, writes)


async def test_another_cluster_that_overwrites_our_reference_is_noticed(world):
    theirs = {"tailscale.com/owner-references": json.dumps({"ownerRefs": [{"operatorID": "other"}]})}

    async def overwrite_once(call):
        if call.method == "GET" and "svc:shop-till" in world.tailnet.services:
            world.tailnet.services["svc:shop-till"]["annotations"], world.api.hook = theirs, None

    world.api.hook = overwrite_once
    await world.apply(DOORS, balancer(proxy_group="doors"))
    await world.until("it is served", lambda: world.address("Service", "shop/till"))
    assert str(world.tailnet.services).count("operatorID") == 2
    await world.delete("Service", "shop/till")
    await world.until("only ours has gone", lambda: str(world.tailnet.services).count("operatorID") == 1)
    world.tailnet.services.clear()
