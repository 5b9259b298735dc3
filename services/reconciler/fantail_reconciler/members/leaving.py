"""A Service or Ingress that is being deleted, or asks for nothing any more."""

from fantail import well_known
from fantail.objects import dig
from fantail.plan import Plan
from fantail_reconciler.members import hosting
from fantail_reconciler.proxies import standalone


def withdraw(plan: Plan, proxy: standalone.Standalone, hosted: hosting.Hosting) -> str:
    """Gives what it still waits for."""
    ours = {replica.fqdn.partition(".")[0] for replica in proxy.fleet.existing()}
    ours |= {hosted.held.hostname} if hosted.held else set()
    shown = dig(plan.subject, "status", "loadBalancer", "ingress") or [{}]
    if shown[0].get("hostname", "").partition(".")[0] in ours - {""}:  # Its next controller may have been quicker.
        plan.report(loadBalancer={"ingress": None})
    waiting = max(hosting.release(plan, hosted), standalone.teardown(plan, proxy))
    if not waiting:
        hosting.forget(plan, well_known.FINALIZER)
    return waiting
