"""The `fantail` command."""

import os
import signal

# The kernel drops a signal for which PID 1 has no handler, and the imports that follow take a second.
if os.getpid() == 1:
    signal.signal(signal.SIGTERM, lambda number, _frame: os._exit(128 + number))
