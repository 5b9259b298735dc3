"""A proxy writes `reissue_authkey` after any failed login, whatever the cause."""

import pytest

from fantail import proxy_secrets
from fantail.objects import key_of
from fantail_sandbox.manifests import resource
from fantail_sandbox.objects import decoded, encoded
from planners.memory import key, settled

OFFICE = key("Connector", "office")


@pytest.fixture
async def memory():
    memory = await settled(resource("Connector", "office", "{exitNode: true}"))
    memory.client.writes.clear()
    return memory


def only(memory, kind):
    [found] = [obj for where, obj in memory.server.objects.items() if where.kind == kind]
    return found


async def fail_login(memory):
    await memory.server.patch(key_of(only(memory, "Secret")), encoded({"reissue_authkey": ""}))


def is_marked(memory):
    return "reissue_authkey" in decoded(only(memory, "Secret"))


async def test_a_valid_device_is_kept_and_its_pod_restarts_less_and_less_often(memory):
    pauses = []
    for _ in range(4):
        pod = only(memory, "Pod")["metadata"]["uid"]
        await fail_login(memory)
        done = await memory.run(OFFICE)
        if is_marked(memory):
            pauses.append(done.again)
            memory.now += done.again
            await memory.run(OFFICE)
        assert not is_marked(memory)
        memory.now = int(memory.now)
        await memory.settle()
        assert only(memory, "Pod")["metadata"]["uid"] != pod
    assert (pauses, memory.client.writes) == ([5, 10, 20], [])
    assert "its device is valid and is kept" in str(memory.events("Connector", "office"))


async def test_nothing_is_decided_while_the_device_cannot_be_read(memory):
    memory.client.is_down = True
    await fail_login(memory)
    assert (await memory.run(OFFICE)).outcome == "failed"
    assert (is_marked(memory), memory.client.writes) == (True, [])


async def test_a_device_that_is_gone_is_replaced(memory):
    memory.tailnet.devices.clear()
    await fail_login(memory)
    await memory.settle()
    assert (memory.device_names(), is_marked(memory)) == (["office-connector"], False)


async def test_joining_again_is_a_mere_wait_until_the_new_key_is_refused_too(memory):
    """`fantail reconcile` stops at anything more."""
    memory.tailnet.devices.clear()
    await fail_login(memory)
    assert (await memory.problem("Connector", "office")).is_wait
    await memory.run(OFFICE)
    assert (await memory.problem("Connector", "office")).is_wait
    refused = proxy_secrets.auth_key(decoded(only(memory, "Secret")))
    await memory.server.patch(key_of(only(memory, "Secret")), encoded({"reissue_authkey": refused}))
    assert not (await memory.problem("Connector", "office")).is_wait


@pytest.mark.parametrize("can_mint", [True, False])
async def test_an_expired_device_is_deleted_only_once_there_is_a_new_key(memory, can_mint):
    [(node_id, device)] = memory.tailnet.devices.items()
    device["isExpired"] = True
    memory.client.refused_tags = set() if can_mint else {"tag:k8s"}
    await fail_login(memory)
    await memory.settle(pods=False)
    assert [write.partition(" ")[0] for write in memory.client.writes] == (["mint", "delete"] if can_mint else [])
    assert (node_id in memory.tailnet.devices) != can_mint
