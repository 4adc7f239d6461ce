"""The revision log: numbered, immutable segments, of which the newest defines the history.

A segment holds revisions, tags, the places of objects in packs, and cached rows of files (hints).
It names the older segments that are still in use. A new one absorbs the small ones before it, so
their number stays small. It is published by a create-if-absent write of the next number.
"""

from __future__ import annotations

import os
import re
import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from vfs_core import paths
from vfs_core.history import migration
from vfs_core.history.frames import (
    FAST,
    compress,
    decompress,
    frame,
    natural,
    optional,
    parsing,
    require,
    typed,
    unframe,
)
from vfs_core.history.objects.packs import KEY_SIZE, Place
from vfs_core.history.revisions.records import ID_LENGTH, Recorded

DIRECTORY = "log"
PACKS = "packs"
is_segment_name = re.compile("[0-9]{12}").fullmatch
is_pack_name = re.compile("[0-9a-f]{32}").fullmatch
#: An object's key, then its pack's name and the rest of its `Place`.
_ROW = struct.Struct(f">{KEY_SIZE}s16sIIIIc")


class Additions(NamedTuple):
    """The contents to add to the log in a new segment."""

    #: `Recorded.encode()` of each revision, oldest first.
    revisions: bytes = b""
    places: Mapping[bytes, Place] = {}
    #: Maps a path to an entry's stamp, a line feed, and the row of the entry with that stamp.
    hints: Mapping[str, str] = {}
    #: Maps a tag to its revision's id, or to `None` if it is deleted.
    tags: Mapping[str, str | None] = {}
    #: The ids of revisions that a prune has dropped, but whose places it has not yet taken out.
    dropped: Sequence[str] = ()


def segment_path(number: int) -> str:
    return f"{DIRECTORY}/{number:012d}"


def _place(pack: bytes, *rest: int | bytes) -> Place:
    return Place(f"{PACKS}/{pack.hex()}", *rest)  # type: ignore[arg-type]


class Segment:
    """One file of the log. Each of its three sections is decompressed when it is first needed."""

    def __init__(self, number: int, data: bytes) -> None:
        self.number = number
        self.size = len(data)
        self.version, header, body = unframe(data, segment_path(number))
        with parsing(segment_path(number)):
            require(header["number"] == number)
            #: Random, to distinguish this segment from any other that has had the same number.
            self.token = typed(header["token"], str)
            #: The token of the history's first segment. It changes if the history is erased.
            self.origin = typed(header["origin"], str)
            #: The number of the segment that the last prune published, or 0.
            self.epoch = natural(header["epoch"])
            self.below = [(natural(n), typed(token, str)) for n, token in header["below"]]
            self.tags = {name: optional(to, str) for name, to in header.get("tags", {}).items()}
            self.dropped = [typed(name, str) for name in header.get("dropped", ())]
            first, second = map(natural, header["sections"])
            self._sections = body[:first], body[first:second], body[second:]
            numbers = [number, *(n for n, _ in self.below)]
            require(numbers == sorted(set(numbers), reverse=True) and len(numbers) < 100)
            require(self.epoch <= number < 2**40 - 1)

    @cached_property
    def revisions(self) -> bytes:
        with parsing(segment_path(self.number)):
            if self.version == 1:
                return b"".join(map(migration.revision_line, self._sections[0].split(b"\n")[1:]))
            lines = decompress(self._sections[0])
            require(lines[:1] in b"\n")
        return lines

    @cached_property
    def table(self) -> bytes:
        with parsing(segment_path(self.number)):
            if self.version == 1:
                return b"".join(
                    _ROW.pack(digest, pack, 0, 0, offset, length, migration.UNKNOWN_ROLE)
                    for digest, pack, offset, length in migration.places(self._sections[1])
                )
            table = decompress(self._sections[1])
            require(len(table) % _ROW.size == 0)
        return table

    @cached_property
    def hints(self) -> dict[str, str]:
        # Those of format 1 lack attributes, so the files are read once more.
        with parsing(segment_path(self.number)):
            text = b"" if self.version == 1 else decompress(self._sections[2])
            fields = paths.decode(text).split("\0")[:-1]
            return dict(zip(fields[::2], fields[1::2], strict=True))

    def place_of(self, key: bytes) -> Place | None:
        table, width = self.table, _ROW.size
        starts = range(0, len(table), width)
        start = bisect_left(starts, key, key=lambda at: table[at : at + KEY_SIZE]) * width
        if table[start : start + KEY_SIZE] != key:
            return None
        return _place(*_ROW.unpack_from(table, start)[1:])

    @cached_property
    def revision_count(self) -> int:
        return self.revisions.count(b"\n") - len(self.dropped)


class Log(NamedTuple):
    """The history at one moment."""

    #: Newest first.
    segments: Sequence[Segment] = ()
    #: The numbers of all the segment files that were listed, including absorbed ones.
    listed: frozenset[int] = frozenset()
    head_version: str = ""

    @property
    def number(self) -> int:
        return self.segments[0].number if self.segments else 0

    @property
    def epoch(self) -> int:
        return self.segments[0].epoch if self.segments else 0

    @property
    def dropped(self) -> set[str]:
        return {name for segment in self.segments for name in segment.dropped}

    def continues(self, earlier: Log) -> bool:
        """Whether this is `earlier` or a later state of it, with no prune or erasure between."""
        origins = {log.segments[0].origin for log in (self, earlier) if log.segments}
        return self.number >= earlier.number and self.epoch == earlier.epoch and len(origins) <= 1

    def place_of(self, digest: bytes) -> Place | None:
        key = digest[:KEY_SIZE]
        for segment in self.segments:
            if place := segment.place_of(key):
                return place
        return None

    def places(self) -> dict[bytes, Place]:
        return {
            key: _place(*rest)
            for segment in reversed(self.segments)
            for key, *rest in _ROW.iter_unpack(segment.table)
        }

    def for_reuse(self) -> Log:
        """Return the log to look in for objects that need not be stored again.

        It is empty while a prune is unfinished, since packs that it names may have been deleted.
        """
        return Log() if self.dropped else self

    def hints(self) -> dict[str, str]:
        return _merged_hints(self.segments)

    def tags(self) -> dict[str, str]:
        merged = _merged_tags(self.segments)
        return {name: merged[name] or "" for name in sorted(merged) if merged[name]}

    def revisions(self) -> Iterator[Recorded]:
        """Yield the revisions newest first, parsing each one lazily."""
        dropped = {name.encode("utf-8", "replace") for name in self.dropped}
        for segment in self.segments:
            lines, end = segment.revisions, len(segment.revisions)
            while end:
                start = lines.rindex(b"\n", 0, end)
                if lines[start + 1 : start + 1 + ID_LENGTH] not in dropped:
                    yield Recorded.decode(lines[start + 1 : end])
                end = start

    def newest(self) -> Recorded | None:
        return next(self.revisions(), None)

    def matching(self, prefix: str) -> Iterator[Recorded]:
        for segment in self.segments:
            lines, start = segment.revisions, -1
            while (start := lines.find(b"\n" + prefix.encode(), start + 1)) >= 0:
                end = lines.find(b"\n", start + 1)
                recorded = Recorded.decode(lines[start + 1 : end if end > 0 else None])
                if recorded.revision.id not in self.dropped:
                    yield recorded


def _merged_tags(segments: Sequence[Segment]) -> dict[str, str | None]:
    return {name: to for segment in reversed(segments) for name, to in segment.tags.items()}


def _merged_hints(segments: Sequence[Segment]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for segment in reversed(segments):
        merged.update(segment.hints)
    return merged


def next_segment(
    log: Log,
    epoch: int,
    additions: Additions,
    absorbed: Sequence[Segment],
    below: Sequence[Segment],
    level: int = FAST,
) -> tuple[Segment, bytes]:
    """Build the segment that follows `log`, with `additions` and all that is in `absorbed`."""
    revisions = b"".join([*(each.revisions for each in reversed(absorbed)), additions.revisions])
    rows = {
        each.table[at : at + KEY_SIZE]: each.table[at : at + _ROW.size]
        for each in reversed(absorbed)
        for at in range(0, len(each.table), _ROW.size)
    }
    for key, (file, *rest) in additions.places.items():
        rows[key] = _ROW.pack(key, bytes.fromhex(file[-32:]), *rest)
    table = b"".join(sorted(rows.values()))
    hints = _merged_hints(absorbed) | dict(additions.hints)
    hint_text = paths.encode("".join([f"{path}\0{hint}\0" for path, hint in hints.items()]))
    sections = [compress(each, level) for each in (revisions, table, hint_text)]
    token = os.urandom(8).hex()
    header = {
        "number": log.number + 1,
        "token": token,
        "origin": log.segments[0].origin if log.segments else token,
        "epoch": epoch,
        "below": [[segment.number, segment.token] for segment in below],
        "sections": list(accumulate(map(len, sections[:2]))),
        "tags": _merged_tags(absorbed) | dict(additions.tags),
        "dropped": [*(name for each in absorbed for name in each.dropped), *additions.dropped],
    }
    data = frame(header, *sections)
    segment = Segment(log.number + 1, data)
    vars(segment).update(revisions=revisions, table=table, hints=hints)
    return segment, data
