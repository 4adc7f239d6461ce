"""Edits that keep the encoding, byte order mark, line ends and all other bytes of a file."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Literal, NamedTuple

from vfs_actions.definition.errors import advice
from vfs_actions.text.decoding import Encoding, is_binary, replacing_invalid
from vfs_actions.text.encoding import TextError, encode, encoding_to_add_in, refuse_document
from vfs_actions.text.near_misses import CHARACTERS_SEARCHED, no_match_message
from vfs_core.errors import LimitError

_MAX_GROWTH = 64 * 2**20
#: The most that the edits of one call may search: their number times the size of the file.
_MAX_BYTES_SEARCHED = 4 * 2**30
# What a replacement costs, in bytes searched: by `bytes.replace`, and by a loop of our own.
_BULK_COST, _LOOP_COST = 16, 1024
_LINES_NAMED = 20
_CHUNK = 2**18
_STRIDE = 2**12
_REPLACEMENT_CHARACTER = "\ufffd".encode()
# A line end is noted as one byte: its own first.
_LINE_ENDS = {10: b"\n", 13: b"\r\n"}
_ONLY_LINE_ENDS = bytes(byte if byte in _LINE_ENDS else 0 for byte in range(256))


class NoMatchError(TextError):
    code = "no_match"


class AmbiguousMatchError(TextError):
    code = "ambiguous_match"


class TextEdit(NamedTuple):
    old_text: str
    new_text: str
    replace_all: bool = False
    #: If set, `new_text` is inserted after this line instead.
    insert_line: int | None = None


class LineChange(NamedTuple):
    """`text` takes the place of the lines from `start` up to `stop`, which count from 0."""

    start: int
    stop: int
    #: Whole lines, each with its end.
    text: str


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


class EditableText:
    """A file's text, to edit without changing its encoding, byte order mark or line ends.

    Every line end reads and matches as LF. `edit_text` makes one from a file, and writes it back.

    Args:
        data: The file's bytes.
        encoding: Its encoding, to correct a guess.

    Attributes:
        encoding: How the text is stored: its `name`, and whether that `is_guess`.
        lines_changed: For each change so far, the first line that it touched.

    Raises:
        ValueError: The file is not text, or a method cannot make its change. The error is also a
            `VFSError`, and an action that lets it pass gives the model its message.

    Example:
        >>> from vfs_actions import EditableText
        >>> text = EditableText(b"b\\r\\na\\r\\n")
        >>> text.content = "".join(sorted(text.content.splitlines(keepends=True)))
        >>> text.to_bytes()
        b'a\\r\\nb\\r\\n'
    """

    def __init__(self, data: bytes, encoding: str = "") -> None:
        if is_binary(data, encoding):
            refuse_document(data, encoding)
            raise TextError("This file is binary, so it cannot be edited as text: it holds a NUL.")
        self.encoding = encoding_to_add_in(data, encoding)
        self.lines_changed: list[int] = []
        self._size = len(data)
        self._transcoder = _Transcoder(self.encoding)
        self._errors = "surrogateescape" if self.encoding.name == "utf-8" else "surrogatepass"
        utf8 = self._transcoder.to_utf8(data)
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
        #: UTF-8, with every line end as LF.
        self._text = bytearray(utf8)

    @property
    def content(self) -> str:
        """The whole text. Assign to it to change it. An invalid byte is a lone surrogate."""
        return self._text.decode("utf-8", self._errors)

    @content.setter
    def content(self, new: str) -> None:
        old, new = self.content, new.replace("\r\n", "\n")
        if new == old:
            return
        encode("".join(sorted(set(new).difference(old))), self.encoding)
        before, after = self._text, new.encode("utf-8", self._errors)
        head = shared_length(before, after)
        tail = shared_length(before[head:][::-1], after[head:][::-1])
        self.lines_changed.append(before.count(b"\n", 0, head) + 1)
        self._splice([(head, len(before) - tail, after[head : len(after) - tail])])

    @property
    def line_count(self) -> int:
        """The number of lines, with a last one that has no line end."""
        return self._text.count(b"\n") + self._is_unterminated

    @property
    def _is_unterminated(self) -> bool:
        return bool(self._text) and not self._text.endswith(b"\n")

    def replace(self, old: str, new: str, *, every: bool = False, whole_word: bool = False) -> int:
        """Replace `old` with `new`, and return the number of replacements: 0 if the two are equal.

        `old` must match exactly once, or with `every` at least once. With `whole_word`, a match
        inside a longer word does not count.
        """
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        if not old:
            instead = advice(", or use {write_file}")
            raise TextError(f"old_text is empty. Give the exact text to replace{instead}.")
        # The common prefix and suffix are not rewritten, so they keep their own bytes.
        head = shared_length(old, new)
        tail = shared_length(old[head:][::-1], new[head:][::-1])
        added_text = new[head : len(new) - tail]
        parts = [
            _utf8(old[:head]),
            _utf8(old[head : len(old) - tail]),
            _utf8(old[len(old) - tail :]),
        ]
        searched = self._text
        if "\ufffd" in old and self.encoding.name == "utf-8" and _utf8(old) not in searched:
            # The model sees each invalid byte as U+FFFD. Search a copy in which all are 0xFF.
            self._spend(16 * len(searched))
            searched = bytearray(replacing_invalid(searched, "\udcff"), "utf-8", "surrogateescape")
            parts = [part.replace(_REPLACEMENT_CHARACTER, b"\xff") for part in parts]
        (before, removed, after), wanted = parts, b"".join(parts)
        first, count = self._locate(searched, wanted, old, every or old == new, whole_word)
        if old == new:
            return 0
        encode(added_text, self.encoding)  # Raises if the file cannot take it.
        added = added_text.encode()
        if len(self._text) + count * (len(added) - len(removed)) > self._most_bytes:
            raise _too_much_growth()
        self.lines_changed.append(searched.count(b"\n", 0, first) + 1)
        moves_ends = self._ends is not None and added.count(b"\n") != removed.count(b"\n")
        if count == 1 and not moves_ends:
            self._text[first + len(before) : first + len(before) + len(removed)] = added
        elif searched is self._text and not (moves_ends or whole_word):
            self._spend(_BULK_COST * count)
            self._text = searched.replace(wanted, before + added + after)
        else:
            self._spend(_LOOP_COST * count)
            starts = islice(_find_all(searched, wanted, len(wanted), whole_word), count)
            skip, end = len(before), len(before) + len(removed)
            self._splice((start + skip, start + end, added) for start in starts)
        return count

    def insert(self, line: int, text: str) -> None:
        """Insert `text` as whole lines after the line numbered `line`. With 0, at the top."""
        count = self.line_count
        if not 0 <= line <= count:
            raise TextError(f"insert_line must be from 0 to {count}, the file's last line.")
        lines = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
        self._change_lines([LineChange(line, line, lines)])

    def set_line_ends(self, kind: Literal["lf", "crlf"]) -> None:
        """Give every line the line end `kind`."""
        if kind not in ("lf", "crlf"):
            raise TextError("line_ends must be 'lf' or 'crlf'.")
        self._usual_end, self._ends = b"\n" if kind == "lf" else b"\r\n", None

    def to_bytes(self) -> bytes:
        """Return the file's new bytes. All that was not edited is as it was."""
        data = self._transcoder.from_utf8(self._with_real_ends())
        if len(data) > self._size + _MAX_GROWTH:
            raise _too_much_growth()
        return data

    def _apply(self, edits: Sequence[TextEdit]) -> int:
        """Make `edits` in order, each on the previous result. Return how many places changed."""
        if len(edits) * self._size > _MAX_BYTES_SEARCHED:
            most = _MAX_BYTES_SEARCHED // self._size
            raise LimitError(f"a file this large takes at most {most} edits in one call")
        count = 0
        for number, edit in enumerate(edits, 1):
            try:
                if edit.insert_line is None:
                    count += self.replace(edit.old_text, edit.new_text, every=edit.replace_all)
                else:
                    self.insert(edit.insert_line, edit.new_text)
                    count += 1
            except TextError as error:
                if len(edits) == 1:
                    raise
                where = f"Edit {number} of {len(edits)} failed, so none was made. "
                raise type(error)(where + error.reason) from None
        return count

    def _change_lines(
        self,
        changes: Sequence[LineChange],
        *,
        final_newline: bool | None = None,
        exact_ends: bool = False,
    ) -> None:
        """Make `changes`, which are in order and do not overlap.

        Args:
            final_newline: Whether the last line gets a line end. By default, if it had one.
            exact_ends: Whether the new lines keep the ends that they come with.
        """
        if final_newline is None:
            final_newline = not self._is_unterminated
        if self._is_unterminated:
            self._splice([(len(self._text), len(self._text), b"\n")])
        spans, line, offset = [], 0, 0
        for start, stop, text in changes:
            encode(text, self.encoding)  # Raises if the file cannot take it.
            first = self._after_lines(offset, start - line)
            line, offset = stop, self._after_lines(first, stop - start)
            spans.append((first, offset, text.replace("\r\n", "\n").encode()))
            self.lines_changed.append(start + 1)
        self._splice(spans)
        if exact_ends and self._usual_end != b"\r":
            self._take_ends(changes)
        if self._text and not final_newline:
            del self._text[-1]
            if self._ends is not None:
                del self._ends[-1]

    def _include_mark(self) -> None:
        """Make the byte order mark the text's first character, for an edit that names it."""
        self._text[:0] = "\ufeff".encode()
        self._transcoder = _Transcoder(self.encoding._replace(bom=b""))

    def _take_ends(self, made: Sequence[LineChange]) -> None:
        if self._ends is None:
            self._ends = bytearray(self._usual_end[:1] * self._text.count(b"\n"))
        shift = 0
        for start, stop, text in made:
            ends = bytes(13 if line.endswith("\r") else 10 for line in text.split("\n")[:-1])
            self._ends[start + shift : start + shift + len(ends)] = ends
            shift += len(ends) - (stop - start)

    def _after_lines(self, offset: int, count: int) -> int:
        """Return the offset that is `count` lines after `offset`."""
        text = self._text
        while (
            offset < len(text) and (passed := text.count(b"\n", offset, offset + _STRIDE)) < count
        ):
            offset, count = offset + _STRIDE, count - passed
        for _ in range(count):
            offset = text.index(b"\n", offset) + 1
        return offset

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise LimitError("these edits are too much work for one call; make fewer at a time")

    def _locate(
        self, text: bytearray, wanted: bytes, old: str, every: bool, whole_word: bool
    ) -> tuple[int, int]:
        """Return the start of the first match, and the number of matches."""
        self._spend(len(text) + (_LOOP_COST * text.count(wanted) if whole_word else 0))
        # Matches that overlap also count as ambiguous.
        found = _find_all(text, wanted, len(wanted) if every else 1, whole_word)
        if (first := next(found, None)) is None:
            raise NoMatchError(self._no_match(old, whole_word))
        if every:
            return first, 1 + sum(1 for _ in found) if whole_word else text.count(wanted, first)
        starts = [first, *islice(found, _LINES_NAMED)]
        if len(starts) == 1:
            return first, 1
        lines = ", ".join(str(text.count(b"\n", 0, start) + 1) for start in starts[:_LINES_NAMED])
        more = " and more" if len(starts) > _LINES_NAMED else ""
        raise AmbiguousMatchError(
            f"old_text matches at lines {lines}{more}."
            " Add nearby text to make it unique, or set replace_all."
        )

    def _contains(self, old: str, whole_word: bool) -> bool:
        wanted = _utf8(old.replace("\r\n", "\n"))
        self._spend(_LOOP_COST * self._text.count(wanted) if whole_word else 0)
        return next(_find_all(self._text, wanted, 1, whole_word), None) is not None

    def _no_match(self, old: str, whole_word: bool = False) -> str:
        if whole_word:
            return "old_text is not in the file as a whole word."
        if "\r" in old and (self._ends is not None or self._usual_end != b"\n"):
            return "old_text is not in the file: every line end matches as LF." + line_ends_advice()
        shown = replacing_invalid(self._text[:CHARACTERS_SEARCHED], "\ufffd")
        guess = f"The file was read as {self.encoding}. " * self.encoding.is_guess
        return guess + no_match_message(shown, old)

    def _splice(self, spans: Iterable[tuple[int, int, bytes]]) -> None:
        """Replace each span. New lines take the ends of the old ones, then the usual end."""
        old, usual = self._text, self._usual_end[:1]
        text, ends, done, ends_done = bytearray(), bytearray(), 0, 0
        for start, stop, added in spans:
            text += old[done:start]
            text += added
            if self._ends is not None:
                old_lines, new_lines = old.count(b"\n", start, stop), added.count(b"\n")
                line = ends_done + old.count(b"\n", done, start)
                ends += self._ends[ends_done : line + min(old_lines, new_lines)]
                ends += usual * (new_lines - old_lines)
                ends_done = line + old_lines
            done = stop
        text += memoryview(old)[done:]
        self._text = text
        if self._ends is not None:
            self._ends = ends + self._ends[ends_done:]

    def _with_real_ends(self) -> bytearray:
        text = self._text
        if self._ends is None:
            return text if self._usual_end == b"\n" else text.replace(b"\n", self._usual_end)
        result, ends = bytearray(), map(_LINE_ENDS.__getitem__, self._ends)
        for start in range(0, len(text), _CHUNK):
            *lines, rest = bytes(text[start : start + _CHUNK]).split(b"\n")
            result += b"".join(chain.from_iterable(zip(lines, ends, strict=False))) + rest
        return result


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def line_ends_advice() -> str:
    return advice(" To convert line ends, pass line_ends to {edit_file}.")


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the length of the common prefix."""
    size, done = min(len(one), len(other)), 0
    while done < size and one[done : done + _STRIDE] == other[done : done + _STRIDE]:
        done += _STRIDE
    return next((i for i in range(done, size) if one[i] != other[i]), size)


def _find_all(text: bytearray, wanted: bytes, step: int, whole_word: bool) -> Iterator[int]:
    # As with `\b`, only an end of `wanted` that is itself part of a word needs a boundary.
    checks_start = whole_word and _is_word(wanted[:4], 0)
    checks_end = whole_word and _is_word(wanted[-4:], -1)
    start = text.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        if (checks_start and _is_word(text[max(start - 4, 0) : start], -1)) or (
            checks_end and _is_word(text[end : end + 4], 0)
        ):
            start = text.find(wanted, start + 1)
        else:
            yield start
            start = text.find(wanted, start + step)


def _is_word(utf8: bytes | bytearray, index: int) -> bool:
    """Whether the first or last character is a letter, a digit, an accent or `_`."""
    if not utf8:
        return False
    character = utf8.decode("utf-8", "replace")[index]
    return character == "_" or unicodedata.category(character)[0] in "LMN"
