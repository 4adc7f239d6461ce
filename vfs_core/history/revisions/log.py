"""The revision log: numbered, immutable segments, of which the newest defines the history.

A segment holds revisions, the locations of objects in packs, and cached file hashes (hints). It
names the older segments that are still in use. A new segment absorbs the small ones before it, so
their number stays small. It is published by a create-if-absent write of the next number.
"""

from __future__ import annotations

import os
import re
import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, WriteOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import AlreadyExistsError, ConfigError, RevisionNotFoundError, VFSError
from vfs_core.history import storage
from vfs_core.history.frames import damaged, frame, natural, parsing, require, typed, unframe
from vfs_core.history.revisions.records import Recorded, Revision, is_id_prefix
from vfs_core.operations.files import readers
from vfs_core.views.stack import Stack

DIRECTORY = "log"
_is_segment_name = re.compile("[0-9]{12}").fullmatch
_ROW = struct.Struct(">32s16sII")
#: A segment is absorbed when it is smaller than this, or than `_GROWTH` times the one over it.
_SMALL_SEGMENT = 16_384
_GROWTH = 3
#: An absorbed segment is kept for this many more, so that a concurrent listing is never empty.
_LINGER = 8


class Place(NamedTuple):
    pack: bytes
    offset: int
    length: int


class Additions(NamedTuple):
    """The contents to add to the log in a new segment."""

    #: `Recorded.encode()` of each revision, oldest first.
    revisions: bytes
    places: Mapping[bytes, Place]
    #: Maps a path to a file version followed by the hex digest of that version's content.
    hints: Mapping[str, str]


def segment_path(number: int) -> str:
    return f"{DIRECTORY}/{number:012d}"


class Segment:
    def __init__(self, number: int, data: bytes) -> None:
        self.number = number
        self.size = len(data)
        header, body = unframe(data, segment_path(number))
        with parsing(segment_path(number)):
            require(header["number"] == number)
            #: Random, to distinguish this segment from any other that has had the same number.
            self.token = typed(header["token"], str)
            #: The token of the history's first segment. It changes if the history is erased.
            self.origin = typed(header["origin"], str)
            #: The number of the segment that the last prune published, or 0.
            self.epoch = natural(header["epoch"])
            self.below = [(natural(n), typed(token, str)) for n, token in header["below"]]
            revisions_end, rows_end = map(natural, header["sections"])
            self.revisions = body[:revisions_end]
            self._table = body[revisions_end:rows_end]
            self._hint_text = body[rows_end:]
            numbers = [number, *(n for n, _ in self.below)]
            require(numbers == sorted(set(numbers), reverse=True) and len(numbers) < 100)
            require(len(self._table) % _ROW.size == 0 and self.revisions[:1] in b"\n")
            require(self.epoch <= number < 2**40 - 1)

    def place_of(self, digest: bytes) -> Place | None:
        table, width = self._table, _ROW.size
        starts = range(0, len(table), width)
        start = bisect_left(starts, digest, key=lambda at: table[at : at + 32]) * width
        if table[start : start + 32] != digest:
            return None
        return Place(*_ROW.unpack_from(table, start)[1:])

    @cached_property
    def revision_count(self) -> int:
        return self.revisions.count(b"\n")

    def rows(self) -> list[bytes]:
        return [self._table[at : at + _ROW.size] for at in range(0, len(self._table), _ROW.size)]

    def places(self) -> Iterator[tuple[bytes, Place]]:
        return ((digest, Place(*place)) for digest, *place in _ROW.iter_unpack(self._table))

    @cached_property
    def hints(self) -> dict[str, str]:
        fields = paths.decode(self._hint_text).split("\0")[:-1]
        with parsing(segment_path(self.number)):
            hints = dict(zip(fields[::2], fields[1::2], strict=True))
            digests = bytes.fromhex("".join([hint[-64:] for hint in hints.values()]))
            require(len(digests) == 32 * len(hints))
        return hints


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

    def continues(self, earlier: Log) -> bool:
        """Whether this is later than `earlier`, with no prune or erasure between."""
        origins = {log.segments[0].origin for log in (self, earlier) if log.segments}
        return self.number > earlier.number and self.epoch == earlier.epoch and len(origins) == 1

    def place_of(self, digest: bytes) -> Place | None:
        for segment in self.segments:
            if place := segment.place_of(digest):
                return place
        return None

    def hints(self) -> Mapping[str, str]:
        return _merged_hints(self.segments)

    def revisions(self) -> Iterator[Recorded]:
        """Yield the revisions newest first, parsing each one lazily."""
        for segment in self.segments:
            lines, end = segment.revisions, len(segment.revisions)
            while end:
                start = lines.rindex(b"\n", 0, end)
                yield Recorded.decode(lines[start + 1 : end])
                end = start

    def newest(self) -> Recorded | None:
        return next(self.revisions(), None)

    def matching(self, prefix: str) -> Iterator[Recorded]:
        for segment in self.segments:
            lines, start = segment.revisions, -1
            while (start := lines.find(b"\n" + prefix.encode(), start + 1)) >= 0:
                end = lines.find(b"\n", start + 1)
                yield Recorded.decode(lines[start + 1 : end if end > 0 else None])

    def resolve(self, revision: Revision | str) -> Recorded:
        name = revision.id if isinstance(revision, Revision) else revision
        if not isinstance(name, str) or not name:
            raise ConfigError("give a revision as a Revision, its id, or the start of its id")
        prefix = name.strip().lower()
        found = self.matching(prefix) if is_id_prefix(prefix) else iter(())
        if (first := next(found, None)) is None:
            raise RevisionNotFoundError(f"there is no revision {name[:50]!r}")
        if next(found, None) is not None:
            raise ConfigError(f"several revisions start with {prefix!r}; give more of the id")
        return first


def _merged_hints(segments: Sequence[Segment]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for segment in reversed(segments):
        merged.update(segment.hints)
    return merged


def load(stack: Stack, *, trust_cache: bool = True, newest: int | None = None) -> Log:
    """Return the current log. Segments are immutable, so cached ones are not read again.

    With `newest`, it may load only enough segments to list that many revisions. Such a log must not
    be used for anything else.
    """
    state = stack.history()
    known: Log = stack.cache.get("log", Log()) if trust_cache else Log()
    doubted = None
    while True:
        listed = _listed(state)
        log = _assemble(state, listed, known, newest) if listed else Log()
        # A listing that races with a prune can miss segments. So list again before accepting an
        # empty or shorter log, and report damage only if two listings in a row are the same.
        if log is not None and (log.number >= max(known.number, 1) or doubted is not None):
            if len(log.segments) >= len(known.segments) or newest is None:
                stack.cache["log"] = log
            return log
        if listed.keys() == doubted:
            raise damaged("a segment of the log", "is missing")
        doubted = listed.keys()


def _listed(state: Adapter) -> dict[int, Entry]:
    entries = storage.files_in(state, DIRECTORY)
    return {int(entry.name): entry for entry in entries if _is_segment_name(entry.name)}


def _assemble(
    state: Adapter, listed: Mapping[int, Entry], known: Log, newest: int | None
) -> Log | None:
    def read(number: int) -> Segment | None:
        found = storage.read_if_there(state, segment_path(number))
        return found and Segment(number, found[1])

    number = max(listed)
    version = listed[number].version
    is_known = (known.number, known.head_version) == (number, version)
    head = known.segments[0] if is_known else read(number)
    if head is None:
        return None
    at_hand = {(segment.number, segment.token): segment for segment in known.segments}

    def fetch(name: tuple[int, str]) -> Segment | None:
        segment = (at_hand.get(name) or read(name[0])) if name[0] in listed else None
        return segment if segment and segment.token == name[1] else None

    has_much_to_read = newest is None and len(set(head.below) - at_hand.keys()) > 1
    below = in_parallel(fetch, head.below, readers(state) if has_much_to_read else 1)
    segments = [head]
    for _ in head.below:
        if newest is not None and sum(each.revision_count for each in segments) >= newest:
            break
        if (segment := next(below)) is None:
            return None
        segments.append(segment)
    below.close()
    return Log(segments, frozenset(listed), version)


def extend(stack: Stack, log: Log, additions: Additions) -> Log:
    """Try to publish `additions` after `log`, and return the log as it is afterwards.

    Another writer may win the race, so the caller must look for its additions in the result.
    """
    size = len(additions.revisions) + _ROW.size * len(additions.places) + 160 * len(additions.hints)
    count = 0
    for segment in log.segments:
        if segment.size >= max(_SMALL_SEGMENT, _GROWTH * size):
            break
        size += segment.size
        count += 1
    absorbed, below = log.segments[:count], log.segments[count:]
    now = _publish(stack, log, log.epoch, additions, absorbed, below, storage.CREATE)
    if len(stale := absorbed_paths(now)) >= _LINGER:
        with suppress(VFSError):
            storage.remove(stack.history(), stale)
    return now


def _is_head_of(log: Log, entry: Entry | None) -> bool:
    return entry is not None and entry.version == log.head_version


def replace(stack: Stack, log: Log, everything: Additions) -> Log:
    """As `extend`, but the new segment replaces all the older ones and starts an epoch."""
    return _publish(stack, log, log.number + 1, everything, (), (), storage.CREATE_FOR_UPKEEP)


def absorbed_paths(log: Log) -> list[str]:
    """Return the unused segments that are before the last prune, or over `_LINGER` numbers old."""
    unused = log.listed - {segment.number for segment in log.segments}
    limit = max(log.epoch, log.number - _LINGER)
    return [segment_path(number) for number in sorted(unused) if number < limit]


def _publish(
    stack: Stack,
    log: Log,
    epoch: int,
    additions: Additions,
    absorbed: Sequence[Segment],
    below: Sequence[Segment],
    options: WriteOptions,
) -> Log:
    number = log.number + 1
    revisions = b"".join([*(each.revisions for each in reversed(absorbed)), additions.revisions])
    rows = [_ROW.pack(digest, *place) for digest, place in additions.places.items()]
    for segment in absorbed:
        rows += segment.rows()
    table = b"".join(sorted(rows))
    hints = _merged_hints(absorbed) | dict(additions.hints)
    hint_text = paths.encode("".join([f"{path}\0{hint}\0" for path, hint in hints.items()]))
    token = os.urandom(8).hex()
    header = {
        "number": number,
        "token": token,
        "origin": log.segments[0].origin if log.segments else token,
        "epoch": epoch,
        "below": [[segment.number, segment.token] for segment in below],
        "sections": [len(revisions), len(revisions) + len(table)],
    }
    data = frame(header, revisions, table, hint_text)
    state = stack.history()
    try:
        written = storage.write(state, segment_path(number), data, options)
    except AlreadyExistsError:
        return load(stack)
    # The write may have succeeded only because an earlier segment with this number was absorbed and
    # deleted, or the history was erased. In both cases the previous segment is gone too.
    listed = _listed(state)
    if max(listed, default=0) != number:
        return load(stack)
    if log.number and epoch != number and not _is_head_of(log, listed.get(log.number)):
        # Look for a later segment last, since one that appears meanwhile may rightly have deleted
        # the previous one.
        is_gone = not _is_head_of(log, find(state, segment_path(log.number)))
        if is_gone and max(_listed(state), default=0) == number:
            storage.remove(state, [segment_path(number)])
        return load(stack)
    mine = Segment(number, data)
    mine.__dict__["hints"] = hints
    stack.cache["log"] = now = Log((mine, *below), frozenset(listed), written.version)
    return now
