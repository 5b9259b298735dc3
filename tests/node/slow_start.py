"""Mounted as `sitecustomize.py`. It holds Python at its first import of a library, so that a signal comes just then."""

import sys
import time

LIBRARIES = ("anyio", "msgspec", "typer")


def hold(event: str, arguments: tuple) -> None:
    if event == "import" and arguments[0] in LIBRARIES:
        print("importing", flush=True)
        time.sleep(3600)


sys.addaudithook(hold)
