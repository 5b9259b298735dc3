"""Installs conda-forge packages: `python -m fantail.programs.conda PREFIX SPEC...`.

That runs as a process of its own, so that rattler's threads and memory never stay in the caller.
Only that process imports rattler, which comes with the `sandbox` extra.
"""

import asyncio
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from fantail.programs.install import ProgramError, cache, locked, run, say

if TYPE_CHECKING:
    from rattler import Channel, Config


def cached_package(spec: str) -> Path:
    """The package's prefix in the cache, where the first call installs it."""
    prefix = cache() / re.sub(r"[>=]+", "-", spec)
    complete = prefix / ".complete"  # A marker, because a conda prefix cannot be renamed into place.
    if not complete.exists():
        with locked(prefix.name):
            if not complete.exists():
                _install_package(spec, prefix)
                complete.touch()
    return prefix


def _install_package(spec: str, prefix: Path) -> None:
    if importlib.util.find_spec("rattler") is None:
        raise ProgramError(f"fetching {spec} needs the sandbox extra: pip install 'fantail[sandbox]'")
    say(f"Installing {spec} from conda-forge into {prefix} (once)")
    shutil.rmtree(prefix, ignore_errors=True)
    run(f"fetching {spec} from conda-forge", [sys.executable, "-m", "fantail.programs.conda", str(prefix), spec], {})


def conda_forge() -> "Channel":
    from rattler import Channel, ChannelConfig

    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS")
    return Channel("conda-forge", ChannelConfig(alias.rstrip("/") + "/") if alias else None)


def machine_config() -> "Config":
    """The machine's rattler settings (mirrors, proxies), trusting the machine's certificate authorities."""
    from rattler import Config

    return Config.from_toml('tls-root-certs = "system"').merge(Config.load_from_default_locations("fantail"))


async def create(prefix: Path, specs: list[str], downloads: Path) -> None:
    from rattler import Client, Gateway, VirtualPackage, install, solve

    config = machine_config()
    client = Client.from_config(config)
    bars = sys.stderr.isatty()
    gateway = Gateway.from_config(config, cache_dir=downloads / "index", client=client, show_progress=bars)
    records = await solve([conda_forge()], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    say(f"  downloading {len(records)} packages, {megabytes:.0f} MB")
    await install(records, prefix, cache_dir=downloads / "packages", client=client, show_progress=bars)


def main() -> int:
    prefix, specs = Path(sys.argv[1]), sys.argv[2:]
    prefix.mkdir(parents=True, exist_ok=True)
    # Inside the prefix, so that redoing an interrupted install clears its downloads too.
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        try:
            asyncio.run(create(prefix, specs, Path(downloads)))
        except Exception as error:  # rattler's errors share no base class.
            say(f"  {type(error).__name__}: {error}")
            return 1
    return 0


def run_and_exit() -> NoReturn:
    status = main()
    sys.stderr.flush()
    os._exit(status)  # Finalizing the interpreter can race with rattler's worker threads.


if __name__ == "__main__":
    run_and_exit()
