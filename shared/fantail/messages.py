"""Everything that crosses NATS. No message holds a key or a credential."""

from typing import Literal

import msgspec

from fantail import __version__
from fantail.conditions import Event, Status
from fantail.objects import Key, Object
from fantail.problems import Field, Problem

Lane = Literal["reconcile", "konnectivity"]  # Each has a consumer of its own.
Outcome = Literal["ok", "stale", "failed", "abandoned"]

HELLO = "fantail.watcher.hello"
PRESENT = "fantail.watcher.present"
VIEW = "fantail.watcher.view"
DONE = "fantail.watcher.done"
REPORT = "fantail.status.report"
# Two releases may render a config differently, so each asks only its own.
CONFIGURE = f"fantail.configure.{__version__.replace('.', '-')}"


class Work(msgspec.Struct, frozen=True):
    """Asks for another look at a key. Receiving it twice is harmless."""

    key: Key
    ticket: str
    fingerprint: str
    trace: dict[str, str] = {}  # W3C trace context.
    edited: float | None = None  # Seconds since an edit after which the object has not been ready yet.
    stuck: bool = False  # Its runs have not ended well for a while, so a conflict is no mere race.
    is_retry: bool = False  # Its last run failed.
    contested: dict[str, float] = {}  # Writes that keep being undone, each with the seconds until it may be repeated.
    followed: dict[str, str] = {}  # The watcher's settings that hold for every worker.
    edited_children: list[tuple[Key, list[Field]]] = []  # What others have changed since the last run.
    is_new_edit: bool = False  # Its trace is that of an edit which has had no run yet.
    likely_reads: list[str] = []  # The terms that its last run read, if they are few.


class Hello(msgspec.Struct, frozen=True):
    """A worker's heartbeat. No slots means that it is leaving."""

    worker: str
    lane: Lane
    slots: int
    fingerprint: str
    pod: str = ""
    settings: dict[str, str] = {}  # Only to name a difference. The fingerprint decides.


class Welcome(msgspec.Struct, frozen=True):
    fingerprint: str
    workers: int
    settings: dict[str, str] = {}


class Present(msgspec.Struct, frozen=True):
    """The heartbeat of a service that pulls no work."""

    service: str
    pod: str
    release: str = ""
    fingerprint: str = ""  # A watcher's. It calls only while it has what it needs to work.


class ViewRequest(msgspec.Struct, frozen=True):
    key: Key
    ticket: str
    terms: list[str] = []
    page: str = ""  # Continues an earlier answer.
    subscribe: bool = True


class ViewReply(msgspec.Struct, frozen=True):
    """Objects with their resourceVersions, each beside the index of the term that it answers."""

    items: list[tuple[int, str, msgspec.Raw]]
    next_page: str = ""


class Done(msgspec.Struct, frozen=True):
    key: Key
    ticket: str
    outcome: Outcome
    again: float | None = None  # Seconds until the key wants a run, whatever happens.
    rest: float = 0.0  # Seconds before its next run at the earliest.
    wrote: list[tuple[Key, str]] = []  # With resourceVersions. The next run waits for the cache to see them.
    needs_no_echo: bool = False  # Those writes bring no run of their own.
    writes: dict[str, list[str]] = {}  # By object, a digest of each write.
    wakes: list[Key] = []
    unread: list[str] = []  # Of its likely reads, those that it turned out not to need.
    pause: float = 0.0  # What a server asked for with Retry-After.
    ready: bool | None = None  # None where the key stands for no user's object, or the run learned nothing.
    hindrance: Problem | None = None  # Why what was asked of it has not taken effect.
    is_suspended: bool = False
    had_subject: bool = False  # The run planned for a user's object, and not for what is left of one.


class Report(msgspec.Struct, frozen=True):
    key: Key
    uid: str
    version: str
    current: Object  # The status at that version, which saves a read.
    status: Status | None
    events: list[Event] = msgspec.field(name="notices")  # During an upgrade, status serves both releases.
    annotations: dict[str, str | None] = {}  # They go into the same write as the status.


class Reported(msgspec.Struct, frozen=True):
    version: str = ""  # Of the object, if its status was written.
    stale: bool = False
    lacks_events: bool = False  # The API server did not take them all, so the report is worth repeating.


class Empty(msgspec.Struct, frozen=True):
    pass
