"""The objects that users write."""

from fantail import queries, well_known
from fantail.objects import Key, Object, annotations_of, dig, finalizers_of, key_of, labels_of, non_empty, pick
from fantail.queries import Query
from fantail.settings import ProxySettings
from fantail_kinds.intent import EXPOSE, holding_of, hostname_of, intent_of
from fantail_watcher.cache import WHOLE, Part, Projection
from fantail_watcher.projections.children import by_name, index, stranger, strip

_GROUP_FINALIZERS = {well_known.GROUP_INGRESS_FINALIZER, well_known.GROUP_SERVICE_FINALIZER}


def custom(obj: Object, _settings: ProxySettings) -> Projection:
    key = key_of(obj)
    terms = [queries.outline(key.kind, key.name), queries.every(key.kind, key.namespace)]
    if (tailnet := dig(obj, "spec", "tailnet")) and well_known.FINALIZER in finalizers_of(obj):
        terms.append(queries.users_of(tailnet))
    outline = strip(obj, "spec")
    outline["metadata"].get("annotations", {}).pop(well_known.DEVICES, None)
    parts = {WHOLE: Part(strip(obj, "spec", "status"), (by_name(obj),)), "outline": Part(outline, tuple(terms))}
    return Projection(parts, _woken_by(key))


def _woken_by(key: Key) -> tuple[Key, ...]:
    if key.kind == "ProxyGroupPolicy":
        return (well_known.policy_key(key.namespace),)
    return (key, well_known.audit_key(key.name)) if key.kind == "Tailnet" else (key,)


def tenant_control_plane(obj: Object, _settings: ProxySettings) -> Projection:
    body = strip(obj) | {"spec": {"konnectivity": dig(obj, "spec", "addons", "konnectivity") is not None}}
    if (status := dig(obj, "status", "addons", "konnectivity")) is not None:
        body["status"] = {"addons": {"konnectivity": pick(status, "enabled", "configMap")}}
    return Projection({WHOLE: Part(body, (by_name(obj),))}, (key_of(obj),))


def ingress(obj: Object, settings: ProxySettings) -> Projection:
    if _concerns_us(obj, settings):
        return _member(obj, settings, {})
    return Projection({WHOLE: Part(stranger(obj), (by_name(obj),))})


def service(obj: Object, settings: ProxySettings) -> Projection:
    key, spec = key_of(obj), obj["spec"]
    ports = [pick(port, "name", "port", "appProtocol") for port in spec.get("ports", [])]
    backend = stranger(obj) | {"spec": non_empty(clusterIP=spec.get("clusterIP"), ports=ports)}
    as_backend = queries.backend(key.name, key.namespace)
    parts = _node_ports(obj)
    if key.namespace == settings.namespace and well_known.parent_of(obj):
        return _proxy_service(obj, settings, parts | {"backend": Part(backend, (as_backend,))})
    if _concerns_us(obj, settings):
        return _member(obj, settings, parts | {"backend": Part(backend, (as_backend,))})
    return Projection(parts | {WHOLE: Part(backend, (by_name(obj), as_backend))})


def _node_ports(obj: Object) -> dict[str, Part]:
    spec = obj["spec"]
    ports = [port.get("nodePort") for port in spec.get("ports", [])] + [spec.get("healthCheckNodePort")]
    body = {"service": key_of(obj), "ports": [port for port in ports if port]}
    return {"node ports": Part(body, (queries.NODE_PORTS,))} if body["ports"] else {}


def _proxy_service(obj: Object, settings: ProxySettings, parts: dict[str, Part]) -> Projection:
    labels, terms = labels_of(obj), []
    if labels.get(well_known.PARENT_TYPE) in ("svc", "ingress") and obj["spec"].get("type") == "ClusterIP":
        terms.append(queries.DNS_SERVICES)
    if well_known.DNS_FINALIZER in finalizers_of(obj):
        terms.append(queries.DNS_RECORDED)
    if (group := labels.get(well_known.PROXY_GROUP)) and "deletionTimestamp" not in obj["metadata"]:
        route = {"name": key_of(obj).name, "parent": well_known.parent_of(obj), "ports": obj["spec"].get("ports", [])}
        parts["route"] = Part(route, (queries.egress_routes_of(group),))
    return index(strip(obj, "spec", "status"), settings, *terms, **parts)


def _concerns_us(obj: Object, settings: ProxySettings) -> bool:
    """Whether it asks for something, or still bears our marks. Any other object causes no run."""
    conditions = dig(obj, "status", "conditions") or []
    return (
        bool(intent_of(obj, settings).role)
        or any(name in (well_known.PROXY_GROUP, well_known.APPLIED) for name in annotations_of(obj))
        or annotations_of(obj).get(EXPOSE, "false") != "false"
        or any(name.startswith("tailscale.com/") for name in finalizers_of(obj))
        or any(condition["type"].startswith("Tailscale") for condition in conditions)
    )


def _member(obj: Object, settings: ProxySettings, parts: dict[str, Part]) -> Projection:
    intent, holding = intent_of(obj, settings), holding_of(obj)
    terms: list[Query] = [queries.members_of(intent.group)] if intent.group else []
    if (intent.group and intent.role == "exposed") or _GROUP_FINALIZERS.intersection(finalizers_of(obj)):
        terms.append(queries.claimants_of(hostname_of(obj)))
    if holding:
        terms += [queries.members_of(holding.group), queries.claimants_of(holding.hostname)]
        terms += [queries.holdings_in(holding.tailnet), queries.users_of(holding.tailnet)]
    if terms:
        parts["member"] = Part(strip(obj, "spec"), tuple(dict.fromkeys(terms)))
    return Projection({WHOLE: Part(strip(obj, "spec", "status"), (by_name(obj),)), **parts}, (key_of(obj),))
