"""Deleting undo records and keys that have expired or are damaged."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import ScanOptions
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, CorruptError, NotEmptyError, VFSError
from vfs_core.history import clock, storage
from vfs_core.history.frames import frame
from vfs_core.history.undo import borrowing, keys, liveness, records
from vfs_core.history.undo.log import Stored, UndoLog
from vfs_core.history.undo.records import Header, Record
from vfs_core.operations.files import readers

_LOOK_EVERY_SECONDS = 600.0
#: The most records that one recording deletes, so that a long backlog does not delay it.
_MOST_AT_ONCE = 64
_LISTED_AT_ONCE = 300
_NAMES = ScanOptions(recursive=False, details=False)
#: Automatic expiry trusts the clock only up to this long after the newest records were written.
_MOST_JUMP = 86_400 * 10**6


class Found(NamedTuple):
    stored: Stored
    #: `None` if it is damaged, or has no step that says anything.
    record: Record | None
    is_damaged: bool = False


def read_all(log: UndoLog, listed: Iterable[Stored]) -> list[Found]:
    def read(stored: Stored) -> Found:
        try:
            return Found(stored, log.read_listed(stored))
        except CorruptError:
            return Found(stored, None, True)

    return list(in_parallel(read, listed, readers(log.state)))


def expire_when_due(log: UndoLog) -> None:
    """Learn the newest record's number, and delete some of the oldest records if they have expired.

    That number is trusted only until the next time, since its successor may expire.
    """
    if time.monotonic() < log.cache.due.get("undo", 0.0):
        return
    # One page of a remote listing may well hold all the records. On disk, each one costs time.
    count = _LISTED_AT_ONCE if log.state.supports("remote") else 1
    newest = list(islice(log.stored(), count))
    # It goes down if the records have been erased, and other processes then count from there.
    log.cache.newest_record = records.number_of(newest[0].stem) if newest else 0
    pause = min(log.ttl.total_seconds(), _LOOK_EVERY_SECONDS)
    log.cache.due["undo"] = time.monotonic() + pause
    # A failed clean-up must not fail the change that triggered it.
    with suppress(VFSError):
        oldest = (
            _oldest_part(log) if len(newest) == count else newest[-1].parts[0] if newest else None
        )
        if oldest and not _is_young(log, oldest) and _expire_oldest(log) >= _MOST_AT_ONCE:
            log.cache.due["undo"] = 0.0


def _shards(log: UndoLog) -> list[Entry]:
    """Return the directories of records, oldest first."""
    return list(log.state.scan(records.DIRECTORY, _NAMES))[::-1]


def _oldest_part(log: UndoLog) -> Entry | None:
    listings = (deque(log.state.scan(shard.path, _NAMES), maxlen=1) for shard in _shards(log))
    return next((last[0] for last in listings if last), None)


def _is_young(log: UndoLog, part: Entry) -> bool:
    age = time.time() - (part.mtime or log.state.stat(part.path).mtime or 0)
    return -_MOST_JUMP / 1e6 < age < log.ttl.total_seconds()


def _expire_oldest(log: UndoLog) -> int:
    # A wrong clock must not destroy anything, so limit "now" by the times of the newest records.
    newest = islice(log.stored(details=True), clock.WITNESSES)
    witness = min((each.last_written for each in newest), default=0)
    now = min(clock.now(), round(witness * 1e6) + _MOST_JUMP)
    oldest_first = _oldest_first(log)
    cutoff = now / 1e6 - log.ttl.total_seconds()
    # A record dated in the future is passed over, so that it does not hold up those after it.
    soon = time.time() + _MOST_JUMP / 1e6
    dated = (each for each in oldest_first[: 2 * _MOST_AT_ONCE] if each.last_written < soon)
    old = list(islice(takewhile(lambda each: each.last_written <= cutoff, dated), _MOST_AT_ONCE))
    if not old:
        return 0
    last = max(records.number_of(each.stem) for each in old)
    chosen = {each.stem for each in old}
    may_borrow = [
        each
        for each in (oldest_first if any(map(borrowing.may_lend, old)) else ())
        if each.stem not in chosen and 0 < records.number_of(each.stem) <= last + borrowing.REACH
    ]
    return len(remove_expired(log, read_all(log, old), now, others=read_all(log, may_borrow)))


def _oldest_first(log: UndoLog) -> list[Stored]:
    """Return enough of the oldest records to expire some, and all that may borrow from those."""
    found: list[Stored] = []
    for shard in _shards(log):
        found += reversed(list(log.stored(shard.path, details=True)))
        if len(found) >= 2 * _MOST_AT_ONCE + borrowing.REACH:
            break
    return found


def remove_expired(
    log: UndoLog,
    found: Sequence[Found],
    now: int,
    *,
    others: Sequence[Found] = (),
    damaged: bool = False,
) -> list[Found]:
    """Delete those of `found` that have expired, or with `damaged` are that too, and return them.

    One stays while a record that has not expired, in `found` or `others`, uses its saved bytes.
    """

    def is_over(each: Found) -> bool:
        if each.record is not None:
            return each.record.outcome != "open" and each.record.header.expires <= now
        age = now / 1e6 - each.stored.last_written
        if each.is_damaged and damaged and (each.stored.sealed_id or age > liveness.LEASE_SECONDS):
            return True
        # It has no readable expiry time, so use this filesystem's `undo_ttl`.
        is_busy = not each.stored.sealed_id and age < liveness.LEASE_SECONDS
        return age >= log.ttl.total_seconds() and not is_busy

    live = (each.record for each in (*found, *others) if each.record and not is_over(each))
    used = {file for record in live for file in record.uses}
    removed = [
        each
        for each in found
        if is_over(each) and (each.is_damaged or used.isdisjoint(e.path for e in each.stored.parts))
    ]
    for _ in in_parallel(lambda each: _remove(log, each, used), removed, readers(log.state)):
        pass
    # Keep the current shard, which a recording may be about to write in.
    current = records.shard_of(records.id_of(log.cache.newest_record + 1, ""))
    for shard in {paths.parent(each.stored.parts[0].path) for each in removed} - {current}:
        with suppress(*ABSENT, NotEmptyError):
            log.state.remove_directory(shard)
    return removed


def _remove(log: UndoLog, found: Found, used: set[str]) -> None:
    stored, record, _ = found
    name, parts = stored.sealed_id, [part.path for part in stored.parts if part.path not in used]
    if record is not None and record.header.key is not None:
        with suppress(CorruptError):
            claim = keys.read(log.state, record.header.key)
            if claim is not None and claim.record_id == record.id:
                keys.release(log.state, claim)
    end = name and records.part_path(name, records.END)
    if name and end and found.is_damaged:
        # Others may use its steps, and its number must stay taken. So it ends as if put back.
        now, first = clock.now(), records.part_path(name, records.FIRST)
        expires = now + log.ttl // clock.MICROSECOND
        header = Header("", None, None, None, expires, liveness.this_process(), now)
        storage.write(
            log.state, end, frame(Record(name, header, "put back").fields()), storage.UPKEEP
        )
        if first in parts:
            storage.write(log.state, first, frame({}), storage.UPKEEP)
        storage.remove(log.state, (part for part in parts if part not in (first, end)))
        return
    # Delete the seal last, or a crash here would make the record look interrupted.
    storage.remove(log.state, (part for part in parts if part != end))
    storage.remove(log.state, [end] if end else [])


def remove_expired_keys(log: UndoLog) -> None:
    for entry in storage.files_in(log.state, keys.DIRECTORY, details=False):
        try:
            claim = keys.read(log.state, entry.name)
        except CorruptError:
            storage.remove(log.state, [entry.path])
            continue
        if claim is not None and claim.header.expires <= clock.now():
            with suppress(CorruptError):
                if (holder := log.read(claim.record_id)) is not None and holder.outcome == "open":
                    continue
            keys.release(log.state, claim)
