"""A Go toolchain to build programs with."""

import shutil
from pathlib import Path

from fantail.programs.conda import cached_package
from fantail.programs.install import version

OLDEST_GO = (1, 26)  # What nats-server's go.mod asks for.
GO_PACKAGE = "go-nocgo>={}.{}".format(*OLDEST_GO)


def find_go() -> str:
    found = shutil.which("go")
    if found and version(found, "version") >= OLDEST_GO:
        return found
    return str(cached_package(GO_PACKAGE) / "bin" / "go")


def go_settings(target: Path) -> dict[str, str]:
    # Empty values undo settings meant for another Go or another platform.
    return {"GOBIN": str(target), "GOROOT": "", "GOOS": "", "GOARCH": "", "GOWORK": "off"}
