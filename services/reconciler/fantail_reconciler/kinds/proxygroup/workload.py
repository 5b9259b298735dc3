"""A group's StatefulSet."""

from fantail.objects import Object, non_empty
from fantail.settings import ProxySettings
from fantail_kinds import group_configs
from fantail_kinds.parents import child_labels
from fantail_kinds.resources.proxyclass import ProxyClassSpec
from fantail_reconciler.proxies import template
from fantail_reconciler.proxies.classes import ChosenClass
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica

_DRAIN = {"path": "/internal-egress-services-preshutdown", "port": template.LOCAL_PORT, "scheme": "HTTP"}
DRAIN_SECONDS = 360


def stateful_set(proxies: ProxySet, group_type: str, count: int, pod: Object, chosen: ChosenClass) -> Object:
    proxy_class = chosen.spec
    template.add_listeners(pod, proxy_class, ipv6=proxies.uses_ipv6())
    if group_type != "egress":
        template.add_staging(pod, proxy_class)
    if not chosen.moves_listener:
        _add_probes(pod["containers"][0], proxy_class, is_k8s_proxy=group_type == "kube-apiserver")
    # The drain hook has a fixed port, so a class that moves the listener goes without it.
    drains = group_type == "egress" and not chosen.moves_listener
    if drains:
        pod["containers"][0]["lifecycle"] = {"preStop": {"httpGet": _DRAIN}}
    labels = child_labels(proxies.children.parent)
    meta: Object = {"name": proxies.name, "namespace": proxies.children.namespace, "labels": labels}
    meta |= {"deletionGracePeriodSeconds": DRAIN_SECONDS if drains else 10}
    spec = {"replicas": count, "selector": {"matchLabels": labels}, "template": {"metadata": meta, "spec": pod}}
    return template.merge_class(proxies.children.new("StatefulSet", proxies.name, spec=spec), proxy_class)


def _add_probes(main: Object, proxy_class: ProxyClassSpec, *, is_k8s_proxy: bool) -> None:
    for name, probe in proxy_class.stateful_set.pod.tailscale_container.probes.items():
        if not is_k8s_proxy:
            template.add_health_check(main)
        main[name] = non_empty(
            httpGet={"path": template.PROBE_PATHS[name], "port": template.LOCAL_PORT, "scheme": "HTTP"},
            initialDelaySeconds=probe.initial_delay_seconds,
            periodSeconds=probe.period_seconds,
            timeoutSeconds=probe.timeout_seconds,
            failureThreshold=probe.failure_threshold,
        )


def tailscaled_pod(
    group: str, group_type: str, replicas: list[Replica], port: int, settings: ProxySettings, *, kernel: bool
) -> Object:
    variables = template.env(TS_USERSPACE=str(not kernel).lower())
    variables += template.pod_fields("POD_IP", "POD_NAME", "POD_UID", "POD_IPS")
    variables += template.env(
        TS_KUBE_SECRET="$(POD_NAME)",
        TS_EXPERIMENTAL_SERVICE_AUTO_ADVERTISEMENT="false",
        TS_STATE="kube:$(POD_NAME)",
        TS_EXPERIMENTAL_VERSIONED_CONFIG_DIR=template.CONFIG_DIRECTORY,
        TS_DEBUG_ACME_FORCE_RENEWAL="true",
        PORT=port,
        TS_DEBUG_FIREWALL_MODE=settings.firewall_mode,
    )
    if group_type == "egress":
        variables += template.env(
            TS_EGRESS_SERVICES_CONFIG_PATH="/etc/proxies/egress-services",
            TS_EGRESS_PROXIES_CONFIG_PATH="/etc/proxies",
            TS_INTERNAL_APP="k8s-operator-proxygroup-egress",
            TS_ENABLE_HEALTH_CHECK="true",
        )
    else:
        variables += template.env(
            TS_INTERNAL_APP="k8s-operator-proxygroup-ingress",
            # With this set, containerboot needs netfilter even if the file is empty.
            TS_INGRESS_PROXIES_CONFIG_PATH=kernel and "/etc/proxies/ingress-config.json",
            TS_SERVE_CONFIG="/etc/proxies/serve-config.json",
            TS_EXPERIMENTAL_CERT_SHARE="true",
        )
    pod = template.tailscale_pod(settings.proxy_image, group, variables, kernel=kernel)
    template.mount_configs(pod, {replica.name: replica.config_name for replica in replicas})
    shared = group_configs.config_map_name(group, group_type)
    template.mount(pod, shared, "/etc/proxies", configMap={"name": shared})
    return pod
