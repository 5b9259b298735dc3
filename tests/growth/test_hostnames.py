"""Names: a rival or a stuck rename must cost the same however many devices and rivals there are."""

import base64

import pytest

from fantail.tailnet.errors import Refused, TooLarge
from fantail_sandbox.manifests import DOORS, backend, balancer, ingress
from growth.scheduled import Scheduled

HAS_NO_KEY = base64.b64encode(b'{"Hostname":"till"}').decode()


def exposed(name, hostname):
    return backend(name, expose="true", hostname=hostname)


def taken(memory, name):
    return [event["message"] for event in memory.events("Service", f"shop/{name}") if "called" in event["message"]]


async def tailnet_of(devices, *documents, **settings):
    memory = Scheduled(**settings)
    for number in range(devices):
        memory.tailnet.add_device(f"laptop{number}", [])
    await memory.apply(*documents)
    await memory.rest()
    return memory


@pytest.mark.parametrize("devices", [10, 200])
async def test_a_renamed_proxy_whose_pod_is_down_reads_its_own_device_ever_more_rarely(devices):
    memory = await tailnet_of(devices, exposed("till", "old"))
    memory.pods_run = False
    await memory.annotate("Service", "shop/till", "hostname", "laptop1")
    first, later = await memory.rest(45), await memory.rest(45)
    assert first.calls.keys() == {"reads"}
    assert first.calls["reads"] <= 8
    assert later.calls == {"reads": 1}
    memory.pods_run = True
    assert (await memory.rest()).calls["listings"] == 1
    assert "holds laptop1" in taken(memory, "till")[0]


@pytest.mark.parametrize("rivals", [3, 12])
async def test_proxies_that_ask_for_one_name_share_one_listing_for_as_long_as_its_holder_stays(rivals):
    memory = await tailnet_of(2)
    listings = 0
    for number in range(rivals):
        await memory.apply(exposed(f"till{number}", "laptop1"))
        listings += (await memory.rest(10)).calls["listings"]
        assert "holds laptop1" in taken(memory, f"till{number}")[0]
    period = await memory.rest(memory.settings.audit_seconds)
    assert listings == 1
    assert period.calls == {"reads": 2 * rivals}


async def test_a_name_that_passes_to_another_device_is_found_again():
    memory = await tailnet_of(1, exposed("till", "laptop0"))
    del memory.tailnet.devices[next(iter(memory.tailnet.devices))]
    successor = memory.tailnet.add_device("laptop0", [])
    assert (await memory.rest(memory.settings.audit_seconds + 1)).calls["listings"] == 1
    assert successor["nodeId"] in taken(memory, "till")[-1]


@pytest.mark.parametrize("seconds", [30, 240])
async def test_a_proxy_that_cannot_get_its_key_looks_for_a_predecessor_once(seconds):
    memory = await tailnet_of(10, installation="prod")
    memory.pods_run = False
    await memory.apply(exposed("till", "till"))
    listings = (await memory.rest()).calls["listings"]
    memory.client.refused_tags = {"tag:k8s"}
    secret = next(key for key in memory.server.objects if key.kind == "Secret")
    await memory.edit(
        "Secret",
        f"{secret.namespace}/{secret.name}",
        {"data": {"cap-107.hujson": HAS_NO_KEY, "cap-95.hujson": HAS_NO_KEY}},
    )
    cost = await memory.rest(seconds)
    assert cost.runs > 5
    assert listings + cost.calls["listings"] == 1


@pytest.mark.parametrize("seconds", [10, 50])
async def test_an_audit_that_fails_after_its_listing_does_not_repeat_it_at_once(seconds):
    async def refuse():
        raise Refused("listing Tailscale Services: 403")

    memory = await tailnet_of(10, DOORS, balancer(proxy_group="doors"))
    await memory.rest(5)
    memory.client.list_services, memory.audits = refuse, True
    memory.scheduler.resync()
    assert (await memory.rest(seconds)).calls["listings"] == 1
    assert any(obj.get("reason") == "AuditFailed" for obj in memory.server.objects.values())


async def test_a_proxy_says_when_the_tailnet_is_too_large_to_find_the_holder_of_its_name():
    async def refuse():
        raise TooLarge("the answer is too large")

    memory = await tailnet_of(1)
    memory.client.list_devices = refuse
    await memory.apply(exposed("till", "laptop0"))
    await memory.rest()
    assert taken(memory, "till")[0].endswith("whose holder cannot be found: the answer is too large")


def service_member(number):
    return balancer(f"m{number:03}", proxy_group="doors", hostname="shop")


def ingress_member(number):
    return ingress(f"m{number:03}", proxy_group="doors").replace(f"hosts: [m{number:03}]", "hosts: [shop]")


async def rivals_of(count, member, is_held):
    """While the group's Pods are down, nobody can claim the name."""
    memory = Scheduled()
    memory.pods_run = is_held
    await memory.apply(DOORS, backend(), *map(member, range(count)))
    cost = await memory.rest(5)
    assert memory.claims() == ({"shop": "shop/m000"} if is_held else {})
    return memory, cost


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("member", [service_member, ingress_member])
async def test_members_that_ask_for_one_name_cost_the_same_each(member, is_held):
    totals, one_more = [], []
    for count in (10, 40):
        memory, total = await rivals_of(count, member, is_held)
        await memory.apply(member(count))
        totals.append(total)
        one_more.append(await memory.rest(5))
    assert one_more[1].runs == one_more[0].runs
    assert one_more[1].view_bytes < 4 * one_more[0].view_bytes
    assert totals[1].view_bytes < 4.2 * totals[0].view_bytes


async def test_the_next_oldest_is_named_once_the_oldest_asker_has_gone():
    memory, _ = await rivals_of(3, service_member, is_held=False)
    await memory.delete("Service", "shop/m000")
    await memory.rest(5)
    assert "taken by Service shop/m001" in str(memory.stored("Service", "shop/m002")["status"])
