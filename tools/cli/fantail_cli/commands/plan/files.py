"""`fantail plan -f`: judges manifests with the schemas and the planners, and no cluster."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import anyio

from fantail import options, proxy_secrets, queries, settings, validation, well_known
from fantail.objects import Key, Object, annotations_of, dig, key_of, labels_of, pick
from fantail.plan import Ensure, Plan
from fantail.resources import RESOURCES, manifest
from fantail.settings import ProxySettings
from fantail_cli import spelling, terminal, verdicts
from fantail_cli.commands.plan import admission, documents, preview
from fantail_cli.commands.plan.admission import Fault
from fantail_cli.commands.plan.documents import Document, Field, Unreadable
from fantail_cli.offline import NOT_ASKED, OfflineCluster
from fantail_kinds import GROUP, intent
from fantail_reconciler import rbac
from fantail_reconciler.proxies.standalone import child_name
from fantail_watcher.cache import WHOLE, Part, Projection

MOST_FINDINGS = 200
_ANY_ADDRESS = "192.0.2.1"
_BUILT_IN = {
    "v1": (
        *("Binding", "ConfigMap", "Endpoints", "Event", "LimitRange", "List", "Namespace", "Node", "PersistentVolume"),
        *("PersistentVolumeClaim", "Pod", "PodTemplate", "ReplicationController", "ResourceQuota", "Secret"),
        *("Service", "ServiceAccount"),
    ),
    "networking.k8s.io/v1": ("IPAddress", "Ingress", "IngressClass", "NetworkPolicy", "ServiceCIDR"),
}
# Waits that only a cluster can end, and causes that are reported at the object that has them.
_PASSING = re.compile(rf"waiting for|replicas are ready|no ready endpoint|^ProxyClass .* is not valid|{NOT_ASKED}")
_ELSEWHERE = re.compile(r"does not exist|no valid backend|has no replicas")


class Finding(NamedTuple):
    file: str
    line: int
    is_error: bool
    text: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {'error' if self.is_error else 'warning'}: {self.text}"


class Vetting:
    def __init__(self, proxies: ProxySettings, namespace: str) -> None:
        self.offline, self._namespace = OfflineCluster(proxies), namespace
        self.findings: list[Finding] = []
        self.sources: dict[Key, Document] = {}
        self.seen = 0

    def read(self, name: str) -> None:
        try:
            files = documents.files_in(name)
        except Unreadable as error:
            self.findings.append(Finding(name, 0, True, str(error)))
            return
        for file in files:
            try:
                for document in documents.read(file):
                    self._take(document)
            except Unreadable as error:
                self.findings.append(Finding(documents.shown(file), error.line, True, str(error)))

    def _note(self, document: Document, about: object, fault: Fault) -> None:
        text = ": ".join(filter(None, [str(about), _path(fault.field), fault.message]))
        self.findings.append(Finding(document.file, document.line_of(fault.field), fault.is_error, text))

    def _take(self, document: Document) -> None:
        obj = document.value
        self.seen += 1
        if fault := _identity_fault(obj):
            self._note(document, "", fault)
            return
        if obj["kind"] not in admission.schemas() or obj["apiVersion"] != RESOURCES[obj["kind"]].api_version:
            return
        admitted, faults = admission.admit(obj)
        meta = admitted.get("metadata") if isinstance(admitted.get("metadata"), dict) else {}
        namespace = (dig(meta, "namespace") or self._namespace) if RESOURCES[obj["kind"]].namespaced else ""
        key = Key(obj["kind"], str(namespace), str(dig(meta, "name") or ""))
        if not any(fault.is_error for fault in faults):
            faults += _annotation_faults(admitted)
            if earlier := self.sources.get(key):
                faults.append(Fault((), f"it replaces the one at {earlier.file}:{earlier.line}", is_error=False))
            self.sources[key] = document
            self._store(key, admitted)
        for fault in faults:
            self._note(document, key, fault)

    def _store(self, key: Key, obj: Object) -> None:
        """Add what the API server would, and stand-ins for what only a cluster has."""
        home, spec = self.offline.settings.namespace, obj["spec"]
        born = {"uid": f"uid-of-{self.seen}", "generation": 1, "creationTimestamp": f"{self.seen:09}"}
        meta = pick(obj["metadata"], "labels", "annotations") | born
        if key.kind == "Service" and spec["type"] != "ExternalName":
            spec["clusterIP"] = spec.get("clusterIP") or _ANY_ADDRESS
            spec.setdefault("clusterIPs", [spec["clusterIP"]])
        if key.kind == "Tailnet":
            meta["finalizers"] = [well_known.FINALIZER]
            data = proxy_secrets.encoded({"api_key": "unknown"})
            self.offline.add(manifest("Secret", home, spec["credentials"]["secretName"], data=data))
        if key.kind == "ProxyClass" and (node_port := dig(spec, "staticEndpoints", "nodePort")):
            status = {"addresses": [{"type": kind, "address": _ANY_ADDRESS} for kind in ("ExternalIP", "InternalIP")]}
            status["conditions"] = [{"type": "Ready", "status": "True"}]
            marked = {"labels": node_port.get("selector"), "annotations": {options.NODE_ADDRESS: _ANY_ADDRESS}}
            self.offline.add(manifest("Node", "", key.name, marked, status=status))
        self.offline.add(manifest(*key, meta, spec=spec))

    async def plans(self) -> dict[Key, Plan]:
        offline = self.offline
        monitors = Projection({WHOLE: Part({}, (queries.served("ServiceMonitor"),))})
        offline.cache.put(Key("Served", "", "ServiceMonitor"), "", monitors)
        account = {"labels": {well_known.MANAGED: "true"}}
        offline.add(manifest("ServiceAccount", offline.settings.namespace, rbac.IMPERSONATOR, account))
        await offline.assume_identity()
        plans = {key: await verdicts.planned(offline, key) for key in offline.managed() if key in self.sources}
        for key, plan in plans.items():
            for fault in _plan_faults(plan, self.sources[key].value):
                self._note(self.sources[key], key, fault)
        return plans


def _path(field: Field) -> str:
    def part(name: str | int) -> str:
        return f".{name}" if isinstance(name, str) and name.isidentifier() else f"[{str(name)[:200]}]"

    return "".join(map(part, field)).removeprefix(".")


def _identity_fault(obj: object) -> Fault | None:
    if not isinstance(obj, dict):
        return Fault((), "a manifest must be a mapping with apiVersion and kind")
    for field in ("apiVersion", "kind"):
        if not isinstance(obj.get(field), str) or not obj[field]:
            near = spelling.nearest(field, obj) if field not in obj else ""
            return Fault((field,), "is required, as text" + (f"; is {near} meant to be it?" if near else ""))
    version, kind = obj["apiVersion"], obj["kind"]
    known = {name: RESOURCES[name].api_version for name in admission.schemas()}
    group = version.rpartition("/")[0]
    is_ours = group == GROUP or bool(kind in known and spelling.nearest(group, [GROUP]))
    if known.get(kind, version) != version and (is_ours or group in ("", "extensions", "networking.k8s.io")):
        return Fault(("apiVersion",), f"must be {known[kind]} for kind {kind}")
    # Other kinds are skipped, so a misspelt one would hide its object, or a whole list, from every check.
    choices = known if is_ours else _BUILT_IN.get(version, ())
    if (choices and kind not in choices) or not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*", kind):
        return Fault(("kind",), f"{version} has no kind {validation.quote(kind)}{spelling.hint(kind, choices)}")
    if kind.endswith("List") and "items" in obj:
        return Fault(("items",), "must be a list")
    return None


def _annotation_faults(obj: Object) -> Iterator[Fault]:
    annotations = annotations_of(obj)
    for name, near in spelling.misspelt(annotations):
        advice = f"; did you mean {near}?" if near else ", so it does nothing"
        yield Fault(("metadata", "annotations", name), f"unknown annotation{advice}", is_error=bool(near))
    for name in labels_of(obj):
        if name in spelling.WRITTEN_BY_USERS and name != well_known.PROXY_CLASS and name not in annotations:
            yield Fault(("metadata", "labels", name), "does nothing as a label; make it an annotation", is_error=False)
    if annotations.get(intent.EXPOSE, "true") not in ("true", "false"):
        yield Fault(("metadata", "annotations", intent.EXPOSE), 'only "true" exposes a Service', is_error=False)


def _plan_faults(plan: Plan, written: Object) -> Iterator[Fault]:
    warnings = [event.message for event in plan.events if event.warning and event.message != plan.waiting]
    if verdicts.is_invalid(plan):
        yield Fault(_blamed(plan.waiting, written), plan.waiting)
    elif plan.waiting and not _PASSING.search(plan.waiting) and not (warnings and "no valid backend" in plan.waiting):
        elsewhere = bool(_ELSEWHERE.search(plan.waiting))
        message = plan.waiting.replace("does not exist", "is not among the valid manifests, so the cluster needs it")
        yield Fault(_blamed(plan.waiting, written), message, is_error=not elsewhere)
    for message in warnings:
        if not _PASSING.search(message):
            yield Fault(_blamed(message, written), message, is_error=False)


def _blamed(message: str, written: Object) -> Field:
    """Planners write for people, so the field is found by its path, its name or its value in their message."""
    if path := re.search(r"\bspec(\.\w+|\[\d+\])+", message):
        return tuple(int(part) if part.isdecimal() else part for part in re.findall(r"\w+", path[0]))
    words = set(re.findall(r"[\w./:-]*\w", message)) | set(re.findall(r'"([^"]+)"', message))
    marked = pick(written["metadata"], "annotations", "labels")
    leaves = list(_leaves({"metadata": marked, "spec": written["spec"]}, ()))
    named = (field for field, _ in leaves if field[0] == "metadata" and "/" in str(field[-1]) and field[-1] in words)
    quoted = (field for field, value in leaves if isinstance(value, str) and value in words and field[-1] != "type")
    return next(named, None) or next(quoted, ("spec",))


def _leaves(value: object, field: Field) -> Iterator[tuple[Field, object]]:
    if isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, (*field, name))
    else:
        yield field, value


def _describe(offline: OfflineCluster, key: Key, plan: Plan, *, diff: bool) -> None:
    made = Counter(key_of(step.wanted).kind for step in plan.steps if isinstance(step, Ensure))
    listed = ", ".join(terminal.counted(count, kind) for kind, count in sorted(made.items()))
    terminal.say(f"{key}: makes {listed}" if made else str(key), "bold")
    asked = intent.intent_of(obj, offline.settings) if key.kind == "Service" and (obj := offline.get(key)) else None
    if asked and asked.role == "egress":
        domain = f"{offline.settings.namespace}.svc.{offline.settings.cluster_domain}"
        terminal.say(f"  externalName: {plan.address or f'{child_name(key, asked.group)}.{domain}'}")
    for change in preview.changes_in(plan) if diff else ():
        preview.draw(change)


def run(names: list[str], namespace: str, *, diff: bool, strict: bool) -> int:
    shell = {name: value for name, value in os.environ.items() if value}
    vetting = Vetting(settings.load({"OPERATOR_NAMESPACE": ProxySettings().namespace} | shell).proxies, namespace)
    for name in dict.fromkeys(names):
        vetting.read(name)
    if not vetting.seen and not vetting.findings:  # In CI, this is a renderer that has failed.
        vetting.findings.append(Finding(", ".join(map(documents.shown, names)), 0, True, "there is no manifest in it"))
    plans = anyio.run(vetting.plans)
    for key, plan in plans.items():
        if not verdicts.is_invalid(plan):
            _describe(vetting.offline, key, plan, diff=diff)
    findings = sorted(set(vetting.findings), key=lambda one: (not one.is_error, one))
    for finding in findings[:MOST_FINDINGS]:
        terminal.say(str(finding), "red" if finding.is_error else "yellow")
    errors = sum(finding.is_error for finding in findings)
    counts = f"{terminal.counted(errors, 'error')}, {terminal.counted(len(findings) - errors, 'warning')}"
    cut = f"; the first {MOST_FINDINGS} are shown" if len(findings) > MOST_FINDINGS else ""
    terminal.say(f"{terminal.counted(vetting.seen, 'manifest')} read, {len(plans)} planned: {counts}{cut}.")
    return int(bool(errors or (strict and findings)))
