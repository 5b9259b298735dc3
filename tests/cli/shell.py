"""Runs `fantail` as a user does, but in this process, which saves a second of imports each time."""

import json

import anyio
from typer.testing import CliRunner

from fantail_cli.main import app


def fantail(*arguments, stdin=None, **environment):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, env=environment, catch_exceptions=False)


async def against(world, *arguments, credentials=False, **more):
    """With the operator's settings, and an account whose requests the API server records."""
    settings = world.sandbox.operator_settings()
    if not credentials:
        settings |= {"CLIENT_ID_FILE": None, "CLIENT_SECRET_FILE": None}
    return await anyio.to_thread.run_sync(lambda: fantail(*arguments, **settings | more))


async def as_json(world, *arguments, **more):
    result = await against(world, *arguments, "-o", "json", **more)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


async def checks(world, **more):
    found = {}
    for check in (await as_json(world, "doctor", **more))["checks"]:
        found[check["check"]] = f"{found.get(check['check'], '')}{check['state']}: {check['detail']}\n"
    return found
