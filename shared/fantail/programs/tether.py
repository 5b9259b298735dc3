"""Ties a child process's life to its parent's."""

import ctypes
import os
import signal
from collections.abc import Callable

PR_SET_PDEATHSIG = 1


def tether() -> Callable[[], None]:
    """A `preexec_fn` that has the kernel kill the child when its parent dies, even by SIGKILL.

    The kernel watches the forking thread, so start the child from one that outlives it.
    """
    parent = os.getpid()
    prctl = ctypes.CDLL(None).prctl  # Looked up here: the loader's lock is not safe to take after a fork.

    def in_child() -> None:
        prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:  # It died before the request took effect.
            os._exit(1)

    return in_child
