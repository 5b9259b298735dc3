"""Child processes, and the ports and folders that they need."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from fantail.programs.tether import tether
from fantail_sandbox.waiting import SandboxError, until

LOOPBACK = "127.0.0.1"
FOLDER_PREFIX = "fantail-sandbox-"


class Process:
    """A program that can be started again and again. It never outlives this process."""

    def __init__(self, name: str, command: Sequence[str | Path], log: Path, environment: Mapping[str, str]) -> None:
        self.name, self.log = name, log
        self.command = [str(word) for word in command]
        self.environment = dict(environment)
        self.frozen = False
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise SandboxError(f"{self.name} is not running")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def check(self) -> None:
        """Raise if it ended without being told to."""
        if self._child is not None and (status := self._child.poll()) is not None:
            raise SandboxError(f"{self.name} exited with status {status}")

    def start(self) -> None:
        """Start it, killing any earlier run."""
        self.kill()
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we end things in order.
                preexec_fn=tether(),
            )

    def family(self) -> list[psutil.Process]:
        """It and its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.running:
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []

    def kill(self) -> None:
        """SIGKILL it and its descendants."""
        self._signal_family(signal.SIGKILL)
        if self._child is not None:
            self._child.wait()
        self._child, self.frozen = None, False

    async def stop(self, seconds: float = 15) -> int:
        """SIGTERM it, and return its exit status."""
        self.thaw()
        if self.running:
            os.kill(self.pid, signal.SIGTERM)
        return await self.wait(seconds)

    async def wait(self, seconds: float = 15) -> int:
        """Wait for an exit that is expected, and return its status."""
        if (child := self._child) is None:
            raise SandboxError(f"{self.name} is not running")
        try:
            await until(f"{self.name} exits", lambda: child.poll() is not None, seconds)
        finally:
            self.kill()
        return child.returncode

    def freeze(self) -> None:
        self._signal_family(signal.SIGSTOP)
        self.frozen = True

    def thaw(self) -> None:
        self._signal_family(signal.SIGCONT)
        self.frozen = False

    def _signal_family(self, number: signal.Signals) -> None:
        for member in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)


def tail(log: Path, lines: int = 30, since: int = 0) -> str:
    """The last lines of a log, from no earlier than the offset `since`."""
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(since, log.stat().st_size - (1 << 16)))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A free loopback port that stays ours while its server restarts.

    Linux gives a bound port to nobody who asks for any port, yet lets a server with SO_REUSEADDR listen on it.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. One that a SIGKILL leaves behind is removed by the next sandbox."""
    _remove_abandoned_folders()
    with tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX, ignore_cleanup_errors=True) as name:
        claim = Path(name, "claim")
        with claim.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            claim.rename(claim.with_name("owner"))  # Only now, so that nobody finds it unlocked.
            yield Path(name)


def _remove_abandoned_folders() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / "owner").open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
