"""Installs conda-forge packages: `python -m fantail_sandbox.conda PREFIX SPEC...`."""

from fantail.programs.conda import conda_forge, create, machine_config, main, run_and_exit

__all__ = ["conda_forge", "create", "machine_config", "main"]

if __name__ == "__main__":
    run_and_exit()
