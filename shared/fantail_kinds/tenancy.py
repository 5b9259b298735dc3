"""What the TenantPolicies allow one namespace. Members, their groups and the watcher's summaries all ask here."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase, translate
from ipaddress import ip_address
from typing import NamedTuple

from fantail import validation
from fantail_kinds import uses
from fantail_kinds.resources.tenantpolicy import NAMESPACE, Policy, TenantPolicySpec, network_in
from fantail_kinds.uses import Use, What

LabelsOf = Callable[[str], Mapping[str, str] | None]  # Of a namespace. None if it is not known to exist.

NO_TAG = Use(What.TAG, "")  # Stands for the default tag where the policies leave none.


class Violation(NamedTuple):
    policy: Policy
    use: Use
    is_reserved: bool = False  # The policy keeps that name for other namespaces.


class Rules:
    def __init__(self, policies: list[Policy], namespace: str, labels_of: LabelsOf) -> None:
        self._namespace, self._labels_of = namespace, labels_of
        self._reserving = [policy for policy in policies if policy.spec.reserved_hostnames]
        self.is_undecided = bool(policies) and labels_of(namespace) is None
        covering = [policy for policy in policies if self._covers(policy, namespace)]
        self.faulty = [policy for policy in covering if policy.fault]
        self.binding = [policy for policy in covering if not policy.fault]

    @property
    def is_closed(self) -> bool:
        """Nothing new is admitted while it is unclear what is allowed."""
        return self.is_undecided or bool(self.faulty)

    @property
    def default_tags(self) -> list[str] | None:
        """The first that all allow, with the policies in the order of their names. None if they restrict no tag."""
        lists = [policy.spec.tags for policy in self.binding if policy.spec.tags is not None]
        if not lists:
            return None
        return [next((tag for tag in lists[0] if all(tag in other for other in lists)), NO_TAG.value)]

    def admits(self, asked: Collection[Use]) -> bool:
        """Whether an object that has nothing yet would get all this, quotas aside."""
        defaults = uses.tags(self.default_tags or []) if uses.needs_default_tags(asked) else []
        return not self.is_closed and not self.violations([*asked, *defaults])

    def violations(self, used: Collection[Use]) -> list[Violation]:
        found = [
            Violation(policy, use)
            for policy in self.binding
            for use in used
            if not _allows(policy.spec, use, self._namespace)
        ]
        for use in used if not self.is_undecided else ():
            if use.what is What.HOSTNAME:
                keepers = (policy for policy in self._reserving if self._reserves(policy, use.value))
                found += [Violation(policy, use, is_reserved=True) for policy in keepers]
        return found

    def _covers(self, policy: Policy, namespace: str) -> bool:
        labels = self._labels_of(namespace)
        return labels is not None and policy.spec.namespace_selector.matches(labels)

    def _reserves(self, policy: Policy, hostname: str) -> bool:
        """Whether it keeps a name for others."""
        patterns = policy.spec.reserved_hostnames
        if not _for_any_namespace(*patterns).match(hostname):
            return False
        if self._covers(policy, self._namespace) and _matches_any(patterns, hostname, self._namespace):
            return False
        is_for_all = any(NAMESPACE not in pattern and _matches(pattern, hostname) for pattern in patterns)
        return is_for_all or any(self._covers(policy, one) for one in _namespaces_in(patterns, hostname))


def namespaces_to_read(policies: list[Policy], namespace: str, used: Iterable[Use]) -> set[str]:
    """All whose labels the rules may want, to judge these uses."""
    patterns = [pattern for policy in policies for pattern in policy.spec.reserved_hostnames]
    others = (one for hostname in uses.values(used, What.HOSTNAME) for one in _namespaces_in(patterns, hostname))
    return {namespace, *others} if policies else set()


def _allows(spec: TenantPolicySpec, use: Use, namespace: str) -> bool:
    match use.what:
        case What.TAG:
            return spec.tags is None or use.value in spec.tags
        case What.HOSTNAME:
            patterns = [*(spec.hostnames or []), *spec.reserved_hostnames]
            return spec.hostnames is None or _matches_any(patterns, use.value, namespace)
        case What.CLASS:
            return spec.proxy_classes is None or use.value in spec.proxy_classes
        case What.GROUP:
            return spec.proxy_groups is None or use.value in spec.proxy_groups
        case What.TARGET:
            return spec.egress_targets is None or _reaches(spec.egress_targets, use.value, namespace)
        case What.FUNNEL:
            return spec.funnel is not False
        case What.PROXY | What.INBOUND | What.PORT:
            return True


def _reaches(entries: list[str], target: str, namespace: str) -> bool:
    """Nothing is resolved, so an address needs a CIDR, and a name a pattern."""
    if validation.is_ip_address(target):
        return any(ip_address(target) in network for network in filter(None, map(network_in, entries)))
    patterns = [entry.removesuffix(".") for entry in entries if not network_in(entry)]
    return _matches_any(patterns, target, namespace)


def _matches_any(patterns: Iterable[str], name: str, namespace: str) -> bool:
    return any(_matches(pattern.replace(NAMESPACE, namespace), name) for pattern in patterns)


def _matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern.lower())


@functools.lru_cache(4096)
def _for_any_namespace(*patterns: str) -> re.Pattern[str]:
    """Every name is held to every policy's reservations, and one match rules out nearly all."""
    return re.compile("|".join(translate(pattern.replace(NAMESPACE, "*").lower()) for pattern in patterns))


def _namespaces_in(patterns: list[str], hostname: str) -> Iterator[str]:
    """The texts that `{namespace}` would have to stand for. Trying these spares reading every namespace."""
    if not validation.is_dns_label(hostname):  # It gets nothing anyway, and may be very long.
        return
    for pattern in patterns:
        if NAMESPACE not in pattern or not _for_any_namespace(pattern).match(hostname):
            continue
        head, _, tail = pattern.partition(NAMESPACE)
        starts = [start for start in range(len(hostname)) if _matches(head, hostname[:start])]
        for start in starts:
            for end in range(start + 1, len(hostname) + 1):
                if _matches_any([tail], hostname[end:], hostname[start:end]):
                    yield hostname[start:end]
