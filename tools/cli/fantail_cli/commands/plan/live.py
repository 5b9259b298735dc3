"""`fantail plan`: the steps that the reconciler would take next in a cluster."""

from fantail.objects import Key
from fantail.plan import Plan
from fantail.problems import Severity
from fantail_cli import terminal, verdicts
from fantail_cli.commands.plan import diff
from fantail_cli.live import Cluster


async def show(cluster: Cluster, *, strict: bool) -> int:
    await cluster.read(ask_tailnets=True)
    source = f"{cluster.deployed.key} and the shell" if cluster.deployed else "the shell, as no operator is deployed"
    terminal.say(f"Settings come from {source}. The proxies' namespace is {cluster.home}.")
    everything, marked = list[diff.Change](), 0
    for key in cluster.offline.runnable():
        plan = await verdicts.planned(cluster.offline, key)
        found, notes = list(diff.changes_in(plan)), _notes(key, plan)
        if notes or not all(change.is_record for change in found):
            terminal.say()
            terminal.say(str(key), "bold")
        for change in found:
            diff.draw(change)
        for note in dict.fromkeys(notes):
            terminal.say(f"  ! {note}", "yellow")
        everything += found
        marked += bool(notes)
    stops = _summarise(everything, marked)
    return int(strict and bool(stops or marked))


def _notes(key: Key, plan: Plan) -> list[str]:
    notes = [problem.message for problem in plan.warnings if problem.severity is not Severity.UNKNOWN]
    if plan.problem is None:
        return notes
    if plan.problem.severity is not Severity.UNKNOWN:
        return [*notes, plan.problem.message]
    # Checking its credentials is all that a Tailnet's run does, so no change is missed.
    return notes if key.kind == "Tailnet" else [*notes, f"not planned in full: {plan.problem.message}"]


def _summarise(everything: list[diff.Change], marked: int) -> int:
    signs = [change.sign for change in everything if not change.is_record]
    stops, records = sum(change.stops for change in everything), len(everything) - len(signs)
    terminal.say()
    terminal.say(f"{signs.count('+')} to create, {signs.count('~')} to change, {signs.count('-')} to delete.", "bold")
    if records:
        terminal.say(f"Besides, only Fantail's own records change, in {terminal.counted(records, 'object')}.")
    if marked:
        terminal.say(f"{terminal.counted(marked, 'object')} marked ! may need more than this first step.")
    terminal.say(f"{terminal.counted(stops, 'Pod')} would restart or stop." if stops else "No Pod would restart.")
    return stops
