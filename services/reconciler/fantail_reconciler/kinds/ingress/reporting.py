"""What an Ingress says in both modes."""

from fantail.plan import Plan
from fantail.problems import warning

PENDING, INVALID = "ProxyPending", "InvalidIngressConfiguration"
HTTPS_IS_OFF = warning(
    "the tailnet issues no HTTPS certificates; turn them on there. Headscale has neither them nor Funnel",
    reason="HTTPSNotEnabled",
    fix="turn on HTTPS in the tailnet's DNS settings",
)


def report_address(plan: Plan, hostname: str, ports: list[int]) -> None:
    """Without ports, it has no address."""
    plan.address = hostname if ports else ""
    entry = {"hostname": hostname, "ports": [{"port": port, "protocol": "TCP"} for port in ports]}
    plan.report(loadBalancer={"ingress": [entry] if plan.address else None})
