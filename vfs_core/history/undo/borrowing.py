"""Finding objects that a recording need not save, because recent records or revisions have them.

A lender is a part of an earlier record that holds such an object. It may be erased, purged or
pruned at any moment. So a step first names what it borrows, and only then checks that the lender is
still there. From then on, any process that would remove the lender sees that step.

Only plain bytes are borrowed, never a pointer to pieces, so a record names every file it needs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.entries import Entry
from vfs_core.errors import CorruptError
from vfs_core.history import clock
from vfs_core.history.frames import parsing
from vfs_core.history.objects.contents import BYTES, WHOLE_FILE
from vfs_core.history.objects.packs import KEY_SIZE, PackReader, places_in
from vfs_core.history.revisions.log import Log
from vfs_core.history.undo import records
from vfs_core.history.undo.log import Stored, UndoLog
from vfs_core.history.undo.records import END, Header
from vfs_core.operations.edits import SMALL_FILE
from vfs_core.operations.files import readers

#: A record may use the saved bytes of a record at most this many numbers before it.
REACH = 256
_LOOKED_AT = 200
#: A smaller part holds too little to be worth a read. At most `_MOST_READS` are read at a time.
_WORTH_READING = 2048
_MOST_READS = 32


class Lender(NamedTuple):
    """One part of a finished record, at one version."""

    file: str
    version: str
    header: Header
    keys: frozenset[bytes]

    @property
    def number(self) -> int:
        return records.number_of(paths.name_of(self.file))


def may_lend(stored: Stored) -> bool:
    return any(part.size >= _WORTH_READING for part in stored.parts)


class Borrower:
    """What one recording borrows. A search costs requests, so it waits for enough bytes to save."""

    def __init__(self, log: UndoLog) -> None:
        self._log = log
        self._expected = 0
        self._lenders: dict[bytes, Lender] | None = None
        self._revisions: Log | None = None
        #: Whether a step has been written since `_revisions` was loaded, perhaps long ago.
        self._is_stale = False
        #: Whether the lenders come from the cache, unchecked. If one has gone, the journal saves
        #: the bytes after all, so this is done only for as many bytes as it keeps in memory.
        self._is_guessing = False
        #: What has been borrowed since the last step, with a lender or the file of a log's pack.
        self._borrowed: dict[bytes, Lender | str] = {}

    def expect(self, size: int, number: int, is_exempt: bool) -> None:
        """Prepare to save `size` more bytes, in the record that is to have `number`."""
        log = self._log
        self._expected += size
        is_much = self._expected > SMALL_FILE
        # A delete is never refused, so a loop of deletes and undos must not store a copy each time.
        least = _WORTH_READING if is_exempt and not log.state.supports("remote") else WHOLE_FILE
        if (self._lenders is None and self._expected > least) or (is_much and self._is_guessing):
            self._is_guessing = not is_much and log.cache.lenders_until == number - 1
            known = list(log.cache.lenders.values()) if self._is_guessing else _recent_lenders(log)
            now = clock.now()
            # Only a record with over half of its life ahead lends, so that none expires meanwhile.
            usable = (e for e in known if 2 * now < e.header.began + e.header.expires)
            self._lenders = {key: each for each in usable for key in each.keys}
        if self._revisions is None and is_much:
            self._load_revisions()

    def _load_revisions(self) -> None:
        self._revisions, self._is_stale = Log(), False
        with suppress(CorruptError):
            loaded = self._log.revisions.load()
            # A prune by version 0.1.0 would not know what records have borrowed.
            if loaded.segments and loaded.segments[0].version > 1:
                self._revisions = loaded.for_reuse()

    def borrow(self, digest: bytes, below: int) -> str | None:
        """Return a file that has the object, in the log or in a record numbered under `below`."""
        key = digest[:KEY_SIZE]
        if self._is_stale and self._revisions and self._revisions.place_of(key):
            self._load_revisions()  # A prune may have dropped the object, or moved it.
        place = self._revisions and self._revisions.place_of(key)
        if place and place.role == BYTES:
            self._borrowed[key] = place.file
            return place.file
        if (lender := (self._lenders or {}).get(key)) and lender.number < below:
            self._borrowed[key] = lender
            return lender.file
        return None

    def take_borrowed(self) -> dict[bytes, Lender | str]:
        borrowed, self._borrowed = self._borrowed, {}
        self._is_stale = True
        return borrowed

    def confirm(self, borrowed: dict[bytes, Lender | str], number: int) -> set[str] | None:
        """Check what record `number` has borrowed, and return the log's packs that now hold any.

        If some of it has gone, return `None` and borrow no more.
        """
        packs = set()
        lenders = {each[:2]: each for each in borrowed.values() if isinstance(each, Lender)}
        is_there = all(0 < number - each.number <= REACH for each in lenders.values())
        if is_there and lenders:
            oldest = min(each.number for each in lenders.values())
            listed = self._log.stored(details=True)
            since = takewhile(lambda each: records.number_of(each.stem) >= oldest, listed)
            is_there = lenders.keys() <= {(e.path, e.version) for e in _sealed_parts(since)}
        if is_there and (keys := [key for key, each in borrowed.items() if isinstance(each, str)]):
            now = self._log.revisions.load().for_reuse()
            if not now.continues(self._revisions or now):
                places = list(map(now.place_of, keys))
                is_there, packs = all(places), {place.file for place in places if place}
        if not is_there:
            self._lenders, self._revisions, self._is_guessing = {}, Log(), False
            self._log.cache.lenders_until = -1
        return packs if is_there else None


def offer(log: UndoLog, number: int, parts: list[Lender]) -> None:
    """Remember the parts of a record that has just been sealed, for the next one to borrow from."""
    cache = log.cache
    if cache.lenders_until == number - 1:
        recent = (e for e in (*cache.lenders.values(), *parts) if e.number > number - _LOOKED_AT)
        cache.lenders, cache.lenders_until = {each[:2]: each for each in recent}, number


def worth_offering(entry: Entry, header: Header, roles: Mapping[bytes, bytes]) -> list[Lender]:
    keys = frozenset(key for key, role in roles.items() if role == BYTES)
    return [Lender(entry.path, entry.version, header, keys)] if entry.size >= _WORTH_READING else []


def _sealed_parts(listed: Iterable[Stored]) -> Iterator[Entry]:
    for stored in listed:
        if stored.sealed_id and records.number_of(stored.stem):
            yield from (part for part in stored.parts if not part.name.endswith(END))


def _recent_lenders(log: UndoLog) -> list[Lender]:
    recent = _sealed_parts(islice(log.stored(details=True), _LOOKED_AT))
    parts = [part for part in recent if part.size >= _WORTH_READING]
    cached, reader = log.cache.lenders, PackReader(log.state)

    def read(part: Entry) -> Lender | None:
        with suppress(CorruptError), parsing(part.path):
            entry, fields = reader.header(part.path) or (part, {})
            if "header" in fields:
                keys = frozenset(
                    key for key, at in places_in(part.path, fields) if at.role == BYTES
                )
                return Lender(part.path, entry.version, Header.decode(fields["header"]), keys)
        return None

    known = [cached[name] for part in parts if (name := (part.path, part.version)) in cached]
    unread = [part for part in parts if (part.path, part.version) not in cached]
    known += filter(None, in_parallel(read, unread[:_MOST_READS], readers(log.state)))
    log.cache.lenders = {each[:2]: each for each in known}
    log.cache.lenders_until = log.cache.newest_record
    return known
