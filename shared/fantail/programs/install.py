"""What every installer needs: the cache, a lock on it, and running a command."""

import contextlib
import fcntl
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from fantail.programs.tether import tether


class ProgramError(Exception):
    """A program is missing and could not be installed. The message says what to do."""


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fantail"


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / f".{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another process to install {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    """Turn any failure to install a program into a `ProgramError` that offers a way round."""
    try:
        yield
    except (OSError, ProgramError) as error:
        raise ProgramError(f"cannot install {name} into {cache()}: {error}. Or put {name} on PATH.") from error


def version(*command: str) -> tuple[int, int]:
    """The major and minor version that a command prints; zeros if it prints none."""
    try:
        said = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    match = re.search(r"(\d+)\.(\d+)", said)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def run(what: str, command: list[str], settings: Mapping[str, str]) -> None:
    # Its output is progress, so all of it goes to stderr.
    done = subprocess.run(command, env={**os.environ, **settings}, stdout=2, preexec_fn=tether(), check=False)
    if done.returncode:
        raise ProgramError(f"{what} failed, as shown above. Check the network, HTTPS_PROXY and SSL_CERT_FILE")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
