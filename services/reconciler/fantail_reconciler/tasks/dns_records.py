"""The nameserver's records. They are made afresh from all proxies, so none can go stale.

A name is the one that the proxy was given or reports, and not what its parent says now: that may be invalid.
"""

from typing import Any, NamedTuple

from fantail import well_known
from fantail.index import Query, named
from fantail.objects import Key, Object, annotations_of, dig, finalizers_of, is_deleting, key_of, labels_of, to_json
from fantail.plan import Plan
from fantail.steps import Patch
from fantail_kinds import intent, queries
from fantail_kinds.parents import parent_of
from fantail_kinds.resources import configmap
from fantail_kinds.views import ProxyPod
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.dnsconfig import RECORDS
from fantail_reconciler.proxies import volumes
from fantail_reconciler.proxies.replica import NO_HTTPS, Replica
from fantail_reconciler.proxies.standalone import SERVE_FILE

FILE = "records.json"
BATCH_SECONDS = 1.0


class Proxy(NamedTuple):
    service: Object
    name: str = ""
    addresses: tuple[str, ...] = ()


class Snapshot(NamedTuple):
    config_map: Object | None
    proxies: list[Proxy]
    nameservers: list[ProxyPod]


async def observe(context: RunContext, _key: Key) -> Snapshot:
    namespace = context.settings.namespace
    config_map = await context.get(Key("ConfigMap", namespace, RECORDS))
    if config_map is None or is_deleting(config_map) or not parent_of(config_map, namespace):
        return Snapshot(None, [Proxy(service) for service in await context.objects(queries.DNS_RECORDED)], [])
    services = await context.objects(queries.DNS_SERVICES)
    parents = [(service, parent) for service in services if (parent := parent_of(service, namespace))]
    await context.prefetch(*(query for service, parent in parents for query in _first_reads(service, parent)))
    names = [await _name(context, service, parent) for service, parent in parents]
    headless = [key_of(one) for (one, _), name in zip(parents, names, strict=True) if name and not _group_of(one)]
    await context.prefetch(*map(queries.endpoints_of, headless))
    proxies = [
        Proxy(service, name, await _addresses(context, service) if name else ())
        for (service, _), name in zip(parents, names, strict=True)
    ]
    return Snapshot(config_map, proxies, await context.read_untracked(queries.NAMESERVER_PODS))


def _group_of(service: Object) -> str:
    return labels_of(service).get(well_known.PROXY_GROUP, "")


def _first_reads(service: Object, parent: Key) -> list[Query[Any]]:
    key = key_of(service)
    if group := _group_of(service):
        return [queries.egress_entry(group, key.name)]
    if parent.kind == "Ingress":
        return [queries.secret(key.namespace, f"{key.name}-0")]
    return [queries.given_target(key.name), named(parent)]


async def _name(context: RunContext, service: Object, parent: Key) -> str:
    key = key_of(service)
    if is_deleting(service):
        return ""
    if group := _group_of(service):
        entry = await context.first(queries.egress_entry(group, key.name))
        return entry.forwarding.target.fqdn if entry else ""
    if parent.kind == "Ingress":
        secret = await context.first(queries.secret(key.namespace, f"{key.name}-0"))
        replica = Replica(0, f"{key.name}-0", state=secret, config=secret)
        is_serving = replica.config_files.get(SERVE_FILE, "{}") != "{}" and replica.https_endpoint != NO_HTTPS
        return replica.https_endpoint if is_serving else ""
    given = await context.first(queries.given_target(key.name))
    if given is None:
        return ""
    # The proxy always gets a final dot. The official operator records the name with one only if the user wrote it.
    written = annotations_of(await context.get(parent)).get(intent.TARGET_NAME)
    recorded = annotations_of(service).get(well_known.RECORD_NAME)
    bare = given.fqdn.removesuffix(".")
    return next((name for name in (written, recorded) if name in (bare, given.fqdn)), bare)


async def _addresses(context: RunContext, service: Object) -> tuple[str, ...]:
    if _group_of(service):
        return tuple(service["spec"].get("clusterIPs", []))
    slices = await context.find(queries.endpoints_of(key_of(service)))
    return tuple(address for endpoints in slices for address in endpoints.ready_addresses)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.config_map, rest=BATCH_SECONDS)
    ip4, ip6 = _records(seen.proxies, ipv6=False), _records(seen.proxies, ipv6=True)
    data = {FILE: to_json({"version": "v1alpha1", "ip4": ip4} | ({"ip6": ip6} if ip6 else {}))}
    stored = dig(seen.config_map, "data", FILE)
    if seen.config_map and (stored or ip4 or ip6) and stored != configmap.digests(data)[FILE]:
        plan.steps.append(volumes.mark_patch(Patch(seen.config_map, {"data": data}), seen.nameservers))
    for mark in filter(None, map(_mark, seen.proxies)):
        plan.aside(mark)
    return plan


def _records(proxies: list[Proxy], *, ipv6: bool) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for proxy in proxies:
        for address in proxy.addresses:
            if (":" in address) == ipv6:
                found.setdefault(proxy.name, set()).add(address)
    return {name: sorted(found[name]) for name in sorted(found)}


def _mark(proxy: Proxy) -> Patch | None:
    """The official operator finds records by these marks, should it take over again."""
    finalizers = finalizers_of(proxy.service)
    has_finalizer = well_known.DNS_FINALIZER in finalizers
    if (
        has_finalizer == bool(proxy.name)
        and annotations_of(proxy.service).get(well_known.RECORD_NAME, "") == proxy.name
    ):
        return None
    others = [name for name in finalizers if name != well_known.DNS_FINALIZER]
    wanted = [*others, well_known.DNS_FINALIZER] if proxy.name else others
    metadata = {"finalizers": wanted or None, "annotations": {well_known.RECORD_NAME: proxy.name or None}}
    return Patch(proxy.service, {"metadata": metadata})
