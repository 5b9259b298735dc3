"""Commands for installing and removing Fantail. Each imports what it needs, so loading this module costs nothing."""

import os
from typing import Annotated

import typer

from fantail_cli.flags import Context, Format, Kubeconfig, run_live
from fantail_cli.terminal import Output

app = typer.Typer()


@app.command("takeover")
def plan_takeover(output: Format = Output.TEXT, context: Context = None, kubeconfig: Kubeconfig = "") -> None:
    """Print the values with which to replace the official operator, and list what would restart or be lost."""
    from fantail_cli.commands import takeover

    run_live(context, kubeconfig, lambda cluster: takeover.show(cluster, output))


@app.command("takeover-check", hidden=True)
def check_takeover(
    replaces_crds: Annotated[bool, typer.Option("--replaces-crds", help="The chart cannot see the CRDs.")] = False,
    go_ahead: Annotated[bool, typer.Option("--go-ahead", help="Fail only if a field would be erased.")] = False,
) -> None:
    """Judge a takeover with this environment's settings. The chart runs this before it changes anything."""
    from fantail_cli.commands import takeover

    run_live(None, "", lambda cluster: takeover.check(cluster, replaces_crds=replaces_crds, go_ahead=go_ahead))


@app.command()
def uninstall(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The proxies' namespace; else OPERATOR_NAMESPACE, or tailscale.")
    ] = "",
    context: Context = None,
    kubeconfig: Kubeconfig = "",
    keep_proxies: Annotated[bool, typer.Option("--keep-proxies", help="Only release the finalizers.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Without this, it only lists what it would do.")] = False,
    timeout: Annotated[int, typer.Option(min=1, help="Give up after so many seconds.")] = 300,
) -> None:
    """Remove every proxy, device and finalizer, once the operator has stopped. Your own objects stay."""
    import anyio

    from fantail import settings
    from fantail_cli.commands.uninstall import Request, run

    namespace = namespace or os.environ.get("OPERATOR_NAMESPACE") or "tailscale"
    loaded = settings.load({**os.environ, "OPERATOR_NAMESPACE": namespace})
    raise typer.Exit(anyio.run(run, loaded, Request(context, kubeconfig, keep_proxies, yes, timeout)))


@app.command("nats-passwords", hidden=True)
def nats_passwords(secret: Annotated[str, typer.Argument(help="An existing Secret, as NAMESPACE/NAME.")]) -> None:
    """Give each service that lacks one a random NATS password. The chart runs this before nats-server."""
    import anyio

    from fantail_cli.commands.nats_passwords import fill

    namespace, _, name = secret.partition("/")
    if not namespace or not name:
        raise typer.BadParameter("it must look like tailscale/fantail-nats", param_hint="SECRET")
    raise typer.Exit(anyio.run(fill, namespace, name))


@app.command("await-nats", hidden=True)
def await_nats(url: str) -> None:
    """Wait a minute at most for NATS to listen. The chart runs this before a service, which needs its password."""
    from urllib.parse import urlsplit

    from fantail_cli import awaiting

    address = urlsplit(url)
    if not awaiting.wait_until(lambda: awaiting.is_listening(address.hostname or "", address.port or 4222)):
        print(f"{url} does not answer; the service will go on trying")
