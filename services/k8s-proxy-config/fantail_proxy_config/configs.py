"""Renders each replica's config. The reconciler adds the auth key, and the names to advertise."""

from collections.abc import Mapping

from fantail.objects import Object, non_empty
from fantail.problems import warning
from fantail.proxy_secrets import K8S_PROXY_FILE, k8s_proxy_config, tailscaled_config
from fantail_kinds.configure import Configure, Configured, ReplicaConfig
from fantail_proxy_config import ports

TAILSCALED_FILE = "cap-106.hujson"


def decide(request: Configure, last_offered: Mapping[int, int] | None = None) -> Configured:
    """A pure function, so any instance gives the same answer once the replicas have their ports."""
    is_direct = request.replicas and (request.proxy_class.static_endpoints or request.source == "load-balancer")
    port, replicas = ports.listen_port(request) if is_direct else 0, []
    try:
        reach = ports.reach(request, port, last_offered or {}) if port else [ports.Reach(0, [])] * len(request.replicas)
    except ports.Impossible as error:
        return Configured(problem=warning(f"cannot give it static endpoints: {error}", ("spec", "proxyClass")))
    for ordinal, (node_port, endpoints) in enumerate(reach):
        file, config = _config(request, ordinal)
        target = request.replicas[ordinal].listens_on or port
        replicas.append(ReplicaConfig(file, config | non_empty(StaticEndpoints=endpoints), node_port, target))
    return Configured(replicas, port)


def _config(request: Configure, ordinal: int) -> tuple[str, Object]:
    group, metrics = request.group, request.proxy_class.metrics
    if group is None:
        return "", {}
    accepts = bool(request.proxy_class.tailscale and request.proxy_class.tailscale.accept_routes)
    hostname = f"{group.hostname_prefix or request.name}-{ordinal}"
    if group.type != "kube-apiserver":
        return TAILSCALED_FILE, tailscaled_config(request.login_url, hostname, accept_routes=accepts)
    state, mode = f"{request.name}-{ordinal}", group.kube_api_server.mode
    config = k8s_proxy_config(state, mode, debug=request.debug, issues_certificates=ordinal == 0)
    # Leaving AcceptRoutes out would keep whatever was in force before.
    config |= {"ServerURL": request.login_url, "Hostname": hostname, "AcceptRoutes": accepts}
    return K8S_PROXY_FILE, config | {"MetricsEnabled": metrics.enable} if metrics else config
