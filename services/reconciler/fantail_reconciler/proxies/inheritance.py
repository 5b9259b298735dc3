"""What a workload had when it was taken over, and we do not know. Its image may need that, so it stays.

The record names places in the Pod template and not their values, so whoever removes one is rid of it for good.
"""

import copy
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from fantail import well_known
from fantail.apply.changes import POD_DEFAULTS, main_container
from fantail.objects import Object, annotations_of, name_of, to_json

Place = tuple[str, ...]  # Such as ("containers", "tailscale", "env", "TS_NEW").

# The lists of a Pod, each with the field that tells its entries apart.
_LISTS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
}
# What a spec, a class or the server decides. If we do not want it, it is not wanted.
_KNOWN_FIELDS = {
    *("affinity", "dnsConfig", "dnsPolicy", "imagePullSecrets", "nodeName", "nodeSelector", "priorityClassName"),
    *("securityContext", "serviceAccount", "tolerations", "topologySpreadConstraints"),
    *("envFrom", "imagePullPolicy", "resources"),
}
_SOMETIMES_OURS = {
    *("PORT", "TS_DEBUG_FIREWALL_MODE", "TS_SERVE_CONFIG", "EXPERIMENTAL_ALLOW_PROXYING_CLUSTER_TRAFFIC_VIA_INGRESS"),
    *("TS_DEST_IP", "TS_EXPERIMENTAL_DEST_DNS_NAME", "TS_TAILNET_TARGET_IP", "TS_TAILNET_TARGET_FQDN"),
    *("TS_DEBUG_ADDR_PORT", "TS_TAILSCALED_EXTRA_ARGS", "TS_LOCAL_ADDR_PORT", "TS_ENABLE_METRICS"),
    *("TS_DEBUG_ACME_DIRECTORY_URL", "TS_DEBUG_ACME_FORCE_RENEWAL"),
    *("TS_ACME_ACCOUNT_SECRET_NAME", "TS_ACME_ACCOUNT_FIELD", "TSRECORDER_BUCKET", "TSRECORDER_UI"),
    *("TS_INGRESS_PROXIES_CONFIG_PATH", "HOME"),
}
# Earlier releases' ways to say what the config file says now. A proxy refuses some of them beside that file.
_RETIRED = {"TS_AUTHKEY", "TS_AUTH_ONCE", "TS_HOSTNAME", "TS_ROUTES", "EXPERIMENTAL_TS_CONFIGFILE_PATH"}
_CONFIG_PATHS = ("/etc/tsconfig", "/etc/tailscaled")
_LISTENERS = ("debug", "metrics")


class Kept(msgspec.Struct, frozen=True, omit_defaults=True):
    places: list[Place] = []
    rules: list[Object] = []  # Of its Role.


def is_unadopted(workload: Object | None) -> bool:
    return workload is not None and well_known.TEMPLATE not in annotations_of(workload)


def record_of(workload: Object | None) -> Kept | None:
    return well_known.read_record(workload, well_known.KEPT, Kept)


def keep(wanted: Object, current: Object | None, role: Object | None = None) -> None:
    """Add it to the wanted workload. What we have come to set ourselves is ours from then on."""
    record = record_of(current)
    if current is None or not (record or is_unadopted(current)):
        return
    pod, old = wanted["spec"]["template"]["spec"], current["spec"]["template"]["spec"]
    unknown = dict(_unknown_in_pod(old, pod, main_container(current)["name"], main_container(wanted)["name"]))
    places = [place for place in unknown if record is None or place in record.places]
    for place in places:
        _put(pod, place, copy.deepcopy(unknown[place]))
    wanted["metadata"]["annotations"][well_known.KEPT] = to_json(Kept(sorted(places), rules(current, role)))


def rules(workload: Object | None, role: Object | None) -> list[Object]:
    """The rights that its Pods had besides those that we give."""
    if record := record_of(workload):
        return record.rules
    if not (role and is_unadopted(workload)):
        return []
    return [unknown for rule in role.get("rules") or [] if (unknown := _unknown_in_rule(rule, name_of(role)))]


def _unknown_in_rule(rule: Object, owner: str) -> Object | None:
    if rule.get("resources") == ["events"]:
        return None
    if rule.get("resources") != ["secrets"]:
        return rule
    known = re.compile(rf"{re.escape(owner)}(-auth)?-[0-9]+(-config)?|{well_known.ACME_ACCOUNTS}")
    names = [name for name in rule.get("resourceNames") or [] if not known.fullmatch(name)]
    return rule | {"resourceNames": names} if names else None


def _unknown_in_pod(old: Object, new: Object, old_main: str, new_main: str) -> Iterator[tuple[Place, Any]]:
    # Under another name it is the same proxy all the same, and a Pod must not run two.
    containers = [one | {"name": new_main} if one["name"] == old_main else one for one in old["containers"]]
    unknown = dict(_unknown_in(old | {"containers": containers}, new, ()))
    mounted = {mount["name"] for value in unknown.values() for mount in _mounts_in(value)}
    yield from ((place, value) for place, value in unknown.items() if place[0] != "volumes" or place[1] in mounted)


def _mounts_in(value: Any) -> list[Object]:
    """`value` may be a mount, or a container."""
    if not isinstance(value, dict):
        return []
    return [value] if "mountPath" in value else value.get("volumeMounts", [])


def _unknown_in(old: Object, new: Object, above: Place) -> Iterator[tuple[Place, Any]]:
    for field, value in sorted(old.items()):
        if field in _LISTS:
            yield from _unknown_in_list(field, value, new, above)
        elif field not in new and field not in _KNOWN_FIELDS and value != POD_DEFAULTS.get(field):
            yield (*above, field), value


def _unknown_in_list(field: str, entries: list[Object], new: Object, above: Place) -> Iterator[tuple[Place, Any]]:
    ours = {str(entry[_LISTS[field]]): entry for entry in new.get(field, [])}
    for entry in entries:
        name = str(entry[_LISTS[field]])
        if name not in ours and not _is_known(field, entry):
            yield (*above, field, name), entry
        elif name in ours and field in ("containers", "initContainers"):
            yield from _unknown_in(entry, ours[name], (*above, field, name))


def _is_known(field: str, entry: Object) -> bool:
    match field:
        case "env":
            return entry["name"] in _SOMETIMES_OURS or entry["name"] in _RETIRED
        case "volumeMounts":
            return bool(entry["mountPath"].startswith(_CONFIG_PATHS))
        case "ports":
            return entry.get("name") in _LISTENERS
        case _:
            return field == "initContainers" and entry["name"] == "sysctler"


def _put(holder: Object, place: Place, value: Any) -> None:
    match place:
        case (field,):
            holder[field] = value
        case (field, _):
            holder[field] = [*holder.get(field, []), value]
        case (field, name, *rest):
            _put(next(entry for entry in holder[field] if entry["name"] == name), tuple(rest), value)
