from collections.abc import Iterator

import pytest

from compose.images import BUILD_SECONDS, standins
from compose.podman import missing_prerequisites, open_podman
from compose.project import Project


@pytest.fixture(scope="package")
def built(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Project]:
    if missing := missing_prerequisites():
        pytest.fail(f"The compose tier needs {', '.join(missing)}. See docs/development.md.", pytrace=False)
    with open_podman(tmp_path_factory.mktemp("podman")) as podman:
        project = Project(podman, tmp_path_factory.mktemp("project"), standins(podman))
        with podman.online():
            project.compose("build", seconds=BUILD_SECONDS)
        yield project


@pytest.fixture
def project(built: Project) -> Iterator[Project]:
    """Nothing runs yet. However the test ends, `down` must leave nothing."""
    yield built
    print(built.compose("--profile=*", "logs", "--no-color", "--tail=25").stdout)
    built.down()
    assert built.leftovers() == []
