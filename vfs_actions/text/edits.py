"""Edits that keep the encoding, byte order mark, line ends and all other bytes of a file."""

from __future__ import annotations

import heapq
import re
import unicodedata
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

from vfs_actions.text.decoding import Decoded, decode, is_binary, line_end_of, with_plain_line_ends
from vfs_core.errors import LimitError, VFSError

_MAX_GROWTH = 64 * 2**20
_LINES_NAMED = 20
# Limits on the search for the text nearest to an `old_text` that does not match.
_CHARACTERS_SEARCHED = 4 * 2**20
_LINES_COMPARED = 200
_WIDTH_COMPARED = 200
_LONGEST_EXCERPT = 1200


class TextError(VFSError, ValueError):
    """The text cannot go into this file. The reason says what to send instead."""

    code = "invalid_arguments"


class NoMatchError(TextError):
    code = "no_match"


class AmbiguousMatchError(TextError):
    code = "ambiguous_match"


class Edit(NamedTuple):
    old_text: str
    new_text: str
    replace_all: bool = False


class EditedText(NamedTuple):
    data: bytes
    replacements: int
    #: For each edit, the line of its first match.
    lines: list[int]


def apply_edits(data: bytes, edits: Iterable[Edit]) -> EditedText:
    """Apply `edits` in order, each to the previous result. Raise `TextError` if one fails."""
    if is_binary(data):
        raise TextError("This file is binary, so it cannot be edited as text.")
    edits = list(edits)
    _, encoding, bom = _decode_for_edit(data)
    body, replacements, lines = data[len(bom) :], 0, []
    for number, edit in enumerate(edits, 1):
        try:
            body, count, line = _apply(body, encoding, edit)
        except TextError as error:
            if len(edits) == 1:
                raise
            where = f"Edit {number} of {len(edits)} failed, so none was made. "
            raise type(error)(where + error.reason) from None
        if len(body) > len(data) + _MAX_GROWTH:
            raise _too_much_growth()
        replacements += count
        lines.append(line)
    return EditedText(bom + body, replacements, lines)


def encode_like(old: bytes | None, content: str) -> bytes:
    """Encode `content` with the encoding, byte order mark and line ends of the file `old`."""
    if not old or is_binary(old):
        return _encode(content, "utf-8")
    saved = _decode_for_edit(old)
    return saved.bom + _in_style_of(saved, content.removeprefix("\ufeff") if saved.bom else content)


def appended(old: bytes, content: str) -> bytes:
    """Return `old` followed by `content`, in the encoding and line ends of `old`."""
    if is_binary(old):
        return old + _encode(content, "utf-8")
    return old + _in_style_of(_decode_for_edit(old), content)


def _decode_for_edit(data: bytes) -> Decoded:
    """Decode `data`, preferring Windows-1252 where it gives the same text as the guess."""
    saved = decode(data)
    if not saved.encoding.startswith("utf") and saved.text == data.decode("cp1252", "replace"):
        return saved._replace(encoding="windows-1252")
    return saved


def _in_style_of(saved: Decoded, content: str) -> bytes:
    if line_end := line_end_of(saved.text):
        content = content.replace("\r\n", "\n").replace("\n", line_end)
    return _encode(content, saved.encoding)


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        character = text[error.start]
        if encoding.startswith("utf"):
            message = f"The text holds {character!r}, which is half of a character. Send it whole."
            raise TextError(message) from None
        raise TextError(
            f"The file's encoding, {encoding}, cannot hold {character!r} (U+{ord(character):04X})."
            " Use another character, or write the text to a new file, which will be UTF-8."
        ) from None


def _too_much_growth() -> LimitError:
    return LimitError(f"the edits would add over {_MAX_GROWTH >> 20} MiB to the file")


def _apply(body: bytes, encoding: str, edit: Edit) -> tuple[bytes, int, int]:
    # Invalid bytes become surrogate escapes, so that character offsets map back to `body`.
    try:
        text = body.decode(encoding, "surrogateescape")
        round_trips = len(text.encode(encoding, "surrogateescape")) == len(body)
    except UnicodeError:
        round_trips = False
    if not round_trips:
        raise TextError(f"This file is not valid {encoding}, so an edit could damage it.")
    plain = with_plain_line_ends(text)
    old, new = edit.old_text.replace("\r\n", "\n"), edit.new_text.replace("\r\n", "\n")
    starts = _matches(plain, old, edit.replace_all)
    if len(starts) * (len(new) - len(old)) > _MAX_GROWTH:
        raise _too_much_growth()

    # The common prefix and suffix are not rewritten, so they keep their own line ends.
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    new_lines = new[head : len(new) - tail].split("\n")
    usual_end = line_end_of(text) or "\n"
    crlf_offsets = array("q", (m.start() - i for i, m in enumerate(re.finditer("\r\n", text))))

    result, done, done_bytes = bytearray(), 0, 0
    for start in starts:
        first, last = start + head, start + len(old) - tail
        first += bisect_left(crlf_offsets, first)
        last += bisect_left(crlf_offsets, last)
        kept = len(text[done:first].encode(encoding, "surrogateescape"))
        replaced = text[first:last]
        result += body[done_bytes : done_bytes + kept]
        result += _encode(_join(new_lines, re.findall("\r?\n", replaced), usual_end), encoding)
        done = last
        done_bytes += kept + len(replaced.encode(encoding, "surrogateescape"))
    result += body[done_bytes:]
    return bytes(result), len(starts), plain.count("\n", 0, starts[0]) + 1


def _shared_length(one: str, other: str) -> int:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _join(lines: list[str], replaced_ends: list[str], usual_end: str) -> str:
    """Join `lines` with each of `replaced_ends` in turn, and with `usual_end` after those."""
    ends = iter(replaced_ends)
    return "".join(line + next(ends, usual_end) for line in lines[:-1]) + lines[-1]


def _matches(text: str, old: str, replace_all: bool) -> array[int]:
    if not old:
        raise TextError("old_text is empty. Give the exact text to replace, or use write_file.")
    # Without `replace_all`, matches that overlap also count as ambiguous.
    found = _find_all(text, old, len(old) if replace_all else 1)
    starts = array("q", found if replace_all else islice(found, _LINES_NAMED + 1))
    if not starts:
        raise NoMatchError(_no_match_message(text, old))
    if len(starts) > 1 and not replace_all:
        lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:_LINES_NAMED])
        more = " and more" if len(starts) > _LINES_NAMED else ""
        raise AmbiguousMatchError(
            f"old_text matches at lines {lines}{more}."
            " Add nearby text to make it unique, or set replace_all."
        )
    return starts


def _find_all(text: str, old: str, step: int) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + step)


def _no_match_message(text: str, old: str) -> str:
    nearest = _nearest_text(text, old)
    if nearest is None:
        return "old_text is not in the file, nor is anything like it. Read the file again."
    line, excerpt = nearest
    cause = ""
    if excerpt.split() == old.split():
        cause = " It differs only in whitespace."
    elif unicodedata.normalize("NFC", old) in unicodedata.normalize("NFC", excerpt):
        cause = " Its accents are in another Unicode form, so try a part without them."
    return (
        f"old_text is not in the file. The nearest text is at line {line}.{cause}"
        f" Copy it exactly:\n{excerpt.encode('utf-8', 'replace').decode()}"
    )


def _nearest_text(text: str, wanted: str) -> tuple[int, str] | None:
    """Return the line number and text of the passage most like `wanted`, in bounded time."""
    lines = text[:_CHARACTERS_SEARCHED].split("\n")
    wanted_lines = wanted[:_CHARACTERS_SEARCHED].strip("\n").split("\n")
    start = _by_whole_lines(lines, wanted_lines)
    if start is None:
        start = _by_similarity(lines, wanted_lines)
    if start is None:
        return None
    start = max(start, 0)
    excerpt = "\n".join(lines[start : start + len(wanted_lines)])
    if len(excerpt) > _LONGEST_EXCERPT:
        column = _best_column(excerpt, wanted) if len(wanted_lines) == 1 else 0
        excerpt = excerpt[column : column + _LONGEST_EXCERPT] + "\n[cut]"
    return start + 1, excerpt


def _by_whole_lines(lines: list[str], wanted_lines: list[str]) -> int | None:
    """Return the start at which the most text lines up with `wanted_lines`, ignoring whitespace."""
    places = {"".join(line.split()): place for place, line in enumerate(wanted_lines)}
    places.pop("", None)
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        if (bare := "".join(line.split())) in places:
            votes[number - places[bare]] += len(bare)
    # A quarter of the text must match, since a shared brace or `else:` proves nothing.
    if not votes or 4 * max(votes.values()) < sum(map(len, places)):
        return None
    return votes.most_common(1)[0][0]


def _by_similarity(lines: list[str], wanted_lines: list[str]) -> int | None:
    """Return the start implied by the line that is most like the longest of `wanted_lines`."""
    place, longest = max(enumerate(wanted_lines), key=lambda pair: len(pair[1].strip()))
    longest = longest.strip()[:_WIDTH_COMPARED]
    words = _longest_words(longest)
    candidates = heapq.nlargest(
        _LINES_COMPARED,
        range(len(lines)),
        key=lambda number: sum(len(word) for word in words if word in lines[number]),
    )
    matcher = SequenceMatcher(b=longest)
    best, best_score = None, 0.5
    for number in candidates:
        line = lines[number].strip()
        column = _best_column(line, longest) if len(line) > _WIDTH_COMPARED else 0
        matcher.set_seq1(line[column : column + _WIDTH_COMPARED])
        shared = sum(block.size for block in matcher.get_matching_blocks() if block.size > 1)
        # Score mainly by how much of the wanted text is present: it may be only part of a line.
        score = 0.8 * shared / max(len(longest), 1) + 0.2 * matcher.ratio()
        if score > best_score:
            best, best_score = number - place, score
    return best


def _longest_words(text: str) -> list[str]:
    return sorted(dict.fromkeys(re.findall(r"\w+", text[:_WIDTH_COMPARED])), key=len)[:-9:-1]


def _best_column(line: str, wanted: str) -> int:
    found = (column for word in _longest_words(wanted) if (column := line.find(word)) >= 0)
    return max(next(found, 0) - _WIDTH_COMPARED // 3, 0)
