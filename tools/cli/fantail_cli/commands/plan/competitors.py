"""A cluster may have only one DNSConfig, and classes may not share node ports. This finds who is in whose way."""

from itertools import islice

from fantail.objects import dig
from fantail_cli.commands.plan import fields
from fantail_cli.commands.plan.clusters import Clusters
from fantail_cli.commands.plan.manifests import Manifest

_STATIC_ENDPOINTS = ("spec", "staticEndpoints")


class Competitors:
    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self._runs: dict[Manifest, list[list[Manifest]]] = {}
        for run in _overlapping_runs(clusters.of_kind("ProxyClass")):
            for one in run:
                self._runs.setdefault(one, []).append(run)

    def of(self, subject: Manifest) -> list[Manifest]:
        if subject.key.kind == "DNSConfig":  # The oldest other one decides.
            configs = self._clusters.of_kind("DNSConfig")
            return list(islice((other for other in configs if self._counts(subject, other)), 1))
        return sorted(self._linked_to(subject), key=lambda other: other.position)

    def _linked_to(self, subject: Manifest) -> list[Manifest]:
        """A class that has lost its ports takes none, so the rivals of a rival matter too."""
        linked, seen_runs = [subject], set()
        for one in linked:  # It grows.
            for run in self._runs.get(one, ()):
                if id(run) not in seen_runs:
                    seen_runs.add(id(run))
                    linked += [other for other in run if self._counts(subject, other)]
        return list(dict.fromkeys(linked[1:]))

    def _counts(self, subject: Manifest, other: Manifest) -> bool:
        is_known = other.obj is not None and other.knows(_STATIC_ENDPOINTS, fields.NAME)
        return is_known and other.key != subject.key and self._clusters.may_meet(subject, other)


def _overlapping_runs(classes: list[Manifest]) -> list[list[Manifest]]:
    """The classes of each stretch of ports that their ranges cover without a break."""
    ranges = [
        (entry["port"], entry.get("endPort") or entry["port"], one)
        for one in classes
        for entry in dig(one.obj, *_STATIC_ENDPOINTS, "nodePort", "ports") or []
    ]
    runs: list[list[Manifest]] = []
    reached = 0
    for first, last, one in sorted(ranges, key=lambda entry: entry[0]):
        if not runs or first > reached:
            runs.append([])
        runs[-1].append(one)
        reached = max(reached, last)
    return runs
