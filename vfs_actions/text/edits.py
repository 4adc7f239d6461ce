"""Edits that keep the encoding, byte order mark, line ends and all other bytes of a file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from vfs_actions.text.decoding import Encoding, is_binary, replacing_invalid
from vfs_actions.text.encoding import TextError, encode, encoding_to_add_in
from vfs_actions.text.near_misses import CHARACTERS_SEARCHED, no_match_message
from vfs_core.errors import LimitError

_MAX_GROWTH = 64 * 2**20
#: The most that the edits of one call may search: their number times the size of the file.
_MAX_BYTES_SEARCHED = 4 * 2**30
# What a replacement costs, in bytes searched: by `bytes.replace`, and by a loop of our own.
_BULK_COST, _LOOP_COST = 16, 1024
_LINES_NAMED = 20
_CHUNK = 2**18
_REPLACEMENT_CHARACTER = "\ufffd".encode()
# A line end is noted as one byte: its own first.
_LINE_ENDS = {10: b"\n", 13: b"\r\n"}
_ONLY_LINE_ENDS = bytes(byte if byte in _LINE_ENDS else 0 for byte in range(256))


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
    encoding: Encoding


def apply_edits(data: bytes, edits: Sequence[Edit], given: str = "") -> EditedText:
    """Apply `edits` in order, each to the previous result. Raise `TextError` if one fails."""
    if is_binary(data, given):
        raise TextError("This file is binary, so it cannot be edited as text.")
    if len(edits) * len(data) > _MAX_BYTES_SEARCHED:
        most = _MAX_BYTES_SEARCHED // len(data)
        raise LimitError(f"a file this large takes at most {most} edits in one call")
    encoding = encoding_to_add_in(data, given)
    transcoder = _Transcoder(encoding)
    document = _Document(transcoder.to_utf8(data), encoding)
    replacements, lines = 0, []
    for number, edit in enumerate(edits, 1):
        try:
            count, line = document.apply(edit)
        except TextError as error:
            if len(edits) == 1:
                raise
            where = f"Edit {number} of {len(edits)} failed, so none was made. "
            raise type(error)(where + error.reason) from None
        replacements += count
        lines.append(line)
    edited = transcoder.from_utf8(document.finish())
    if len(edited) > len(data) + _MAX_GROWTH:
        raise _too_much_growth()
    return EditedText(edited, replacements, lines, encoding)


def _too_much_growth() -> LimitError:
    return LimitError(f"the edits would add over {_MAX_GROWTH >> 20} MiB to the file")


class _Transcoder:
    """Converts a file to UTF-8, and back to exactly the same bytes."""

    def __init__(self, encoding: Encoding) -> None:
        self._name, self._bom = encoding.name, encoding.bom
        self._errors = "surrogatepass" if encoding.is_wide else "surrogateescape"
        self._spellings: dict[int, str] = {}

    def to_utf8(self, data: bytes) -> bytes:
        body = data[len(self._bom) :]
        if self._name == "utf-8":
            return body
        with suppress(UnicodeError):
            text = body.decode(self._name, self._errors)
            if self._encoded(text) != body:
                self._learn_spellings(text, body)
                if self._encoded(text) != body:
                    raise UnicodeError
            return _utf8(text)
        raise TextError(f"This file is not valid {self._name}, so an edit could damage it.")

    def from_utf8(self, utf8: bytes | bytearray) -> bytes:
        if self._name == "utf-8":
            return self._bom + utf8
        return self._bom + self._encoded(utf8.decode("utf-8", "surrogatepass"))

    def _encoded(self, text: str) -> bytes:
        spelled = text.translate(self._spellings) if self._spellings else text
        return spelled.encode(self._name, self._errors)

    def _learn_spellings(self, text: str, body: bytes) -> None:
        """Note the file's own bytes for characters that have two, as some in Shift JIS do."""
        first_places = dict(zip(reversed(text), range(len(text) - 1, -1, -1), strict=True))
        done = offset = 0
        for place in sorted(first_places.values()):
            offset += len(text[done:place].encode(self._name, self._errors))
            usual = text[place].encode(self._name, self._errors)
            if (own := body[offset : offset + len(usual)]) != usual:
                self._spellings[ord(text[place])] = own.decode("ascii", "surrogateescape")
            done = place


class _Document:
    """UTF-8 with every line end as LF, which is what a model matches, and the real line ends."""

    def __init__(self, utf8: bytes, encoding: Encoding) -> None:
        self._encoding = encoding
        self._most_bytes = len(utf8) + 2 * _MAX_GROWTH
        self._work_left = 2 * _MAX_BYTES_SEARCHED
        self._usual_end = b"\n"
        #: Each line end, if they are not all the same.
        self._ends: bytearray | None = None
        if b"\r" in utf8:
            lf, crlf = utf8.count(b"\n"), utf8.count(b"\r\n")
            self._usual_end = b"\r" if not lf else b"\r\n" if 2 * crlf > lf else b"\n"
            if 0 < crlf < lf:
                marked = utf8.translate(_ONLY_LINE_ENDS).replace(b"\r\n", b"C")
                self._ends = bytearray(marked.translate(None, b"\0\r").replace(b"C", b"\r"))
            utf8 = utf8.replace(b"\r\n" if lf else b"\r", b"\n")
        self._text = bytearray(utf8)

    def apply(self, edit: Edit) -> tuple[int, int]:
        """Make one edit. Return the number of replacements, and the line of the first."""
        old, new = edit.old_text.replace("\r\n", "\n"), edit.new_text.replace("\r\n", "\n")
        if not old:
            raise TextError("old_text is empty. Give the exact text to replace, or use write_file.")
        # The common prefix and suffix are not rewritten, so they keep their own bytes.
        head = _shared_length(old, new)
        tail = _shared_length(old[head:][::-1], new[head:][::-1])
        added_text = new[head : len(new) - tail]
        parts = [
            _utf8(old[:head]),
            _utf8(old[head : len(old) - tail]),
            _utf8(old[len(old) - tail :]),
        ]
        searched = self._text
        if "\ufffd" in old and self._encoding.name == "utf-8" and _utf8(old) not in searched:
            # The model sees each invalid byte as U+FFFD. Search a copy in which all are 0xFF.
            self._spend(16 * len(searched))
            searched = bytearray(replacing_invalid(searched, "\udcff"), "utf-8", "surrogateescape")
            parts = [part.replace(_REPLACEMENT_CHARACTER, b"\xff") for part in parts]
        (before, removed, after), wanted = parts, b"".join(parts)
        first, count = self._locate(searched, wanted, old, edit.replace_all)
        encode(added_text, self._encoding)  # Raises if the file cannot take it.
        added = added_text.encode()
        if len(self._text) + count * (len(added) - len(removed)) > self._most_bytes:
            raise _too_much_growth()
        line = searched.count(b"\n", 0, first) + 1
        moves_ends = self._ends is not None and added.count(b"\n") != removed.count(b"\n")
        if count == 1 and not moves_ends:
            self._text[first + len(before) : first + len(before) + len(removed)] = added
        elif searched is self._text and not moves_ends:
            self._spend(_BULK_COST * count)
            self._text = searched.replace(wanted, before + added + after)
        else:
            self._spend(_LOOP_COST * count)
            starts = islice(_find_all(searched, wanted, len(wanted)), count)
            self._splice((start + len(before) for start in starts), removed, added)
        return count, line

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise LimitError("these edits are too much work for one call; make fewer at a time")

    def _locate(self, text: bytearray, wanted: bytes, old: str, every: bool) -> tuple[int, int]:
        """Return the start of the first match, and the number of matches."""
        self._spend(len(text))
        first = text.find(wanted)
        if first < 0:
            shown = replacing_invalid(self._text[:CHARACTERS_SEARCHED], "\ufffd")
            guess = f"The file was read as {self._encoding}. " * self._encoding.is_guess
            raise NoMatchError(guess + no_match_message(shown, old))
        if every:
            return first, text.count(wanted, first)
        # Matches that overlap also count as ambiguous.
        if text.find(wanted, first + 1) < 0:
            return first, 1
        starts = list(islice(_find_all(text, wanted, 1), _LINES_NAMED + 1))
        lines = ", ".join(str(text.count(b"\n", 0, start) + 1) for start in starts[:_LINES_NAMED])
        more = " and more" if len(starts) > _LINES_NAMED else ""
        raise AmbiguousMatchError(
            f"old_text matches at lines {lines}{more}."
            " Add nearby text to make it unique, or set replace_all."
        )

    def _splice(self, starts: Iterable[int], removed: bytes, added: bytes) -> None:
        """Replace at each start. New lines take the ends of the old ones, then the usual end."""
        old_lines, new_lines = removed.count(b"\n"), added.count(b"\n")
        extra_ends = self._usual_end[:1] * (new_lines - old_lines)
        text, ends, done, ends_done = bytearray(), bytearray(), 0, 0
        for start in starts:
            text += self._text[done:start]
            text += added
            if self._ends is not None:
                line = ends_done + self._text.count(b"\n", done, start)
                ends += self._ends[ends_done : line + min(old_lines, new_lines)] + extra_ends
                ends_done = line + old_lines
            done = start + len(removed)
        text += memoryview(self._text)[done:]
        self._text = text
        if self._ends is not None:
            self._ends = ends + self._ends[ends_done:]

    def finish(self) -> bytearray:
        """Return the text with its real line ends, and give up this object's copy."""
        text, self._text = self._text, bytearray()
        if self._ends is None:
            return text if self._usual_end == b"\n" else text.replace(b"\n", self._usual_end)
        result, ends = bytearray(), map(_LINE_ENDS.__getitem__, self._ends)
        for start in range(0, len(text), _CHUNK):
            *lines, rest = bytes(text[start : start + _CHUNK]).split(b"\n")
            result += b"".join(chain.from_iterable(zip(lines, ends, strict=False))) + rest
        return result


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _shared_length(one: str, other: str) -> int:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _find_all(text: bytearray, wanted: bytes, step: int) -> Iterator[int]:
    start = text.find(wanted)
    while start >= 0:
        yield start
        start = text.find(wanted, start + step)
