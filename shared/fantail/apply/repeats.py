"""Holds back a write that something else keeps undoing, and finds out what that is. The watcher does the counting."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from fantail import well_known
from fantail.kube.client import Kube
from fantail.kube.errors import KubeError
from fantail.kube.patches import patched
from fantail.objects import Key, Object, dig, digest, to_json
from fantail.problems import Problem, warning
from fantail.redaction import redact

OUR_MANAGER = "fantail"  # The API server takes it from the User-Agent.
MOST_NAMED_FIELDS = 3

# Annotations that differ each time that a write is repeated, each with the part of it that does not.
_UNSTEADY: dict[str, Callable[[str], str | None]] = {
    well_known.TEMPLATE: lambda stamp: stamp.partition(":")[0],  # The rest is the generation.
    well_known.CHANGED: lambda _mark: None,
}
_UNSTEADY_PATHS = [("metadata", "annotations", name) for name in _UNSTEADY]


class Write(NamedTuple):
    key: Key
    change: Object  # A merge patch, or a whole new object.
    subresource: str = ""
    occasion: str = ""

    @property
    def digest(self) -> str:
        given = dig(self.change, "metadata", "annotations") or {}
        steady = {name: part_of(given[name]) for name, part_of in _UNSTEADY.items() if given.get(name)}
        change = patched(self.change, {"metadata": {"annotations": steady}}) if steady else self.change
        return digest(to_json([self.key, change, self.occasion]))[:16]


class Repeats:
    def __init__(self, pauses: dict[str, float]) -> None:
        self._pauses = pauses
        self.digests: dict[str, list[str]] = {}  # Of this run's writes, by object.
        self.held: list[tuple[Write, float]] = []  # Each with the seconds that it must wait.

    @property
    def has_pauses(self) -> bool:
        return bool(self._pauses)

    def holds_back(self, write: Write) -> bool:
        """The steps that follow go on, just as if it had been written and undone once more."""
        pause = self._pauses.get(write.digest) if self._pauses else None
        if pause:
            self.held.append((write, pause))
        return bool(pause)

    def note(self, write: Write) -> None:
        self.digests.setdefault(f"{write.key}{write.subresource}", []).append(write.digest)

    def forget(self, key: Key) -> None:
        self.digests[str(key)] = []


async def explain(kube: Kube, write: Write) -> Problem:
    if "kind" in write.change:
        message = f"something keeps deleting {write.key}"
    else:
        live = None
        with suppress(KubeError):  # It only adds the name.
            live = await kube.get(write.key)
        paths = [path for path in _paths(write.change) if path not in _UNSTEADY_PATHS] or [("spec",)]
        theirs = {path: managers for path in paths if (managers := _other_managers(live, path))}
        fields = ", ".join(".".join(path) for path in list(theirs or paths)[:MOST_NAMED_FIELDS])
        names = " or ".join(sorted({name for managers in theirs.values() for name in managers}))
        rival = f"the field manager {names}" if names else "an admission webhook or another controller"
        message = f"{rival} keeps undoing {fields} of {write.key}"
    fix = "make that controller or webhook leave it alone, or ask Fantail for what it sets"
    return warning(redact(f"{message}, so Fantail writes it less and less often"), reason="FieldContested", fix=fix)


def _paths(change: Object) -> Iterator[tuple[str, ...]]:
    for name, value in change.items():
        below = list(_paths(value)) if isinstance(value, dict) else []
        yield from ((name, *path) for path in below or [()])


def _other_managers(live: Object | None, path: tuple[str, ...]) -> set[str]:
    """Kubernetes records who set a field, but neither who removed one nor what a webhook did."""
    entries = dig(live, "metadata", "managedFields") or []
    owning = (entry for entry in entries if dig(entry, "fieldsV1", *(f"f:{name}" for name in path)) is not None)
    return {entry.get("manager", "") for entry in owning} - {OUR_MANAGER}
