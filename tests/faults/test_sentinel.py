"""The chaos run's own check must be able to fail."""

import random

import pytest

from fantail_sandbox.chaos.users import Users
from fantail_sandbox.model import SETTING, Shape, Slot
from fantail_sandbox.tailnet_api import Call

pytestmark = pytest.mark.faults


async def test_a_loss_is_noticed_though_it_heals_and_a_users_deletion_is_not(world, monkeypatch):
    monkeypatch.setattr(world.mirror, "listeners", list(world.mirror.listeners))
    users, site, office = Users(world, 4, random.Random(1)), Slot("ingress", 0), Slot("connector", 0)
    await world.apply(*SETTING)
    await users.set(site, Shape("doors"))
    await users.set(office, Shape())
    await world.until("both are served", lambda: not users.model.differences())

    [node_id] = [node_id for node_id, device in world.tailnet.devices.items() if device["hostname"] == "connector0-v0"]
    await world.api.hook(Call("DELETE", f"/api/v2/device/{node_id}"))
    await world.api.hook(Call("DELETE", "/api/v2/tailnet/-/vip-services/svc:ingress0-v0"))
    await world.delete("Secret", "tailscale/ingress0-v0.otter-owl.ts.net")
    await world.until("all three are noticed", lambda: len(users.sentinel.losses) == 3)
    await world.until("it has healed", lambda: not users.model.differences())

    await users.set(site, None)
    await users.set(office, None)
    await world.until("both have gone", lambda: not users.model.differences())
    assert (len(users.sentinel.losses), users.sentinel.deletions) == (3, 6)
