"""PyYAML's loader, with Kubernetes' dialect of YAML 1.1 and with limits."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.resolver import BaseResolver

MOST_DEPTH = 64
MOST_VALUES = 300_000  # With aliases expanded.
TOO_DEEP = f"it is nested deeper than the limit of {MOST_DEPTH} levels"

_CHARACTERS_PER_VALUE = 256
_TAG = "tag:yaml.org,2002:"
# Unlike PyYAML, Kubernetes has y, n, 0o17 and 1e3, and has no dates or base 60.
# A longer run of digits stays text, since converting it takes quadratic time.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0x_?[0-9a-fA-F][0-9a-fA-F_]{0,29}|0o?[0-7][0-7_]{0,29}|0b_?[01][01_]{0,69}|0|[1-9][0-9_]{0,30})",
    "float": r"(?!.{100})[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_FIRST_CHARACTERS = ["", *"~yYnNoOtTfF<-+.0123456789"]  # PyYAML tries no pattern on text that starts otherwise.


class Refused(Exception):
    """The text parses, but it is beyond a limit or has no meaning as JSON."""

    def __init__(self, message: str, where: yaml.Node | yaml.Event) -> None:
        super().__init__(message)
        self.line = line_of(where)


def line_of(where: yaml.Node | yaml.Event) -> int:
    return where.start_mark.line + 1 if where.start_mark else 0


def load_all(text: str) -> Iterator[tuple[yaml.Node, Any]]:
    """Each document's node, which knows the lines, and its value."""
    composer = _Composer(text)
    constructor = _Constructor()
    while composer.check_node() and (node := composer.get_node()):
        yield node, constructor.construct_document(node)


class _Composer(Composer, CParser, BaseResolver):
    """The Python composer over the C parser. The C composer has no hook to stop an alias bomb or a huge file early."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        BaseResolver.__init__(self)
        self._depth = 0
        self._values = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            self._count_expanded(self._anchored(event), self._depth, event)
            return super().compose_node(parent, index)

        # Kubernetes lets an anchor be defined again, and PyYAML does not.
        self.anchors.pop(event.anchor, None)
        text = event.value if isinstance(event, yaml.ScalarEvent) else None
        self._count(text, self._depth, event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        node.value = [(_text_key(key), value) for key, value in node.value]
        _refuse_repeated_keys(node)
        return node

    def _anchored(self, alias: yaml.AliasEvent) -> yaml.Node:
        node = self.anchors.get(alias.anchor)
        if node is None or node.end_mark is None:
            raise Refused(f"the alias *{alias.anchor} has no finished anchor before it in its document", alias)
        return node

    def _count_expanded(self, node: yaml.Node, depth: int, alias: yaml.Event) -> None:
        """PyYAML shares an alias's value, but whatever reads the manifest walks it once for each use."""
        if isinstance(node, yaml.ScalarNode):
            self._count(node.value, depth, alias)
            return
        self._count(None, depth, alias)
        for entry in node.value:
            children = entry if isinstance(node, yaml.MappingNode) else [entry]
            for child in children:
                self._count_expanded(child, depth + 1, alias)

    def _count(self, text: str | None, depth: int, event: yaml.Event) -> None:
        """Count a scalar, or with no text a collection, that is inside `depth` others."""
        if text is None and depth >= MOST_DEPTH:
            raise Refused(TOO_DEEP, event)
        self._values += 1 + len(text or "") // _CHARACTERS_PER_VALUE
        if self._values > MOST_VALUES:
            raise Refused(f"it has more than the limit of {MOST_VALUES:,} values, with aliases expanded", event)


def _text_key(key: yaml.Node) -> yaml.Node:
    """JSON's keys are text, so `80:` is "80"."""
    if not isinstance(key, yaml.ScalarNode):
        raise Refused("a key must be text; if this is a template, render it first", key)
    if key.tag in (_TAG + "str", _TAG + "merge"):
        return key
    return yaml.ScalarNode(_TAG + "str", key.value, key.start_mark, key.end_mark)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """PyYAML would keep the last, so a missing `---` would hide a whole object."""
    seen: dict[str, yaml.Node] = {}
    for key, _ in mapping.value:
        name = key.value
        if name in seen:
            advice = "; is a --- missing between two objects?" if name in ("apiVersion", "kind") else ""
            raise Refused(f"{name[:100]}: the key is there already, on line {line_of(seen[name])}{advice}", key)
        seen[name] = key


class _Constructor(SafeConstructor):
    """Builds only what JSON has. Under any other tag, a node is plain text, a list or a mapping."""

    bool_values = SafeConstructor.bool_values | {"y": True, "n": False}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, OverflowError):  # As in `!!int ten`. Its message would show the value.
            raise Refused(f"the value does not fit its tag, !!{node.tag.removeprefix(_TAG)}", node) from None

    def construct_null(self, node: yaml.ScalarNode) -> None:
        """PyYAML would drop the text of `!!null text` without a word."""
        if not re.fullmatch(_PLAIN_SCALARS["null"], self.construct_scalar(node)):
            raise ValueError("not null")

    def construct_number(self, node: yaml.ScalarNode) -> float:
        """kubectl sends 2.0 as 2."""
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() else number


for _name, _pattern in _PLAIN_SCALARS.items():
    _Composer.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), _FIRST_CHARACTERS)

_Constructor.yaml_constructors = {
    _TAG + "null": _Constructor.construct_null,
    _TAG + "bool": _Constructor.construct_yaml_bool,
    _TAG + "int": _Constructor.construct_yaml_int,
    _TAG + "float": _Constructor.construct_number,
}
