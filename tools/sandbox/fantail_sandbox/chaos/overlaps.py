"""Finds runs of one key that overlapped, in the operator's debug log."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

Span = tuple[float, float]


def runs_in(lines: Iterable[str]) -> dict[str, list[Span]]:
    runs = defaultdict(list)
    for line in lines:
        if line.startswith("{") and '"reconciled"' in line:
            entry = json.loads(line)
            ended = datetime.fromisoformat(entry["timestamp"]).timestamp()
            runs[entry["key"]].append((ended - entry["seconds"], ended))
    return runs


def overlaps(runs: dict[str, list[Span]], freezes: list[Span]) -> list[str]:
    """A frozen run does nothing, and may log its end once thawed. So it counts only until the freeze."""

    def end_of(run: Span) -> float:
        return min((began for began, thawed in freezes if run[0] < began and thawed - 0.1 < run[1]), default=run[1])

    return [
        f"{key}: a run began {end_of(first) - second[0]:.3f} s before the one before it had ended"
        for key, spans in runs.items()
        for first, second in itertools.pairwise(sorted(spans))
        if second[0] < end_of(first)
    ]
