"""A replica's config Secret, and when it gets, keeps or loses an auth key."""

from typing import NamedTuple

from fantail import well_known
from fantail.objects import Object, annotations_of, dig, key_of, to_json
from fantail.plan import KEY_LIFETIME, AuthKeyRecord, Ensure, LogOut, MintKey, Plan, Retag
from fantail.proxy_secrets import BARE_KEY_FILE, KEY_PLACEHOLDER, capability_of, is_config_file
from fantail_reconciler.proxies import hostnames
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica

RENEW_AFTER = KEY_LIFETIME - 3600
FIRST_REISSUE_PAUSE = 5
LONGEST_REISSUE_PAUSE = 900


class _Decision(NamedTuple):
    has_key: bool
    order: MintKey | None = None
    again: float | None = None


def write_config(plan: Plan, fleet: ProxySet, replica: Replica, secret: Object, tags: list[str]) -> None:
    """`secret` is a manifest whose data holds JSON values. The key goes into those that are config files."""
    if dispute := fleet.disputes.get(replica.config_name):
        hostnames.settle(plan, fleet.tailnet, dispute)
    tags = list(dict.fromkeys(filter(None, [*tags, fleet.own_tag])))
    decision = _decide(fleet, replica, tags)
    plan.look_again(decision.again)
    recorded = annotations_of(replica.config).get(well_known.TAGS)
    given = ",".join(tags)
    if recorded not in (None, given) and not decision.order:
        if replica.node_id and not replica.asks_for_key:
            plan.steps.append(Retag(fleet.tailnet, replica.node_id, tags))
        else:  # Its key has the old tags, so the device is retagged once it is there.
            given = recorded
    annotations: dict[str, str | None] = {well_known.TAGS: given, well_known.TAILNET: fleet.tailnet or None}
    if not decision.has_key:
        annotations[well_known.KEY] = None
    secret["metadata"]["annotations"] |= annotations
    # A Recorder's volume names the key as an item, and its program cannot be told to do without.
    keyed = decision.has_key or (BARE_KEY_FILE in secret["data"] and bool(dig(replica.config, "facts", "key")))
    if not keyed and dig(replica.config, "facts", "key") and not AuthKeyRecord.read(replica.config).id:
        # The official operator can mint a key for a device that has no need of it, and that one lives 90 days.
        plan.steps.append(LogOut(fleet.tailnet, None, key_of(secret)))
    files = {name: _text(name, value, keyed) for name, value in secret["data"].items()}
    plan.steps.append(
        Ensure(secret | {"data": _other_versions(replica, files) | files}, replica.config, decision.order)
    )


def _decide(fleet: ProxySet, replica: Replica, tags: list[str]) -> _Decision:
    key, record = dig(replica.config, "facts", "key"), AuthKeyRecord.read(replica.config)
    if replica.asks_for_key and (not key or key == replica.fact("refusedKey")):
        pause = min(FIRST_REISSUE_PAUSE * 2 ** min(record.reissues - 1, 10), LONGEST_REISSUE_PAUSE)
        if record.reissues and (remaining := record.minted + pause - fleet.now) > 0:
            return _Decision(bool(key), again=remaining)
        return _Decision(True, MintKey(fleet.tailnet, tags, record.reissues + 1, replica.node_id))
    if replica.node_id and not replica.asks_for_key:
        return _Decision(False)
    remaining = record.minted + RENEW_AFTER - fleet.now
    if not key or (record.minted and remaining <= 0):
        return _Decision(True, MintKey(fleet.tailnet, tags, record.reissues))
    return _Decision(True, again=remaining if record.minted else None)


def _text(name: str, value: Object, keyed: bool) -> str:
    if name == BARE_KEY_FILE:
        return KEY_PLACEHOLDER if keyed else ""
    return to_json(value | {"AuthKey": KEY_PLACEHOLDER} if keyed and is_config_file(name) else value)


def _other_versions(replica: Replica, files: dict[str, str]) -> dict[str, str | None]:
    """Another release's files. A proxy goes on reading the newest that it found at its start, so those stay in step."""
    ours = sorted(filter(capability_of, files), key=capability_of)
    found = [name for name in dig(replica.config, "data") or {} if ours and capability_of(name) and name not in files]
    older = {name: [own for own in ours if capability_of(own) < capability_of(name)] for name in found}
    return {name: files[models[-1]] if models else None for name, models in older.items()}
