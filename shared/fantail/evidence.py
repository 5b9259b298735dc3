"""Why something may be destroyed. A planner states it from its view, and the gate reads live that it is so."""

from msgspec import Struct

from fantail.objects import Key, Object, key_of


class Deleted(Struct, frozen=True):
    """Its parent is being deleted."""

    parent: Object


class Removed(Struct, frozen=True):
    """Its parent was seen alive and then seen to go, so its finalizer was removed by force."""

    parent: Key
    uid: str = ""  # If given, a successor of the same name changes nothing.


class Edited(Struct, frozen=True):
    """Its parent asks for something else: another name, place or number of replicas."""

    parent: Object


class Evicted(Struct, frozen=True):
    """An administrator's policy takes its parent down. The plan reads that policy live first."""

    parent: Object
    why: str  # Completes "Service shop/till ...".


class Uninstalled(Struct, frozen=True):
    """An administrator has run `fantail uninstall --yes`."""


class Unwanted(Struct, frozen=True):
    """Its parent does not ask for it, and the cause may lie elsewhere, as in a setting."""

    parent: Object
    why: str  # Completes "Service shop/till ...".


class Orphaned(Struct, frozen=True):
    """Its parent is absent, and nobody saw it go. That counts only after the grace period."""

    parent: Key
    since: float
    uid: str = ""


class Unclaimed(Struct, frozen=True):
    """No object asks for a hostname. That too counts only after the grace period."""

    hostname: str
    since: float


class StateLost(Struct, frozen=True):
    """A replica's state Secret no longer holds this device, so nothing can log in as it again."""

    parent: Key
    state: Key


class KeyExpired(Struct, frozen=True):
    """The tailnet says that the device's own key has expired, and its proxy asks to join afresh."""

    parent: Key


class Abandoned(Struct, frozen=True):
    """An offline device with this installation's tag has the name that a parent asks for."""

    parent: Key
    tag: str


Explained = Deleted | Removed | Edited | Evicted | Uninstalled  # A user did it. The ledger counts all the others.
Evidence = Explained | Unwanted | Orphaned | Unclaimed | StateLost | KeyExpired | Abandoned


def subject_of(evidence: Evidence) -> str:
    match evidence:
        case Deleted(parent) | Edited(parent) | Evicted(parent) | Unwanted(parent):
            return str(key_of(parent))
        case Unclaimed(hostname):
            return f"the hostname {hostname}"
        case Uninstalled():
            return "Fantail"
        case _:
            return str(evidence.parent)


_PREDICATES = {
    Deleted: "is being deleted",
    Removed: "was removed without its finalizer",
    Edited: "was edited, and has no more use for it",
    Uninstalled: "is being uninstalled",
    Orphaned: "did not come back within the grace period",
    Unclaimed: "was not asked for within the grace period",
    StateLost: "has lost the state Secret of that device",
    KeyExpired: "has a device whose key has expired",
    Abandoned: "asks for the name of an offline device of this installation",
}


def described(evidence: Evidence) -> str:
    """Completes "... because"."""
    why = evidence.why if isinstance(evidence, Unwanted | Evicted) else _PREDICATES[type(evidence)]
    return f"{subject_of(evidence)} {why}"


def unexplained(evidence: Evidence, why: str) -> Evidence:
    """For where a living parent no longer asks for something, but no edit of it need be the cause."""
    return Unwanted(evidence.parent, why) if isinstance(evidence, Edited) else evidence
