"""Tells which manifests may reach one cluster. A repository often holds several, and no file says so outright."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from fantail.objects import Key, Object, to_json
from fantail_cli.commands.plan import fields
from fantail_cli.commands.plan.inputs import STDIN
from fantail_cli.commands.plan.manifests import Manifest

_FOLDERS_OF_CLUSTERS = ("clusters", "overlays", "environments", "envs")
_COMMON_FOLDERS = ("base", "bases", "common", "components", "shared", "all")
_ENVIRONMENT = re.compile(
    r"(.*[-_])?(prod|production|staging|stage|dev|development|qa|uat)([-_].*)?|cluster[-_]?([a-z]|[0-9]+)"
)


class Clusters:
    def __init__(self, manifests: list[Manifest]) -> None:
        self._by_key: defaultdict[Key, list[Manifest]] = defaultdict(list)
        self._by_kind: defaultdict[str, list[Manifest]] = defaultdict(list)
        self._last_in_root = {(one.root, one.key): one for one in manifests}
        # By kind and name. The name is None where it is not known.
        self._by_name: defaultdict[tuple[str, str | None], list[Manifest]] = defaultdict(list)
        self._unplaced: defaultdict[tuple[str, str | None], list[Manifest]] = defaultdict(list)
        for one in manifests:
            self._by_key[one.key].append(one)
            self._by_kind[one.key.kind].append(one)
            name = one.key.kind, one.key.name if one.knows(fields.NAME) else None
            self._by_name[name].append(one)
            if not one.knows(fields.NAME, fields.NAMESPACE):
                self._unplaced[name].append(one)
        self._definitions: dict[tuple[Path, Key], list[Manifest]] = {}
        self._resolved: dict[tuple[Path, Key], Manifest | None] = {}
        self._steps = {one.root: _steps_to(one.root) for one in manifests}
        self._rivals = self._find_rivals([one for one in manifests if one.is_judged])
        self._names = _cluster_names(self._steps)

    def may_meet(self, one: Manifest, other: Manifest) -> bool:
        if one.root == other.root or STDIN in (one.root, other.root):
            return True
        ours, theirs = set(self._steps[one.root]), set(self._steps[other.root])
        only_ours, only_theirs = ours - theirs, theirs - ours
        if any(not group.isdisjoint(only_theirs) for step in only_ours for group in self._rivals[step]):
            return False
        our_names, their_names = ours & self._names, theirs & self._names
        return not (_has_other_name(our_names, their_names) and _has_other_name(their_names, our_names))

    def of_kind(self, kind: str) -> list[Manifest]:
        return self._by_kind[kind]

    def definitions(self, one: Manifest, key: Key) -> list[Manifest]:
        """The manifests that a reference may mean. Those of its own kustomization or file come before any other."""
        asked = one.root, key
        if own := self._last_in_root.get(asked):
            return [own]
        if asked not in self._definitions:
            self._definitions[asked] = [other for other in self._by_key[key] if self.may_meet(one, other)]
        return self._definitions[asked]

    def resolve(self, one: Manifest, key: Key) -> Manifest | None:
        """None if it is absent, or if its definitions disagree."""
        asked = one.root, key
        if asked not in self._resolved:
            found = self.definitions(one, key)
            self._resolved[asked] = found[-1] if len({to_json(_spec_of(other)) for other in found}) == 1 else None
        return self._resolved[asked]

    def may_exist(self, one: Manifest, key: Key) -> bool:
        if self.definitions(one, key):
            return True
        candidates = self._unplaced if one.knows(fields.NAMESPACE) else self._by_name
        return any(self.may_meet(one, other) for name in (key.name, None) for other in candidates[key.kind, name])

    def _find_rivals(self, manifests: list[Manifest]) -> defaultdict[str, set[frozenset[str]]]:
        """Sibling folders or files that define the same object are alternatives, wherever else their names appear."""
        definers: defaultdict[object, set[str]] = defaultdict(set)
        for one in manifests:
            steps = self._steps[one.root]
            for depth, step in enumerate(steps):
                definers[steps[:depth], id(one.document)].add(step)
                if one.knows(fields.NAME, fields.NAMESPACE):
                    definers[steps[:depth], one.key].add(step)
        rivals = defaultdict(set)
        for group in {frozenset(group) for group in definers.values() if len(group) > 1}:
            for step in group:
                rivals[step].add(group)
        return rivals


def _steps_to(root: Path) -> tuple[str, ...]:
    """The folders down to it, and then its whole path, since the same file name is common and means nothing."""
    folder = root if root.is_dir() else root.parent
    return (*folder.parts, str(root))


def _cluster_names(steps_by_root: dict[Path, tuple[str, ...]]) -> set[str]:
    """Folders that are named as a cluster's are."""
    pairs = {pair for steps in steps_by_root.values() for pair in pairwise(steps[:-1])}
    names = {name for parent, name in pairs if parent in _FOLDERS_OF_CLUSTERS or _ENVIRONMENT.fullmatch(name)}
    return names.difference(_COMMON_FOLDERS)


def _has_other_name(names: Iterable[str], others: Iterable[str]) -> bool:
    """`prod` may be `production` or `prod-eu`."""
    return any(not any(name.startswith(other) or other.startswith(name) for other in others) for name in names)


def _spec_of(one: Manifest) -> Object | None:
    return one.obj["spec"] if one.obj else None
