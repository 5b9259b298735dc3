"""A plan's steps, as a diff with every secret masked."""

import difflib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, assert_never

import yaml

from fantail import well_known
from fantail.apply import changes
from fantail.kube.patches import patched
from fantail.objects import Object, dig, is_deleting, json_object, key_of, labels_of, pick
from fantail.plan import Plan
from fantail.steps import (
    AssertUnchanged,
    Delete,
    Destroy,
    Ensure,
    Patch,
    PutService,
    RehearseKey,
    Rename,
    Retag,
    RevokeKey,
    RevokeUnusedKey,
    Step,
)
from fantail_cli import terminal, verdicts

MASK = "<masked>"
_SENSITIVE = re.compile(r"key|secret|token|pass|credential|proxy|auth", re.IGNORECASE)
_COLOURS = {"+": "green", "-": "red", "!": "yellow"}
_ACTIONS = {"+": "create", "~": "change", "-": "delete"}
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Change(NamedTuple):
    sign: str  # Creates, changes or deletes: +, ~ or -.
    what: str
    diff: tuple[str, ...] = ()
    stops: int = 0  # Pods that it restarts or stops.
    is_record: bool = False  # It touches nothing but Fantail's own annotations or records.
    is_deferred: bool = False  # It waits for its turn in a rollout.

    def as_data(self) -> Object:
        return {
            "action": _ACTIONS[self.sign],
            "what": terminal.plain(self.what),
            "restarts": self.stops,
            "deferred": self.is_deferred,
            "diff": list(map(terminal.plain, self.diff)),
        }


def changes_in(plan: Plan) -> Iterator[Change]:
    for step in filter(verdicts.has_effect, plan.all_steps):
        yield from _changes(step)
    for step in filter(verdicts.has_effect, plan.deferred):
        # What is only created later waits for a place in a quota, which takes a moment.
        yield from (change._replace(is_deferred=change.sign != "+") for change in _changes(step))


def _changes(step: Step) -> Iterator[Change]:
    match step:
        case Ensure(obj) | Patch(obj) | Delete(obj) if labels_of(obj).keys() & {
            well_known.CLAIM,
            well_known.DEVICE_RECORD,
        }:
            yield Change("~", str(key_of(obj)), is_record=True)
        case Ensure(wanted, current, mint):
            if mint and mint.replaces:
                yield Change("-", mint.replaces.what)
            if mint:
                yield Change("+", f"tailnet: an auth key with {','.join(mint.tags)}")
            if current is None:
                yield Change("+", str(key_of(wanted)), _diff({}, changes.creation(wanted)))
            else:
                yield _edit(current, changes.change(current, wanted))
        case Patch(current, change, _):
            yield _edit(current, change)
        case Delete(current) if not is_deleting(current):
            yield Change("-", str(key_of(current)), stops=1 if current["kind"] == "Pod" else _replicas(current))
        case Destroy():
            yield Change("-", step.what)
        case RevokeUnusedKey(_, config):
            yield Change("-", f"tailnet: any unused key of {config}")
        case RevokeKey(_, key_id):
            yield Change("-", f"tailnet: auth key {key_id}")
        case Retag(_, node_id, tags):
            yield Change("~", f"tailnet: device {node_id} gets the tags {','.join(tags)}")
        case Rename(_, node_id, name):
            yield Change("~", f"tailnet: device {node_id} is renamed to {name}")
        case PutService(_, service):
            yield Change("~", f"tailnet: {service.name} gets {','.join(service.ports)} and {','.join(service.tags)}")
        case AssertUnchanged() | Delete() | RehearseKey():
            pass
        case _:
            assert_never(step)


def _replicas(obj: Object) -> int:
    return int(obj["spec"].get("replicas", 1)) if obj["kind"] in changes.WORKLOADS else 0


def _edit(current: Object, patch: Object) -> Change:
    after = patched(current, patch)
    rolls = _template(current) != _template(after)
    stops = _replicas(current) if rolls else max(_replicas(current) - _replicas(after), 0)
    diff = _diff(current, after)
    return Change("~", str(key_of(current)), diff, stops, is_record=not diff)


def _template(obj: Object) -> Any:
    return _without_defaults(dig(obj, "spec", "template"))


def _without_defaults(value: Any) -> Any:
    """A rewritten template lacks what the API server fills in, and gets it back at once."""
    if isinstance(value, list):
        return list(map(_without_defaults, value))
    if not isinstance(value, dict):
        return value
    image = str(value.get("image", "")).rpartition("/")[2]
    floats = image.partition("@")[0].endswith(":latest") or ":" not in image
    defaults = changes.POD_DEFAULTS | {"imagePullPolicy": "Always" if floats else "IfNotPresent"}
    defaults["serviceAccount"] = value.get("serviceAccountName")
    return {
        name: _without_defaults(member) for name, member in value.items() if member not in (None, defaults.get(name))
    }


def _diff(before: Object, after: Object) -> tuple[str, ...]:
    lines = difflib.unified_diff(_lines(before, {}), _lines(after, before), lineterm="", n=2)
    return tuple("  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in list(lines)[3:])


def _lines(obj: Object, older: Object) -> list[str]:
    if not obj:
        return []
    meta = pick(obj["metadata"], "labels", "finalizers", "ownerReferences")
    annotations = dig(obj, "metadata", "annotations") or {}
    meta["annotations"] = {name: text for name, text in annotations.items() if not name.startswith("fantail/")}
    shown = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind")}
    shown["metadata"] = {name: value for name, value in meta.items() if value}
    if obj["kind"] in changes.WORKLOADS:
        shown["spec"] = obj["spec"] | {"template": _template(obj)}
    if obj["kind"] == "Secret":
        shown["data"] = _masked_files(obj.get("data") or {}, older.get("data") or {})
    return yaml.dump(_masked(shown, older), Dumper=_DUMPER, width=1000).splitlines()


def _masked_files(files: Object, older: Object) -> Object:
    """Names show which files and fields change. No value does."""

    def masked(new: object, old: object) -> str:
        return MASK if old in (None, new) else "<masked, changed>"

    return {
        name: {field: masked(value, json_object(older.get(name)).get(field)) for field, value in fields.items()}
        if (fields := json_object(text))
        else masked(text, older.get(name))
        for name, text in files.items()
    }


def _masked(value: Any, older: Any) -> Any:
    """A class can put credentials into a container's variables."""
    if isinstance(value, list):
        named = {dig(old, "name"): old for old in older} if isinstance(older, list) else {}
        return [_masked(item, named.get(dig(item, "name"))) for item in value]
    if not isinstance(value, dict):
        return value
    if "value" in value and _SENSITIVE.search(str(value.get("name"))):
        return value | {"value": MASK if dig(older, "value") in (None, value["value"]) else "<masked, changed>"}
    return {name: _masked(member, dig(older, name)) for name, member in value.items()}


def draw(change: Change) -> None:
    if change.is_record:
        return
    terminal.say(f"  {change.sign} {change.what}", _COLOURS.get(change.sign, ""))
    if change.stops:
        when = ", in its turn of the rollout" if change.is_deferred else ""
        terminal.say(f"    ! RESTARTS OR STOPS {terminal.counted(change.stops, 'Pod')}{when}", "yellow")
    for line in change.diff:
        terminal.say(f"      {line}", _COLOURS.get(line[0], ""))
