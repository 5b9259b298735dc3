"""The nameserver's records. They are made afresh from all proxies, so none can go stale."""

from typing import NamedTuple

from fantail import queries, well_known
from fantail.objects import (
    Key,
    Object,
    annotations_of,
    dig,
    digest,
    finalizers_of,
    is_deleting,
    key_of,
    labels_of,
    to_json,
)
from fantail.plan import Patch, Plan
from fantail_kinds import intent
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.dns.nameserver import RECORDS

FILE = "records.json"
RECORD_NAME = "tailscale.com/magic-dnsname"
BATCH_SECONDS = 1.0


class Proxy(NamedTuple):
    service: Object
    name: str = ""
    addresses: tuple[str, ...] = ()


class Snapshot(NamedTuple):
    config_map: Object | None
    proxies: list[Proxy]


async def observe(context: RunContext, _key: Key) -> Snapshot:
    config_map = await context.get(Key("ConfigMap", context.settings.namespace, RECORDS))
    if config_map is None or is_deleting(config_map) or not well_known.parent_of(config_map):
        return Snapshot(None, [Proxy(service) for service in await context.find(queries.DNS_RECORDED)])
    services = await context.find(queries.DNS_SERVICES)
    parents = [well_known.parent_of(service) or key_of(service) for service in services]
    found = await context.gather(*(queries.named(key.kind, key.name, key.namespace) for key in parents))
    names = [
        _name(one[0]) if one and not is_deleting(service) else "" for service, one in zip(services, found, strict=True)
    ]
    wanted = [key_of(service) for service, name in zip(services, names, strict=True) if name and _is_headless(service)]
    slices = dict(
        zip(wanted, await context.gather(*(queries.slices_of(key.name, key.namespace) for key in wanted)), strict=True)
    )
    return Snapshot(
        config_map,
        [
            Proxy(service, name, _addresses(service, slices.get(key_of(service), [])))
            for service, name in zip(services, names, strict=True)
        ],
    )


def _name(parent: Object) -> str:
    if parent["kind"] == "Ingress":
        return str((dig(parent, "status", "loadBalancer", "ingress") or [{}])[0].get("hostname", ""))
    return annotations_of(parent).get(intent.TARGET_NAME, "")


def _is_headless(service: Object) -> bool:
    return well_known.PROXY_GROUP not in labels_of(service)


def _addresses(service: Object, slices: list[Object]) -> tuple[str, ...]:
    if _is_headless(service):
        return tuple(address for found in slices for address in found["addresses"])
    return tuple(service["spec"].get("clusterIPs", []))


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.config_map, rest=BATCH_SECONDS)
    families: dict[str, dict[str, set[str]]] = {"ip4": {}, "ip6": {}}
    for proxy in seen.proxies:
        for address in proxy.addresses if proxy.name else ():
            families["ip6" if ":" in address else "ip4"].setdefault(proxy.name, set()).add(address)
    ip4, ip6 = ({name: sorted(found[name]) for name in sorted(found)} for found in families.values())
    text = to_json({"version": "v1alpha1", "ip4": ip4} | ({"ip6": ip6} if ip6 else {}))
    stored = dig(seen.config_map, "data", FILE)
    if (stored or ip4 or ip6) and stored != f"sha256:{digest(text)}":
        plan.patch({"data": {FILE: text}})
    plan.steps += filter(None, map(_mark, seen.proxies))
    return plan


def _mark(proxy: Proxy) -> Patch | None:
    """The official operator finds records by these marks, should it take over again."""
    finalizers = finalizers_of(proxy.service)
    has_both = (well_known.DNS_FINALIZER in finalizers, annotations_of(proxy.service).get(RECORD_NAME, ""))
    if has_both == (bool(proxy.name), proxy.name):
        return None
    others = [name for name in finalizers if name != well_known.DNS_FINALIZER]
    wanted = [*others, well_known.DNS_FINALIZER] if proxy.name else others
    return Patch(
        proxy.service, {"metadata": {"finalizers": wanted or None, "annotations": {RECORD_NAME: proxy.name or None}}}
    )
