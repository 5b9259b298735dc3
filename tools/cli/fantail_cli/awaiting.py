"""The chart's start-up probes, which wait, since a kubelet raises a Warning Event for each one that fails.

They run beside a service, within its memory limit, and so they import next to nothing.
"""

import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

PATIENCE_SECONDS = 60.0
PAUSE_SECONDS = 0.2


def is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=2):
        return True
    return False


def answers(port: int, path: str) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return b" 200 " in connection.makefile("rb").readline()
    return False


def wait_until(check: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(PAUSE_SECONDS)
    return True


def main(arguments: list[str]) -> str | None:
    """Gives what went wrong, if anything did."""
    match arguments:
        case ["listening", port]:
            is_up = wait_until(lambda: is_listening("127.0.0.1", int(port)))
            return None if is_up else f"nothing listens on port {port}"
        case ["ready", port]:
            # One that lives but is not ready has started too. From then on the readiness probe tells of it.
            has_started = wait_until(lambda: answers(int(port), "/readyz")) or answers(int(port), "/healthz")
            return None if has_started else f"nothing answers on port {port}"
    return "give `listening PORT` or `ready PORT`"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
