"""Elects the one active watcher."""

import os
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio

from fantail.kube.client import Kube
from fantail.kube.errors import Conflict, KubeError
from fantail.objects import Key, Object, dig
from fantail.telemetry import log
from fantail_kinds.registry import manifest
from fantail_kinds.resources.plain import WATCHER_LEASE

DURATION = 5
RENEW_SECONDS = 1.0
POLL_SECONDS = 0.4
MARGIN = 0.75  # The holder stops this long before another may start.


class Lease:
    """Expiry is judged by how long the Lease has looked the same, so clocks need not agree."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._key = kube, Key("Lease", namespace, WATCHER_LEASE)
        self._identity = f"{socket.gethostname()} {_process(os.getpid())}"
        self._version = ""
        self._unchanged_since = 0.0
        self.valid_until = 0.0
        self.had_predecessor = False

    async def acquire(self) -> None:
        complaint = ""
        while True:
            try:
                with anyio.move_on_after(DURATION):
                    if await self._try():
                        return
            except KubeError as error:
                if str(error) != complaint and not isinstance(error, Conflict):
                    log.warning("cannot take the Lease", cause=(complaint := str(error)))
            await anyio.sleep(POLL_SECONDS)

    async def hold(self) -> None:
        """Renew until that fails for too long, or another has taken over."""
        with anyio.move_on_after(self.valid_until - time.monotonic()) as term:
            while True:
                await anyio.sleep(RENEW_SECONDS)
                try:
                    await self._write(exists=True)
                except KubeError as error:
                    with suppress(KubeError):  # An earlier renewal may have landed without an answer.
                        if error.status in (404, 409) and not await self._try():
                            return
                term.deadline = anyio.current_time() + self.valid_until - time.monotonic()

    async def release(self) -> None:
        with anyio.move_on_after(1, shield=True), suppress(KubeError):
            current = await self._kube.get(self._key)
            if current and dig(current, "spec", "holderIdentity") == self._identity:
                version = {"resourceVersion": current["metadata"]["resourceVersion"]}
                await self._kube.patch(self._key, {"metadata": version, "spec": {"holderIdentity": None}})

    async def _try(self) -> bool:
        current = await self._kube.get(self._key)
        if current:
            self.had_predecessor = True
            if current["metadata"]["resourceVersion"] != self._version:
                self._version, self._unchanged_since = current["metadata"]["resourceVersion"], time.monotonic()
            holder = dig(current, "spec", "holderIdentity")
            expired = time.monotonic() - self._unchanged_since > DURATION
            if holder and holder != self._identity and not expired and not _has_died(holder):
                return False
        await self._write(exists=current is not None)
        return True

    async def _write(self, exists: bool) -> None:
        sent_at = time.monotonic()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Object = {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if exists:
            written = await self._kube.patch(self._key, {"metadata": {"resourceVersion": self._version}, "spec": spec})
        else:
            written = await self._kube.create(manifest(*self._key, spec=spec))
        self._version, self.valid_until = written["metadata"]["resourceVersion"], sent_at + DURATION - MARGIN


def _process(pid: int) -> str:
    """Names a process for good: boot, PID namespace, PID and start time. It is empty for one that has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        space = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return ""
    return "" if fields[0] == "Z" else f"{boot}.{space}:{pid}:{fields[19]}"


def _has_died(holder: str) -> bool:
    """A holder that shared our PID namespace can be seen to be dead, which saves sitting out its Lease."""
    process, ours = holder.rpartition(" ")[2], _process(os.getpid())
    match process.split(":"):
        case [space, pid, _] if ours.startswith(f"{space}:") and pid.isdecimal():
            return _process(int(pid)) != process
    return False
