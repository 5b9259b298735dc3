"""Which ProxyClass applies, and whether it is valid."""

import itertools
from typing import NamedTuple

import msgspec

from fantail import options, queries, validation, well_known
from fantail.objects import Object, age_order, annotations_of, dig, is_deleting, labels_of, name_of
from fantail.options import ClassOptions
from fantail.queries import Query
from fantail.settings import ProxySettings
from fantail_kinds.resources.proxyclass import Container, ProxyClassSpec
from fantail_reconciler.context import RunContext

_POD = ".spec.statefulSet.pod"
_PORTS = ".spec.staticEndpoints.nodePort.ports"
_NO_CLASS = ProxyClassSpec()


class Surroundings(NamedTuple):
    """What a class's validity depends on, besides itself."""

    has_monitors: bool = True
    classes: tuple[Object, ...] = ()


class NodePorts(msgspec.Struct, frozen=True):
    """The `fantail/node-ports` annotation. Finding the range out takes a write, which a restart must not repeat."""

    generation: int = 0
    low: int = 1
    high: int = 65535

    @classmethod
    def read(cls, proxy_class: Object) -> "NodePorts":
        return well_known.read_record(proxy_class, well_known.NODE_PORTS, cls) or cls()


class Chosen(NamedTuple):
    spec: ProxyClassSpec = _NO_CLASS
    problem: str = ""
    missing: bool = False
    name: str = ""
    options: ClassOptions = ClassOptions()
    batch: int = 0  # How many of its proxies may restart at a time, if that is limited.

    @property
    def moves_listener(self) -> bool:
        variables = self.spec.stateful_set.pod.tailscale_container.env
        return any(variable.name == "TS_LOCAL_ADDR_PORT" for variable in variables)


def name_for(obj: Object, settings: ProxySettings) -> str:
    """For a Service or Ingress. Presence decides, so an empty value opts out of the default."""
    fallback = annotations_of(obj).get(well_known.PROXY_CLASS, settings.default_class)
    return labels_of(obj).get(well_known.PROXY_CLASS, fallback)


def asks(name: str) -> list[Query]:
    """What `choose` reads first, for callers that want it in the same round trip as their own queries."""
    return [queries.outline("ProxyClass", name)] if name else []


async def choose(context: RunContext, name: str) -> Chosen:
    if not name:
        return Chosen(batch=context.settings.rollout_batch)
    found = await context.first(*asks(name))
    if found is None or is_deleting(found):
        return Chosen(problem=f"ProxyClass {validation.quote(name)} does not exist", missing=True)
    if faults := problems(found, await surroundings(context, found)):
        return Chosen(problem=f"ProxyClass {validation.quote(name)} is not valid: {validation.aggregate(faults)}")
    given, _ = options.read(found)
    batch = context.settings.rollout_batch if given.rollout_batch is None else given.rollout_batch
    return Chosen(spec_of(found), name=name, options=given, batch=batch)


async def surroundings(context: RunContext, proxy_class: Object) -> Surroundings:
    has_ports = dig(proxy_class, "spec", "staticEndpoints") is not None
    if not has_ports and not dig(proxy_class, "spec", "metrics", "serviceMonitor", "enable"):
        return Surroundings()
    monitors, classes = await context.gather(queries.served("ServiceMonitor"), queries.every("ProxyClass"))
    return Surroundings(bool(monitors), tuple(classes))


def spec_of(proxy_class: Object) -> ProxyClassSpec:
    return msgspec.convert(proxy_class.get("spec") or {}, ProxyClassSpec)


def problems(proxy_class: Object, around: Surroundings) -> list[str]:
    return _own_problems(proxy_class, around) or _port_clash(proxy_class, spec_of(proxy_class), around)


def port_ranges(spec: ProxyClassSpec) -> list[tuple[int, int]]:
    ports = spec.static_endpoints.node_port.ports if spec.static_endpoints else []
    return [(entry.port, entry.end_port or entry.port) for entry in ports]


def _own_problems(proxy_class: Object, around: Surroundings) -> list[str]:
    spec = spec_of(proxy_class)
    pod, monitor = spec.stateful_set.pod, spec.metrics and spec.metrics.service_monitor
    found = [
        *validation.label_problems(".spec.statefulSet.labels", spec.stateful_set.labels),
        *validation.annotation_problems(".spec.statefulSet.annotations", spec.stateful_set.annotations),
        *validation.label_problems(f"{_POD}.labels", pod.labels),
        *validation.annotation_problems(f"{_POD}.annotations", pod.annotations),
        *_container_problems(f"{_POD}.tailscaleContainer", pod.tailscale_container),
        *_container_problems(f"{_POD}.tailscaleInitContainer", pod.tailscale_init_container or Container()),
        *validation.label_problems(".spec.metrics.serviceMonitor.labels", monitor.labels if monitor else {}),
        *options.read(proxy_class)[1],
    ]
    if pod.tailscale_init_container and pod.tailscale_init_container.debug:
        found.append(f"{_POD}.tailscaleInitContainer.debug: Forbidden: only the main container can be debugged")
    if monitor and monitor.enable and not around.has_monitors:
        found.append(".spec.metrics.serviceMonitor: the cluster lacks the CRD servicemonitors.monitoring.coreos.com")
    return found + _range_problems(port_ranges(spec), NodePorts.read(proxy_class))[:1]


def _container_problems(path: str, container: Container) -> list[str]:
    found = validation.image_problems(f"{path}.image", container.image) if container.image else []
    if container.resources.get("claims"):
        found.append(f"{path}.resources.claims: Forbidden: a class cannot declare the Pod's resourceClaims")
    return found


def _range_problems(ranges: list[tuple[int, int]], allowed: NodePorts) -> list[str]:
    low, high = allowed.low, allowed.high
    found = [f"{_PORTS}: endPort {last} is below port {first}" for first, last in ranges if last < first]
    outside = [ports for ports in ranges if not low <= ports[0] <= ports[1] <= high]
    found += [f"{_PORTS}: {_shown(ports)} is outside the cluster's NodePort range {low}-{high}" for ports in outside]
    overlaps = [(one, other) for one, other in itertools.pairwise(sorted(ranges)) if _overlap(one, other)]
    return found + [f"{_PORTS}: {_shown(one)} overlaps {_shown(other)}" for one, other in overlaps]


def _port_clash(proxy_class: Object, spec: ProxyClassSpec, around: Surroundings) -> list[str]:
    """The oldest valid class keeps its ports. One that has lost its own takes none from others."""
    if not spec.static_endpoints:
        return []
    rivals = [other for other in around.classes if dig(other, "spec", "staticEndpoints") and not is_deleting(other)]
    held: list[tuple[tuple[int, int], str]] = []
    for older in sorted((other for other in rivals if age_order(other) < age_order(proxy_class)), key=age_order):
        ranges = port_ranges(spec_of(older))
        if not _own_problems(older, around) and not _clashes(ranges, held):
            held += [(ports, name_of(older)) for ports in ranges]
    return _clashes(port_ranges(spec), held)[:1]


def _clashes(ranges: list[tuple[int, int]], held: list[tuple[tuple[int, int], str]]) -> list[str]:
    return [
        f"{_PORTS}: {_shown(ours)} overlaps {_shown(theirs)} of the older ProxyClass {holder}"
        for ours, (theirs, holder) in itertools.product(ranges, held)
        if _overlap(ours, theirs)
    ]


def _overlap(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def _shown(ports: tuple[int, int]) -> str:
    return str(ports[0]) if ports[0] == ports[1] else f"{ports[0]}-{ports[1]}"
