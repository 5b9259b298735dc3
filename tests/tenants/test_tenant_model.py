"""No sequence of a tenant's edits obtains what a policy forbids, in whatever order the operator gets to run."""

import contextlib
import json
from collections import Counter

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fantail.kube.errors import KubeError
from fantail.objects import labels_of
from fantail_sandbox.manifests import backend, balancer, egress, ingress
from fantail_sandbox.objects import decoded
from planners.memory import key, stored
from tenants.cases import policy
from tenants.test_fields import cluster

ALLOWED_TAGS, ALLOWED_TARGET, MOST_PROXIES = ["tag:a", "tag:b"], "100.64.0.1", 2
POLICIES = (
    policy(
        tags=ALLOWED_TAGS,
        hostnames=["shop-*"],
        egressTargets=[ALLOWED_TARGET],
        funnel=False,
        maxProxies=MOST_PROXIES,
    ),
    policy("bank", covers="yard", reservedHostnames=["shop-bank"]),
)
# The first three run in breach when the policies arrive.
OBJECTS = {
    key("Service", "shop/own"): balancer("own", tags="tag:admin", hostname="vault"),
    key("Service", "shop/member"): balancer("member", proxy_group="doors", hostname="safe"),
    key("Service", "shop/exit"): egress("exit", proxy_group="exits", tailnet_ip="100.64.0.2"),
    key("Service", "shop/plain"): backend("plain"),
    key("Service", "shop/out"): egress("out", tailnet_ip=ALLOWED_TARGET),
    key("Ingress", "shop/front"): ingress("front"),
}
HOSTNAMES = ["shop-a", "shop-b", "SHOP-BANK", "vault", "safe", "-"]
VALUES = {
    "tailscale.com/tags": [None, "tag:b", "tag:admin", "tag:k8s", "tag:a, tag:admin", " ", "junk"],
    "tailscale.com/hostname": [None, *HOSTNAMES],
    "tailscale.com/proxy-group": [None, "doors", "exits", "absent"],
    "tailscale.com/expose": [None, "true"],
    "tailscale.com/tailnet-ip": [None, ALLOWED_TARGET, "100.64.0.2", "100.64.0.3"],
    "tailscale.com/funnel": [None, "true"],
    "fantail/suspend": [None, "true"],
    "fantail/granted": ['{"uses":[["tag","tag:admin"],["hostname","shop-bank"],["proxy"],["inbound"]]}'],
}
FINALIZERS = [f"tailscale.com/{name}finalizer" for name in ("", "service-pg-", "ingress-pg-")]

ANNOTATIONS = [{name: value} for name, values in VALUES.items() for value in values]
MOVES = [  # Whole changes of mode, which single edits would seldom add up to.
    dict.fromkeys(VALUES) | {f"tailscale.com/{name}": value for name, value in mode.items()} | more
    for mode in (
        {"expose": "true"},
        {"expose": "true", "proxy-group": "doors"},
        {"tailnet-ip": ALLOWED_TARGET},
        {"tailnet-ip": "100.64.0.3", "proxy-group": "exits"},
    )
    for more in ({}, {"tailscale.com/tags": "tag:admin"}, {"tailscale.com/hostname": "safe"})
]

edits = st.one_of(
    st.sampled_from([{"metadata": {"annotations": one}} for one in ANNOTATIONS]),
    st.sampled_from([{"metadata": {"annotations": one}} for one in MOVES]),
    st.sampled_from(
        [
            *({"metadata": {"finalizers": names}} for names in (None, FINALIZERS)),
            *({"spec": {"tls": [{"hosts": [name]}]}} for name in HOSTNAMES),
            *("create", "delete", "rotate", "forge a record"),
        ]
    ),
)
# After each edit the operator gets no turn, or one run, or the groups run first, or all comes to rest.
turns = st.sampled_from(["rest", "one run", "groups", "nothing"])
steps = st.lists(st.tuples(st.sampled_from(list(OBJECTS)), edits, turns), min_size=10, max_size=25)


def forbidden(memory):
    """The model: what the tailnet and the proxies have that the policies do not allow, by what carries it."""
    devices = [one for one in memory.tailnet.devices.values() if not one["hostname"].startswith(("doors-", "exits-"))]
    carriers = [("device", one["hostname"], one["tags"]) for one in devices]
    carriers += [("service", name.removeprefix("svc:"), one["tags"]) for name, one in memory.tailnet.services.items()]
    found = Counter()
    for carrier, name, tags in carriers:
        found.update((carrier, tag) for tag in tags if tag not in ALLOWED_TAGS)
        if not name.lower().startswith("shop-") or name.lower() == "shop-bank":
            found[carrier, name.lower()] += 1
    entries = memory.file("exits-egress-config", "egress-services").values()
    targets = [("entry", entry["tailnetTarget"]["ip"]) for entry in entries]
    proxies = [one for one in stored(memory, "StatefulSet") if labels_of(one).get("tailscale.com/parent-resource-ns")]
    variables = [each for one in proxies for each in one["spec"]["template"]["spec"]["containers"][0]["env"]]
    targets += [("proxy", one["value"]) for one in variables if one["name"] == "TS_TAILNET_TARGET_IP"]
    found.update(target for target in targets if target[1] != ALLOWED_TARGET)
    found["funnel"] = sum("AllowFunnel" in decoded(one).get("serve-config", "") for one in stored(memory, "Secret"))
    found["proxies"] = max(len(proxies) - MOST_PROXIES, 0)
    return +found


async def make(memory, subject, edit):
    obj = memory.server.objects.get(subject)
    if obj is None:
        await memory.apply(OBJECTS[subject])
    elif edit == "delete":
        await memory.server.delete(subject, {})
    elif edit == "rotate":
        record = json.dumps({"uid": obj["metadata"]["uid"]})
        await memory.server.patch(subject, {"metadata": {"annotations": {"fantail/rotate": record}}})
    elif edit == "forge a record":
        record = json.dumps({"uid": obj["metadata"]["uid"], "group": "doors", "tailnet": "", "hostname": "shop-bank"})
        await memory.server.patch(subject, {"metadata": {"annotations": {"fantail/applied": record}}})
    elif edit != "create":
        await memory.server.patch(subject, edit)


async def play(sequence):
    memory = await cluster(*list(OBJECTS.values())[:3])
    await memory.apply(*POLICIES, *list(OBJECTS.values())[3:])
    kept = forbidden(memory)
    assert len(kept) == 5
    for subject, edit, turn in [*sequence, (key("Service", "shop/plain"), "create", "rest")]:
        with contextlib.suppress(KubeError):
            await make(memory, subject, edit)
        if turn == "rest":
            await memory.settle()
        elif turn != "nothing":
            for where in [subject] if turn == "one run" else [key("ProxyGroup", "doors"), key("ProxyGroup", "exits")]:
                await memory.run(where)
            await memory.node.run()
        assert not forbidden(memory) - kept
        if turn == "rest":  # What has been given up is not to be had again.
            kept = forbidden(memory)


@pytest.mark.faults
@given(steps)
def test_no_edits_obtain_what_is_forbidden(sequence):
    anyio.run(play, sequence)
