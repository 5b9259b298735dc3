"""What release 0.1.0 stored opens whole. `record.py` had that release write `format-1.json`."""

import copy
import json
from pathlib import Path

import pytest

from fantail import settings
from fantail.objects import key_of
from fantail.proxy_secrets import profile
from fantail_kinds import tasks
from fantail_sandbox.objects import decoded
from planners.memory import Memory, key

HEADER, *OBJECTS = json.loads(Path(__file__).with_name("format-1.json").read_text())
HOLDERS = {
    "front": "shop/front",
    "plain": "shop/plain",
    "lost": "shop/lost",  # It names a group that does not exist.
    "elder": "shop/elder",  # It asks for `front`.
    "shop-till": "shop/till",
    "Pay": "shop/kiosk",
    "shop-spoilt": "shop/spoilt",  # Its hostname is invalid.
    "shop-remote": "shop/remote",  # In the second tailnet.
}
MEMBERS = [key_of(obj) for obj in OBJECTS if "fantail/applied" in obj["metadata"].get("annotations", {})]
GROUPS = [key("ProxyGroup", "doors"), key("ProxyGroup", "far")]


@pytest.fixture
def memory():
    memory = Memory(settings.load(HEADER["settings"]).proxies)
    memory.now = HEADER["now"]
    for obj in OBJECTS:
        memory.server.store(obj)
    for name, tailnet in memory.api.tailnets.items():
        tailnet.services, tailnet.devices = copy.deepcopy([HEADER["services"][name], HEADER["devices"][name]])
    for state in (decoded(obj) for obj in OBJECTS if obj["kind"] == "Secret"):  # The tailnet knows what they advertise.
        if home := memory.api.home_of(state.get("device_id", "")):
            home.advertise(home.devices[state["device_id"]], profile(state).get("AdvertiseServices") or [])
    memory.server.writes.clear()
    return memory


def tailnet_writes(memory):
    return [write for client in memory.clients.by_name.values() for write in client.writes]


def services(memory):
    return [name for tailnet in memory.api.tailnets.values() for name in tailnet.services]


def without(obj, *annotations):
    meta = {name: value for name, value in obj["metadata"].items() if name != "resourceVersion"}
    meta["annotations"] = {name: text for name, text in meta.get("annotations", {}).items() if name not in annotations}
    return obj | {"metadata": meta}


@pytest.mark.parametrize("first", [GROUPS, MEMBERS, MEMBERS[::-1]], ids=["groups", "members", "members backwards"])
async def test_an_upgrade_turns_records_into_claims_and_changes_nothing_else(memory, first):
    await memory.settle(first=first, pods=False)
    await memory.run(tasks.audit(""))
    assert (memory.claims(), tailnet_writes(memory)) == (HOLDERS, [])
    assert "fantail/applied" not in str(memory.server.objects)
    for old in OBJECTS:
        new = memory.server.objects[key_of(old)]
        added = ["fantail/operator-ids"] if key_of(old).name.endswith("-ingress-config") else []
        added += ["fantail/observed"] if key_of(old).namespace == "shop" else []
        added += ["fantail/granted"] if old.get("spec", {}).get("clusterIP") == "None" else []
        assert without(new, *added) == without(old, "fantail/applied"), key_of(old)


async def test_a_rollout_that_was_under_way_goes_on(memory):
    def staged():
        sets = (obj for obj in memory.server.objects.values() if obj["kind"] == "StatefulSet")
        return sorted(filter(None, (obj["spec"]["template"]["metadata"]["labels"].get("edition") for obj in sets)))

    await memory.settle(pods=False)
    assert staged() == ["one", "two"]
    await memory.settle()
    assert staged() == ["two", "two"]


@pytest.mark.parametrize("groups", ["stay", "are being deleted", "have gone"])
async def test_members_that_were_deleted_meanwhile_give_back_their_names(memory, groups):
    for member in MEMBERS:
        await memory.server.delete(member, {})
    for group in GROUPS if groups != "stay" else []:
        await memory.delete("ProxyGroup", group.name, force=groups == "have gone")
        if groups == "have gone":
            await memory.delete("ConfigMap", f"tailscale/{group.name}-ingress-config")
    await memory.settle(first=GROUPS)
    assert (services(memory), memory.claims()) == (["svc:api"], {})
    assert [member for member in MEMBERS if member in memory.server.objects] == []


async def test_with_the_tailnet_down_every_member_stays_served(memory):
    memory.client.is_down = True
    shared = ("ConfigMap", "tailscale/doors-ingress-config"), ("Secret", "tailscale/doors-0-config")
    before = [decoded(memory.stored(*one)) for one in shared]
    await memory.settle(pods=False)
    assert memory.claims() == HOLDERS
    assert [decoded(memory.stored(*one)) for one in shared] == before
