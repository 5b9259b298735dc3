"""Banner: keeps its text in a ConfigMap."""

from typing import NamedTuple

import msgspec

from fantail import well_known
from fantail.objects import Key, Object, is_deleting
from fantail.plan import Plan
from fantail.problems import joined
from fantail_kinds.resources.banner import READY, BannerSpec, validate
from fantail_reconciler.children import Children, observe_parent
from fantail_reconciler.context import RunContext


class Snapshot(NamedTuple):
    banner: Object | None
    children: Children
    config_map: str


async def observe(context: RunContext, key: Key) -> Snapshot:
    banner, children = await observe_parent(context, key)
    config_map = f"banner-{key.name}"
    await children.look_for(context, [("ConfigMap", config_map)])
    return Snapshot(banner, children, config_map)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.banner, condition=READY.type)
    plan.on_failure("BannerFailed")
    if seen.banner is None or is_deleting(seen.banner):
        plan.assert_subject_unchanged(seen.children.parent)
        plan.steps += seen.children.remove(("ConfigMap", seen.config_map))
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    spec = msgspec.convert(seen.banner["spec"], BannerSpec)
    if problems := validate(spec):
        return plan.not_ready(joined(problems), "BannerInvalid")
    if conflict := seen.children.name_conflict():
        return plan.not_ready(conflict, "BannerFailed")
    plan.add_finalizer(well_known.FINALIZER)
    config_map = seen.children.new("ConfigMap", seen.config_map, data={"text": spec.text})
    plan.steps.append(seen.children.ensure(config_map))
    return plan.ready("BannerShown")
