"""The `fantail` command. Each subcommand imports only what it needs, which keeps the services small."""

import os
import sys
from typing import Annotated

import typer

from fantail import __version__, settings
from fantail.settings import BAD_SETTING, BadSetting
from fantail_cli import admin

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(admin.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def fantail(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A Tailscale operator for Kubernetes. Its settings come from the environment."""


@app.command()
def up(
    reconcilers: Annotated[int, typer.Option(min=1, max=64, help="How many reconciler processes to run.")] = 1,
    compact: Annotated[bool, typer.Option("--compact", help="Run the four services in one process.")] = False,
) -> None:
    """Run a private nats-server and all four services."""
    from fantail_cli import launch

    if compact and reconcilers > 1:
        raise typer.BadParameter(
            "--compact has one reconciler; raise FANTAIL_SLOTS instead", param_hint="--reconcilers"
        )
    launch.up(settings.load(os.environ), reconcilers=reconcilers, compact=compact)


def _serve(name: str) -> None:
    from fantail_cli import launch

    launch.serve([name], settings.load(os.environ))


@app.command()
def watcher() -> None:
    """Run the watcher service."""
    _serve("watcher")


@app.command()
def reconciler() -> None:
    """Run the reconciler service."""
    _serve("reconciler")


@app.command("k8s-proxy-config")
def k8s_proxy_config() -> None:
    """Run the k8s-proxy-config service."""
    _serve("k8s-proxy-config")


@app.command()
def status(serve: Annotated[bool, typer.Option("--serve", help="Run the status service.")] = False) -> None:
    """With --serve, run the status service."""
    _serve("status")


@app.command()
def nats() -> None:
    """Run nats-server at FANTAIL_NATS_URL, with a user for each service."""
    from fantail_cli import launch

    launch.become_nats(settings.load({"OPERATOR_NAMESPACE": "unused", **os.environ}))


@app.command()
def crds() -> None:
    """Print the CustomResourceDefinitions."""
    from fantail.api.crds import as_yaml

    sys.stdout.write(as_yaml())


@app.command()
def demo(once: Annotated[bool, typer.Option("--once", help="Exit as soon as everything is Ready.")] = False) -> None:
    """Run Fantail on a local control plane, with a simulated tailnet and simulated Pods."""
    try:
        from fantail_sandbox import demo
    except ModuleNotFoundError as error:
        raise BadSetting(f"the demo needs {error.name}; install fantail[sandbox]") from None
    raise typer.Exit(demo.run(once=once))


def main() -> None:
    try:
        app(prog_name="fantail")
    except BadSetting as error:
        print(f"fantail: {error}", file=sys.stderr)
        sys.exit(BAD_SETTING)
