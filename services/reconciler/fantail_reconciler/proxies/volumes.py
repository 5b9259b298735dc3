"""Marks a write that changes what Pods read from a volume. The task `remounts` then hurries their kubelets.

The mark is part of the write, so no crash can come between the two.
"""

from collections.abc import Iterable

import msgspec

from fantail import well_known
from fantail.apply import changes
from fantail.objects import Object, json_object, to_json
from fantail.steps import Ensure, Patch
from fantail_kinds.views import ProxyPod
from fantail_kinds.volumes import Change


def mark_ensure(step: Ensure, readers: Iterable[ProxyPod | None]) -> Ensure:
    """The same step, marked if it changes a file."""
    uids = _uids(readers)
    if not uids or not _changes_files(step):
        return step
    return msgspec.structs.replace(step, wanted=_marked(step.wanted, step.current, uids))


def mark_patch(step: Patch, readers: Iterable[ProxyPod | None]) -> Patch:
    """For a patch that is known to change a file."""
    uids = _uids(readers)
    return msgspec.structs.replace(step, change=_marked(step.change, step.current, uids)) if uids else step


def _uids(pods: Iterable[ProxyPod | None]) -> list[str]:
    return sorted(pod.uid for pod in pods if pod)


def _changes_files(step: Ensure) -> bool:
    if step.current is None or step.mint:
        return True
    patch, old = changes.change(step.current, step.wanted), step.current.get("data") or {}
    edited = [name for name, text in patch.get("data", {}).items() if not _only_drops_key(old.get(name), text)]
    return bool(edited or patch.get("binaryData"))


def _only_drops_key(old: str | None, new: str | None) -> bool:
    """As happens after every login. The proxy has no more use for the key, so that is in no hurry."""
    before = json_object(old)
    keyless = {field: value for field, value in before.items() if field.lower() != "authkey"}
    return keyless != before and keyless == json_object(new)


def _marked(body: Object, current: Object | None, uids: list[str]) -> Object:
    last = well_known.read_record(current, well_known.CHANGED, Change)
    change = Change(last.number + 1 if last else 1, uids)
    metadata = body.get("metadata", {})
    annotations = metadata.get("annotations", {}) | {well_known.CHANGED: to_json(change)}
    return body | {"metadata": metadata | {"annotations": annotations}}
