"""A proxy's metrics Service and ServiceMonitor."""

from fantail import well_known
from fantail.objects import non_empty
from fantail.steps import Step
from fantail_kinds import parents
from fantail_kinds.registry import manifest, owned_by
from fantail_kinds.resources.proxyclass import Metrics
from fantail_reconciler.children import ChildName, Children
from fantail_reconciler.proxies.template import LOCAL_PORT

_TARGET_LABELS = ["ts_proxy_parent_name", "ts_proxy_parent_namespace", "ts_proxy_type"]


def names(workload: str, wanted: Metrics | None) -> list[ChildName]:
    """Those of the objects that are wanted."""
    if not (wanted and wanted.enable):
        return []
    kinds = ["Service", "ServiceMonitor"] if wanted.service_monitor and wanted.service_monitor.enable else ["Service"]
    return [(kind, f"{workload}-metrics") for kind in kinds]


def steps(children: Children, workload: str, wanted: Metrics | None) -> list[Step]:
    name, needed = f"{workload}-metrics", names(workload, wanted)
    found = children.remove(*(both for both in [("ServiceMonitor", name), ("Service", name)] if both not in needed))
    if not needed:
        return found
    labels, annotations = _labels(children, workload), parents.child_metadata(children.parent)["annotations"]
    port = {"name": "metrics", "protocol": "TCP", "port": LOCAL_PORT}
    spec = {"type": "ClusterIP", "selector": parents.child_labels(children.parent), "ports": [port]}
    meta = {"labels": labels, "annotations": annotations}
    found.append(children.ensure(manifest("Service", children.namespace, name, meta, spec=spec)))
    # The monitor names the Service's UID, so it follows in the run that the new Service wakes.
    service, monitor = children.get("Service", name), wanted and wanted.service_monitor
    if service and monitor and monitor.enable:
        owned = meta | {"labels": monitor.labels | labels, "ownerReferences": owned_by(service)}
        found.append(
            children.ensure(
                manifest("ServiceMonitor", children.namespace, name, owned, spec=_scraping(labels, children))
            )
        )
    return found


def _labels(children: Children, workload: str) -> dict[str, str]:
    _, namespace, name = children.parent
    proxy_type = parents.metrics_type(children.parent)
    return {well_known.MANAGED: "true", well_known.METRICS_TARGET: workload} | non_empty(
        ts_proxy_type=proxy_type,
        ts_proxy_parent_name=well_known.label_value(name),
        ts_proxy_parent_namespace=namespace,
        ts_prom_job=well_known.label_value("_".join(filter(None, ["ts", proxy_type, namespace, name]))),
    )


def _scraping(labels: dict[str, str], children: Children) -> dict[str, object]:
    return {
        "selector": {"matchLabels": labels},
        "namespaceSelector": {"matchNames": [children.namespace]},
        "endpoints": [{"port": "metrics"}],
        "jobLabel": "ts_prom_job",
        "targetLabels": _TARGET_LABELS,
    }
