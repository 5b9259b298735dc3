"""What is left of a parent that nobody saw go. It may be a restore, so it waits out a grace period."""

from collections.abc import Iterable
from typing import NamedTuple

from fantail import well_known
from fantail.conditions import Event
from fantail.objects import Object, annotations_of, dig, is_deleting, to_json, uid_of
from fantail.plan import Plan
from fantail.steps import Patch
from fantail.view import View
from fantail_kinds.records import OrphanStamp, orphaned_since


class Wait(NamedTuple):
    """The grace period of some objects. Each bears a stamp, so it runs on through restarts."""

    bearers: list[Object]
    now: float
    grace_seconds: int

    @classmethod
    def of(cls, view: View, objects: Iterable[Object]) -> "Wait":
        return cls(list(filter(_is_worth_keeping, objects)), view.now, view.settings.orphan_grace_seconds)

    @property
    def unstamped(self) -> list[Object]:
        return [bearer for bearer in self.bearers if orphaned_since(bearer) is None]

    @property
    def since(self) -> float:
        """Each newcomer starts it again, since a restore that goes on may yet bring the parent."""
        return max((orphaned_since(bearer) or self.now for bearer in self.bearers), default=self.now)

    @property
    def remaining(self) -> float:
        return max(self.since + self.grace_seconds - self.now, 0) if self.bearers else 0


def keep(plan: Plan, wait: Wait, cause: str) -> None:
    """Stamp them, say so once, and look again when the time is up."""
    for bearer in wait.unstamped:
        plan.steps.append(_stamped(bearer, to_json(OrphanStamp(uid_of(bearer), int(wait.now)))))
    if wait.unstamped:
        message = f"{cause}, so what is left of it is kept for {wait.grace_seconds} s; `fantail doctor` lists it"
        plan.other_events.append((None, Event("Orphaned", message)))
    plan.look_again(wait.remaining)


def call_off(plan: Plan, objects: Iterable[Object]) -> None:
    """They are wanted again, so a later absence gets a whole grace period of its own."""
    for obj in objects:
        if well_known.ORPHANED in annotations_of(obj):
            plan.aside(_stamped(obj, None))


def _stamped(bearer: Object, stamp: str | None) -> Patch:
    return Patch(bearer, {"metadata": {"annotations": {well_known.ORPHANED: stamp}}})


def _is_worth_keeping(obj: Object) -> bool:
    """ConfigMaps and a proxy's headless Service hold the records of names and devices. All else can be made again."""
    holds_state = obj["kind"] in ("Secret", "ConfigMap") or dig(obj, "spec", "clusterIP") == "None"
    return holds_state and not is_deleting(obj)
