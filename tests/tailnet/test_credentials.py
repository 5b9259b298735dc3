"""OAuth, workload identity and API keys."""

import base64
import json
from pathlib import Path

import anyio
import pytest

from fantail.tailnet.client import TailnetClient
from fantail.tailnet.credentials import ApiKey, ApiKeyFile, Federated, OAuthClient, OAuthFiles, jwt_from_file
from fantail.tailnet.errors import Refused, Unauthorized, Unavailable
from fantail.tailnet.tokens import FAILURE_STANDS
from tailnet.standin import (
    DEVICES,
    EXCHANGE,
    NO_DEVICES,
    SECRET,
    TOKEN,
    Clock,
    Connect,
    Held,
    StandIn,
    grant,
    refusal,
    together,
)

REJECTED = refusal(401, "API token invalid")


def jwt(**claims: object) -> str:
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


@pytest.fixture(autouse=True)
def no_devices(server: StandIn) -> None:
    server.on("GET", DEVICES, NO_DEVICES)


async def test_concurrent_callers_share_one_token(tailnet: TailnetClient, server: StandIn) -> None:
    assert await together(32, tailnet.list_devices) == [[]] * 32

    [asked] = server.calls_to(TOKEN)
    assert asked.form == {"grant_type": "client_credentials", "client_id": "operator", "client_secret": SECRET}
    assert {seen.bearer for seen in server.calls_to(DEVICES)} == {"first-token"}


async def test_a_token_is_renewed_shortly_before_it_expires(
    tailnet: TailnetClient, server: StandIn, clock: Clock
) -> None:
    for passing in (0, 3500, 50):
        clock.now += passing
        await tailnet.list_devices()
    assert [seen.bearer for seen in server.calls_to(DEVICES)] == ["first-token", "first-token", "second-token"]


async def test_a_rejected_token_is_replaced_once_for_everyone(tailnet: TailnetClient, server: StandIn) -> None:
    async def rejects_the_first(request):
        return await (REJECTED if "first" in request.headers["Authorization"] else NO_DEVICES)(request)

    server.on("GET", DEVICES, rejects_the_first)
    assert await together(32, tailnet.list_devices) == [[]] * 32
    assert len(server.calls_to(TOKEN)) == 2


async def test_a_second_rejection_is_final(tailnet: TailnetClient, server: StandIn) -> None:
    server.on("GET", DEVICES, REJECTED)
    with pytest.raises(Unauthorized, match="listing devices: 401 API token invalid"):
        await tailnet.list_devices()
    assert [seen.path for seen in server.seen] == [TOKEN, DEVICES, TOKEN, DEVICES]


@pytest.mark.parametrize(("answer", "kind"), [(REJECTED, Unauthorized), (refusal(500, "oops"), Unavailable)])
async def test_a_failed_fetch_is_shared(tailnet: TailnetClient, server: StandIn, clock: Clock, answer, kind) -> None:
    server.on("POST", TOKEN, answer, grant("token"))

    errors = await together(32, tailnet.list_devices)

    assert len({(type(error), str(error), error.status) for error in errors}) == 1
    assert isinstance(errors[0], kind)
    assert len(server.seen) == 1
    clock.now += FAILURE_STANDS
    assert await tailnet.list_devices() == []


async def test_a_cancelled_fetch_leaves_the_way_free(tailnet: TailnetClient, server: StandIn) -> None:
    server.on("POST", TOKEN, held := Held(grant("never")), grant("token"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tailnet.list_devices)
        await held.reached.wait()
        tasks.cancel_scope.cancel()
    held.release.set()
    assert await tailnet.list_devices() == []


async def test_rotated_oauth_files_are_read_after_a_401(connect: Connect, server: StandIn, tmp_path: Path) -> None:
    (tmp_path / "id").write_text("operator\n")
    (tmp_path / "secret").write_text(" old\n")
    server.on("GET", DEVICES, NO_DEVICES, REJECTED, NO_DEVICES)
    tailnet = connect(credentials=OAuthFiles(tmp_path / "id", tmp_path / "secret"))

    await tailnet.list_devices()
    (tmp_path / "secret").write_text("new\n")
    await tailnet.list_devices()

    sent = [(seen.form["client_id"], seen.form["client_secret"]) for seen in server.calls_to(TOKEN)]
    assert sent == [("operator", "old"), ("operator", "new")]


async def test_a_rotated_api_key_is_read_after_a_401(connect: Connect, server: StandIn, tmp_path: Path) -> None:
    (tmp_path / "key").write_text("old\n")
    server.on("GET", DEVICES, NO_DEVICES, REJECTED, NO_DEVICES)
    tailnet = connect(credentials=ApiKeyFile(tmp_path / "key"))

    await tailnet.list_devices()
    (tmp_path / "key").write_text("new\n")
    await tailnet.list_devices()

    assert [seen.bearer for seen in server.seen] == ["old", "old", "new"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "key: No such file"), (b"\n", "key is empty"), (b"\xff", "key is not text"), (b"a\nb", "has characters")],
)
async def test_an_unusable_file_is_explained(connect: Connect, server: StandIn, tmp_path: Path, content, cause) -> None:
    if content:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(Unauthorized, match=f"^Tailscale API: getting an access token: .*{cause}"):
        await connect(credentials=ApiKeyFile(tmp_path / "key")).list_devices()
    assert server.seen == []


async def test_federation_exchanges_the_current_jwt(
    connect: Connect, server: StandIn, clock: Clock, tmp_path: Path
) -> None:
    server.on("POST", EXCHANGE, grant("federated"))
    tailnet = connect(credentials=Federated("operator", jwt_from_file(tmp_path / "token")))
    identities = [jwt(exp=2**40, jti=serial) for serial in (1, 2)]

    for identity in identities:
        (tmp_path / "token").write_text(f"{identity}\n")
        await tailnet.list_devices()
        await tailnet.list_devices()
        clock.now += 3600

    assert [seen.form for seen in server.calls_to(EXCHANGE)] == [
        {"client_id": "operator", "jwt": identity} for identity in identities
    ]
    assert server.seen[-1].bearer == "federated"


@pytest.mark.parametrize(
    ("identity", "cause"),
    [("opaque", "not a JWT"), ("a.b.c", "not a JWT"), (jwt(), "not a JWT"), (jwt(exp=1), "expired")],
)
async def test_a_useless_jwt_is_not_sent(connect: Connect, server: StandIn, tmp_path: Path, identity, cause) -> None:
    (tmp_path / "token").write_text(identity)
    with pytest.raises(Unauthorized, match=cause):
        await connect(credentials=Federated("operator", jwt_from_file(tmp_path / "token"))).list_devices()
    assert server.seen == []


async def test_a_refused_exchange_hides_the_jwt(connect: Connect, server: StandIn, tmp_path: Path) -> None:
    (tmp_path / "token").write_text(identity := jwt(exp=2**40))
    server.on("POST", EXCHANGE, refusal(403, f"wrong audience in {identity}"))
    with pytest.raises(Refused, match=r"403 wrong audience in \[redacted\]$"):
        await connect(credentials=Federated("operator", jwt_from_file(tmp_path / "token"))).list_devices()


async def test_trouble_with_the_jwt_source_is_reported(connect: Connect) -> None:
    async def forbidden() -> str:
        raise RuntimeError("serviceaccounts/token\nis forbidden")

    with pytest.raises(Unavailable, match="no identity token: serviceaccounts/token is forbidden"):
        await connect(credentials=Federated("operator", forbidden)).list_devices()
    with pytest.raises(Unavailable, match="no identity token came in time"):
        await connect(credentials=Federated("operator", anyio.sleep_forever), timeout=0.01).list_devices()


async def test_printing_credentials_hides_them() -> None:
    assert SECRET not in repr([OAuthClient("operator", SECRET), ApiKey(SECRET)])
