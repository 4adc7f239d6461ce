"""Decoding a file, and detecting its encoding, byte order mark and line ends."""

from __future__ import annotations

import codecs
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

BINARY_SAMPLE = 8192

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32le",
    codecs.BOM_UTF32_BE: "utf-32be",
    codecs.BOM_UTF16_LE: "utf-16le",
    codecs.BOM_UTF16_BE: "utf-16be",
}
WIDE_MARKS = tuple(mark for mark, name in _BYTE_ORDER_MARKS.items() if name != "utf-8")

# Excluded from detection: they are rarely used, and short Windows files are mistaken for them.
_RARE_ENCODINGS = [
    *(f"cp{page}" for page in (437, 720, 737, 775, 850, 852, 857, 858, 860, 861, 862, 863, 865)),
    *(f"iso8859-{part}" for part in (3, 4, 10, 14, 16)),
    *(f"mac{name}" for name in ("cyrillic", "greek", "iceland", "latin2", "roman", "turkish")),
    *("cp864", "cp1006", "hp-roman8", "ibm855"),
]


class Decoded(NamedTuple):
    #: Without the byte order mark, and with line ends as they are in the file.
    text: str
    encoding: str
    bom: bytes


def decode(data: bytes) -> Decoded:
    """Decode a file, guessing its encoding. Valid UTF-8 is always read as UTF-8."""
    if len(data) <= 4 and (not data or data in _BYTE_ORDER_MARKS):
        return Decoded("", _BYTE_ORDER_MARKS.get(data, "utf-8"), data)
    found = _decoder()(data, user_encodings=["utf-8"], exclude_encodings=_RARE_ENCODINGS)
    bom = data[: len(data) - len(found.markup)]
    return Decoded(found.unicode_markup or "", found.original_encoding or "utf-8", bom)


@cache
def _decoder() -> type[UnicodeDammit]:
    # Imported on first use, because it takes a tenth of a second.
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit


def wide_encoding(data: bytes) -> tuple[str, bytes] | None:
    """Return the encoding and byte order mark of a UTF-16 or UTF-32 file, or else `None`."""
    if not data.startswith(WIDE_MARKS):
        return None
    return next((_BYTE_ORDER_MARKS[mark], mark) for mark in WIDE_MARKS if data.startswith(mark))


def is_binary(data: bytes) -> bool:
    """Whether a file has a NUL character near its start, which is the test that git makes."""
    if data.find(0, 0, BINARY_SAMPLE) < 0:
        return False
    wide = wide_encoding(data)
    return wide is None or "\0" in data[:BINARY_SAMPLE].decode(wide[0], "ignore")


def line_end_of(text: str) -> str | None:
    """Return the commonest line end. A lone CR counts only in a text without any LF."""
    if "\r" not in text:
        return "\n" if "\n" in text else None
    if "\n" not in text:
        return "\r"
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_plain_line_ends(text: str) -> str:
    """Convert every line end in a whole file's text to LF, which is how a model sees it."""
    if "\r" not in text:
        return text
    return text.replace("\r\n" if "\n" in text else "\r", "\n")
