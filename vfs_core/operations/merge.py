"""A three-way merge of text files. It gives the merged bytes or nothing, never conflict markers."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from heapq import merge as in_order
from typing import NamedTuple, TypeVar

from vfs_core._support.differ import MAX_DIFF_BYTES, Difference, differences, is_too_large

#: A larger file is never merged, so there is no need to read it.
MAX_MERGE_BYTES = MAX_DIFF_BYTES

# UTF-32LE comes before UTF-16LE, whose byte order mark is the start of its own.
_WIDE = {
    "utf-32le": codecs.BOM_UTF32_LE,
    "utf-32be": codecs.BOM_UTF32_BE,
    "utf-16le": codecs.BOM_UTF16_LE,
    "utf-16be": codecs.BOM_UTF16_BE,
}
_CONTROL = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f]")
_T = TypeVar("_T")


class _Text(NamedTuple):
    #: Without the byte order mark. UTF-16 and UTF-32 are converted to UTF-8; all else is as stored.
    data: bytes
    #: The byte order mark, and the encoding if `data` was converted.
    form: tuple[bytes, str]

    @property
    def line_ends(self) -> frozenset[bytes]:
        """The kinds of line end in the text. A lone CR counts only in a text without any LF."""
        lf, crlf = self.data.count(b"\n"), self.data.count(b"\r\n")
        found = {b"\n": lf > crlf, b"\r\n": crlf, b"\r": not lf and b"\r" in self.data}
        return frozenset(end for end, is_found in found.items() if is_found)


class _Hunk(NamedTuple):
    """The lines that one side puts in place of `base[start:end]`."""

    start: int
    end: int
    lines: list[bytes]


class _NoMerge(Exception):
    pass


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Return `base` with the changes of both `ours` and `theirs`, or `None` if they conflict.

    As in git, two different changes conflict unless an unchanged line lies between them. Any two
    changes to a binary file conflict, as do those to a file that is too large for a diff.

    The encoding and the line ends are kept. If one side converted them, the result is converted.
    """
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    try:
        texts = [_text(data) for data in (base, ours, theirs)]
        mark, encoding = _either(*(text.form for text in texts))
        merged = _merge_texts(texts)
        if not _is_utf8(merged) and _mixes_encodings(*texts):
            return None
        return mark + (merged.decode().encode(encoding) if encoding else merged)
    except (_NoMerge, UnicodeError):
        return None


def is_mergeable(data: bytes) -> bool:
    """Whether `data` is text, and not too large to merge."""
    try:
        _text(data)
    except (_NoMerge, UnicodeError):
        return False
    return True


def _either(base: _T, ours: _T, theirs: _T) -> _T:
    """Merge a value that has no parts."""
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    raise _NoMerge


def _text(data: bytes) -> _Text:
    if len(data) > MAX_MERGE_BYTES:
        raise _NoMerge
    for encoding, mark in _WIDE.items():
        if data.startswith(mark):
            text = data[len(mark) :].decode(encoding)
            if "\0" in text:
                raise _NoMerge
            return _Text(text.encode(), (mark, encoding))
    if 0 not in data:
        mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        return _Text(data[len(mark) :], (mark, ""))
    # Without a mark, wide text is told from binary data by having lines and no control characters.
    for encoding in _WIDE:
        with suppress(UnicodeError):
            text = data.decode(encoding)
            if ("\n" in text or "\r" in text) and not _CONTROL.search(text):
                return _Text(text.encode(), (b"", encoding))
    raise _NoMerge


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


def _mixes_encodings(base: _Text, *sides: _Text) -> bool:
    """Whether a side brings UTF-8 into a merge whose result is in some other encoding."""
    known = set(base.data.splitlines())
    return any(
        side.form != base.form
        or any(not line.isascii() and line not in known for line in side.data.splitlines())
        for side in sides
        if _is_utf8(side.data)
    )


def _merge_texts(texts: list[_Text]) -> bytes:
    ends = [text.line_ends for text in texts]
    if any(len(each) > 1 for each in ends):
        # In a file with mixed line ends, each line keeps its own.
        return _merge_lines(*(_lines(text.data) for text in texts))
    usual = ends[0] or ends[1] or ends[2] or [b"\n"]
    each_end = [min(each or usual) for each in ends]
    plain = (text.data.replace(end, b"\n") for text, end in zip(texts, each_end, strict=True))
    return _merge_lines(*map(_lines, plain)).replace(b"\n", _either(*each_end))


def _lines(data: bytes) -> list[bytes]:
    if is_too_large(data):
        raise _NoMerge
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _merge_lines(base: list[bytes], ours: list[bytes], theirs: list[bytes]) -> bytes:
    merged = _combined(base, ours, theirs)
    # Among repeated lines, a change can be read in several ways. If reading the files from the end
    # gives another result, neither can be trusted.
    from_the_end = merged and _combined(base[::-1], ours[::-1], theirs[::-1])
    if merged is None or (from_the_end and from_the_end[::-1] != merged):
        raise _NoMerge
    return b"".join(merged)


def _combined(base: list[bytes], ours: list[bytes], theirs: list[bytes]) -> list[bytes] | None:
    merged: list[bytes] = []
    last = None
    for hunk in in_order(_hunks(base, ours), _hunks(base, theirs)):
        if hunk == last:
            continue
        if last and hunk.start <= last.end:
            return None
        merged += base[last.end if last else 0 : hunk.start]
        merged += hunk.lines
        last = hunk
    return merged + base[last.end if last else 0 :]


def _hunks(base: list[bytes], side: list[bytes]) -> Iterator[_Hunk]:
    for start, end, new_start, new_end in _settled(base, side):
        yield _Hunk(start, end, side[new_start:new_end])


def _settled(old: list[bytes], new: list[bytes]) -> list[Difference]:
    """Return the differences, with each insertion or deletion at the place that git gives it.

    Among repeated lines it could be in several. It joins a neighbour if it can reach one, and
    otherwise goes as far down as it can.
    """
    found = [*differences(old, new)]
    settled: list[Difference] = []
    for index, each in enumerate(found):
        if settled:
            above, gap = settled[-1], each.old_start - settled[-1].old_end
            if _slack(old, new, each, -gap) == gap:
                settled.pop()
                each = above._replace(old_end=each.old_end - gap, new_end=each.new_end - gap)
        limit = found[index + 1].old_start if index + 1 < len(found) else len(old)
        down = _slack(old, new, each, limit - each.old_end)
        settled.append(Difference(*(line + down for line in each)))
    return settled


def _slack(old: list[bytes], new: list[bytes], difference: Difference, most: int) -> int:
    """Return by how many lines a difference can slide down, or up if `most` is negative."""
    if difference.old_start == difference.old_end:
        lines, (start, end) = new, difference[2:]
    elif difference.new_start == difference.new_end:
        lines, (start, end) = old, difference[:2]
    else:
        return 0
    steps = range(most) if most > 0 else range(-1, most - 1, -1)
    stuck = (n for n, step in enumerate(steps) if lines[start + step] != lines[end + step])
    return next(stuck, len(steps))
