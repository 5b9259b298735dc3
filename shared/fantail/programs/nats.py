"""Finds nats-server, and builds it if need be."""

import shutil
from pathlib import Path

from fantail.programs.go import find_go, go_settings
from fantail.programs.install import cache, explaining_failure, locked, run, say, version

NATS = "nats-server"
NATS_MODULE = "github.com/nats-io/nats-server/v2@v2.15.3"
OLDEST_NATS = (2, 15)


def find_nats() -> Path:
    """From PATH if that one is recent enough, else from the cache, where the first call builds it."""
    found = shutil.which(NATS)
    if found and version(found, "--version") >= OLDEST_NATS:
        return Path(found).absolute()
    with explaining_failure(NATS):
        return _cached_nats()


def _cached_nats() -> Path:
    program = cache() / "bin" / NATS
    if not program.exists():
        with locked(NATS):
            if not program.exists():
                _build(program)
    return program


def _build(program: Path) -> None:
    go = find_go()
    staging = cache() / "staging"
    say(f"Building {NATS_MODULE} into {program} (once; about a minute)")
    shutil.rmtree(staging, ignore_errors=True)
    settings = go_settings(staging) | {"CGO_ENABLED": "0"}
    run(f"go install {NATS_MODULE}", [go, "install", NATS_MODULE], settings)
    program.parent.mkdir(exist_ok=True)
    (staging / NATS).replace(program)
    shutil.rmtree(staging)
