"""The services that a watcher has heard from lately, on one connection. A standby listens too."""

import time
from collections import Counter
from collections.abc import Callable

from fantail import agreement
from fantail.agreement import RELEASE, Variables
from fantail.messages import Hello, Lane, Present, Welcome
from fantail.readiness import SILENCE_SECONDS, Counterpart
from fantail.roster import Mismatch

PARTNERS = ("reconciler", "k8s-proxy-config")  # They serve only their own release, unlike status.

_SERVICES: dict[Lane, str] = {"reconcile": "reconciler", "konnectivity": "k8s-proxy-config"}
_NEEDED = ("reconciler", "status", "k8s-proxy-config")


class Workers:
    def __init__(self, settings: Variables, clock: Callable[[], float] = time.monotonic) -> None:
        self.settings, self.fingerprint = settings, agreement.fingerprint(settings)
        self._clock, self._listening_since = clock, clock()
        self._workers: dict[str, tuple[Hello, float]] = {}
        self._others: dict[Present, float] = {}
        self._partners = {service: Counterpart(clock) for service in PARTNERS}

    def greet(self, hello: Hello) -> Welcome:
        self._workers = {name: (one, at) for name, (one, at) in self._workers.items() if self._is_recent(at)}
        self._workers.pop(hello.worker, None)
        if hello.slots:
            self._workers[hello.worker] = (hello, self._clock())
        if hello.slots and hello.lane == "reconcile":
            self._partners["reconciler"].hear(hello.fingerprint == self.fingerprint)
        return Welcome(self.fingerprint, len(self.slots(hello.lane)), self.settings)

    def note(self, present: Present) -> None:
        self._others = {one: at for one, at in self._others.items() if self._is_recent(at)}
        self._others[present] = self._clock()
        if present.service in self._partners:
            self._partners[present.service].hear(self._serves_us(present))

    def slots(self, lane: Lane) -> list[int]:
        """Those of each worker that agrees with us."""
        return [one.slots for one in self._heard() if one.lane == lane and one.fingerprint == self.fingerprint]

    def working(self) -> dict[str, int] | None:
        """How many of each service there are. None while one that is missing may yet call."""
        counts = Counter(one.service for one in self._present() if self._serves_us(one))
        counts["reconciler"] = len(self.slots("reconcile"))
        working = {service: counts[service] for service in _NEEDED}
        return None if self._is_recent(self._listening_since) and not all(working.values()) else working

    def mismatches(self) -> list[Mismatch]:
        workers = [
            Mismatch(_SERVICES[one.lane], one.pod, name, one.settings.get(name, ""))
            for one in self._heard()
            if one.fingerprint != self.fingerprint
            for name in agreement.differences(self.settings, one.settings)
        ]
        strangers = [one for one in self._present() if not self._serves_us(one)]
        others = [Mismatch(one.service, one.pod, RELEASE, one.release) for one in strangers]
        return list(dict.fromkeys(workers + others))

    def awaits(self, partner: str) -> bool:
        return self._partners[partner].is_awaited

    def are_complete(self) -> bool:
        return all(partner.is_present for partner in self._partners.values())

    def suit_another_watcher(self) -> bool:
        """During a rollout, the Lease belongs to a watcher whose partners are there."""
        rivals = [one for one in self._present() if one.service == "watcher" and one.fingerprint != self.fingerprint]
        return bool(rivals) and not self.are_complete()

    def _serves_us(self, present: Present) -> bool:
        return present.service not in PARTNERS or present.release == self.settings[RELEASE]

    def _heard(self) -> list[Hello]:
        return [hello for hello, at in self._workers.values() if self._is_recent(at)]

    def _present(self) -> list[Present]:
        return [present for present, at in self._others.items() if self._is_recent(at)]

    def _is_recent(self, at: float) -> bool:
        return self._clock() - at < SILENCE_SECONDS
