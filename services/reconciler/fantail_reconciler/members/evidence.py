"""Rebuilds a claim from the one thing that no tenant can write: whom a group's entry for the name leads to.

That imports the members of the official operator and of release 0.1.0, which stored no claims. It also
replaces claims that a restore has lost, or that went stale while one of those operators ran.
"""

from typing import Any

from fantail import well_known
from fantail.index import Query
from fantail.objects import Key, labels_of
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.claims import NameClaim, ServiceName
from fantail_kinds.exposure import Member
from fantail_kinds.parents import parent_of
from fantail_kinds.views import FORWARD_FILE, IngressEntry


def first_reads(entry: IngressEntry) -> list[Query[Any]]:
    return [queries.outline("ProxyGroup", entry.group), *map(queries.backend_at, entry.cluster_ips)]


async def rightful_claim(
    view: View, name: ServiceName, stored: NameClaim | None, entries: list[IngressEntry]
) -> NameClaim | None:
    served = [(entry, key) for entry in entries for key in await _served_by(view, entry)]
    if stored and any((key, entry.group) == (stored.owner, stored.group) for entry, key in served):
        return stored
    for entry, key in served:
        member = await view.first(queries.member(key))
        if member and await _still_holds(view, member, entry, is_claimed=stored is not None):
            return NameClaim(key, entry.group, name.tailnet, entry.hostname)
    return stored


async def _still_holds(view: View, member: Member, entry: IngressEntry, *, is_claimed: bool) -> bool:
    """An entry outlasts the release of its name by a moment, so it is not enough alone."""
    if member.is_leaving:
        return False
    if member.names(entry.group, entry.hostname):
        return True
    # After a bad edit it no longer says the name. One that released it has another claim, or no finalizer.
    return not is_claimed and member.has_finalizer and not await view.find(queries.claims_of(member.key))


async def _served_by(view: View, entry: IngressEntry) -> list[Key]:
    """The members that an entry may have been made for, the likeliest first."""
    backends = [backend.key for backend in await view.find(*map(queries.backend_at, entry.cluster_ips))]
    if entry.file == FORWARD_FILE:
        return backends
    # Ingresses often share their backends, or have none left. The name's certificate says whose it is.
    for certificate in await view.find(queries.certificates_named(entry.hostname)):
        parent = parent_of(certificate.obj, view.settings.namespace)
        if parent and labels_of(certificate.obj).get(well_known.PROXY_GROUP) == entry.group:
            return [parent]
    namespaces = {backend.namespace for backend in backends}
    members = await view.find(queries.members_naming(entry.hostname))
    ingresses = [one for one in members if one.key.kind == "Ingress" and one.has_finalizer]
    neighbours = [one for one in ingresses if one.key.namespace in namespaces]

    def rank(member: Member) -> tuple[bool, str, Key]:
        has_record = member.record is not None and member.record.hostname == entry.hostname
        return not has_record, member.created, member.key

    return [member.key for member in sorted(neighbours, key=rank)]
