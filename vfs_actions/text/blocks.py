"""A file of any size as blocks of text, which end at a line end wherever the block holds one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from vfs_actions.text.decoding import Decoded, decode, is_binary, wide_encoding

BLOCK_SIZE = 2**20
_HEAD_SIZE = 2**16


class Reader(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def seek(self, offset: int, /) -> int: ...


class TextFile:
    """Blocks always fall in the same places, so a block's offset is a place to resume from."""

    def __init__(self, reader: Reader, size: int) -> None:
        self._reader = reader
        self.size = size
        self.head = head = reader.read(min(size, _HEAD_SIZE))
        self.is_binary = is_binary(head)
        wide = wide_encoding(head)
        self.is_wide = wide is not None
        self.mark, self._cr, self._lf = b"", b"\r", b"\n"
        if wide:
            encoding, self.mark = wide
            self._cr, self._lf = "\r".encode(encoding), "\n".encode(encoding)
        #: Whether a lone CR ends a line, as it does in a file that has no LF.
        self.has_cr_lines = self._cr in head and self._lf not in head

    def blocks(self, offset: int = 0) -> Iterator[Block]:
        raw = self.head if offset == 0 else b""
        if offset:
            self._reader.seek(min(offset, self.size))
        # Up to the size at opening, so that a log which grows as it is read still has an end.
        while offset < self.size:
            wanted = min(BLOCK_SIZE, self.size - offset)
            if len(raw) < wanted:
                raw += self._reader.read(wanted - len(raw))
            if len(raw) < BLOCK_SIZE or offset + len(raw) == self.size:
                yield Block(self, offset, raw, True)
                return
            end = self._last_line_end(raw) or self._last_character_end(raw)
            yield Block(self, offset, raw[:end], False)
            offset, raw = offset + end, raw[end:]

    def _last_line_end(self, raw: bytes) -> int:
        line_end = self._cr if self.has_cr_lines else self._lf
        found = raw.rfind(line_end)
        while found > 0 and found % len(line_end):
            found = raw.rfind(line_end, 0, found + len(line_end) - 1)
        return 0 if found < 0 else found + len(line_end)

    def _last_character_end(self, raw: bytes) -> int:
        """A place inside a very long line that splits neither a character nor a CRLF."""
        if self.is_wide:
            unit = raw[-len(self._lf) :]
            last = int.from_bytes(unit, "little" if self._lf[0] else "big")
            is_first_half = unit == self._cr or 0xD800 <= last < 0xDC00
            return len(raw) - len(unit) * is_first_half
        tail = range(len(raw) - 1, len(raw) - 1024, -1)
        # No code page uses a byte below "0" inside a character; UTF-8 uses only 0x80 to 0xBF.
        plain = (place for place in tail if raw[place] < 0x30)
        leading = (place for place in tail if not 0x80 <= raw[place] < 0xC0)
        return next(plain, 0) or next(leading, len(raw))


class Block:
    __slots__ = ("_decoded", "_file", "is_last", "offset", "raw")

    def __init__(self, file: TextFile, offset: int, raw: bytes, is_last: bool) -> None:
        self._file = file
        self._decoded: Decoded | None = None
        self.offset = offset
        self.raw = raw
        self.is_last = is_last

    @property
    def decoded(self) -> Decoded:
        if self._decoded is None:
            self._decoded = decode(self._file.mark + self.raw if self.offset else self.raw)
        return self._decoded

    def text(self) -> str:
        """With every line end as LF."""
        text, _, bom = self.decoded
        if bom and self.offset and not self._file.is_wide:
            text = "\ufeff" + text
        if "\r" not in text:
            return text
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self._file.has_cr_lines else text

    def count_line_ends(self) -> int:
        if self._file.is_wide or self._file.has_cr_lines:
            return self.text().count("\n")
        return self.raw.count(b"\n")
