"""Prints what was found in manifests, as text or as data."""

from collections import Counter
from typing import NamedTuple

from fantail.objects import Object, key_of, non_empty
from fantail.settings import ProxySettings
from fantail.steps import Ensure
from fantail_cli import diff, terminal, verdicts
from fantail_cli.commands.plan import fields
from fantail_cli.commands.plan.findings import Finding
from fantail_cli.commands.plan.folders import Role
from fantail_cli.commands.plan.offline_plans import Planned
from fantail_cli.terminal import Output
from fantail_kinds import intent
from fantail_kinds.resources import service
from fantail_reconciler.proxies.standalone import child_name

MOST_FINDINGS = 200
_ROLES = {
    Role.KUSTOMIZE: "Kustomize",
    Role.PATCH: "patches",
    Role.HELM: "Helm",
    Role.SOPS: "SOPS",
    Role.TEMPLATE: "templates",
    Role.OTHER: "others",
}


class PassedOver(NamedTuple):
    files: Counter[Role]
    objects: int

    def __str__(self) -> str:
        roles = ", ".join(f"{word}: {self.files[role]}" for role, word in _ROLES.items() if self.files[role])
        files = terminal.counted(self.files.total(), "file") + (f" ({roles})" if roles else "")
        return f"Passed over {files} and {terminal.counted(self.objects, 'unrelated object')}."

    def as_data(self) -> Object:
        by_role = {role.value: self.files[role] for role in Role}
        return {"files": self.files.total(), "objects": self.objects, "filesByRole": by_role}


class Report:
    def __init__(
        self,
        settings: ProxySettings,
        plans: list[Planned],
        findings: list[Finding],
        read: int,
        passed_over: PassedOver | None,
    ) -> None:
        self._settings, self._read, self._passed_over = settings, read, passed_over
        # A manifest that several clusters use in the same way is shown once.
        distinct = {(one.manifest.key, id(one.manifest.document)): one for one in plans}
        self.plans = sorted(distinct.values(), key=lambda one: one.manifest.key)
        self._valid = [one for one in self.plans if not verdicts.is_invalid(one.plan)]
        self._findings = sorted(set(findings), key=lambda one: (not one.is_error, one))
        self._errors = sum(finding.is_error for finding in self._findings)
        self._warnings = len(self._findings) - self._errors

    def exit_code(self, *, strict: bool) -> int:
        return int(bool(self._errors or (strict and self._warnings)))

    def show(self, output: Output, *, shows_diff: bool) -> None:
        if output is not Output.TEXT:
            terminal.say_data(self._as_data(), output)
            return
        for planned in self._valid:
            self._describe(planned, shows_diff=shows_diff)
        for finding in self._findings[:MOST_FINDINGS]:
            terminal.say(str(finding), "red" if finding.is_error else "yellow")
        if self._passed_over and any(self._passed_over):
            terminal.say(str(self._passed_over))
        totals = f"{terminal.counted(self._read, 'manifest')} read, {len(self.plans)} planned"
        counts = f"{terminal.counted(self._errors, 'error')}, {terminal.counted(self._warnings, 'warning')}"
        cut = f"; the first {MOST_FINDINGS} are shown" if len(self._findings) > MOST_FINDINGS else ""
        terminal.say(f"{totals}: {counts}{cut}.")

    def _describe(self, planned: Planned, *, shows_diff: bool) -> None:
        key = planned.manifest.key
        steps = [*planned.plan.steps, *planned.plan.deferred]
        made = Counter(key_of(step.wanted).kind for step in steps if isinstance(step, Ensure))
        listed = ", ".join(terminal.counted(count, kind) for kind, count in sorted(made.items()))
        terminal.say(f"{key}: makes {listed}" if made else str(key), "bold")
        if name := self._external_name(planned):
            terminal.say(f"  externalName: {name}")
        if unjudged := _unjudged(planned):
            terminal.say(f"  not judged: {', '.join(unjudged)}")
        for change in diff.changes_in(planned.plan) if shows_diff else ():
            diff.draw(change)

    def _as_data(self) -> Object:
        summary: Object = {"read": self._read, "planned": len(self.plans)}
        summary |= {"errors": self._errors, "warnings": self._warnings}
        if self._passed_over:
            summary["passedOver"] = self._passed_over.as_data()
        items = [self._item(planned) for planned in self._valid]
        return {"items": items, "findings": [one.as_data() for one in self._findings], "summary": summary}

    def _item(self, planned: Planned) -> Object:
        changes = [change.as_data() for change in diff.changes_in(planned.plan) if not change.is_record]
        extras = non_empty(externalName=self._external_name(planned), unjudged=_unjudged(planned))
        return planned.manifest.key._asdict() | {"file": planned.manifest.document.file, "changes": changes} | extras

    def _external_name(self, planned: Planned) -> str:
        """That of an egress Service."""
        one, plan = planned.manifest, planned.plan
        asked = service.intent_of(plan.subject, self._settings) if one.key.kind == "Service" and plan.subject else None
        if not isinstance(asked, intent.Egress) or not one.knows(fields.NAME, fields.NAMESPACE, intent.GROUP_FIELD):
            return ""
        domain = f"{self._settings.namespace}.svc.{self._settings.cluster_domain}"
        return plan.address or f"{child_name(one.key, asked.group)}.{domain}"


def _unjudged(planned: Planned) -> list[str]:
    return sorted(map(fields.shown, planned.manifest.unknown))
