"""What Services and Ingresses share as members of groups."""

from fantail import well_known
from fantail.index import Part, part
from fantail.objects import Object, annotations_of, created_at, dig, is_deleting, key_of, uid_of
from fantail_kinds import intent, queries, requests
from fantail_kinds.declaration import Right
from fantail_kinds.exposure import AppliedRecord, Exposure, Member
from fantail_kinds.intent import Intent
from fantail_kinds.uses import Asked, ProxyAsker

LIST_MEMBERS = Right("reconciler", "cluster", ("list",))  # To make sure that nobody asks for a name, before it goes.


def concerns_us(obj: Object, asked: Intent) -> bool:
    """Whether it asks for something, or still bears our marks."""
    conditions = dig(obj, "status", "conditions") or []
    return (
        asked is not None
        or well_known.APPLIED in annotations_of(obj)
        or well_known.PROXY_GROUP in annotations_of(obj)
        or any(name.startswith("tailscale.com/") for name in well_known.plain_finalizers(obj))
        or any(condition["type"].startswith("Tailscale") for condition in conditions)
    )


def unserved_parts(obj: Object, asked: Intent) -> dict[str, Part]:
    return {} if concerns_us(obj, asked) else {"seems ours": part(True, queries.only_seems_ours(key_of(obj)))}


def proxy_asker_parts(obj: Object, asked: Asked, *, is_valid: bool) -> dict[str, Part]:
    """For its namespace's quota."""
    if is_deleting(obj):
        return {}
    key, may_get_one = key_of(obj), is_valid and not requests.is_suspended(obj)
    asker = ProxyAsker(key, created_at(obj), list(asked) if may_get_one else None)
    return {"proxy": part(asker, queries.proxy_askers(key.namespace))}


def member_of(obj: Object, asked: Intent, hostname: str, finalizer: str) -> Member | None:
    """None for an object that has nothing to do with ingress groups."""
    record = well_known.read_record(obj, well_known.APPLIED, AppliedRecord)
    if record and record.uid != uid_of(obj):  # It came along with a copied manifest.
        record = None
    has_finalizer = finalizer in well_known.plain_finalizers(obj)
    asks_for_group = isinstance(asked, intent.Exposed) and asked.group
    if not (asks_for_group or has_finalizer or record):
        return None
    is_leaving = is_deleting(obj) or (asked is None and not requests.is_suspended(obj))
    return Member(key_of(obj), created_at(obj), is_leaving, has_finalizer, intent.group_of(obj), hostname, record)


def ingress_group_parts(member: Member | None, exposure: Exposure | None) -> dict[str, Part]:
    parts = {}
    if member:
        parts["member"] = part(
            member, queries.member(member.key), *map(queries.members_naming, sorted(member.hostnames))
        )
    if member and member.record and member.record.tailnet:  # Until its claim has been stored.
        parts["tailnet"] = part(member.key, queries.users_of(member.record.tailnet))
    if exposure:
        by_group, by_name = queries.exposures_on(exposure.group), queries.exposures_named(exposure.hostname)
        parts["exposure"] = part(exposure, by_group, by_name, queries.exposure_of(exposure.owner))
    return parts
