"""Secrets. Only what is named here leaves the watcher; keys are compared through their digests."""

from fantail import proxy_secrets, queries, well_known
from fantail.objects import Object, annotations_of, dig, digest, json_object, labels_of, name_of, non_empty, pick
from fantail.queries import Query
from fantail.settings import ProxySettings
from fantail_watcher.cache import Part, Projection
from fantail_watcher.projections.children import index, strip

_REPORTS = ("device_id", "device_fqdn", "device_ips", "pod_uid", "tailscale_capver", "https_endpoint")
_CREDENTIALS = ("client_id", "client_secret", "audience", "api_key")


def secret(obj: Object, settings: ProxySettings) -> Projection:
    data, labels, parent = proxy_secrets.decoded(obj), labels_of(obj), well_known.parent_of(obj)
    body = strip(obj)
    body["metadata"]["annotations"] = {k: v for k, v in annotations_of(obj).items() if k.startswith("fantail/")}
    body |= {"data": pick(data, *_REPORTS), "facts": _facts(data)}
    node_id = body["facts"].get("nodeId")
    device = {"device": Part({}, (queries.device(node_id),))} if node_id else {}
    if not parent:
        if held := [name for name in _CREDENTIALS if data.get(name, "").strip()]:
            body["facts"] |= {"credentials": held, "edition": obj["metadata"].get("resourceVersion", "")}
        return index(body, settings, **device)
    body["data"] |= _config_files(data)
    if labels.get(well_known.SECRET_TYPE) == "certs":
        return index(body, settings, queries.certificates_of(labels.get(well_known.PROXY_GROUP, "")))
    terms: list[Query] = [queries.DEVICES]
    if tailnet := annotations_of(obj).get(well_known.TAILNET):
        terms.append(queries.users_of(tailnet))
    is_replica = parent.kind == "ProxyGroup" and labels.get(well_known.SECRET_TYPE) == "state"
    parts = _replica_parts(parent.name, body, data) if is_replica else {}
    return index(body, settings, *terms, **parts, **device)


def _facts(data: dict[str, str]) -> Object:
    key, refused = proxy_secrets.auth_key(data), data.get(proxy_secrets.REISSUE_MARKER)
    facts = non_empty(
        nodeId=proxy_secrets.node_id(data),
        loginName=str(dig(proxy_secrets.profile(data), "Config", "UserProfile", "LoginName") or ""),
        key=key and digest(key),
        certificate=bool(data.get("tls.crt") and data.get("tls.key")),
        proxyState=any(name in data for name in ("_machinekey", "_current-profile", "_profiles", *_REPORTS)),
    )
    return facts if refused is None else facts | {"refusedKey": refused and digest(refused)}


def _config_files(data: dict[str, str]) -> dict[str, str]:
    names = filter(proxy_secrets.is_config_file, data)
    files = {name: proxy_secrets.with_key(name, data[name], proxy_secrets.KEY_PLACEHOLDER) for name in names}
    return files | pick(data, "serve-config")


def _replica_parts(group: str, body: Object, data: dict[str, str]) -> dict[str, Part]:
    """A replica's reports, an entry at a time, so that each member hears only of its own."""
    replica = name_of(body)
    state = {"kind": "Secret", "metadata": {"name": replica}, "data": body["data"], "facts": body["facts"]}
    parts = {"replica": Part(state, (queries.replicas_of(group),))}
    egress = json_object(data.get("egress-services"))
    services = egress.get("services")
    for name, value in services.items() if isinstance(services, dict) else ():
        report = {"kind": "Report", "replica": replica, "value": value} | pick(egress, "podIPv4", "podIPv6")
        parts[f"report {name}"] = Part(report, (queries.entry(group, name),))
    if ingress := json_object(data.get("ingress-config.json")):
        report = {"replica": replica} | pick(ingress, "configs", "podIPv4", "podIPv6")
        parts["reports"] = Part(report, (queries.ingress_reports_of(group),))
    advertised = proxy_secrets.profile(data).get("AdvertiseServices")
    for name in advertised if isinstance(advertised, list) else ():
        parts[f"advert {name}"] = Part({"kind": "Advert", "replica": replica}, (queries.entry(group, str(name)),))
    return parts
