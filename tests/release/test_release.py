"""What a release is made from, and what `scripts/release` makes of it."""

import importlib.metadata
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.rig import CHART, ROOT, objects_in, template
from fantail import __version__


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pins():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    return {canonicalize_name(name): version for name, version in pairs}


def test_every_library_is_pinned_within_its_range():
    project, pinned = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], pins()
    wanted = project["dependencies"] + [one for extra in project["optional-dependencies"].values() for one in extra]
    for library in importlib.metadata.distributions():
        if pinned.get(canonicalize_name(library.name)) == library.version:
            wanted += library.requires or []
    for requirement in map(Requirement, wanted):
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if applies and requirement.name != "fantail":
            assert requirement.specifier.contains(pinned[canonicalize_name(requirement.name)], True), requirement


def test_the_chart_has_the_version_of_the_source():
    """After a change of version, run deploy/render."""
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (__version__, __version__)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "mine").touch()
    done = subprocess.run([ROOT / "scripts/release", tmp_path], capture_output=True, text=True, check=False)
    assert (done.returncode, "is not empty" in done.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.journeys
def test_the_wheel_runs_and_the_chart_package_renders_the_manifests(tmp_path):
    run(ROOT / "scripts/release", "built", cwd=tmp_path)
    built = tmp_path / "built"
    run("sha256sum", "--check", "SHA256SUMS", cwd=built)
    wheel, chart = built / f"fantail-{__version__}-py3-none-any.whl", built / f"fantail-{__version__}.tgz"

    fantail = installed(wheel, tmp_path / "venv")
    assert run(fantail, "--version").strip() == __version__
    assert "0 errors" in run(fantail, "plan", "-f", ROOT / "examples/options/restricted.yaml")

    done = template({"installCRDs": False}, chart=chart)
    assert done.returncode == 0, done.stderr
    assert objects_in(done.stdout) == objects_in((built / "manifests.yaml").read_text())
    assert objects_in((built / "crds.yaml").read_text()).keys() <= objects_in(template({}, chart=chart).stdout).keys()

    with zipfile.ZipFile(wheel) as wheel_files, tarfile.open(chart) as chart_files:
        in_wheel = wheel_files.read(f"fantail-{__version__}.dist-info/licenses/LICENSE")
        assert in_wheel == chart_files.extractfile("fantail/LICENSE").read() == (ROOT / "LICENSE").read_bytes()


def installed(wheel: Path, venv: Path) -> Path:
    """It borrows our libraries. Python reads no .pth file of a borrowed folder, so the source stays out of reach."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", wheel)
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(venv / "bin/python", "-c", "import fantail; print(fantail.__file__)").startswith(str(packages))
    return venv / "bin/fantail"
