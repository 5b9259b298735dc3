"""Both Headscale flavours, with the answers of each release."""

from datetime import UTC, datetime, timedelta

import pytest

from fantail.tailnet.client import TailnetClient
from fantail.tailnet.credentials import ApiKey, Federated, jwt_from_file
from fantail.tailnet.errors import Refused, Unauthorized, Unavailable, Unsupported
from fantail.tailnet.model import AuthKey, Device, TailscaleService
from tailnet.standin import DEVICE, DEVICES, KEYS, NO_DEVICES, TOKEN, Answer, Connect, StandIn, data, page, text

V1_KEYS = "/api/v1/preauthkey"
EXPIRE = f"{V1_KEYS}/expire"
NODE = "/api/v1/node/7"
OLD_KEY = "ab12" * 12
NEW_KEY = "hskey-auth-Ab-c_1234567-" + "s" * 64
MINTED = data({"preAuthKey": {"id": "3", "key": NEW_KEY}})


def grpc(status: int, code: int, message: str) -> Answer:
    return data({"code": code, "message": message, "details": []}, status)


def problem(status: int, detail: str, *causes: str) -> Answer:
    return data(
        {"title": "Title", "status": status, "detail": detail, "errors": [{"message": c} for c in causes]}, status
    )


@pytest.fixture
def v1(connect: Connect) -> TailnetClient:
    return connect(flavour="headscale-v1", credentials=ApiKey("admin-key"), headscale_user="1")


@pytest.fixture
def v2(connect: Connect) -> TailnetClient:
    return connect(flavour="headscale")


@pytest.mark.parametrize("flavour", ["headscale", "headscale-v1"])
async def test_services_are_unsupported(connect: Connect, server: StandIn, flavour: str) -> None:
    tailnet = connect(flavour=flavour, credentials=ApiKey("admin-key"))
    for call in (
        tailnet.list_services(),
        tailnet.get_service("svc:web"),
        tailnet.put_service(TailscaleService(name="svc:web")),
        tailnet.delete_service("svc:web"),
    ):
        with pytest.raises(Unsupported, match="Headscale has no Tailscale Services"):
            await call
    assert server.seen == []


async def test_check_skips_services(v1: TailnetClient, v2: TailnetClient, server: StandIn) -> None:
    server.on("GET", KEYS, data({"keys": []}))
    server.on("GET", DEVICES, NO_DEVICES)
    server.on("GET", V1_KEYS, data({"preAuthKeys": []}))
    server.on("GET", "/api/v1/node", data({"nodes": []}))

    await v2.check()
    await v1.check()

    assert [seen.path for seen in server.seen] == [TOKEN, KEYS, DEVICES, V1_KEYS, "/api/v1/node"]
    assert (server.seen[3].query, server.seen[3].bearer) == ({"user": "1"}, "admin-key")


async def test_credentials_that_headscale_cannot_take_are_not_sent(connect: Connect, server: StandIn, tmp_path) -> None:
    with pytest.raises(Unsupported, match="no workload identity"):
        await connect(flavour="headscale", credentials=Federated("id", jwt_from_file(tmp_path / "token"))).check()
    with pytest.raises(Unsupported, match="only an API key"):
        await connect(flavour="headscale-v1").check()
    assert server.seen == []


async def test_v2_oauth_errors_are_read(v2: TailnetClient, server: StandIn) -> None:
    server.on("POST", TOKEN, data({"error": "invalid_client", "error_description": "invalid client credentials"}, 401))
    with pytest.raises(Unauthorized, match=r"^Headscale API: getting an access token: 401 invalid client credentials$"):
        await v2.check()


@pytest.mark.parametrize(
    ("answer", "kind"),
    [pytest.param(page(200), Unavailable, id="0.28"), pytest.param(text("Unauthorized", 401), Unauthorized, id="0.29")],
)
async def test_a_release_without_v2_never_seems_to_delete(connect: Connect, server: StandIn, answer, kind) -> None:
    server.on("DELETE", DEVICE, answer)
    with pytest.raises(kind):
        await connect(flavour="headscale", credentials=ApiKey("admin-key")).delete_device("n1")


async def test_v2_devices_are_online_until_last_seen(v2: TailnetClient, server: StandIn) -> None:
    server.on("GET", DEVICES, data({"devices": [{"nodeId": "1"}, {"nodeId": "2", "lastSeen": "2026-01-01T00:00:00Z"}]}))
    assert [device.online for device in await v2.list_devices()] == [True, False]


@pytest.mark.parametrize(("seconds", "lifetime"), [(600, timedelta(minutes=10)), (0, timedelta(days=90))])
async def test_a_v1_key_always_has_an_expiration(v1: TailnetClient, server: StandIn, seconds: int, lifetime) -> None:
    server.on("POST", V1_KEYS, MINTED)
    before = datetime.now(UTC).replace(microsecond=0)

    assert await v1.create_key(["tag:k8s"], seconds=seconds, description="web") == AuthKey(id="3", key=NEW_KEY)

    sent = server.seen[-1].json
    assert before <= datetime.fromisoformat(sent.pop("expiration")) - lifetime <= datetime.now(UTC)
    assert sent == {"user": "1", "reusable": False, "ephemeral": False, "aclTags": ["tag:k8s"]}


@pytest.mark.parametrize(("user", "sent"), [("", None), ("cluster", "4")])
async def test_the_user_may_be_a_name_or_absent(connect: Connect, server: StandIn, user: str, sent) -> None:
    server.on("GET", "/api/v1/user", data({"users": [{"id": "1", "name": "ann"}, {"id": "4", "name": "cluster"}]}))
    server.on("POST", V1_KEYS, MINTED)
    tailnet = connect(flavour="headscale-v1", credentials=ApiKey("admin-key"), headscale_user=user)
    await tailnet.create_key(["tag:k8s"], seconds=60, description="")
    assert server.seen[-1].json.get("user") == sent


@pytest.mark.parametrize(("user", "advice"), [("", "needs FANTAIL_HEADSCALE_USER"), ("bob", "no user is named bob")])
async def test_a_missing_user_is_explained(connect: Connect, server: StandIn, user: str, advice: str) -> None:
    server.on("GET", "/api/v1/user", data({"users": []}))
    server.on("POST", V1_KEYS, grpc(500, 2, "user not found"))
    tailnet = connect(flavour="headscale-v1", credentials=ApiKey("admin-key"), headscale_user=user)
    with pytest.raises(Refused, match=advice):
        await tailnet.create_key(["tag:k8s"], seconds=60, description="")


async def test_upper_case_tags_are_named(v1: TailnetClient, server: StandIn) -> None:
    for call in (v1.create_key(["tag:a", "tag:Prod"], seconds=60, description=""), v1.set_tags("7", ["tag:Prod"])):
        with pytest.raises(Refused, match=r"only lower-case tags, not tag:Prod$"):
            await call
    assert server.seen == []


@pytest.mark.parametrize(
    "tags",
    [
        pytest.param({"forcedTags": ["tag:a"], "validTags": ["tag:a", "tag:b"], "invalidTags": ["tag:c"]}, id="0.27"),
        pytest.param({"tags": ["tag:a", "tag:b"]}, id="0.28"),
    ],
)
async def test_a_node_reads_as_a_device(v1: TailnetClient, server: StandIn, tags: dict[str, list[str]]) -> None:
    node = {"id": "7", "name": "web", "givenName": "web-1", "ipAddresses": ["100.64.0.7"], "online": True}
    server.on("GET", NODE, data({"node": node | tags | {"lastSeen": None}}))
    assert await v1.get_device("7") == Device(
        node_id="7", hostname="web", name="web-1", addresses=["100.64.0.7"], tags=["tag:a", "tag:b"], online=True
    )


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(grpc(500, 2, "record not found"), id="0.26"),
        pytest.param(grpc(400, 3, "record not found"), id="0.26-tags"),
        pytest.param(grpc(400, 3, "node not found in NodeStore: 7"), id="0.27-tags"),
        pytest.param(grpc(404, 5, "node not found"), id="0.27"),
        pytest.param(problem(404, "node not found"), id="unreleased"),
    ],
)
async def test_each_release_says_gone_in_its_own_way(v1: TailnetClient, server: StandIn, answer: Answer) -> None:
    for method, path in (("GET", NODE), ("DELETE", NODE), ("POST", f"{NODE}/tags")):
        server.on(method, path, answer)
    assert await v1.get_device("7") is None
    await v1.delete_device("7")
    await v1.set_tags("7", ["tag:k8s"])
    assert len(server.seen) == 3


@pytest.mark.parametrize(
    ("answer", "kind", "ending"),
    [
        (grpc(500, 2, "database is locked"), Unavailable, "500 database is locked"),
        (grpc(404, 5, "Not Found"), Refused, "404 Not Found"),
        (problem(422, "validation failed", "bad id"), Refused, "422 validation failed: bad id"),
        (text("Unauthorized", 401), Unauthorized, "401 Unauthorized"),
        (text("Unauthorized", 500), Unauthorized, "500 Unauthorized"),
    ],
)
async def test_other_v1_errors_are_not_deletions(v1: TailnetClient, server: StandIn, answer, kind, ending: str) -> None:
    server.on("DELETE", NODE, answer)
    with pytest.raises(kind) as raised:
        await v1.delete_device("7")
    assert str(raised.value) == f"Headscale API: deleting a device: {ending}"


async def test_a_device_of_another_control_server_is_gone(v1: TailnetClient, server: StandIn) -> None:
    assert await v1.get_device("nAbcCNTRL") is None
    await v1.delete_device("nAbcCNTRL")
    assert server.seen == []


@pytest.mark.parametrize(
    ("key", "sent"),
    [
        (AuthKey(id="2", key=OLD_KEY), [{"id": "2", "user": "1", "key": OLD_KEY}]),
        (AuthKey(id="2", key=""), [{"id": "2", "user": "1", "key": OLD_KEY}]),
        (AuthKey(id="", key=OLD_KEY), [{"id": "2", "user": "1", "key": OLD_KEY}]),
        (AuthKey(id="3", key=NEW_KEY), [{"id": "3"}]),
        (AuthKey(id="", key=NEW_KEY), [{"id": "3"}]),
        (AuthKey(id="", key="hskey-auth-another"), []),
        (AuthKey(id="9", key=""), []),
    ],
)
async def test_a_key_is_expired_by_whatever_names_it(v1: TailnetClient, server: StandIn, key: AuthKey, sent) -> None:
    listed = [{"id": "1", "key": ""}, {"id": "2", "key": OLD_KEY}, {"id": "3", "key": "hskey-auth-Ab-c_1234567-***"}]
    server.on("GET", V1_KEYS, data({"preAuthKeys": listed}))
    server.on("POST", EXPIRE, grpc(500, 2, "AuthKey not found"))
    await v1.revoke_key(key)
    assert [seen.json for seen in server.calls_to(EXPIRE)] == sent


async def test_a_v1_listing_without_its_array_is_an_error(v1: TailnetClient, server: StandIn) -> None:
    server.on("GET", "/api/v1/node", data({}))
    with pytest.raises(Unavailable, match="missing required field `nodes`"):
        await v1.list_devices()
