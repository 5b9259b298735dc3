from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml

from fantail_kinds import crds, schemas
from fantail_kinds.declaration import Crd
from fantail_kinds.registry import CUSTOM

CHECKED_IN = Path(__file__).parents[2] / "deploy/crds/crds.yaml"


def spec_fields(definition: dict[str, Any]) -> dict[str, Any]:
    return definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def undescribed(schema: schemas.Schema) -> Iterator[str]:
    for name, child in schema.get("items", schema).get("properties", {}).items():
        if not child.get("description"):
            yield name
        yield from undescribed(child)


def test_the_checked_in_file_is_current() -> None:
    current = CHECKED_IN.read_text() == crds.as_yaml()
    assert current, "run: deploy/render"


@pytest.mark.parametrize("kind", CUSTOM.values(), ids=CUSTOM)
def test_every_field_of_ours_is_described(kind: Crd) -> None:
    assert [*undescribed(schemas.describe(kind.spec)), *undescribed(schemas.describe(kind.status))] == []


def test_embedded_types_are_inlined() -> None:
    [recorder] = [d for d in crds.definitions() if d["spec"]["names"]["kind"] == "Recorder"]
    pod = spec_fields(recorder)["statefulSet"]["properties"]["pod"]["properties"]
    assert pod["tolerations"]["items"]["properties"]["tolerationSeconds"] == {"type": "integer", "format": "int64"}
    assert "$ref" not in str(recorder)


def test_comparison_ignores_descriptions_and_order() -> None:
    reference = crds.definitions()
    spec_fields(reference[0])["hostname"]["description"] = "Other words."
    del spec_fields(reference[0])["tags"]["description"]
    assert crds.differences(reversed(reference)) == []


def test_comparison_notices_a_missing_kind_and_a_field_named_description() -> None:
    reference = [one for one in crds.definitions() if one["spec"]["names"]["kind"] not in ("Tailnet", "TenantPolicy")]
    spec_fields(reference[0])["description"] = {"type": "string"}
    field, kind = (line.partition(":")[0] for line in crds.differences(reference))
    assert field.endswith("/spec/properties/description")
    assert kind == "tailnets.tailscale.com"


def test_comparison_lets_a_reference_lack_the_later_fields_but_not_differ_in_them() -> None:
    reference = crds.definitions()
    [pod] = [
        spec_fields(one)["nameserver"]["properties"]["pod"] for one in reference if "nameserver" in spec_fields(one)
    ]
    pod["properties"]["imagePullSecrets"]["type"] = "string"
    assert len(crds.differences(reference)) == 1
    del pod["properties"]["imagePullSecrets"]
    assert crds.differences(reference) == []
    del pod["properties"]["tolerations"]
    assert len(crds.differences(reference)) == 1


def test_the_command_accepts_a_matching_file() -> None:
    assert crds.main(["--compare", str(CHECKED_IN)]) == 0


def test_the_command_names_what_differs(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    reference = crds.definitions()
    spec_fields(reference[0])["replicas"]["minimum"] = 1
    file = tmp_path / "reference.yaml"
    file.write_text(yaml.safe_dump_all(reference))

    assert crds.main(["--compare", str(file)]) == 1
    assert capsys.readouterr().out == (
        "connectors.tailscale.com/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/replicas/minimum: "
        "ours is 0, the reference's is 1\n"
    )


@pytest.mark.parametrize("content", [None, "{", "just text"])
def test_the_command_refuses_an_unusable_file(
    content: str | None, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    file = tmp_path / "reference.yaml"
    if content:
        file.write_text(content)
    with pytest.raises(SystemExit, match=r"^2$"):
        crds.main(["--compare", str(file)])
    assert f"cannot read {file}" in capsys.readouterr().err
