"""A plan: what one run wants done, as plain data. Planners make it and the applier carries it out."""

import msgspec

from fantail import well_known
from fantail.conditions import Condition, Event, Status
from fantail.kube.patches import additions, patched, patched_with
from fantail.objects import Key, Object, finalizers_of, is_deleting, key_of
from fantail.tailnet.model import TailscaleService

KEY_LIFETIME = 24 * 3600  # A key that a crash orphans is gone within a day.


class MintKey(msgspec.Struct, frozen=True):
    """Mint a key for a Secret's placeholder. `tailnet` names a Tailnet; empty is the operator's own."""

    tailnet: str
    tags: list[str]
    reissues: int = 0
    replaces_device: str = ""


class AuthKeyRecord(msgspec.Struct, frozen=True):
    """The `fantail/key` annotation."""

    id: str = ""
    minted: int = 0
    reissues: int = 0

    @classmethod
    def read(cls, secret: Object | None) -> "AuthKeyRecord":
        return well_known.read_record(secret, well_known.KEY, cls) or cls()


class Ensure(msgspec.Struct, frozen=True):
    """Create an object, or change the fields that `wanted` has. The data of Secrets and ConfigMaps is text."""

    wanted: Object
    current: Object | None
    order: MintKey | None = None


class Patch(msgspec.Struct, frozen=True):
    """Merge-patch an object, if it is still as it was seen."""

    current: Object
    change: Object
    subresource: str = ""


class Delete(msgspec.Struct, frozen=True):
    current: Object
    foreground: bool = False


class AssertUnchanged(msgspec.Struct, frozen=True):
    """Go on only if a live read agrees with the view. It comes before whatever cannot be undone."""

    key: Key
    current: Object | None


class LogOut(msgspec.Struct, frozen=True):
    """Delete the device, and revoke the unused key, that a replica's Secrets hold at this moment."""

    tailnet: str
    state: Key | None  # None spares the device.
    config: Key


class DeleteDevice(msgspec.Struct, frozen=True):
    tailnet: str
    node_id: str


class RevokeKey(msgspec.Struct, frozen=True):
    tailnet: str
    key_id: str


class Retag(msgspec.Struct, frozen=True):
    tailnet: str
    node_id: str
    tags: list[str]


class Rename(msgspec.Struct, frozen=True):
    tailnet: str
    node_id: str
    name: str


class PutService(msgspec.Struct, frozen=True):
    tailnet: str
    service: TailscaleService


class DeleteService(msgspec.Struct, frozen=True):
    tailnet: str
    name: str


Step = (
    Ensure
    | Patch
    | Delete
    | AssertUnchanged
    | LogOut
    | DeleteDevice
    | RevokeKey
    | Retag
    | Rename
    | PutService
    | DeleteService
)


class Plan(msgspec.Struct, kw_only=True):
    subject: Object | None = None  # The user's object, which gets the status and the Events.
    steps: list[Step] = []  # In order. The first failure ends them.
    status: Status | None = None
    events: list[Event] = []
    if_failed: Condition | None = None  # Reported if a step fails, with the cause added to its message.
    last: list[Step] = []  # After the status, for finalizers: without them we may never look again.
    other_events: list[tuple[Object, Event]] = []  # Events on other objects than the subject.
    waiting: str = ""  # Why the subject is not ready; empty if it is.
    address: str = ""
    report_later: bool = False  # The status only tells of progress, so a later run may have better news.
    again: float | None = None
    rest: float = 0.0  # Seconds without a run, if this one wrote.
    recheck: bool = False  # A step changes something that no watch shows, so run again soon.
    retry: bool = False  # Something outside is amiss, so run again with backoff.
    wakes: list[Key] = []

    def look_again(self, seconds: float | None) -> None:
        if seconds is not None:
            self.again = seconds if self.again is None else min(self.again, seconds)

    def report(self, *conditions: Condition, **fields: object) -> None:
        """Add to the wanted status."""
        old = self.status or Status()
        kept = [condition for condition in old.conditions if all(new.type != condition.type for new in conditions)]
        self.status = Status([*kept, *conditions], old.fields | fields, old.drops)

    def wait(self, condition: Condition, *, event: str = "") -> "Plan":
        """The subject is not ready, as the condition says. `event` is the reason of a Warning that says it too."""
        self.report(condition)
        self.waiting = condition.message
        if event:
            self.events.append(Event(event, condition.message))
        return self

    def add_finalizer(self, finalizer: str, change: Object | None = None) -> None:
        """Make sure that the subject has a finalizer, and any other change, before the steps that follow."""
        present = finalizers_of(self.subject)
        added = {} if finalizer in present else {"metadata": {"finalizers": [*present, finalizer]}}
        self.patch(patched_with(added, change or {}))

    def patch(self, change: Object) -> None:
        self.steps += self._patched(change)

    def remove_finalizers(self, *finalizers: str, forget: tuple[str, ...] = (), now: bool = False) -> None:
        """Remove finalizers, and the annotations in `forget`: once all else is done, or `now` if others remain."""
        kept = [name for name in finalizers_of(self.subject) if name not in finalizers]
        change = {"metadata": {"finalizers": kept or None, "annotations": dict.fromkeys(forget)}}
        (self.steps if now else self.last).extend(self._patched(change))

    def assert_subject_unchanged(self, key: Key) -> None:
        """Come before destroying anything: the view may not show yet that the subject wants it after all."""
        check = AssertUnchanged(key_of(self.subject) if self.subject else key, self.subject)
        if not (self.subject and is_deleting(self.subject)) and check not in self.steps:
            self.steps.append(check)

    def _patched(self, change: Object) -> list[Step]:
        if self.subject is None or not (patch := additions(self.subject, change)):
            return []
        step = Patch(self.subject, patch)
        self.subject = patched(self.subject, patch)  # Later steps build on this one.
        return [step]
