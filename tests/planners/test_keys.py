"""When a replica gets, keeps or loses its auth key."""

import json

from fantail.objects import Key
from fantail.steps import KEY_LIFETIME, Retag
from fantail_sandbox.manifests import EXITS, balancer
from planners.desk import NOW, TILL, Desk, file, made, one, steps
from planners.memory import settled


def record(minted=NOW, reissues=0):
    return {"fantail/key": json.dumps({"id": "k1", "minted": minted, "reissues": reissues})}


async def after(state=None, annotations=None):
    plan = await Desk(balancer()).provision(TILL, state, annotations)
    [secret] = made(plan, "Secret")
    return plan, secret.mint, "AuthKey" in file(plan, "cap-107.hujson")


async def test_a_new_proxy_orders_a_key_with_its_tags_trimmed():
    [secret] = made(await Desk(balancer(tags="tag:a, tag:b")).plan(TILL), "Secret")
    assert secret.mint.tags == ["tag:a", "tag:b"]


async def test_an_unused_key_is_kept_and_never_seen_by_the_planner():
    plan, order, has_key = await after(annotations=record())
    assert (order, has_key) == (None, True)
    assert "tskey" not in repr(plan)


async def test_an_unused_key_is_replaced_before_it_expires():
    _, order, _ = await after(annotations=record(NOW - KEY_LIFETIME + 60))
    assert order is not None


async def test_the_key_goes_after_login():
    assert (await after({"device_id": "n1"}))[1:] == (None, False)


async def test_a_fresh_key_stays_while_the_old_one_is_still_marked():
    assert (await after({"device_id": "n1", "reissue_authkey": "tskey-auth-older"}))[1:] == (None, True)


async def test_reissues_back_off():
    plan, order, _ = await after({"reissue_authkey": "tskey-auth-one"}, record(reissues=3))
    assert (order, plan.again) == (None, 20)


async def test_only_an_edit_retags():
    adopted, _, _ = await after({"device_id": "n1"}, {"fantail/tags": None})
    edited, _, _ = await after({"device_id": "n1"}, {"fantail/tags": "tag:old"})
    assert (steps(adopted, Retag), steps(edited, Retag)) == ([], [Retag("", "n1", ["tag:k8s"])])


async def test_tags_edited_before_login_wait_for_the_device():
    plan, order, _ = await after(annotations={"fantail/tags": "tag:old"})
    assert (order, one(plan, "Secret")["metadata"]["annotations"]["fantail/tags"]) == (None, "tag:old")


async def test_another_releases_config_files_stay_in_step():
    plan, _, _ = await after({"device_id": "n1", "cap-200.hujson": '{"Hostname":"stale"}', "cap-32.hujson": "{}"})
    data = one(plan, "Secret")["data"]
    assert (data["cap-200.hujson"], data["cap-32.hujson"]) == (data["cap-107.hujson"], None)


async def test_the_installations_tag_is_not_mixed_with_the_clients_own():
    async def minted_tags(tags):
        [secret] = made(await Desk(balancer(tags=tags), installation="north").plan(TILL), "Secret")
        return secret.mint.tags

    assert await minted_tags("tag:a") == ["tag:a", "tag:fantail-north"]
    assert await minted_tags("tag:k8s-operator") == ["tag:k8s-operator"]


async def test_no_key_is_left_by_a_deletion_that_overtakes_the_finalizer():
    memory = await settled()
    patch = memory.server.patch

    async def overtaken(where, change, *rest, **options):
        """The API server had judged the deletion by the object as it was before this patch."""
        written = await patch(where, change, *rest, **options)
        if where.kind == "ProxyGroup":
            memory.server.store(
                written | {"metadata": written["metadata"] | {"finalizers": [], "deletionTimestamp": "now"}}
            )
        return written

    memory.server.patch = overtaken
    await memory.apply(EXITS)
    await memory.run(Key("ProxyGroup", "", "exits"))
    assert [write.split()[0] for write in memory.client.writes] == ["mint", "mint", "revoke", "revoke"]
    assert memory.tailnet.unused_keys == {}
