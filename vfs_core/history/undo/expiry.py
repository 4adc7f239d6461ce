"""Deleting undo records and keys that have expired or are damaged."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import ScanOptions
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
#: Unasked, nothing is deleted for an expiry more than this long after the recent records.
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
    newest = list(islice(log.stored(details=True), _LISTED_AT_ONCE))
    pause = min(log.ttl.total_seconds(), _LOOK_EVERY_SECONDS)
    log.cache.due["undo"] = time.monotonic() + pause
    # A failed clean-up must not fail the change that triggered it.
    with suppress(VFSError):
        if newest and _expire_oldest(log, newest) >= _MOST_AT_ONCE:
            log.cache.due["undo"] = 0.0


def _expire_oldest(log: UndoLog, newest: Sequence[Stored]) -> int:
    # One wrong reading of the clock must not destroy anything, so earlier writes have to agree.
    witness = min(each.last_written for each in newest[: clock.WITNESSES])
    now = min(clock.now(), round(witness * 1e6) + _MOST_JUMP)
    oldest_first = _oldest_first(log) if len(newest) == _LISTED_AT_ONCE else newest[::-1]
    cutoff = now / 1e6 - log.ttl.total_seconds()
    # A record dated in the future is passed over, so that it does not hold up those after it.
    dated = (each for each in oldest_first if each.last_written < time.time() + _MOST_JUMP / 1e6)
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
    shards = list(log.state.scan(records.DIRECTORY, ScanOptions(recursive=False, details=False)))
    found: list[Stored] = []
    for shard in reversed(shards):
        found += reversed(list(log.stored(shard.path, details=True)))
        if len(found) >= 2 * _MOST_AT_ONCE + borrowing.REACH or (
            found and time.time() - log.ttl.total_seconds() < found[0].last_written < time.time()
        ):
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
