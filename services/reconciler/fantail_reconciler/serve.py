"""An Ingress's rules, as the handlers of a Tailscale serve config."""

from collections.abc import Iterator
from typing import NamedTuple

from fantail import queries, validation
from fantail.conditions import Event
from fantail.objects import Key, Object, annotations_of, dig, host_port, key_of, namespace_of
from fantail.options import APP_PROTOCOL
from fantail.queries import Query

FUNNEL = "tailscale.com/funnel"
HTTP_ENDPOINT = "tailscale.com/http-endpoint"
HTTP_REDIRECT = "tailscale.com/http-redirect"
REDIRECT = {"Redirect": "301:https://${HOST}${REQUEST_URI}"}

Backends = dict[Key, Object]


class Handlers(NamedTuple):
    by_path: dict[str, Object]
    events: list[Event]


def is_on(obj: Object | None, annotation: str) -> bool:
    return annotations_of(obj).get(annotation) == "true"


def serves_http(ingress: Object) -> bool:
    return annotations_of(ingress).get(HTTP_ENDPOINT) == "enabled"


def asks(ingress: Object) -> list[Query]:
    names = {dig(path["backend"], "service", "name") for _, path in _paths(ingress)}
    return [queries.backend(name, namespace_of(ingress)) for name in sorted(filter(None, names))]


def indexed(services: list[Object]) -> Backends:
    return {key_of(service): service for service in services}


def handlers(ingress: Object, backends: Backends, hosts: set[str]) -> Handlers:
    """`hosts` are the names that a rule may have. All paths match by prefix, and a later duplicate wins."""
    found = Handlers({}, [])
    for host, entry in _paths(ingress):
        path = entry.get("path") or "/"
        if host and host not in hosts:
            message = f"the rule for host {validation.quote(host)} is skipped: it is not this Ingress's TLS host"
            found.events.append(Event("InvalidIngressBackend", message))
            continue
        if not entry.get("path"):
            found.events.append(Event("PathUndefined", "a rule has no path, so it is served at /", warning=False))
        if entry.get("pathType") == "Exact":
            message = f"path {validation.quote(path)} matches by prefix: pathType Exact is not supported"
            found.events.append(Event("UnsupportedPathTypeExact", message))
        origin, problem = _origin(ingress, entry["backend"], backends)
        if problem:
            found.events.append(Event("InvalidIngressBackend", f"path {validation.quote(path)} is skipped: {problem}"))
        else:  # The proxy strips the mount point, so the target repeats it.
            found.by_path[path] = {"Proxy": origin + path}
    if not found.by_path:
        found.events.append(Event("NoValidBackends", "the Ingress has no valid backend, so nothing is served"))
    return found


def config(domain: str, https: dict[str, Object], http: dict[str, Object] | None) -> Object:
    tcp, web = {"443": {"HTTPS": True}}, {f"{domain}:443": {"Handlers": https}}
    if http is not None:
        tcp["80"], web[f"{domain}:80"] = {"HTTP": True}, {"Handlers": http}
    return {"TCP": tcp, "Web": web}


def redirects(ingress: Object, https: dict[str, Object]) -> dict[str, Object] | None:
    return dict.fromkeys(https, REDIRECT) if is_on(ingress, HTTP_REDIRECT) else None


def _paths(ingress: Object) -> Iterator[tuple[str, Object]]:
    if default := dig(ingress, "spec", "defaultBackend"):
        yield "", {"path": "/", "backend": default}
    for rule in dig(ingress, "spec", "rules") or []:
        for path in dig(rule, "http", "paths") or []:
            yield rule.get("host", ""), path


def _origin(ingress: Object, backend: Object, backends: Backends) -> tuple[str, str]:
    """A backend's scheme, address and port, or else why it has none."""
    if "service" not in backend:
        return "", "its backend is not a Service"
    key, asked = Key("Service", namespace_of(ingress), backend["service"]["name"]), backend["service"].get("port", {})
    if key not in backends:
        return "", f"{key} does not exist"
    spec = backends[key]["spec"]
    if spec.get("clusterIP") in (None, "None"):
        return "", f"{key} has no cluster IP"
    by_name = {port.get("name"): port["port"] for port in spec.get("ports", [])}
    number = by_name.get(asked["name"]) if asked.get("name") else asked.get("number")
    if not number:
        return "", f"{key} has no port {validation.quote(asked.get('name', ''))}"
    protocols = {port.get("appProtocol", "").lower() for port in spec.get("ports", []) if port["port"] == number}
    declared = is_on(ingress, APP_PROTOCOL) and protocols & {"https", "kubernetes.io/wss"}
    secure = number == 443 or asked.get("name") == "https" or declared
    return f"{'https+insecure' if secure else 'http'}://{host_port(spec['clusterIP'], number)}", ""
