"""Renders each replica's config. The reconciler adds the auth key, and the names to advertise."""

from fantail.configure import Configure, Configured, ReplicaConfig
from fantail.objects import Object, present
from fantail.proxy_secrets import K8S_PROXY_FILE, k8s_proxy_config, tailscaled_config
from fantail_proxy_config import ports

TAILSCALED_FILE = "cap-106.hujson"


def decide(request: Configure) -> Configured:
    """A pure function, so any instance gives the same answer."""
    static = request.proxy_class.static_endpoints
    if static is None or not request.replicas:
        return Configured([_replica(request, ordinal) for ordinal in range(len(request.replicas))])
    try:
        chosen, addresses = (
            ports.node_ports(request, static.node_port),
            ports.addresses(request.nodes, static.node_port),
        )
    except ports.Impossible as error:
        return Configured(problem=f"cannot give it static endpoints: {error}")
    port = ports.listen_port(request)
    replicas = [
        _replica(
            request, ordinal, ports.endpoints(replica, addresses, node_port), node_port, replica.listens_on or port
        )
        for ordinal, (replica, node_port) in enumerate(zip(request.replicas, chosen, strict=True))
    ]
    return Configured(replicas, port)


def _replica(
    request: Configure, ordinal: int, endpoints: list[str] | None = None, node_port: int = 0, target_port: int = 0
) -> ReplicaConfig:
    accepts = bool(request.proxy_class.tailscale and request.proxy_class.tailscale.accept_routes)
    hostname = f"{request.spec.hostname_prefix or request.group}-{ordinal}"
    if request.spec.type == "kube-apiserver":
        # Leaving AcceptRoutes out would keep whatever was in force before.
        own = {"ServerURL": request.login_url, "Hostname": hostname, "AcceptRoutes": accepts}
        file, config = K8S_PROXY_FILE, _k8s_proxy(request, ordinal) | own
    else:
        file, config = TAILSCALED_FILE, tailscaled_config(request.login_url, hostname, accept_routes=accepts)
    return ReplicaConfig(file, config | present(StaticEndpoints=endpoints), node_port, target_port)


def _k8s_proxy(request: Configure, ordinal: int) -> Object:
    state, mode, metrics = f"{request.group}-{ordinal}", request.spec.kube_api_server.mode, request.proxy_class.metrics
    config = k8s_proxy_config(state, mode, debug=request.debug, issues_certificates=ordinal == 0)
    return config | {"MetricsEnabled": metrics.enable} if metrics else config
