"""What simulated Pods see in their volumes, which can be as late as on a real kubelet."""

from collections.abc import Callable
from typing import NamedTuple

from fantail_sandbox.objects import NAMESPACE, Object, annotations, ref

Source = tuple[str, str]  # A kind and a name.


class _Mounted(NamedTuple):
    uid: str
    annotations: dict[str, str]
    at: float
    sources: dict[Source, Object]


class Mounts:
    def __init__(self, get: Callable[[str, str], Object], clock: Callable[[], float]) -> None:
        self.seconds = 0.0  # Between refreshes, unless an annotation of the Pod changes.
        self._get, self._clock = get, clock
        self._by_pod: dict[str, _Mounted] = {}

    def sync(self, pod: Object) -> None:
        """Refresh its volumes, if a kubelet would."""
        if self.seconds_left(pod) <= 0:
            sources = {(kind, name): self._get(kind, f"{NAMESPACE}/{name}") for kind, name in _sources(pod)}
            self._by_pod[ref(pod)] = _Mounted(pod["metadata"]["uid"], annotations(pod), self._clock(), sources)

    def seconds_left(self, pod: Object) -> float:
        """Until the next refresh. A mount that failed for want of its source is tried again at once."""
        last = self._by_pod.get(ref(pod))
        if last is None or last.uid != pod["metadata"]["uid"] or not all(last.sources.values()):
            return 0.0
        return last.at + self.seconds - self._clock() if last.annotations == annotations(pod) else 0.0

    def source(self, pod: Object, kind: str, name: str) -> Object:
        """The Secret or ConfigMap as it was at the last refresh. It is empty if the Pod does not mount it."""
        last = self._by_pod.get(ref(pod))
        return last.sources.get((kind, name), {}) if last else {}

    def forget(self, pod: Object) -> None:
        self._by_pod.pop(ref(pod), None)


def _sources(pod: Object) -> list[Source]:
    volumes = pod["spec"].get("volumes", [])
    secrets = [("Secret", volume["secret"]["secretName"]) for volume in volumes if "secret" in volume]
    return secrets + [("ConfigMap", volume["configMap"]["name"]) for volume in volumes if "configMap" in volume]
