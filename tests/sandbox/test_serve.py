"""A served sandbox's files and fault switches, used through their commands."""

import os
import signal
import subprocess
import sys

import aiohttp
import anyio
import pytest

from fantail_sandbox import faults
from fantail_sandbox.manifests import balancer
from fantail_sandbox.published import CREDENTIALS, READY, is_ready, owning, publishing
from fantail_sandbox.switches import Switches, serving_switches

FILES = dict.fromkeys(CREDENTIALS, "text")
ANY_PORTS = ["--kubernetes-port=0", "--tailscale-port=0"]


def command(module, *arguments):
    return [sys.executable, "-m", f"fantail_sandbox.{module}", *map(str, arguments)]


def run(module, *arguments):
    return subprocess.run(command(module, *arguments), capture_output=True, text=True, timeout=120)


def names(folder):
    return {path.name for path in folder.iterdir()}


def leave_files(folder):
    for name in (*CREDENTIALS, READY):
        (folder / name).write_text("stale")


@pytest.fixture
async def switch(world, tmp_path, capsys):
    """Runs the `faults` command against the shared sandbox, and gives its status and output."""

    async def switch(*arguments):
        status = await anyio.to_thread.run_sync(faults.main, [f"--folder={tmp_path}", *arguments])
        printed = capsys.readouterr()
        return status, (printed.out + printed.err).strip()

    async with serving_switches(Switches(world.api, world.nodes, world.mirror), tmp_path):
        yield switch


async def tailnet_status(world):
    async with aiohttp.ClientSession() as http, http.get(f"{world.api.url}/api/v2/tailnet/-/devices") as reply:
        return reply.status


async def test_the_tailnets_faults_are_switched_and_healed(world, switch):
    assert await switch("latency", "0.05") == (0, "Tailnet latency: 0.05 s")
    assert world.api.latency == 0.05

    assert await switch("outage", "503") == (0, "Tailnet latency: 0.05 s\nTailnet outage: 503")
    assert await tailnet_status(world) == 503
    await switch("outage", "html")
    assert await tailnet_status(world) == 200
    await switch("outage", "off")
    assert await tailnet_status(world) == 401

    await switch("outage", "hang")
    await switch("afflict", "till", "crash-loop")
    assert await switch("heal") == (0, "No faults")
    assert await tailnet_status(world) == 401


async def test_volumes_are_slowed_and_healed(world, switch):
    assert await switch("volumes", "60") == (0, "Volumes refresh every 60 s")
    assert world.nodes.volume_seconds == 60
    assert await switch("heal") == (0, "No faults")


async def test_pods_are_afflicted_and_cured(world, switch):
    assert await switch("afflict", "till", "image-pull") == (0, "Pods of till: image-pull (there is none yet)")
    await world.apply(balancer("till"))
    await world.explains("Service", "shop/till", "ImagePullBackOff")
    assert await switch("show") == (0, "Pods of till: image-pull")

    status, output = await switch("cure", "til")
    assert status == 2
    assert output.endswith("til is not afflicted (afflicted: till)")

    assert await switch("cure", "till") == (0, "No faults")
    await world.until("it has an address", lambda: world.address("Service", "shop/till"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: COMMAND"),
        ("latency soon", "a number of seconds from 0 to 600, not 'soon'"),
        ("latency -1", "from 0 to 600"),
        ("latency nan", "from 0 to 600"),
        ("latency inf", "from 0 to 600"),
        ("outage 200", "a status from 400 to 599, html, hang or off, not '200'"),
        ("outage on", "html, hang or off, not 'on'"),
        ("afflict shop/till image-pull", "without a kind or namespace, not 'shop/till'"),
        ("afflict till slow", "crash-loop"),
    ],
)
def test_bad_input_is_told_what_would_do(arguments, message, capsys):
    with pytest.raises(SystemExit) as exited:
        faults.main(arguments.split())
    assert exited.value.code == 2
    assert message in capsys.readouterr().err


@pytest.mark.journeys
def test_a_served_sandbox_is_ready_and_takes_faults_only_while_it_lives(tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    leave_files(folder)
    flag = f"--folder={folder}"
    assert run("ready", flag).returncode == 1

    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command("serve", flag, *ANY_PORTS), stdout=subprocess.PIPE, env=environment) as server:
        try:
            assert server.stdout.readline().startswith(b"Kubernetes API")
            assert run("ready", flag).returncode == 0
            assert run("faults", flag, "outage", "429").stdout == "Tailnet outage: 429\n"

            second = run("serve", flag, *ANY_PORTS)
            assert (second.returncode, second.stderr) == (1, f"The sandbox failed: a running sandbox uses {folder}\n")
            assert is_ready(folder)
        finally:
            server.kill()

    assert names(folder) == {*CREDENTIALS, READY}
    assert run("ready", flag).returncode == 1
    unanswered = run("faults", flag, "heal")
    assert unanswered.returncode == 1
    assert unanswered.stderr.startswith(f"No sandbox answers for {folder}")


def test_stale_files_go_before_a_start_and_new_ones_after_it(tmp_path):
    leave_files(tmp_path)
    (tmp_path / "notes").touch()
    with owning(tmp_path):
        assert names(tmp_path) == {"notes"}
        with publishing(tmp_path, FILES):
            assert names(tmp_path) == {"notes", *CREDENTIALS, READY}
        assert names(tmp_path) == {"notes"}


def clean_up(folder):
    with subprocess.Popen(command("cleanup", f"--folder={folder}"), stdout=subprocess.PIPE) as cleanup:
        cleanup.stdout.readline()
        cleanup.send_signal(signal.SIGTERM)
        assert cleanup.wait(30) == 0


def test_cleanup_removes_only_a_dead_sandboxs_files(tmp_path):
    with owning(tmp_path), publishing(tmp_path, FILES):
        clean_up(tmp_path)
        assert is_ready(tmp_path)

    leave_files(tmp_path)
    clean_up(tmp_path)
    assert names(tmp_path) == set()
