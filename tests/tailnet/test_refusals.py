"""Telling refusals apart, in wordings that the sandbox's Tailscale API does not use."""

import pytest

from fantail.tailnet.client import TailnetClient
from fantail.tailnet.credentials import ApiKey
from fantail.tailnet.errors import NameInUse, RateLimited, Refused, TagsRefused, TailnetError, Unavailable
from fantail.tailnet.model import AuthKey, TailscaleService
from tailnet.standin import DEVICE, KEYS, SERVICES, Answer, Connect, StandIn, data, page, refusal, text

WEB = f"{SERVICES}/svc:web"
KEY = f"{KEYS}/k1"


def problem(status: int, detail: str, cause: str) -> Answer:
    return data({"status": status, "detail": detail, "errors": [{"message": cause}]}, status)


# The refusals of tags are from Headscale's source: hscontrol/api/v1, hscontrol/api/v2 and hscontrol/db.
@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (refusal(400, "tag tag:web is not defined in policy"), TagsRefused),
        (refusal(403, "token may not assign tag tag:web"), TagsRefused),
        (refusal(400, "tag must start with the string 'tag:'"), TagsRefused),
        (refusal(400, "auth-key tag is invalid: 'web' did not begin with 'tag:'"), TagsRefused),
        (problem(400, "invalid tag", "tag should be lowercase"), TagsRefused),
        (problem(400, "setting tags", "tags must not contain spaces"), TagsRefused),
        (problem(400, "setting tags", "requested tags [tag:web] are invalid or not permitted"), TagsRefused),
        (problem(400, "setting tags", "database is locked"), Refused),
        (refusal(403, "token is missing the required scope auth_keys"), Refused),
        (refusal(500, "invalid tag cache"), Unavailable),
    ],
)
async def test_only_a_refusal_of_tags_has_that_type(connect: Connect, server: StandIn, answer, kind) -> None:
    server.on("POST", KEYS, answer)
    server.on("POST", f"{DEVICE}/tags", answer)
    headscale = connect(flavour="headscale")

    with pytest.raises(TailnetError) as creating:
        await headscale.create_key(["tag:web"], seconds=60, description="")
    with pytest.raises(TailnetError) as retagging:
        await headscale.set_tags("n1", ["tag:web"])

    assert (creating.type, retagging.type) == (kind, kind)


async def test_upper_case_tags_are_refused_as_tags(connect: Connect) -> None:
    headscale = connect(flavour="headscale-v1", credentials=ApiKey("an-api-key"))
    with pytest.raises(TagsRefused, match="lower-case"):
        await headscale.set_tags("7", ["tag:Prod"])


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (data({"status": "error", "error": "name is in use but is not a service"}, 409), NameInUse),
        (refusal(400, "name exists but is not a service"), NameInUse),
        (refusal(409, "address is in use"), Refused),
    ],
)
async def test_a_name_in_use_is_known_by_its_words(tailnet: TailnetClient, server: StandIn, answer, kind) -> None:
    server.on("PUT", WEB, answer)
    with pytest.raises(TailnetError) as raised:
        await tailnet.put_service(TailscaleService(name="svc:web"))
    assert raised.type is kind


@pytest.mark.parametrize("answer", [text("404 page not found", 404), page(404)])
async def test_a_404_that_is_not_json_still_blames_the_url(tailnet: TailnetClient, server: StandIn, answer) -> None:
    server.on("GET", SERVICES, answer)
    server.on("PUT", WEB, answer)
    with pytest.raises(TailnetError, match=r"URL and API flavour$"):
        await tailnet.list_services()
    with pytest.raises(TailnetError, match=r"URL and API flavour$"):
        await tailnet.put_service(TailscaleService(name="svc:web"))


async def test_a_malformed_service_in_a_listing_is_an_error(tailnet: TailnetClient, server: StandIn) -> None:
    server.on("GET", SERVICES, data({"vipServices": [{"name": "svc:web", "ports": 443}]}))
    with pytest.raises(Unavailable, match="200 unexpected answer"):
        await tailnet.list_services()


@pytest.mark.parametrize(
    "read", [refusal(404, "not found"), data({"invalid": True}), data({"revoked": "2026-01-01T00:00:00Z"})]
)
async def test_a_read_can_prove_a_key_revoked_after_a_500(tailnet: TailnetClient, server: StandIn, read) -> None:
    server.on("DELETE", KEY, refusal(500, "internal server error"))
    server.on("GET", KEY, read)
    await tailnet.revoke_key(AuthKey(id="k1", key=""))
    assert [seen.method for seen in server.calls_to(KEY)] == ["DELETE", "GET"]


@pytest.mark.parametrize(
    "read",
    [data({"revoked": "0001-01-01T00:00:00Z"}), data({}), text(""), text("", 404), page(200), refusal(403, "no")],
)
async def test_any_other_read_leaves_the_500_an_error(tailnet: TailnetClient, server: StandIn, read) -> None:
    server.on("DELETE", KEY, refusal(500, "internal server error"))
    server.on("GET", KEY, read)
    with pytest.raises(Unavailable, match="revoking an auth key: 500"):
        await tailnet.revoke_key(AuthKey(id="k1", key=""))


async def test_a_pause_asked_of_that_read_reaches_the_caller(tailnet: TailnetClient, server: StandIn) -> None:
    server.on("DELETE", KEY, refusal(500, "internal server error"))
    server.on("GET", KEY, refusal(429, "slow down", retry_after="7"))
    with pytest.raises(RateLimited) as raised:
        await tailnet.revoke_key(AuthKey(id="k1", key=""))
    assert raised.value.retry_after == 7
