"""Reads what the command names. In a folder, whatever is not meant for us is passed over."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fantail.objects import dig
from fantail_cli.commands.plan import documents, folders, kustomizations, kustomize_build, recognition
from fantail_cli.commands.plan.documents import Document, Unreadable
from fantail_cli.commands.plan.findings import Fault, Finding
from fantail_cli.commands.plan.folders import Role, Tree
from fantail_cli.commands.plan.kustomizations import absolute

STDIN = Path("-")

_NO_MANIFEST = "there is no manifest in it"
_TEMPLATE = "it is a template, so it is not judged; render it, and pass the result to `fantail plan -f -`"


class Source(NamedTuple):
    """A file, or what was built from a folder."""

    path: Path
    documents: list[Document]  # Those of the kinds that we read, and Flux's Kustomizations.
    is_named: bool = False


class Inputs:
    def __init__(self, names: list[str], builds: list[str]) -> None:
        self.sources: list[Source] = []
        self.patches: list[Document] = []
        self.findings: list[Finding] = []
        self.passed_over: Counter[Role] = Counter()
        self.manifest_count = 0
        self.refused_count = 0  # Of those, for their apiVersion or kind.
        self._tailscale_charts: set[Path] = set()

        folder_names = [name for name in dict.fromkeys(names) if name != "-" and os.path.isdir(name)]
        named = {_path_of(name): name for name in names if name not in folder_names}
        found = {absolute(file): file for folder in folder_names for file in self._files_in(folder)}
        self.tree = Tree(list(found.values()))
        self.may_pass_over = bool(folder_names or builds)
        for path, name in (found | named).items():
            self._read(path, name, is_named=path in named)
        for folder in {absolute(name): name for name in builds}.values():
            self._build(folder)
        self._warn_of_charts(folder_names)
        if not (self.manifest_count or self.passed_over or self.findings):
            self._error(", ".join(names), Unreadable(_NO_MANIFEST))

    def _error(self, name: str, error: Unreadable) -> None:
        self.findings.append(Finding(documents.shown(name), error.line, True, str(error)))

    def _warn(self, name: str, message: str, line: int = 0) -> None:
        self.findings.append(Finding(name, line, False, message))

    def _files_in(self, folder: str) -> list[str]:
        try:
            return folders.files_in(folder)
        except Unreadable as error:
            self._error(folder, error)
            return []

    def _read(self, path: Path, name: str, *, is_named: bool) -> None:
        try:
            if is_named:
                self._read_named(path, name)
            elif role := self._read_found(path, name):
                is_of_chart = role is Role.OTHER and self.tree.chart_of(path)
                self.passed_over[Role.HELM if is_of_chart else role] += 1
        except Unreadable as error:
            self._error(name, error)

    def _build(self, folder: str) -> None:
        try:
            built = kustomize_build.build(folder)
            if not built:
                raise Unreadable("its kustomization builds no manifest")
        except Unreadable as error:
            self._error(folder, error)
            return
        self._take(absolute(folder), built)

    def _read_named(self, path: Path, name: str) -> None:
        found = documents.read(name)
        if not found and path == STDIN:  # In CI, this is a renderer that has failed.
            raise Unreadable(_NO_MANIFEST)
        if not found:
            return
        first = found[0].value
        if path.name in kustomizations.FILE_NAMES and not dig(first, "kind"):
            raise Unreadable("it is a kustomization, not a manifest; pass its folder to -k")
        if kustomizations.is_kustomization(first):
            self._warn(documents.shown(name), "it is a kustomization, so nothing is judged; pass its folder to -k")
        self._take(path, found, is_named=True)

    def _read_found(self, path: Path, name: str) -> Role | None:
        """Gives the role of a file that is passed over."""
        if not os.path.isfile(path):  # A broken link, or a pipe that would block.
            return Role.OTHER
        content = documents.content_of(name)
        text = content.replace(b"\0", b"").decode(errors="replace")  # Enough to search, also in UTF-16.
        if "tailscale" in text.lower() and (chart := self.tree.chart_of(path)):
            self._tailscale_charts.add(chart)
        role = self.tree.role_of(path)
        if role in (Role.HELM, Role.KUSTOMIZE):
            return role
        is_kustomization = path.name in kustomizations.FILE_NAMES
        if not (is_kustomization or recognition.may_hold_manifests(text) or recognition.mentions_us(text)):
            return role or (Role.SOPS if "ENC[AES256_GCM" in text else Role.OTHER)
        try:
            found = documents.parse(name, content)
        except Unreadable as error:
            return self._role_of_unreadable(path, name, text, error)
        if is_kustomization and not any(kustomizations.is_of_flux(one.value) for one in found):
            return Role.KUSTOMIZE
        return self._sort(path, name, found)

    def _role_of_unreadable(self, path: Path, name: str, text: str, error: Unreadable) -> Role:
        """Raises the error if the file is meant for us."""
        is_ours = recognition.may_hold_manifests(text) and recognition.mentions_us(text)
        if path not in self.tree.resources and recognition.is_template_near(text, error.line):
            if is_ours:
                self._warn(name, _TEMPLATE)
            return Role.TEMPLATE
        if is_ours:
            raise error
        if path.name in kustomizations.FILE_NAMES:
            self._warn(name, f"its patches and its namespace are not known, because {error}", error.line)
            return Role.KUSTOMIZE
        return self.tree.role_of(path) or Role.OTHER

    def _sort(self, path: Path, name: str, found: list[Document]) -> Role | None:
        values = [document.value for document in found]
        if values and all(map(recognition.is_encrypted, values)):
            return Role.SOPS
        if any(map(kustomizations.is_kustomization, values)):
            return Role.KUSTOMIZE
        readable = [one for one in found if not recognition.identity_fault(one.value)]
        of_our_kinds = [one for one in readable if recognition.has_schema(one.value)]
        if self.tree.role_of(path) is Role.PATCH or (readable and self.tree.is_spare_patch(path)):
            self.patches += of_our_kinds
            return Role.PATCH
        if path not in self.tree.resources and any(recognition.is_template(one.value) for one in of_our_kinds):
            if any(map(recognition.is_meant_for_us, values)):
                self._warn(name, _TEMPLATE)
            return Role.TEMPLATE
        if not readable and not any(map(recognition.is_meant_for_us, values)):
            return Role.OTHER
        self._take(path, found)
        return None

    def _take(self, path: Path, found: list[Document], *, is_named: bool = False) -> None:
        kept = []
        for document in found:
            value = document.value
            fault = recognition.identity_fault(value)
            if fault and not (is_named or recognition.is_meant_for_us(value)):
                continue
            self.manifest_count += 1
            if fault:
                self.refused_count += 1
                self.findings.append(_unless_variable(fault, document).found_in(document))
            elif recognition.has_schema(value) and recognition.is_encrypted(value):
                if is_named:
                    self.findings.append(Fault((), "it is encrypted with SOPS; decrypt it first").found_in(document))
            elif recognition.has_schema(value) or recognition.is_namespace(value) or kustomizations.is_of_flux(value):
                kept.append(document)
        self.sources.append(Source(path, kept, is_named))

    def _warn_of_charts(self, folder_names: list[str]) -> None:
        """A chart that never mentions Tailscale is worth a warning only if it is what the user asked about."""
        asked_about = set(map(absolute, folder_names))
        for folder, name in self.tree.charts.items():
            is_wanted = folder in self._tailscale_charts or folder in asked_about or not self.manifest_count
            if is_wanted and self.tree.chart_of(folder) is None:
                command = f"helm template {shlex.quote(_as_folder(name))} | fantail plan -f -"
                self._warn(name, f"it is a Helm chart, so it is not judged; render it: {command}")


def _path_of(name: str) -> Path:
    return STDIN if name == "-" else absolute(name)


def _as_folder(name: str) -> str:
    """Helm takes a bare name for a chart in a repository."""
    return name if name.startswith((".", "/")) else f"./{name}"


def _unless_variable(fault: Fault, document: Document) -> Fault:
    if "${" not in f"{dig(document.value, 'apiVersion')}{dig(document.value, 'kind')}":
        return fault
    return Fault(fault.field, "has a variable, so the object is not judged", is_error=False)
