"""Follows "Adding a kind" in docs/architecture.md, on a copy of the source."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from deploy.rig import RELEASE, ROOT, open_installation
from fantail_kinds import tasks
from fantail_kinds.registry import RECONCILED
from fantail_reconciler.controllers import CONTROLLERS
from fantail_sandbox.runner import FANTAIL, SERVICES

EXAMPLE = Path(__file__).with_name("banner")
BANNER = "{apiVersion: tailscale.com/v1alpha1, kind: Banner, metadata: {name: door}, spec: {text: open}}"


def test_the_two_lists_match():
    assert sorted(CONTROLLERS) == sorted([*RECONCILED, *tasks.KINDS])


def insert(file, lines):
    text = file.read_text()
    for after, line in lines.items():
        assert text.count(after) == 1
        text = text.replace(after, f"{after}\n    {line}")
    file.write_text(text)


def source_with_banner(copy):
    """Gives the environment in which Python runs that copy."""
    for folder in ("shared", "services", "tools", "deploy"):
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns(".*"))
    kinds, reconciler = copy / "shared/fantail_kinds", copy / "services/reconciler/fantail_reconciler"
    shutil.copy(EXAMPLE / "declaration.py", kinds / "resources/banner.py")
    shutil.copytree(EXAMPLE / "planner", reconciler / "kinds/banner")
    insert(kinds / "registry.py", {"resources import (": "banner,", "_DECLARATIONS = (": "banner.RESOURCE,"})
    insert(reconciler / "controllers.py", {"kinds import (": "banner,", "_MODULES = {": '"Banner": banner,'})

    folders = [copy / "shared", *copy.glob("services/*"), *copy.glob("tools/*")]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    subprocess.run(copy / "deploy/render", env=os.environ | environment | {"PYTHON": sys.executable}, check=True)
    return environment


@pytest.mark.journeys
async def test_a_new_kind_needs_a_declaration_a_planner_and_the_two_lists(tmp_path):
    environment = await anyio.to_thread.run_sync(source_with_banner, tmp_path)
    assert "BannerReady" in (tmp_path / "deploy/argocd/health.yaml").read_text()

    async with open_installation(environment) as site:
        world = site.world

        async def fantail(*arguments):
            admin = {"KUBECONFIG": str(world.control_plane.kubeconfig("admin"))}
            command = [*FANTAIL, *arguments, "-o", "json"]
            done = await anyio.run_process(command, env=environment | admin, check=False)
            assert done.stdout, done.stderr
            return json.loads(done.stdout)

        def shown():
            return world.data("ConfigMap", "banner-door").get("text")

        await site.helm("install", RELEASE, tmp_path / "deploy/chart", "--take-ownership", values=site.credentials())
        await world.apply(BANNER)
        await site.run("tailscale", "nats", *SERVICES)  # Each with only the rights that the chart gives it.
        await world.until("it is ready", lambda: world.holds("Banner", "door", "BannerReady") and shown() == "open")
        [row] = (await fantail("status"))["items"]
        assert (row["kind"], row["name"], row["ready"]) == ("Banner", "door", True)

        await world.edit("Banner", "door", {"spec": {"text": "shut"}})
        await world.until("the edit shows", lambda: shown() == "shut")
        await world.edit("ConfigMap", "tailscale/banner-door", {"data": {"text": "defaced"}})
        await world.until("its child is put right", lambda: shown() == "shut")

        await world.edit("Banner", "door", {"spec": {"text": "two\nlines"}})
        await world.explains("Banner", "door", "several lines")
        assert "keep one line" in str(await fantail("why", "banner/door"))
        assert shown() == "shut"

        await world.delete("Banner", "door")
        await world.until("both have gone", lambda: not world.get("Banner", "door") and not shown())
        assert site.refusals() == []
