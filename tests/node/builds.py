"""The chart and the image of this tree, and those of the last release."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from compose.images import BUILD_SECONDS, standins
from compose.podman import Podman, open_podman, run

ROOT = Path(__file__).parents[2]
LAST_RELEASE = "80dbcc3"  # 0.1.0
REPOSITORY = "localhost/fantail"


@dataclass(frozen=True)
class Build:
    chart: Path
    tag: str

    @property
    def image(self) -> str:
        return f"{REPOSITORY}:{self.tag}"


@dataclass(frozen=True)
class Builds:
    current: Build
    previous: Build
    archive: Path  # Holds both images.


def build_all(folder: Path) -> Builds:
    previous = _last_release(folder)
    builds = Builds(
        current=Build(_copy_without_links(ROOT / "deploy/chart", folder / "chart"), "current"),
        previous=Build(previous / "deploy/chart", LAST_RELEASE),
        archive=folder / "images.tar",
    )
    (folder / "podman").mkdir()
    with open_podman(folder / "podman") as podman:
        bases = standins(podman)
        with podman.online():
            _build_image(podman, ROOT, builds.current.image, bases)
            _build_image(podman, previous, builds.previous.image, bases)
        images = [builds.current.image, builds.previous.image]
        podman("save", "--multi-image-archive", f"--output={builds.archive}", *images)
    return builds


def _last_release(folder: Path) -> Path:
    source, archive = folder / LAST_RELEASE, folder / "source.tar"
    source.mkdir()
    run("git", "-C", ROOT, "archive", f"--output={archive}", LAST_RELEASE)
    run("tar", "--extract", f"--file={archive}", f"--directory={source}")
    return source


def _copy_without_links(source: Path, target: Path) -> Path:
    """As Flux fetches a chart."""

    def links(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name).is_symlink()]

    return shutil.copytree(source, target, ignore=links)


def _build_image(podman: Podman, source: Path, image: str, bases: dict[str, str]) -> None:
    def image_id() -> str:
        return podman("images", "--quiet", image).stdout.strip()

    earlier = image_id()
    options = ["--format=docker", "--isolation=chroot", "--network=host", f"--file={source}/deploy/Dockerfile"]
    options += [f"--build-arg={name}={bases[name]}" for name in ("GO_IMAGE", "PYTHON_IMAGE")]
    podman("build", *options, f"--tag={image}", source, seconds=BUILD_SECONDS)
    if earlier and earlier != image_id():
        podman("rmi", earlier)  # Or the cache would grow by an image with each edit.
