"""Finding programs. Shell scripts stand in for Go and nats-server, so nothing is downloaded."""

from pathlib import Path

import pytest

from fantail_sandbox.programs import ProgramError, find

GO = """
[ "$1" = version ] && echo go version go1.26.0 linux/amd64 && exit
/bin/mkdir -p "$GOBIN" && echo built > "$GOBIN/nats-server"
exit {status}
"""


@pytest.fixture(autouse=True)
def empty_machine(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def script(path: Path, text: str) -> Path:
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


def test_a_recent_nats_on_the_path_wins(tmp_path: Path) -> None:
    recent = script(tmp_path / "nats-server", "echo nats-server: v2.16.0")
    assert find("nats-server") == recent


def test_an_old_nats_is_passed_over_and_ours_is_built_once(tmp_path: Path) -> None:
    script(tmp_path / "nats-server", "echo nats-server: v2.9.25")
    script(tmp_path / "go", GO.format(status=0))
    assert find("nats-server") == tmp_path / "fantail/bin/nats-server"

    script(tmp_path / "go", GO.format(status=1))
    assert find("nats-server").read_text() == "built\n"


def test_a_failed_build_says_so_and_is_redone(tmp_path: Path) -> None:
    script(tmp_path / "go", GO.format(status=1))
    with pytest.raises(ProgramError, match=r"cannot install nats-server.*go install.*on PATH"):
        find("nats-server")
    assert not (tmp_path / "fantail/bin/nats-server").exists()

    script(tmp_path / "go", GO.format(status=0))
    assert find("nats-server").read_text() == "built\n"
