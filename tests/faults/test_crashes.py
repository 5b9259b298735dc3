"""A crash after every write, through creation, edit, move and deletion, ends where an undisturbed run does."""

import json
import re

import pytest

from fantail.steps import KEY_LIFETIME
from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource, second_tailnet
from fantail_sandbox.objects import decoded, is_child, ref
from fantail_sandbox.progress import rows
from faults.stepper import open_stepper

pytestmark = pytest.mark.faults

GATES = resource("ProxyGroup", "gates", "{type: ingress, replicas: 1}")
DIRECT = """{metrics: {enable: true, serviceMonitor: {enable: true}},
  staticEndpoints: {nodePort: {ports: [{port: 30001, endPort: 30009}]}}}"""


def each(kind, name, *specs):
    return [[resource(kind, name, spec)] for spec in specs]


# The documents of each stage, and then everything is deleted.
STORIES = {
    "exposed Service": [
        [DOORS, GATES, balancer()],
        [balancer(tags="tag:b", hostname="pay")],
        [balancer(proxy_group="doors")],
        [balancer(proxy_group="gates", hostname="pay")],
        [balancer()],
    ],
    "egress Service": [
        [EXITS, egress()],
        [egress(proxy_group="exits")],
        [egress(ports="[{port: 1}]", proxy_group="exits")],
        [egress()],
    ],
    "Ingress": [
        [DOORS, GATES, backend(), ingress(proxy_group="doors")],
        [ingress(proxy_group="gates", tags="tag:b")],
        [ingress(proxy_group="gates").replace("[front]", "[back]")],
        [ingress()],
    ],
    "Connector and Tailnet": each(
        "Connector", "office", *(f"{{tailnet: second, exitNode: true, replicas: {n}}}" for n in (2, 1))
    ),
    "ProxyGroup and ProxyClass": [
        [resource("ProxyClass", "direct", DIRECT), resource("ProxyGroup", "g", "{type: egress, proxyClass: direct}")],
        [resource("ProxyGroup", "g", "{type: egress, replicas: 1, tags: [tag:b]}")],
    ],
    "kube-apiserver group": each(
        "ProxyGroup",
        "kube",
        *(f"{{type: kube-apiserver, replicas: 1, kubeAPIServer: {{hostname: {n}}}}}" for n in ("aa", "bb")),
    ),
    "Recorder": each("Recorder", "tape", *(f"{{replicas: {n}, storage: {{s3: {{bucket: b}}}}}}" for n in (2, 1))),
    "PeerRelay": each("PeerRelay", "hub", "{replicas: 2}", "{replicas: 1}"),
    "DNSConfig and policy": [
        [
            resource("DNSConfig", "names", "{nameserver: {}}"),
            egress(),
            resource("ProxyGroupPolicy", "rules", "{egress: [a]}"),
        ],
        [resource("DNSConfig", "names", "{nameserver: {replicas: 2}}"), egress(tailnet_fqdn="b.otter-owl.ts.net")],
    ],
}

# What differs from run to run: UIDs, addresses, random ports, keys, device IDs and times.
ARBITRARY = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|10(\.\d+){3}|fd00:[0-9a-f:]+|tskey-auth-[\w-]+|n[0-9a-f]{12}CNTRL"
    r'|(?<="nodePort": )\d+|\d{4}-\d\d-\d\dT[\d:]+Z'
)


def state(world):
    found = {}
    for obj in world.mirror.everything():
        if is_child(obj) or (obj["kind"], ref(obj)) in world.applied:
            meta = obj["metadata"]
            body = {name: value for name, value in obj.items() if name not in ("metadata", "data", "binaryData")}
            body |= {
                "data": decoded(obj),
                "labels": meta.get("labels"),
                "finalizers": sorted(meta.get("finalizers", [])),
            }
            if is_child(obj):
                body.pop("status", None)
            for condition in (conditions := body.get("status", {}).get("conditions", [])):
                body = body | {condition["type"]: [condition["status"], condition["reason"]]}
            if conditions:
                body["status"] = body["status"] | {"conditions": None}
            found[f"{obj['kind']} {ref(obj)}"] = body
    for name, tailnet in world.api.tailnets.items():
        found |= {f"{name} device {one['name']}": one["tags"] for one in tailnet.devices.values()} | tailnet.services
    return {name: ARBITRARY.sub("…", json.dumps(value, sort_keys=True)) for name, value in found.items()}


def differences(expected, found):
    return {
        name: (expected.get(name), found.get(name))
        for name in expected | found
        if expected.get(name) != found.get(name)
    }


def arm(stepper, is_on):
    """From here on, each write is followed by a crash the first time that it is made."""
    since = len(stepper.crashes)
    stepper.crash_if = lambda write: is_on and write not in stepper.crashes[since:]


async def live(world, stepper, stages, expected=None):
    """Without `expected`, it records the state after each stage."""
    states = []
    for number, documents in enumerate(stages):
        arm(stepper, expected)
        await world.apply(*documents)
        if expected:
            await stepper.drive(f"stage {number} ends alike", lambda n=number: differences(expected[n], state(world)))
            continue
        while not states[number:] or differences(states[number], state(world)):
            await stepper.drive(f"stage {number} is ready", lambda: [row for row in rows(world) if not row.ready])
            states[number:] = [state(world)]
            await world.quiet(0.3)
            await stepper.drive("it rests", list)
    arm(stepper, expected)
    doomed = {entry for entry in world.applied if entry[0] != "Secret"}
    for kind, where in doomed:
        await world.delete(kind, where)
    await stepper.drive("nothing is left", lambda: [name for name in state(world) if name != "Secret tailscale/second"])
    return states


@pytest.mark.parametrize("story", STORIES)
async def test_a_crash_after_every_write_changes_nothing(bare_world, monkeypatch, story):
    world, stages = bare_world, STORIES[story]
    if "Tailnet" in story:
        stages = [[second_tailnet(world.api.url), *stages[0]], *stages[1:]]
    async with open_stepper(world, monkeypatch) as stepper:
        undisturbed = await live(world, stepper, stages)
        assert not any(tailnet.unused_keys for tailnet in world.api.tailnets.values())
        await live(world, stepper, stages, undisturbed)

    # Only a crash between minting and storing loses a key, and that one expires.
    lost = [key for tailnet in world.api.tailnets.values() for key in tailnet.unused_keys.values()]
    assert 0 < len(lost) <= stepper.keys_at_risk
    assert {key["expirySeconds"] for key in lost} == {KEY_LIFETIME}
