"""The real client against the sandbox's Tailscale API, for the replies that users have seen from the hosted one."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import aiohttp
import msgspec
import pytest
from aiohttp import web

from fantail.tailnet.client import TailnetClient, connect
from fantail.tailnet.credentials import OAuthClient
from fantail.tailnet.errors import NameInUse, Refused, TagsRefused, Unavailable
from fantail.tailnet.model import AuthKey, TailscaleService
from fantail.tailnet.rate_limiter import RateLimiter
from fantail_sandbox.control_plane import Listen
from fantail_sandbox.dataplane.coordinator import Member
from fantail_sandbox.tailnet import SUFFIX, Tailnet
from fantail_sandbox.tailnet_api import CLIENT_TAG, FOREIGN_TAG, Call, TailnetApi, open_tailnet_api, refusal

WEB = TailscaleService(name="svc:web", ports=["tcp:443"], tags=["tag:k8s"])
WEB_HOSTS = "services/svc:web/devices"

Request = Callable[[str, str], Awaitable[tuple[int, Any]]]


@pytest.fixture
async def api() -> AsyncIterator[TailnetApi]:
    async with open_tailnet_api(Listen()) as opened:
        yield opened


@pytest.fixture
def tailnet(api: TailnetApi) -> Tailnet:
    return api.tailnets["first"]


@pytest.fixture
def client(http: aiohttp.ClientSession, api: TailnetApi, tailnet: Tailnet) -> TailnetClient:
    credentials = OAuthClient(tailnet.client_id, tailnet.secret)
    return connect(http, flavour="tailscale", url=api.url, credentials=credentials, limiter=RateLimiter(10_000))


@pytest.fixture
def raw(http: aiohttp.ClientSession, api: TailnetApi, tailnet: Tailnet) -> Request:
    """Shows the status and body that the client hides."""
    api.tokens["raw"] = tailnet

    async def request(method: str, path: str) -> tuple[int, Any]:
        url = f"{api.url}/api/v2/tailnet/-/{path}"
        async with http.request(method, url, headers={"Authorization": "Bearer raw"}) as response:
            return response.status, await response.json()

    return request


async def mint(client: TailnetClient, *tags: str) -> AuthKey:
    return await client.create_key(list(tags or ["tag:k8s"]), seconds=600, description="")


async def test_a_service_cannot_have_a_name_until_its_device_has_gone(client: TailnetClient, tailnet: Tailnet) -> None:
    device = tailnet.add_device("Web", ["tag:k8s"])

    with pytest.raises(NameInUse, match=r"400 name exists but is not a service$"):
        await client.get_service("svc:web")
    with pytest.raises(NameInUse, match=r"409 name is in use but is not a service$"):
        await client.put_service(WEB)
    assert tailnet.services == {}

    await client.delete_device(device["nodeId"])
    assert await client.get_service("svc:web") is None
    assert (await client.put_service(WEB)).addrs


async def test_a_service_whose_name_a_device_has_counts_as_deleted(
    client: TailnetClient, tailnet: Tailnet, raw: Request
) -> None:
    device = tailnet.add_device("web", ["tag:k8s"])
    assert await raw("DELETE", "vip-services/svc:web") == (400, {"message": "name exists but is not a service"})

    await client.delete_service("svc:web")

    assert list(tailnet.devices) == [device["nodeId"]]


async def test_a_device_is_numbered_while_a_service_has_its_name(client: TailnetClient, tailnet: Tailnet) -> None:
    stored = await client.put_service(WEB)
    first = tailnet.login((await mint(client)).key, "web")
    tailnet.login((await mint(client)).key, "web")
    await client.rename_device(first["nodeId"], "web")

    assert [device.name for device in await client.list_devices()] == [f"web-1.{SUFFIX}", f"web-2.{SUFFIX}"]
    assert await client.get_service("svc:web") == stored

    await client.delete_service("svc:web")
    await client.rename_device(first["nodeId"], "web")
    assert first["name"] == f"web.{SUFFIX}"


async def test_a_missing_services_scope_shows_at_the_first_write(
    client: TailnetClient, tailnet: Tailnet, raw: Request
) -> None:
    await client.put_service(WEB)
    tailnet.has_services_scope = False
    for path in ("vip-services", WEB_HOSTS):
        assert await raw("GET", path) == (404, {"message": "not found"})

    await client.check()
    assert await client.list_services() == []
    assert await client.get_service("svc:web") is None
    with pytest.raises(Refused, match=r"writing a Tailscale Service: 404 not found; .*`services` scope$"):
        await client.put_service(WEB)


async def test_a_404_for_no_services_is_an_empty_listing(client: TailnetClient, tailnet: Tailnet, raw: Request) -> None:
    assert await raw("GET", "vip-services") == (200, {"vipServices": []})
    tailnet.empty_services_404 = True
    assert await raw("GET", "vip-services") == (404, {"message": "not found"})

    await client.check()
    assert await client.list_services() == []

    stored = await client.put_service(WEB)
    assert await client.list_services() == [stored]


@pytest.mark.parametrize("tags", [[CLIENT_TAG], ["tag:k8s", "tag:fantail-prod"]])
async def test_a_key_may_have_the_clients_tags_or_tags_that_it_owns(
    client: TailnetClient, tailnet: Tailnet, tags: list[str]
) -> None:
    key = await mint(client, *tags)
    assert tailnet.login(key.key, "web")["tags"] == tags


@pytest.mark.parametrize("tags", [[CLIENT_TAG, "tag:fantail-prod"], [FOREIGN_TAG, "tag:k8s"], ["k8s"]])
async def test_other_tags_are_refused_wherever_they_are_sent(
    client: TailnetClient, tailnet: Tailnet, tags: list[str]
) -> None:
    device = tailnet.add_device("till", ["tag:k8s"])
    reason = rf"400 requested tags \[{tags[0]}\] are invalid or not permitted$"

    with pytest.raises(TagsRefused, match=reason):
        await mint(client, *tags)
    with pytest.raises(TagsRefused, match=reason):
        await client.set_tags(device["nodeId"], tags)
    with pytest.raises(TagsRefused, match=reason):
        await client.put_service(msgspec.structs.replace(WEB, tags=tags))

    assert (tailnet.minted, device["tags"], tailnet.services) == ([], ["tag:k8s"], {})


@pytest.mark.parametrize(("status", "methods"), [(404, ["DELETE"]), (500, ["DELETE", "GET"])])
@pytest.mark.parametrize("used", [False, True])
async def test_a_key_that_is_revoked_or_used_can_be_revoked_again(
    client: TailnetClient, api: TailnetApi, tailnet: Tailnet, raw: Request, status, methods: list[str], used: bool
) -> None:
    tailnet.revoked_key_status = status
    key = await mint(client)
    if used:
        tailnet.login(key.key, "web")
    else:
        await client.revoke_key(key)
    assert (await raw("DELETE", f"keys/{key.id}"))[0] == status
    api.calls.clear()

    await client.revoke_key(key)

    assert [call.method for call in api.calls] == methods
    assert tailnet.login(key.key, "web") is None


async def test_an_outage_does_not_count_as_revoking(client: TailnetClient, api: TailnetApi, tailnet: Tailnet) -> None:
    key = await mint(client)
    api.outage = 500
    with pytest.raises(Unavailable, match="revoking an auth key: 500"):
        await client.revoke_key(key)
    assert key.id in tailnet.unused_keys


async def test_a_500_for_a_live_key_does_not_count_as_revoking(client: TailnetClient, api: TailnetApi) -> None:
    async def fail_deletes(call: Call) -> web.Response | None:
        return refusal(500, "internal server error") if call.method == "DELETE" else None

    key = await mint(client)
    api.hook = fail_deletes
    with pytest.raises(Unavailable, match="revoking an auth key: 500"):
        await client.revoke_key(key)


async def test_a_shared_device_is_not_listed_and_takes_no_name(
    client: TailnetClient, tailnet: Tailnet, raw: Request
) -> None:
    tailnet.share_in("web", ["tag:k8s"])
    tailnet.share_in("till", ["tag:k8s"])
    own = tailnet.add_device("till", ["tag:k8s"])
    _, listing = await raw("GET", "devices")
    assert [device.get("isExternal", False) for device in listing["devices"]] == [False, True, True]

    listed = await client.list_devices()

    assert [(device.node_id, device.name) for device in listed] == [(own["nodeId"], f"till.{SUFFIX}")]
    assert (await client.put_service(WEB)).addrs


@pytest.mark.parametrize("listed", [False, True])
async def test_an_update_keeps_the_fields_that_we_do_not_know(
    client: TailnetClient, tailnet: Tailnet, listed: bool
) -> None:
    await client.put_service(WEB)
    tailnet.services["svc:web"] |= {"displayName": "Shop", "later": {"on": False, "list": [None]}}
    before = dict(tailnet.services["svc:web"])
    found = (await client.list_services())[0] if listed else await client.get_service("svc:web")

    await client.put_service(msgspec.structs.replace(found, ports=["tcp:80"]))

    assert tailnet.services["svc:web"] == before | {"ports": ["tcp:80"]}


async def test_a_write_replaces_a_service_whole(client: TailnetClient, tailnet: Tailnet) -> None:
    stored = await client.put_service(WEB)
    tailnet.services["svc:web"] |= {"displayName": "Shop", "comment": "by hand"}
    assert await client.put_service(WEB) == stored


async def test_hosts_are_listed_with_their_approval(client: TailnetClient, tailnet: Tailnet, raw: Request) -> None:
    def listing(level: str) -> tuple[int, Any]:
        return 200, {"hosts": [{"stableNodeID": host["nodeId"], "approvalLevel": level, "configured": "ready"}]}

    host = tailnet.add_device("doors-0", ["tag:k8s"])
    tailnet.advertise(host, ["svc:web"])
    tailnet.advertise(tailnet.add_device("doors-1", ["tag:k8s"]), ["svc:other"])
    assert (await raw("GET", WEB_HOSTS))[0] == 404

    await client.put_service(WEB)
    assert await raw("GET", WEB_HOSTS) == listing("approved:auto")
    tailnet.auto_approves_hosts = False
    assert await raw("GET", WEB_HOSTS) == listing("not-approved")
    tailnet.approved_hosts.add(("svc:web", host["nodeId"]))
    assert await raw("GET", WEB_HOSTS) == listing("approved:manual")

    await client.delete_device(host["nodeId"])
    assert await raw("GET", WEB_HOSTS) == (200, {"hosts": []})


async def test_only_an_approved_host_gets_a_services_routes(client: TailnetClient, tailnet: Tailnet) -> None:
    ipv4, ipv6 = (await client.put_service(WEB)).addrs
    host = tailnet.add_device("doors-0", ["tag:k8s"])
    member = Member(host, "nodekey:1", "mkey:1", hostinfo={}, version=142, services={"svc:web": True})
    routes = [f"{ipv4}/32", f"{ipv6}/128"]

    assert member.offers(tailnet) == routes
    tailnet.auto_approves_hosts = False
    assert member.offers(tailnet) == []
    tailnet.approved_hosts.add(("svc:web", host["nodeId"]))
    assert member.offers(tailnet) == routes


@pytest.mark.parametrize("reset", [TailnetApi.heal, TailnetApi.clear])
async def test_healing_or_clearing_resets_every_switch(api: TailnetApi, tailnet: Tailnet, reset) -> None:
    tailnet.has_services_scope = False
    tailnet.empty_services_404 = True
    tailnet.revoked_key_status = 500
    tailnet.auto_approves_hosts = False
    reset(api)
    assert tailnet == Tailnet("first")


async def test_clearing_forgets_every_record(client: TailnetClient, api: TailnetApi, tailnet: Tailnet) -> None:
    host = tailnet.login((await mint(client)).key, "doors-0")
    tailnet.advertise(host, ["svc:web"])
    tailnet.approved_hosts.add(("svc:web", host["nodeId"]))
    tailnet.share_in("laptop", [])
    api.clear()
    assert tailnet == Tailnet("first")
