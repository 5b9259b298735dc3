"""An Ingress's paths, as the handlers of a Tailscale serve config."""

from typing import NamedTuple

from fantail import validation
from fantail.conditions import Event
from fantail.objects import Key, Object, host_port
from fantail.plan import Plan
from fantail.problems import Field, Problem, ignored_field, missing, warning
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.exposure import Path, Serve
from fantail_kinds.views import Backend, BackendPort

REDIRECT = {"Redirect": "301:https://${HOST}${REQUEST_URI}"}
INVALID_BACKEND = "InvalidIngressBackend"
_BACKEND_FIX = "create the backend Service and port that the Ingress names, or correct them"
_HOST_FIX = "give the rule the host in spec.tls, or no host"

Backends = dict[Key, Backend]


class Handlers(NamedTuple):
    by_path: dict[str, Object]
    skipped: list[Problem]  # Each says why a path is not served.

    @property
    def nothing_served(self) -> Problem:
        fix = self.skipped[0].fix if self.skipped else _BACKEND_FIX
        message = "the Ingress has no valid backend, so nothing is served"
        return missing(message, ("spec",), reason="NoValidBackends", fix=fix)


class _Ports(NamedTuple):
    """A backend's ports, by name and by number."""

    own: dict[str | int, BackendPort]
    by_target: dict[str | int, BackendPort]

    @classmethod
    def of(cls, backend: Backend) -> "_Ports":
        ports = cls({}, {})
        for port in backend.ports:
            ports.own.setdefault(port.name, port)
            ports.own.setdefault(port.port, port)
            ports.by_target.setdefault(port.target_port, port)
        return ports


async def observe_backends(view: View, services: list[Key]) -> Backends:
    return {backend.key: backend for backend in await view.find(*map(queries.backend, services))}


def handlers(traffic: Serve, backends: Backends, *own_hosts: str) -> Handlers:
    """A rule may have the TLS host or one of `own_hosts`. All paths match by prefix, and a later duplicate wins."""
    found, fields = Handlers({}, []), dict[str, Field]()
    ports = {key: _Ports.of(backends[key]) for key in traffic.backends if key in backends}
    for path in traffic.paths:
        mount = path.path or "/"
        if path.host not in ("", traffic.tls_host, *own_hosts):
            message = f"the rule for host {validation.quote(path.host)} is skipped: it is not this Ingress's TLS host"
            found.skipped.append(warning(message, path.field[:3], reason=INVALID_BACKEND, fix=_HOST_FIX))
        elif isinstance(origin := _origin(traffic, path, backends, ports), Problem):
            found.skipped.append(origin.prefixed(f"path {validation.quote(mount)} is skipped: "))
        else:  # The proxy strips the mount point, so the target repeats it.
            handler = {"Proxy": origin + mount}
            if found.by_path.get(mount, handler) != handler:
                cause = f"a later rule has the path {validation.quote(mount)} too"
                found.skipped.append(ignored_field(fields[mount], cause))
            found.by_path[mount], fields[mount] = handler, path.field
    return found


def report_paths(plan: Plan, traffic: Serve, served: Handlers) -> None:
    """Say which paths are not served as they are written."""
    plan.warn(*served.skipped)
    for path in traffic.paths:
        if not path.path:
            plan.events.append(Event("PathUndefined", "a rule has no path, so it is served at /", warning=False))
        if path.is_exact:
            message = f"path {validation.quote(path.path)} matches by prefix: pathType Exact is not supported"
            plan.warn(warning(message, (*path.field, "pathType"), reason="UnsupportedPathTypeExact"))


def config(domain: str, https: dict[str, Object], http: dict[str, Object] | None) -> Object:
    tcp = {"443": {"HTTPS": True}}
    web = {f"{domain}:443": {"Handlers": https}}
    if http is not None:
        tcp["80"] = {"HTTP": True}
        web[f"{domain}:80"] = {"Handlers": http}
    return {"TCP": tcp, "Web": web}


def group_entry(hostname: str, suffix: str, traffic: Serve, backends: Backends) -> Object:
    """What an ingress group's ConfigMap is to hold for an Ingress."""
    domain = f"{hostname}.{suffix}"
    https = handlers(traffic, backends, hostname, domain).by_path
    return config(domain, https, https if traffic.serves_http else redirects(traffic, https))


def redirects(traffic: Serve, https: dict[str, Object]) -> dict[str, Object] | None:
    return dict.fromkeys(https, REDIRECT) if traffic.redirects_http else None


def _origin(traffic: Serve, path: Path, backends: Backends, ports: dict[Key, _Ports]) -> str | Problem:
    """A backend's scheme, address and port, or else why it has none."""

    def unusable(cause: str) -> Problem:
        return missing(cause, path.field, reason=INVALID_BACKEND, fix=_BACKEND_FIX)

    if path.service is None:
        return unusable("its backend is not a Service")
    backend = backends.get(path.service)
    if backend is None:
        return unusable(f"{path.service} does not exist")
    if not backend.cluster_ips:
        return unusable(f"{path.service} has no cluster IP")
    port = ports[path.service].own.get(path.port_name or path.port_number)
    if port is None:
        return unusable(_lack_of_port(path, ports[path.service]))
    declares_tls = traffic.follows_app_protocol and port.app_protocol.lower() in ("https", "kubernetes.io/wss")
    scheme = "https+insecure" if port.port == 443 or path.port_name == "https" or declares_tls else "http"
    return f"{scheme}://{host_port(backend.cluster_ips[0], port.port)}"


def _lack_of_port(path: Path, ports: _Ports) -> str:
    """A cluster IP answers only on the Service's own ports, and people often name the container's."""
    named = validation.quote(path.port_name) if path.port_name else path.port_number
    leading_there = ports.by_target.get(path.port_name or path.port_number)
    hint = f"; that is the targetPort of its port {leading_there.port}" if leading_there else ""
    return f"{path.service} has no port {named} for TCP{hint}"
