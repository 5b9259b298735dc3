"""Draws a trace as a waterfall, for a terminal or as SVG."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from rich.text import Text

from fantail.redaction import redact
from fantail_sandbox.collector import Collector, Span

MOST_BARS = 60
_LABEL_WIDTH = 46
_COLOURS = {"watcher": "#58a6ff", "reconciler": "#3fb950", "k8s-proxy-config": "#d29922", "status": "#bc8cff"}
_OTHER, _FAILED = "#8b949e", "#f85149"


class Bar(NamedTuple):
    service: str
    label: str
    depth: int
    start: float  # As shares of the whole trace.
    end: float
    milliseconds: float
    colour: str


def last_edit(collector: Collector) -> list[Span]:
    """The newest trace in which a change to a user's object made that object run."""

    def is_edit(trace: list[Span]) -> bool:
        run = (trace[0].name.replace("watch ", "reconcile "), trace[0].about)
        return trace[0].name.startswith("watch ") and any((span.name, span.about) == run for span in trace)

    return next(filter(is_edit, reversed(collector.traces())), [])


def bars(trace: list[Span]) -> list[Bar]:
    children: dict[str, list[Span]] = {}
    for span in sorted(trace, key=lambda span: span.start):
        children.setdefault(span.parent, []).append(span)
    began = min(span.start for span in trace)
    whole = max(max(span.end for span in trace) - began, 1)

    def under(parent: str, depth: int) -> Iterator[Bar]:
        for span in children.get(parent, []):
            service = redact(span.service.removeprefix("fantail-"), 16)
            label = redact(f"{span.name} {span.about}", max(_LABEL_WIDTH - depth, 8))
            shares = (span.start - began) / whole, (span.end - began) / whole
            colour = _FAILED if span.failed else _COLOURS.get(service, _OTHER)
            yield Bar(service, label, depth, *shares, (span.end - span.start) / 1e6, colour)
            yield from under(span.id, depth + 1)

    return list(under("", 0))[:MOST_BARS]


def title(trace: list[Span]) -> str:
    took = (max(span.end for span in trace) - min(span.start for span in trace)) / 1e6
    shown = f", the first {MOST_BARS} shown" if len(trace) > MOST_BARS else ""
    return f"Trace {trace[0].trace}: {len(trace)} spans in {took:.0f} ms{shown}"


def as_text(trace: list[Span], columns: int) -> Text:
    width = max(columns - _LABEL_WIDTH - 28, 6)
    lines = [Text(title(trace), "bold")]
    for bar in bars(trace):
        left = min(int(bar.start * width), width - 1)
        block = " " * left + "█" * max(round(bar.end * width) - left, 1)
        label = f"{' ' * bar.depth + bar.label:{_LABEL_WIDTH}}{bar.milliseconds:7.1f} ms "
        lines.append(Text.assemble((f"{bar.service:17}", bar.colour), label, (block, bar.colour)))
    return Text("\n").join(lines)


def as_svg(trace: list[Span]) -> str:
    drawn, left, width = bars(trace), 560, 380
    height = 56 + 18 * len(drawn)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 {height}" width="960" height="{height}"'
        ' font-family="ui-monospace, Menlo, Consolas, monospace" font-size="12" fill="#c9d1d9">',
        f'<rect width="960" height="{height}" rx="8" fill="#0d1117"/>',
        f'<text x="16" y="26" font-weight="bold">{escape(title(trace))}</text>',
    ]
    for row, bar in enumerate(drawn):
        y, length = 52 + 18 * row, max((bar.end - bar.start) * width, 2)
        parts.append(
            f'<text x="16" y="{y}" fill="{bar.colour}">{escape(bar.service)}</text>'
            f'<text x="{144 + 10 * bar.depth}" y="{y}">{escape(bar.label)}</text>'
            f'<text x="{left - 10}" y="{y}" text-anchor="end">{bar.milliseconds:.1f} ms</text>'
            f'<rect x="{left + bar.start * width:.1f}" y="{y - 10}" width="{length:.1f}" height="12"'
            f' fill="{bar.colour}"/>'
        )
    return "\n".join([*parts, "</svg>\n"])
