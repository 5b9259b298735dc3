"""Proxies without privilege: what `fantail/restricted` makes of a Pod template, and who cannot have it."""

from fantail.objects import Object, annotations_of, dig
from fantail.problems import Problem, invalid
from fantail.well_known import RESTRICTED
from fantail_reconciler.proxies import template
from fantail_reconciler.proxies.classes import ChosenClass

USER = 65532  # The images name none.
_POD = {"runAsNonRoot": True, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}}
# k8s-proxy listens on localhost:80, and a capability would not reach a user other than root.
_PORT_80 = {"name": "net.ipv4.ip_unprivileged_port_start", "value": "80"}


def confine(workload: Object) -> None:
    """Comes after the class has been merged, whose own choices stand."""
    pod_template = workload["spec"]["template"]
    pod_template["metadata"]["annotations"] = annotations_of(pod_template) | {RESTRICTED: "true"}
    pod = pod_template["spec"]
    pod["securityContext"] = _POD | pod.get("securityContext", {})
    for container in pod["containers"]:
        _confine_container(container)
    sysctls = pod["securityContext"].get("sysctls") or []
    if template.is_k8s_proxy(pod["containers"][0]) and all(one["name"] != _PORT_80["name"] for one in sysctls):
        pod["securityContext"]["sysctls"] = [*sysctls, _PORT_80]


def _confine_container(container: Object) -> None:
    given = container.get("securityContext", {})
    capabilities = (given.get("capabilities") or {}) | {"drop": ["ALL"]}
    container["securityContext"] = given | {"allowPrivilegeEscalation": False, "capabilities": capabilities}
    # Proxies make folders under HOME. An emptyDir would hold up `kubectl drain`, and keep a stale socket.
    container["env"] = template.env(HOME="/tmp") + container.get("env", [])


def is_confined(workload: Object | None) -> bool:
    return RESTRICTED in annotations_of(dig(workload, "spec", "template"))


def is_wanted(chosen: ChosenClass, current: Object | None) -> bool:
    """For a workload that takes nothing else from its class. While that is unusable, it stays as it is."""
    return is_confined(current) if chosen.problem else chosen.options.restricted


def refusal(chosen: ChosenClass, kernel_work: str) -> Problem | None:
    """`kernel_work` says what a proxy does in kernel mode. It is empty for one that runs in userspace."""
    if not (kernel_work and chosen.options.restricted):
        return None
    message = f"ProxyClass {chosen.name} has {RESTRICTED}, but {kernel_work} needs a privileged Pod"
    return invalid(message, chosen.named_at, fix=f"name a ProxyClass without {RESTRICTED}")
