"""Reads manifests as people save them, and remembers the line of every field.

Values are built from the parser's events, so depth and aliases are measured before they cost anything.
"""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

MOST_BYTES = 8 << 20  # These three are for each file.
MOST_DEPTH = 64
MOST_VALUES = 300_000  # With aliases expanded.
SUFFIXES = (".yaml", ".yml", ".json")

Field = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Kubernetes reads YAML 1.1, but without its dates and base 60.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("~ null ", None))
    for word in words.split(" ")
    for spelling in (word, word.upper(), word.capitalize())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F_]{1,30}|0o?[0-7_]{1,30}|0b[01_]{1,70}|0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SURROGATES = re.compile(r"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_BLANK = re.compile(r"\s*")
_NO_KEY = object()
_TOO_DEEP = f"it is nested deeper than the limit of {MOST_DEPTH} levels"


class Unreadable(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class Document(NamedTuple):
    file: str
    line: int
    value: Any
    lines: dict[int, dict[Any, int]]  # By the `id` of a mapping or list, the line of each of its members.

    def line_of(self, field: Field) -> int:
        """The line of a field or, where it is missing, of the nearest one above it."""
        line, value = self.line, self.value
        for part in field:
            if part not in self.lines.get(id(value), ()):
                break
            line, value = self.lines[id(value)][part], value[part]
        return line

    def part(self, *field: str | int) -> "Document":
        value = self.value
        for step in field:
            value = value[step]
        return self._replace(line=self.line_of(field), value=value)


def files_in(name: str) -> list[str]:
    """A folder stands for the manifests anywhere below it, apart from hidden ones."""
    if name == "-" or not os.path.isdir(name):
        return [name]
    found: list[str] = []
    for folder, folders, files in os.walk(name, onerror=_refuse_folder):
        folders[:] = sorted(one for one in folders if not one.startswith("."))
        manifests = (file for file in sorted(files) if file.lower().endswith(SUFFIXES) and not file.startswith("."))
        found += (os.path.join(folder, file) for file in manifests)
    if not found:
        raise Unreadable(f"the folder has no file that ends in {', '.join(SUFFIXES)}")
    return found


def _refuse_folder(error: OSError) -> None:
    raise Unreadable(f"cannot read {error.filename}: {error.strerror}")


def shown(name: str) -> str:
    return "<stdin>" if name == "-" else name


def read(name: str) -> list[Document]:
    """Every document that is not empty, with lists unpacked."""
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise Unreadable(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MOST_BYTES:
        raise Unreadable(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
    builder = _Builder(shown(name))
    for offset, text in _pieces(_decoded(content)):
        builder.parse(text, offset)
    return [item for document in builder.documents for item in _unpacked(document)]


def _decoded(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Unreadable(f"it is not {encoding.upper()} text; save it as UTF-8", line) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    return re.sub("(?m)^\ufeff+", "", text)  # Files that were joined keep their marks.


def _pieces(text: str) -> list[tuple[int, str]]:
    """JSON values may follow each other with no `---`. Gives each with the number of lines before it."""
    if not text.lstrip().startswith(("{", "[")):
        return [(0, text)]
    pieces, start, lines, decoder = list[tuple[int, str]](), 0, 0, json.JSONDecoder()
    with suppress(ValueError, RecursionError):  # Then it is YAML, or its parser says what is wrong.
        while (blank := _BLANK.match(text, start)) and blank.end() < len(text) and len(pieces) <= MOST_VALUES:
            end = decoder.raw_decode(text, blank.end())[1]
            piece = text[start:end].replace("\t", " ")
            pieces.append((lines, _SURROGATES.sub(_joined, piece)))
            start, lines = end, lines + piece.count("\n")
        return pieces
    return [(0, text)]


def _joined(escape: re.Match[str]) -> str:
    """JSON spells an emoji as two escapes, which YAML refuses."""
    return escape[0] if escape[0] == "\\\\" else str(json.loads(f'"{escape[0]}"'))


def _unpacked(document: Document) -> Iterator[Document]:
    match document.value:
        case None:
            return
        case list(items):
            inner = [document.part(index) for index in range(len(items))]
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            inner = [document.part("items", index) for index in range(len(items or []))]
            for item in inner:  # The API server leaves these out of a typed list's items.
                if kind != "List" and isinstance(item.value, dict):
                    item.value.setdefault("kind", kind.removesuffix("List"))
                    item.value.setdefault("apiVersion", document.value.get("apiVersion"))
        case _:
            yield document
            return
    for item in inner:
        yield from _unpacked(item)


@dataclass(slots=True)
class _Open:
    value: Any
    anchor: str | None
    line: int
    counted_before: int
    height: int = 1
    key: Any = _NO_KEY
    key_line: int = 0


class _Builder:
    def __init__(self, file: str) -> None:
        self.documents: list[Document] = []
        self._file, self._count = file, 0
        self._lines: dict[int, dict[Any, int]] = {}
        self._containers: list[object] = []  # Kept, so that no `id` in `_lines` is used again.
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # With the count and height of each.

    def parse(self, text: str, offset: int) -> None:
        try:
            for event in yaml.parse(text, _LOADER):
                self._take(event, offset + (event.start_mark.line if event.start_mark else 0) + 1)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own.
                raise Unreadable(_TOO_DEEP, offset + line + 1) from None
            start = error.context_mark.line if error.context_mark else line
            context = f" ({error.context}, from line {offset + start + 1})" if start != line else ""
            advice = _advice(text.split("\n")[max(start - 2, 0) : line + 1][-50:])
            raise Unreadable(
                f"it is not valid YAML or JSON: {error.problem}{context}{advice}", offset + line + 1
            ) from None
        except yaml.reader.ReaderError as error:
            line = offset + text.encode()[: error.position].count(b"\n") + 1
            raise Unreadable("it has a control character; save it as UTF-8 text", line) from None

    def _take(self, event: Any, line: int) -> None:
        if isinstance(event, yaml.ScalarEvent):
            is_key = bool(self._open) and isinstance(self._open[-1].value, dict) and self._open[-1].key is _NO_KEY
            count = 1 + len(event.value) // 256
            self._spend(count, 0, line)
            self._add(event.value if is_key else _scalar(event), event.anchor, line, count, 0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unreadable(f"the alias *{event.anchor} has no finished anchor before it in its document", line)
            value, count, height = self._anchors[event.anchor]
            self._spend(count, height, line)
            self._add(value, None, line, count, height)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._spend(1, 1, line)
            self._containers.append({} if isinstance(event, yaml.MappingStartEvent) else [])
            self._lines[id(self._containers[-1])] = {}
            self._open.append(_Open(self._containers[-1], event.anchor, line, self._count - 1))
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            self._merge(done)
            self._add(done.value, done.anchor, done.line, self._count - done.counted_before, done.height)
        elif isinstance(event, yaml.DocumentEndEvent):
            self._anchors.clear()

    def _spend(self, count: int, height: int, line: int) -> None:
        self._count += count
        if self._count > MOST_VALUES:
            raise Unreadable(f"it has more than the limit of {MOST_VALUES:,} values, with aliases expanded", line)
        if len(self._open) + height > MOST_DEPTH:
            raise Unreadable(_TOO_DEEP, line)

    def _add(self, value: Any, anchor: str | None, line: int, count: int, height: int) -> None:
        if anchor:
            self._anchors[anchor] = (value, count, height)
        if not self._open:
            self.documents.append(Document(self._file, line, value, self._lines))
            return
        parent = self._open[-1]
        lines, parent.height = self._lines[id(parent.value)], max(parent.height, height + 1)
        if isinstance(parent.value, list):
            lines[len(parent.value)] = line
            parent.value.append(value)
        elif parent.key is not _NO_KEY:
            parent.value[parent.key], lines[parent.key], parent.key = value, parent.key_line, _NO_KEY
        elif not isinstance(value, str):
            raise Unreadable("a key must be text; if this is a template, render it first", line)
        elif value in parent.value:
            advice = "; is a --- missing between two objects?" if value in ("apiVersion", "kind") else ""
            raise Unreadable(f"{value[:100]}: the key is there already, on line {lines[value]}{advice}", line)
        else:
            parent.key, parent.key_line = value, line

    def _merge(self, done: _Open) -> None:
        if not isinstance(done.value, dict) or "<<" not in done.value:
            return
        merged, lines = done.value.pop("<<"), self._lines[id(done.value)]
        line = lines.pop("<<")
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise Unreadable("<<: only mappings can be merged", line)
            for key in source:
                if key not in done.value:
                    done.value[key], lines[key] = source[key], self._lines[id(source)][key]


def _scalar(event: Any) -> Any:
    text = event.value
    if not (event.implicit[0] or str(event.tag).endswith((":int", ":bool", ":null", ":float"))):
        return text
    if text in _WORDS:
        return _WORDS[text]
    with suppress(ValueError):
        if _INTEGER.fullmatch(text):
            digits = text.replace("_", "")
            return int(digits, 8 if re.match(r"[-+]?0[0-9]", digits) else 0)
        if len(text) < 100 and _FLOAT.fullmatch(text):
            return int(number) if (number := float(text)).is_integer() else number
    return text


def _advice(lines: list[str]) -> str:
    """The parser's words do not name the usual causes. The lines themselves may be secret."""
    for pattern, advice in (
        (r"^ *\t", "indent with spaces, not tabs"),
        ("\xa0", "replace the no-break spaces with plain ones"),
        ("[\u201c\u201d\u2018\u2019]", "replace the curly quotes with straight ones"),
        ("^```", "remove the Markdown fence around it"),
        (r"^\s*//", "JSON has no comments, and YAML's start with #"),
        (r"\{\{", "if this is a template, render it first"),
    ):
        if any(re.search(pattern, line) for line in lines):
            return f"; {advice}"
    return ""
