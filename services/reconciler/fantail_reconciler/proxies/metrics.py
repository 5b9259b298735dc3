"""A proxy's metrics Service and ServiceMonitor."""

from fantail import well_known
from fantail.objects import non_empty
from fantail.plan import Step
from fantail.resources import manifest, owned_by
from fantail_kinds.resources.proxyclass import Metrics
from fantail_reconciler.children import Children, Name
from fantail_reconciler.proxies.template import LOCAL_PORT

_TYPES = {"Service": "ingress_service", "Ingress": "ingress_resource", "Connector": "connector"}
_TARGET_LABELS = ["ts_proxy_parent_name", "ts_proxy_parent_namespace", "ts_proxy_type"]


def names(workload: str, wanted: Metrics | None) -> list[Name]:
    """Those of the objects that are wanted."""
    if not (wanted and wanted.enable):
        return []
    kinds = ["Service", "ServiceMonitor"] if wanted.service_monitor and wanted.service_monitor.enable else ["Service"]
    return [(kind, f"{workload}-metrics") for kind in kinds]


def steps(family: Children, workload: str, wanted: Metrics | None) -> list[Step]:
    name, needed = f"{workload}-metrics", names(workload, wanted)
    found = family.remove(*(both for both in [("ServiceMonitor", name), ("Service", name)] if both not in needed))
    if not needed:
        return found
    labels, annotations = _labels(family, workload), well_known.child_metadata(family.parent)["annotations"]
    port = {"name": "metrics", "protocol": "TCP", "port": LOCAL_PORT}
    spec = {"type": "ClusterIP", "selector": well_known.child_labels(family.parent), "ports": [port]}
    meta = {"labels": labels, "annotations": annotations}
    found.append(family.ensure(manifest("Service", family.namespace, name, meta, spec=spec)))
    # The monitor names the Service's UID, so it follows in the run that the new Service wakes.
    service, monitor = family.get("Service", name), wanted and wanted.service_monitor
    if service and monitor and monitor.enable:
        owned = meta | {"labels": monitor.labels | labels, "ownerReferences": owned_by(service)}
        found.append(
            family.ensure(manifest("ServiceMonitor", family.namespace, name, owned, spec=_scraping(labels, family)))
        )
    return found


def _labels(family: Children, workload: str) -> dict[str, str]:
    kind, namespace, name = family.parent
    proxy_type = _TYPES.get(kind, "proxygroup")
    return {well_known.MANAGED: "true", well_known.METRICS_TARGET: workload} | non_empty(
        ts_proxy_type=proxy_type,
        ts_proxy_parent_name=well_known.label_value(name),
        ts_proxy_parent_namespace=namespace,
        ts_prom_job=well_known.label_value("_".join(filter(None, ["ts", proxy_type, namespace, name]))),
    )


def _scraping(labels: dict[str, str], family: Children) -> dict[str, object]:
    return {
        "selector": {"matchLabels": labels},
        "namespaceSelector": {"matchNames": [family.namespace]},
        "endpoints": [{"port": "metrics"}],
        "jobLabel": "ts_prom_job",
        "targetLabels": _TARGET_LABELS,
    }
