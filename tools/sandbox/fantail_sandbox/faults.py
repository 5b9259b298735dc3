"""Switches the faults of a sandbox that `fantail_sandbox.serve` runs, and prints those in force."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

import aiohttp
import anyio
import msgspec

from fantail_sandbox.pod_status import Trouble
from fantail_sandbox.switches import LONGEST_LATENCY, Answer, BadCommand, Name, Seconds, socket_address

PROGRAM = "python -m fantail_sandbox.faults"
TIMEOUT = aiohttp.ClientTimeout(total=10)


def _checked(kind: object, wanted: str) -> Callable[[str], object]:
    def parse(text: str) -> object:
        try:
            return msgspec.convert(text, kind, strict=False)
        except msgspec.ValidationError:
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}") from None

    return parse


def _answer(text: str) -> object:
    try:
        return msgspec.convert(int(text) if text.isdecimal() else text, Answer)
    except ValueError:
        wanted = "a status from 400 to 599, html, hang or off"
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}") from None


def _parser() -> argparse.ArgumentParser:
    seconds = _checked(Seconds, f"a number of seconds from 0 to {LONGEST_LATENCY}")
    name = _checked(Name, "the name of a Pod or of the object that it serves, without a kind or namespace")

    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(), help="the sandbox's --folder (the current one)")
    commands = parser.add_subparsers(dest="type", required=True, metavar="COMMAND")
    commands.add_parser("show", help="change nothing")

    latency = commands.add_parser("latency", help="delay every call to the Tailscale API")
    latency.add_argument("seconds", type=seconds, help="0 ends the delay")

    outage = commands.add_parser("outage", help="fail every call to the Tailscale API")
    outage.add_argument("answer", type=_answer, help="an HTTP status, html (a web page), hang (no answer) or off")

    volumes = commands.add_parser("volumes", help="refresh a Pod's volumes only so often, or when it is annotated")
    volumes.add_argument("seconds", type=seconds, help="a real kubelet takes 60 to 90; 0 refreshes at once")

    afflict = commands.add_parser("afflict", help="make Pods fail, later ones too")
    afflict.add_argument("name", type=name, help="a Pod's, or that of the object that it serves")
    afflict.add_argument("trouble", choices=get_args(Trouble))

    cure = commands.add_parser("cure", help="undo one afflict")
    cure.add_argument("name", type=name)

    commands.add_parser("heal", help="undo every fault")
    return parser


async def _send(folder: Path, command: dict[str, object]) -> str:
    connector = aiohttp.UnixConnector(socket_address(folder))
    async with (
        aiohttp.ClientSession(connector=connector, timeout=TIMEOUT) as http,
        http.post("http://sandbox/", json=command) as reply,
    ):
        if not reply.ok:
            raise BadCommand(await reply.text())
        return await reply.text()


def main(arguments: Sequence[str] | None = None) -> int:
    command = vars(_parser().parse_args(arguments))
    folder = command.pop("folder").resolve()
    try:
        print(anyio.run(_send, folder, command))
    except BadCommand as error:
        print(f"{PROGRAM}: error: {error}", file=sys.stderr)
        return 2
    except (aiohttp.ClientError, TimeoutError):
        print(f"No sandbox answers for {folder}. Wait until it is ready, or name its --folder.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
