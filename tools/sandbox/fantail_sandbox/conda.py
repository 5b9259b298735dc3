"""Installs conda-forge packages: `python -m fantail_sandbox.conda PREFIX SPEC...`.

It runs as a process of its own, so that rattler's threads and memory never stay in the caller.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from rattler import Channel, ChannelConfig, Client, Config, Gateway, VirtualPackage, install, solve


def conda_forge() -> Channel:
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS")
    return Channel("conda-forge", ChannelConfig(alias.rstrip("/") + "/") if alias else None)


def machine_config() -> Config:
    """The machine's rattler settings (mirrors, proxies), trusting the machine's certificate authorities."""
    return Config.from_toml('tls-root-certs = "system"').merge(Config.load_from_default_locations("fantail"))


async def create(prefix: Path, specs: list[str], downloads: Path) -> None:
    config = machine_config()
    client = Client.from_config(config)
    bars = sys.stderr.isatty()
    gateway = Gateway.from_config(config, cache_dir=downloads / "index", client=client, show_progress=bars)
    records = await solve([conda_forge()], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  downloading {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await install(records, prefix, cache_dir=downloads / "packages", client=client, show_progress=bars)


def main() -> int:
    prefix, specs = Path(sys.argv[1]), sys.argv[2:]
    prefix.mkdir(parents=True, exist_ok=True)
    # Inside the prefix, so that redoing an interrupted install clears its downloads too.
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        try:
            asyncio.run(create(prefix, specs, Path(downloads)))
        except Exception as error:  # rattler's errors share no base class.
            print(f"  {type(error).__name__}: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    os._exit(status)  # Finalizing the interpreter can race with rattler's worker threads.
