"""Finds what the planners need to hold a manifest to the TenantPolicies: those, Namespaces, and rivals for a quota."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from fantail.objects import Key, Object, labels_of
from fantail.plan import Plan
from fantail.problems import first_few
from fantail.settings import ProxySettings
from fantail_cli.commands.plan import fields
from fantail_cli.commands.plan.clusters import Clusters
from fantail_cli.commands.plan.findings import Fault
from fantail_cli.commands.plan.manifests import Manifest
from fantail_kinds import tenancy
from fantail_kinds.registry import RESOURCES, manifest
from fantail_kinds.resources import tenantpolicy
from fantail_kinds.resources.tenantpolicy import Policy

MOST_NAMED = 5
NAME_LABEL = "kubernetes.io/metadata.name"  # The API server gives it to every namespace.


class Tenancy(NamedTuple):
    """What bears on one manifest."""

    manifests: list[Manifest]
    namespaces: list[Object]
    faults: list[Fault]


class Tenants:
    def __init__(self, clusters: Clusters, settings: ProxySettings) -> None:
        self._clusters, self._settings = clusters, settings
        known = (one for one in clusters.of_kind(tenantpolicy.KIND) if one.knows(("spec",), fields.NAME))
        self._policies = {one: tenantpolicy.policy_of(one.obj) for one in known if one.obj}
        self._in_quota: defaultdict[str, list[Manifest]] = defaultdict(list)
        self._warned: set[tuple[Path, str]] = set()

    def of(self, subject: Manifest) -> Tenancy:
        found, uses_of, namespace = Tenancy([], [], []), RESOURCES[subject.key.kind].uses, subject.key.namespace
        if not (self._policies and uses_of and subject.obj and subject.knows(fields.NAME, fields.NAMESPACE)):
            return found
        asked = uses_of(subject.obj, self._settings)
        policies = self._policies_for(subject, found) if asked else []
        for name in tenancy.namespaces_to_read(policies, namespace, asked):
            labels = self._labels(subject, name)
            if labels is not None or name == namespace:
                metadata = {"uid": name, "labels": (labels or {}) | {NAME_LABEL: name}}
                found.namespaces.append(manifest("Namespace", "", name, metadata))
        rivals = (one for one in self._in_quota[namespace] if one.key != subject.key)
        found.manifests.extend(one for one in rivals if self._clusters.may_meet(subject, one))
        return found

    def note(self, subject: Manifest, plan: Plan) -> None:
        """With no rollout under way, only a proxy that takes a place in a quota has steps that wait."""
        if plan.deferred:
            self._in_quota[subject.key.namespace].append(subject)

    def _policies_for(self, subject: Manifest, found: Tenancy) -> list[Policy]:
        namespace, applied, undecided = subject.key.namespace, [], []
        has_labels = self._labels(subject, namespace) is not None
        for one, policy in self._policies.items():
            if self._clusters.resolve(subject, one.key) is not one:
                continue
            if has_labels or policy.spec.namespace_selector.keys <= {NAME_LABEL}:
                found.manifests.append(one)
                applied.append(policy)
            else:
                undecided.append(one.key.name)
        if undecided and (subject.root, namespace) not in self._warned:
            self._warned.add((subject.root, namespace))
            cause = f"no manifest gives the labels of Namespace {namespace}"
            message = f"{cause}, so these TenantPolicies are not applied: {first_few(undecided, MOST_NAMED)}"
            found.faults.append(Fault(fields.NAMESPACE, message, is_error=False))
        return applied

    def _labels(self, subject: Manifest, namespace: str) -> dict[str, str] | None:
        """None if no manifest gives them, or several disagree."""
        definitions = self._clusters.definitions(subject, Key("Namespace", "", namespace))
        given = [labels_of(one.obj) if one.obj else None for one in definitions]
        return given[0] if given and all(labels == given[0] for labels in given) else None
