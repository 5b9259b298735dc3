"""What the tiers that make namespaces of their own need of a machine."""

import os
import shutil
import sys
from collections.abc import Mapping


def missing_from_machine(packages_by_program: Mapping[str, str], features: Mapping[str, bool]) -> list[str]:
    """Of Linux, root, these features and these Debian packages."""
    if sys.platform != "linux":
        return ["Linux"]
    missing = [name for name, is_there in {"root": os.geteuid() == 0, **features}.items() if not is_there]
    packages = {package for program, package in packages_by_program.items() if not shutil.which(program)}
    if packages:
        missing.append(f"packages (apt-get install --no-install-recommends {' '.join(sorted(packages))})")
    return missing
