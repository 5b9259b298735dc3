"""`fantail demo`: the operator at work on the examples, with no cluster or account.

Importing this needs no extra, so that `run` can say when the `sandbox` extra is missing.
"""

import sys
from pathlib import Path

from fantail_sandbox.waiting import SandboxError

MISSING_EXTRA = 2


def run(*, once: bool, trace: bool = False, picture: Path | None = None) -> int:
    """Run until Ctrl-C or, with `once`, until every example is Ready. Returns the exit status."""
    try:
        from fantail_sandbox.demo import walkthrough
    except ModuleNotFoundError as error:
        print(f"fantail: the demo needs {error.name}; install fantail[sandbox]", file=sys.stderr)
        return MISSING_EXTRA
    return walkthrough.run(once=once, trace=trace, picture=picture)


def examples() -> list[Path]:
    """The example manifests: in the package when installed from a wheel, else at the top of the checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "examples"
    if not folder.is_dir():
        folder = package.parents[2] / "examples"
    if files := sorted(folder.glob("*.yaml")):
        return files
    raise SandboxError(f"there are no examples in {folder}")
