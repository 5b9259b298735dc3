"""ProxyGroupPolicy: which ProxyGroups a namespace may use."""

from typing import Annotated

from msgspec import Struct

from fantail_kinds.fields import Conditions, doc


class ProxyGroupPolicySpec(Struct, frozen=True, kw_only=True):
    ingress: Annotated[list[str], doc("The ProxyGroups that this namespace may use for ingress.")] = []
    egress: Annotated[list[str], doc("The ProxyGroups that this namespace may use for egress.")] = []


class ProxyGroupPolicyStatus(Struct, frozen=True, kw_only=True):
    conditions: Conditions = []
