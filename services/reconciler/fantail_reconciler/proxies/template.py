"""Pieces of the official Pod templates, and the merge of a ProxyClass into them.

The order of every list matters: any difference from the official template restarts Pods.
"""

from fantail.objects import Object, non_empty
from fantail_kinds.fields import EnvVar
from fantail_kinds.resources.proxyclass import Container, ProxyClassSpec

FORWARDING = (
    "sysctl -w net.ipv4.ip_forward=1 && "
    "if sysctl net.ipv6.conf.all.forwarding; then sysctl -w net.ipv6.conf.all.forwarding=1; fi"
)
STAGING_DIRECTORY = "https://acme-staging-v02.api.letsencrypt.org/directory"
CONFIG_DIRECTORY = "/etc/tsconfig/$(POD_NAME)"
POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
DEBUG_PORT, LOCAL_PORT = 9001, 9002
PROBE_PATHS = {"livenessProbe": "/livez", "readinessProbe": "/readyz"}
ACME_SECRET = "TS_ACME_ACCOUNT_SECRET_NAME"

_FIELDS = {"POD_IP": "status.podIP", "POD_IPS": "status.podIPs", "POD_NAME": "metadata.name", "POD_UID": "metadata.uid"}


def env(**values: object) -> list[Object]:
    """Variables, without those that are empty."""
    return [{"name": name, "value": str(value)} for name, value in values.items() if value]


def pod_fields(*names: str) -> list[Object]:
    return [
        {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": _FIELDS[name]}}} for name in names
    ]


def tcp_port(name: str, number: int) -> Object:
    return {"name": name, "containerPort": number, "protocol": "TCP"}


def mount(pod: Object, name: str, path: str, **source: Object) -> None:
    """Give the main container a read-only volume."""
    pod.setdefault("volumes", []).append({"name": name, **source})
    pod["containers"][0].setdefault("volumeMounts", []).append({"name": name, "readOnly": True, "mountPath": path})


def mount_configs(pod: Object, secrets: dict[str, str]) -> None:
    """Replicas share a template, so each mounts every config and reads the one under its own name."""
    for ordinal, (replica, secret) in enumerate(secrets.items()):
        mount(pod, f"tailscaledconfig-{ordinal}", f"/etc/tsconfig/{replica}", secret={"secretName": secret})


def tailscale_pod(image: str, account: str, variables: list[Object], *, kernel: bool) -> Object:
    main: Object = {"name": "tailscale", "image": image, "imagePullPolicy": "Always", "env": variables}
    main["resources"] = {"requests": {"cpu": "1m", "memory": "1Mi"}}
    pod: Object = {"serviceAccountName": account, "containers": [main]}
    if kernel:
        main["securityContext"] = {"privileged": True}
        init = {"name": "sysctler", "image": image, "command": ["/bin/sh", "-c"], "args": [FORWARDING]}
        pod["initContainers"] = [init | {"securityContext": {"privileged": True}}]
    return pod


def k8s_proxy_pod(image: str, account: str, namespace: str, port: int = 0) -> Object:
    variables = pod_fields("POD_NAME", "POD_UID", "POD_IP", "POD_IPS")
    variables += env(
        TS_K8S_PROXY_CONFIG=f"kube:{namespace}/$(POD_NAME)-config", TS_DEBUG_ACME_FORCE_RENEWAL="true", PORT=port
    )
    main = {"name": "tailscale", "image": image, "env": variables, "ports": [tcp_port("k8s-proxy", 443)]}
    return {"serviceAccountName": account, "containers": [main]}


def is_k8s_proxy(container: Object) -> bool:
    return any(variable["name"] == "TS_K8S_PROXY_CONFIG" for variable in container.get("env", []))


def add_listeners(pod: Object, spec: ProxyClassSpec, *, ipv6: bool) -> None:
    """The debug and metrics ports. Debugging follows metrics unless the class says otherwise."""
    main, debug = pod["containers"][0], spec.stateful_set.pod.tailscale_container.debug
    metrics = bool(spec.metrics and spec.metrics.enable)
    address = "[$(POD_IP)]" if ipv6 else "$(POD_IP)"
    if debug.enable if debug else metrics:
        arguments = "--debug=$(TS_DEBUG_ADDR_PORT)"
        main["env"] += env(TS_DEBUG_ADDR_PORT=f"{address}:{DEBUG_PORT}", TS_TAILSCALED_EXTRA_ARGS=arguments)
        main.setdefault("ports", []).append(tcp_port("debug", DEBUG_PORT))
    if metrics:
        main["env"] += env(TS_LOCAL_ADDR_PORT=f"{address}:{LOCAL_PORT}", TS_ENABLE_METRICS="true")
        main.setdefault("ports", []).append(tcp_port("metrics", LOCAL_PORT))


def add_health_check(main: Object) -> None:
    """k8s-proxy has it in its config instead."""
    if all(variable["name"] != "TS_ENABLE_HEALTH_CHECK" for variable in main["env"]):
        main["env"] += env(TS_ENABLE_HEALTH_CHECK="true")


def add_staging(pod: Object, spec: ProxyClassSpec) -> None:
    if spec.use_lets_encrypt_staging_environment:
        pod["containers"][0]["env"] += env(TS_DEBUG_ACME_DIRECTORY_URL=STAGING_DIRECTORY)


def merge_class(stateful_set: Object, spec: ProxyClassSpec) -> Object:
    """Our own labels and annotations win. Fields that the class leaves unset stay as they are."""
    template, ours = stateful_set["spec"]["template"], spec.stateful_set.pod
    for meta, given in ((stateful_set["metadata"], spec.stateful_set), (template["metadata"], ours)):
        meta["labels"] = given.labels | meta.get("labels", {})
        meta["annotations"] = given.annotations | meta.get("annotations", {})
    pod = template["spec"]
    pod |= non_empty(
        securityContext=ours.security_context,
        imagePullSecrets=ours.image_pull_secrets,
        nodeName=ours.node_name,
        nodeSelector=ours.node_selector,
        affinity=ours.affinity,
        tolerations=ours.tolerations,
        topologySpreadConstraints=ours.topology_spread_constraints,
        priorityClassName=ours.priority_class_name,
        dnsPolicy=ours.dns_policy,
        dnsConfig=ours.dns_config,
    )
    _merge_container(pod["containers"][0], ours.tailscale_container)
    if ours.tailscale_init_container and "initContainers" in pod:
        _merge_container(pod["initContainers"][0], ours.tailscale_init_container)
    return stateful_set


def custom_env(variables: list[EnvVar]) -> list[Object]:
    return [non_empty(name=variable.name, value=variable.value) for variable in variables]


def _merge_container(container: Object, ours: Container) -> None:
    container |= non_empty(image=ours.image, imagePullPolicy=ours.image_pull_policy)
    if ours.security_context is not None:
        container["securityContext"] = ours.security_context
    if amounts := non_empty(requests=ours.resources.get("requests"), limits=ours.resources.get("limits")):
        container["resources"] = container.get("resources", {}) | amounts
    if ours.env:
        container["env"] = container.get("env", []) + custom_env(ours.env)
