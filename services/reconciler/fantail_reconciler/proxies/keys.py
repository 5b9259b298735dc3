"""A replica's config Secret, and when it gets, keeps or loses an auth key."""

from typing import NamedTuple

from fantail import well_known
from fantail.evidence import KeyExpired
from fantail.objects import Object, json_object, key_of, to_json
from fantail.plan import Plan
from fantail.proxy_secrets import BARE_KEY_FILE, K8S_PROXY_FILE, KEY_PLACEHOLDER, capability_of, is_config_file
from fantail.settings import ProxySettings
from fantail.steps import KEY_LIFETIME, DeleteDevice, Destroy, Ensure, MintKey, Patch, Retag, RevokeUnusedKey
from fantail_reconciler.proxies import hostnames, logins, volumes
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.unknown_keys import with_unknown_keys

RENEW_AFTER = KEY_LIFETIME - 3600


class _Decision(NamedTuple):
    has_key: bool
    mint: MintKey | None = None
    again: float | None = None


def write_config(plan: Plan, proxies: ProxySet, replica: Replica, secret: Object, tags: list[str]) -> None:
    """`secret` is a manifest whose data holds JSON values. The auth key goes into those that are config files."""
    if dispute := proxies.name_disputes.get(replica.config_name):
        hostnames.settle(plan, proxies.children.parent, proxies.tailnet, dispute)
    tags = _with_own_tag(tags, replica, proxies.settings)
    decision = _reissue(plan, proxies, replica, tags) if replica.awaits_key else _decide(proxies, replica, tags)
    plan.look_again(decision.again)
    annotations = secret["metadata"]["annotations"]
    annotations[well_known.TAGS] = ",".join(tags) if decision.mint else _retag(plan, proxies, replica, tags)
    annotations[well_known.TAILNET] = proxies.tailnet or None
    if not decision.has_key:
        annotations[well_known.KEY] = None
    # A Recorder's volume names the key as an item, and its program cannot be told to do without.
    has_key = decision.has_key or (BARE_KEY_FILE in secret["data"] and bool(replica.key_digest))
    if not has_key and replica.key_digest and not replica.key_record.id:
        # The official operator can mint a key for a device that has no need of it, and that one lives 90 days.
        plan.steps.append(RevokeUnusedKey(proxies.tailnet, key_of(secret)))
    files = _other_versions(replica, secret["data"]) | secret["data"]
    if proxies.was_taken_over:
        files |= _with_unknown_keys(replica, files)
    wanted = secret | {"data": {name: _text(name, value, has_key) for name, value in files.items()}}
    write = Ensure(wanted, replica.config.obj if replica.config else None, decision.mint)
    if K8S_PROXY_FILE not in files:  # k8s-proxy has no volume, and watches its Secret itself.
        write = volumes.mark_ensure(write, [replica.pod])
    if replica.config and decision.mint:  # The Secret is there, so the other replicas need not wait for the tailnet.
        plan.aside(write)
    else:
        plan.steps.append(write)


def _with_own_tag(tags: list[str], replica: Replica, settings: ProxySettings) -> list[str]:
    """Unless it owns itself, the API refuses the client's tag beside any other. A device that has both keeps them."""
    has_it = settings.own_tag in replica.config_annotations.get(well_known.TAGS, "").split(",")
    may_have_it = has_it or set(tags).isdisjoint(settings.operator_tags)
    return list(dict.fromkeys([*tags, settings.own_tag] if settings.own_tag and may_have_it else tags))


def _retag(plan: Plan, proxies: ProxySet, replica: Replica, tags: list[str]) -> str:
    """Gives the tags to record until that has worked."""
    wanted = ",".join(tags)
    recorded = replica.config_annotations.get(well_known.TAGS, wanted)
    if recorded == wanted:
        return wanted
    # One that has no device yet has a key with the old tags, so it is retagged once it has joined.
    if replica.config and replica.node_id and not replica.asks_for_key:
        note = Patch(replica.config.obj, {"metadata": {"annotations": {well_known.TAGS: wanted}}})
        plan.aside(Retag(proxies.tailnet, replica.node_id, tags), note)
    return recorded


def _reissue(plan: Plan, proxies: ProxySet, replica: Replica, tags: list[str]) -> _Decision:
    """A new key makes a new device, so only a replica whose own is gone or expired gets one."""
    record, has_key = replica.key_record, bool(replica.key_digest)
    lookup = proxies.failed_logins.get(replica.node_id)
    if lookup and lookup.error:
        plan.warn(lookup.problem("DeviceLookupFailed"))
        plan.retry = True
        return _Decision(has_key)
    if proxies.has_valid_device(replica):
        logins.retry(plan, replica, proxies.now)
        return _Decision(has_key)
    remaining = record.minted + logins.pause_after(record.reissues) - proxies.now
    if record.reissues and remaining > 0:
        return _Decision(has_key, again=remaining)
    expired = None
    if lookup and lookup.value:
        expired = Destroy(DeleteDevice(proxies.tailnet, replica.node_id), KeyExpired(proxies.children.parent))
    return _Decision(True, MintKey(proxies.tailnet, tags, record.reissues + 1, expired))


def _decide(proxies: ProxySet, replica: Replica, tags: list[str]) -> _Decision:
    record = replica.key_record
    if replica.node_id and not replica.asks_for_key:
        return _Decision(False)
    remaining = record.minted + RENEW_AFTER - proxies.now
    if not replica.key_digest or (record.minted and remaining <= 0):
        return _Decision(True, MintKey(proxies.tailnet, tags, record.reissues))
    return _Decision(True, again=remaining if record.minted else None)


def _with_unknown_keys(replica: Replica, files: dict[str, Object | None]) -> dict[str, Object]:
    current = {name: json_object(text) for name, text in replica.config_files.items()}
    return {name: with_unknown_keys(value, current.get(name)) for name, value in files.items() if value}


def _text(name: str, value: Object | None, has_key: bool) -> str | None:
    if value is None:
        return None
    if name == BARE_KEY_FILE:
        return KEY_PLACEHOLDER if has_key else ""
    return to_json(value | {"AuthKey": KEY_PLACEHOLDER} if has_key and is_config_file(name) else value)


def _other_versions(replica: Replica, files: dict[str, Object]) -> dict[str, Object | None]:
    """Another release's files. A proxy goes on reading the newest that it found at its start, so those stay in step."""
    ours = sorted(filter(capability_of, files), key=capability_of)
    others: dict[str, Object | None] = {}
    for name in replica.config_files:
        if ours and capability_of(name) and name not in files:
            older = [own for own in ours if capability_of(own) < capability_of(name)]
            others[name] = files[older[-1]] if older else None
    return others
