"""One run of one key: observe, plan, apply, report."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import TypeVar

from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from prometheus_client import Histogram

from fantail.apply.applier import Applier
from fantail.bus import Bus, NoAnswer
from fantail.conditions import Event, Status, status_patch
from fantail.kube.errors import Conflict, KubeError
from fantail.messages import REPORT, Done, Outcome, Report, Reported, Work
from fantail.objects import Key, Object, generation_of, is_deleting, key_of, uid_of
from fantail.plan import RECONCILE_FAILED, Controller, Plan, cannot_plan
from fantail.problems import warning
from fantail.tailnet.errors import TagsRefused, TailnetError
from fantail.telemetry import continuing, describing, log, tracer
from fantail.view import View

EVENT_REFRESH = 20 * 60  # The API server forgets Events after an hour, and a trouble may last longer.
PROGRESS_AFTER = 3.0  # Most waits are over sooner, and telling of them would only cost writes.
MOST_EVENTS_ALIKE = 4  # An Ingress can have thousands of bad paths, and every tenant shares the status service.
TAGS_FIX = "make the operator's tag an owner of these tags in the tailnet's policy, or ask for others"

RUN_SECONDS = Histogram("fantail_run_seconds", "Time that a run takes", ["kind", "outcome"])

_View = TypeVar("_View", bound=View)


async def run(controller: Controller[_View], work: Work, view: _View, applier: Applier, bus: Bus) -> Done:
    began, key = time.monotonic(), work.key
    parent = continuing(work.trace)
    with tracer.start_as_current_span(f"reconcile {key.kind}", parent, SpanKind.CONSUMER, describing(key)) as span:
        plan, ready, pause = Plan(), None, 0.0
        try:
            plan = await _planned(controller, key, view)
            await _carry_out(plan, applier, bus, work)
            outcome: Outcome = "failed" if plan.retry else "stale" if plan.recheck else "ok"
            ready = plan.problem is None
        except Conflict as error:
            log.debug("the view was stale", key=str(key), cause=str(error))
            outcome = "stale"
        except (KubeError, TailnetError, NoAnswer) as error:
            log.warning("a run failed and will be retried", key=str(key), cause=str(error))
            span.set_status(StatusCode.ERROR, str(error))
            outcome, ready, pause = "failed", False, getattr(error, "retry_after", None) or 0.0
        seconds = time.monotonic() - began
        say = log.info if applier.writes else log.debug
        say("reconciled", key=str(key), writes=applier.writes, outcome=outcome, seconds=round(seconds, 6))
        span.set_attribute("fantail.outcome", outcome)
        RUN_SECONDS.labels(key.kind, outcome).observe(seconds)
        return Done(
            key,
            work.ticket,
            outcome,
            again=plan.again,
            rest=plan.rest if applier.writes else 0.0,
            wrote=list(applier.versions.items()),
            wakes=plan.wakes,
            pause=pause,
            ready=ready if plan.subject else None,
        )


async def _planned(controller: Controller[_View], key: Key, view: _View) -> Plan:
    try:
        seen = await controller.observe(view, key)
        with tracer.start_as_current_span("plan"):
            plan = controller.plan(seen)
    except (KubeError, TailnetError, NoAnswer):
        raise
    except Exception as error:
        log.exception("cannot plan", key=str(key))
        return cannot_plan(await view.get(key), error)
    if plan.subject:
        get_current_span().set_attribute("fantail.generation", generation_of(plan.subject))
    if any(event.warning for event in plan.events):
        plan.look_again(EVENT_REFRESH)
    return plan


async def _carry_out(plan: Plan, applier: Applier, bus: Bus, work: Work) -> None:
    try:
        await applier.apply(plan.steps)
    except (KubeError, TailnetError) as error:
        if plan.subject and (work.stuck or not isinstance(error, Conflict)):
            _note_failure(plan, error)
            with suppress(Conflict, NoAnswer):
                await _report(plan.subject, plan.status, plan.events, applier, bus)
        raise
    patience = 0.0 if work.edited is None else max(PROGRESS_AFTER - work.edited, 0.0)
    if plan.report_later and not plan.last and (applier.writes or patience):
        plan.look_again(patience)
    elif plan.subject and not (plan.last and is_deleting(plan.subject)):  # Deletion never waits for status.
        await _report(plan.subject, plan.status, plan.events, applier, bus)
    await applier.apply(plan.last)
    for other, event in plan.other_events:
        await _report(other, None, [event], applier, bus)


def _note_failure(plan: Plan, error: Exception) -> None:
    """The fields that were observed still hold, but the condition that the plan hoped for does not."""
    fix = TAGS_FIX if isinstance(error, TagsRefused) else ""
    if plan.if_failed:
        plan.not_ready(warning(f"{plan.if_failed.message}{error}", fix=fix), plan.if_failed.reason)
    else:
        plan.warn(warning(str(error), reason=RECONCILE_FAILED, fix=fix))


async def _report(subject: Object, status: Status | None, events: list[Event], applier: Applier, bus: Bus) -> None:
    current = subject.get("status") or {}
    if status and not status_patch(current, status, now=""):
        status = None
    if not status and not events:
        return
    key, version = key_of(subject), applier.version_of(subject)
    report = Report(key, uid_of(subject), version, current, status, limited(events))
    answer = await bus.ask(REPORT, report, Reported, timeout=10)
    if answer.stale:
        raise Conflict(f"{key} has changed")
    if answer.version:
        applier.versions[key] = answer.version


def limited(events: list[Event]) -> list[Event]:
    """The first few of each reason, and one that counts the rest."""
    by_reason: dict[str, list[Event]] = defaultdict(list)
    for event in dict.fromkeys(events):
        by_reason[event.reason].append(event)
    kept = []
    for reason, alike in by_reason.items():
        kept += alike[:MOST_EVENTS_ALIKE]
        if rest := alike[MOST_EVENTS_ALIKE:]:
            kept.append(Event(reason, f"and {len(rest)} more like these; `fantail plan` lists all", rest[0].warning))
    return kept
