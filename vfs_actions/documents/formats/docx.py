"""The text of a Word file, as it reads with tracked changes accepted.

python-docx opens the package. Its own `text` leaves out text boxes, content controls, insertions
and notes, so the XML is walked here.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any

from docx.oxml.parser import parse_xml
from docx.package import Package

from vfs_actions.documents.formats import one_line, table_row

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MATH_TEXT = "{http://schemas.openxmlformats.org/officeDocument/2006/math}t"
# A fallback repeats the content beside it, for older programs.
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_LEFT_OUT = {_FALLBACK, *(_W + name for name in ("del", "moveFrom", "pPr", "rPr", "rt"))}
_CHARACTERS = {
    _W + name: text
    for name, text in {
        "tab": "\t",
        "ptab": "\t",
        "br": "\n",
        "cr": "\n",
        "noBreakHyphen": "-",
    }.items()
}
_MARKED = {"strike": "~~{}~~", "dstrike": "~~{}~~", "vanish": "[Hidden: {}]"}
_NOTES = ("footnote", "endnote", "comment")
_REFERENCES = {f"{_W}{note}Reference": note for note in _NOTES}
_ROMAN = tuple(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"),
        strict=True,
    )
)


def lines(data: bytes) -> Iterator[str]:
    main = Package.open(io.BytesIO(data)).main_document_part
    parts: dict[str, list[Any]] = {}
    for relation in main.rels.values():
        role = relation.reltype.rpartition("/")[2]
        if role in ("header", "footer", "styles", "numbering") or role[:-1] in _NOTES:
            parts.setdefault(role, []).append(_root(relation.target_part))
    body = _root(main).find(_W + "body")
    reader = _Reader(parts.get("styles", []), parts.get("numbering", []))
    yield from reader.margins("Header", parts.get("header", []))
    yield from reader.blocks(body)
    yield from reader.margins("Footer", parts.get("footer", []))
    for kind in _NOTES:
        for note in (note for part in parts.get(kind + "s", []) for note in part):
            if text := one_line(" ".join(reader.blocks(note))):
                author = f" by {name}" if (name := note.get(_W + "author")) else ""
                yield f"[{reader.note_name(kind, note)}{author}] {text}"


def _root(part: Any) -> Any:
    return part.element if hasattr(part, "element") else parse_xml(part.blob)


def _value(element: Any, *path: str) -> str | None:
    found = None if element is None else element.find("/".join(_W + name for name in path))
    return None if found is None else str(found.get(_W + "val"))


def _by(attribute: str, roots: list[Any], tag: str) -> dict[str | None, Any]:
    return {each.get(_W + attribute): each for root in roots for each in root.findall(_W + tag)}


def _within(element: Any, *names: str) -> Iterator[Any]:
    """Yield the nearest descendants with one of `names`, through wrappers such as `sdt`."""
    for child in element:
        if child.tag in [_W + name for name in names]:
            yield child
        elif child.tag not in _LEFT_OUT:
            yield from _within(child, *names)


class _Reader:
    def __init__(self, styles: list[Any], numbering: list[Any]) -> None:
        self._styles = _by("styleId", styles, "style")
        self._lists = _by("numId", numbering, "num")
        self._list_formats = _by("abstractNumId", numbering, "abstractNum")
        self._counters: dict[str | None, dict[int, int]] = {}
        self._started: set[tuple[str | None, int]] = set()
        self._note_numbers: dict[str, dict[str, int]] = {kind: {} for kind in _NOTES}

    def margins(self, label: str, parts: list[Any]) -> Iterator[str]:
        texts = (line for part in parts for line in self.blocks(part))
        return (f"[{label}] {one_line(text)}" for text in dict.fromkeys(texts))

    def note_name(self, kind: str, element: Any) -> str:
        numbers = self._note_numbers[kind]
        return f"{kind.title()} {numbers.setdefault(element.get(_W + 'id'), len(numbers) + 1)}"

    def blocks(self, container: Any) -> Iterator[str]:
        for block in _within(container, "p", "tbl"):
            if block.tag == _W + "tbl":
                rows = _within(block, "tr")
                kept = (row for row in rows if row.find(f"{_W}trPr/{_W}del") is None)
                yield from (table_row(self._cells(row)) for row in kept)
            elif text := "".join(self._runs(block)).strip():
                yield self._prefix(block) + text

    def _cells(self, row: Any) -> Iterator[str]:
        for cell in _within(row, "tc"):
            yield " ".join(self.blocks(cell))
            yield from [""] * (min(int(_value(cell, "tcPr", "gridSpan") or 1), 64) - 1)

    def _runs(self, element: Any) -> Iterator[str]:
        for child in element:
            tag = child.tag
            if tag in (_W + "t", _MATH_TEXT):
                yield child.text or ""
            elif tag in _CHARACTERS:
                yield _CHARACTERS[tag]
            elif tag in _REFERENCES:
                yield f"[{self.note_name(_REFERENCES[tag], child)}]"
            elif tag == _W + "txbxContent":
                yield f" [Text box: {' '.join(self.blocks(child))}] "
            elif tag == _W + "r" and (style := child.find(_W + "rPr")) is not None:
                yield _styled("".join(self._runs(child)), style)
            elif tag not in _LEFT_OUT:
                yield from self._runs(child)

    def _prefix(self, paragraph: Any) -> str:
        """Return the `#`s of a heading, and the bullet or number of a list item."""
        if paragraph.find(_W + "pPr") is None:
            return ""
        style = self._styles.get(_value(paragraph, "pPr", "pStyle"))
        heading = re.fullmatch(r"(?i)heading (\d)|title", _value(style, "name") or "")
        list_id, level = (
            _value(paragraph, "pPr", "numPr", name) or _value(style, "pPr", "numPr", name)
            for name in ("numId", "ilvl")
        )
        label = self._label(list_id, int(level or 0)) if list_id in self._lists else ""
        return ("#" * int(heading[1] or 1) + " " if heading else "") + label

    def _label(self, list_id: str | None, level: int) -> str:
        format_id = _value(self._lists[list_id], "abstractNumId")
        if format_id not in self._list_formats:
            return ""
        levels = _by("ilvl", [self._list_formats[format_id]], "lvl")
        if _value(levels.get(str(level)), "numFmt") == "bullet":
            return "  " * min(level, 8) + "- "

        def start(depth: int) -> int:
            return int(_value(levels.get(str(depth)), "start") or 1)

        # Lists of one format count on from each other, unless one says where it starts.
        counters = self._counters.setdefault(format_id, {})
        counters[level] = counters.get(level, start(level) - 1) + 1
        override = _by("ilvl", [self._lists[list_id]], "lvlOverride").get(str(level))
        if (list_id, level) not in self._started and (first := _value(override, "startOverride")):
            counters[level] = int(first)
        self._started.add((list_id, level))
        for deeper in [depth for depth in counters if depth > level]:
            del counters[deeper]

        def number(placeholder: re.Match[str]) -> str:
            depth = int(placeholder[1]) - 1
            style = _value(levels.get(str(depth)), "numFmt") or ""
            return _numeral(counters.get(depth, start(depth)), style)

        label = re.sub(r"%(\d)", number, _value(levels.get(str(level)), "lvlText") or "")
        return label and label + " "


def _styled(text: str, style: Any) -> str:
    """Mark the formatting that changes what a text means, so that 10² does not read as 102."""
    if not text.strip():
        return text
    for mark in style:
        name, value = str(mark.tag).removeprefix(_W), mark.get(_W + "val")
        if value == "superscript" and text.lstrip("-+\u2212")[:1].isdigit():
            text = f"^{text}"
        elif name in _MARKED and value not in ("0", "false", "off"):
            text = _MARKED[name].format(text)
    return text


def _numeral(number: int, style: str) -> str:
    text = str(number)
    if style == "none":
        return ""
    if style.endswith("Letter") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith("Roman") and 0 < number < 4000:
        text = ""
        for worth, letters in _ROMAN:
            count, number = divmod(number, worth)
            text += letters * count
    return text.upper() if style.startswith("upper") else text
