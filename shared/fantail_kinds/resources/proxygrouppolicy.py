"""ProxyGroupPolicy: which ProxyGroups a namespace may use."""

import re
from typing import Annotated

from msgspec import Struct

from fantail.index import WHOLE, Projection, Stored, named, part
from fantail.objects import Key, Object, key_of, name_of, namespace_of
from fantail.settings import ProxySettings
from fantail_kinds import tasks
from fantail_kinds.declaration import (
    AGE,
    WATCH_EVERYWHERE,
    Crd,
    Resource,
    Right,
)
from fantail_kinds.fields import Conditions, doc
from fantail_kinds.indexing import index_custom, strip


class ProxyGroupPolicySpec(Struct, frozen=True, kw_only=True):
    ingress: Annotated[list[str], doc("The ProxyGroups that this namespace may use for ingress.")] = []
    egress: Annotated[list[str], doc("The ProxyGroups that this namespace may use for egress.")] = []


class ProxyGroupPolicyStatus(Struct, frozen=True, kw_only=True):
    conditions: Conditions = []


def index(policy: Object, parent: Key | None, settings: ProxySettings) -> Projection:
    """All the policies of a namespace merge, so they share one key."""
    return index_custom(policy, parent, settings)._replace(wakes=(tasks.policies(namespace_of(policy)),))


def index_admission_policy(obj: Object, _parent: Key | None, _settings: ProxySettings) -> Projection | None:
    match = re.fullmatch(r"ts-(?:ingress|egress)-(.+)", name_of(obj))
    if not match:
        return None
    return Projection({WHOLE: part(Stored(strip(obj, "spec")), named(key_of(obj)))}, wakes=(tasks.policies(match[1]),))


RESOURCE = Resource(
    kind="ProxyGroupPolicy",
    plural="proxygrouppolicies",
    short_name="pgp",
    crd=Crd(
        description="Limits which ProxyGroups the Services and Ingresses of a namespace may use.",
        spec=ProxyGroupPolicySpec,
        status=ProxyGroupPolicyStatus,
        columns=(AGE,),
        requires_metadata=True,
    ),
    watches=(WATCH_EVERYWHERE,),
    index=index,
)

ADMISSION_RESOURCES = tuple(
    Resource(
        kind=kind,
        plural=plural,
        api_version="admissionregistration.k8s.io/v1",
        namespaced=False,
        is_optional=True,
        watches=(WATCH_EVERYWHERE,),
        index=index_admission_policy,
        rights=(Right("reconciler", "cluster", ("get", "create", "patch", "delete")),),
    )
    for kind, plural in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    )
)
