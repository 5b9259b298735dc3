"""Cuts each object down to what runs need, and says which queries it answers. Nothing secret gets past here."""

from collections.abc import Callable

from fantail.objects import Object
from fantail.settings import ProxySettings
from fantail_kinds.kinds import KINDS
from fantail_watcher.cache import Projection
from fantail_watcher.projections import children, configs, parents, pods, secrets

Projector = Callable[[Object, ProxySettings], Projection | None]

_PROJECTORS: dict[str, Projector] = {
    **{kind.name: parents.custom for kind in KINDS},
    "TenantControlPlane": parents.tenant_control_plane,
    "Service": parents.service,
    "Ingress": parents.ingress,
    "Secret": secrets.secret,
    "ConfigMap": configs.config_map,
    "Pod": pods.pod,
    "Node": pods.node,
    "Event": pods.refusal,
    "EndpointSlice": children.endpoint_slice,
    "ValidatingAdmissionPolicy": children.admission_policy,
    "ValidatingAdmissionPolicyBinding": children.admission_policy,
}


def project(obj: Object, settings: ProxySettings) -> Projection | None:
    return _PROJECTORS.get(obj["kind"], children.child)(obj, settings)
