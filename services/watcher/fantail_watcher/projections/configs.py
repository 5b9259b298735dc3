"""ConfigMaps. Their values are served as digests, and a group's an entry at a time."""

from fantail import proxy_secrets, queries, well_known
from fantail.objects import Object, digest, json_object
from fantail.settings import ProxySettings
from fantail_watcher.cache import Part, Projection
from fantail_watcher.projections.children import index, strip


def config_map(obj: Object, settings: ProxySettings) -> Projection:
    files = proxy_secrets.decoded(obj, "binaryData")
    body = strip(obj) | {"data": _digests(obj.get("data") or {}), "binaryData": _digests(files)}
    parent = well_known.parent_of(obj)
    if not parent or parent.kind != "ProxyGroup":
        return index(body, settings)
    group, parts = parent.name, {}
    for file, entries in _entries(files).items():
        for name, value in entries.items():
            entry = {"kind": "Entry", "file": file, "name": name, "value": value}
            parts[f"{file} {name}"] = Part(entry, (queries.entry(group, name), queries.entries_of(group)))
    for name, limit in (well_known.read_record(obj, well_known.REFUSED, dict[str, str]) or {}).items():
        parts[f"refusal {name}"] = Part({"kind": "Refusal", "limit": limit}, (queries.entry(group, name),))
    return index(body, settings, **parts)


def _digests(texts: dict[str, str]) -> dict[str, str]:
    return {name: f"sha256:{digest(text)}" for name, text in texts.items()}


def _entries(files: dict[str, str]) -> dict[str, Object]:
    found = {name: json_object(files.get(name)) for name in ("egress-services", "ingress-config.json")}
    found["serve-config.json"] = json_object(files.get("serve-config.json")).get("Services") or {}
    return {
        file: {name: value for name, value in entries.items() if isinstance(value, dict)}
        for file, entries in found.items()
        if isinstance(entries, dict)
    }
