"""Deleting expired undo records and keys."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, find
from vfs_core.errors import ABSENT, CorruptError, NotEmptyError, VFSError
from vfs_core.history import clock, storage
from vfs_core.history.undo import keys, liveness, records
from vfs_core.operations.files import readers
from vfs_core.views.stack import Stack

_LOOK_EVERY_SECONDS = 600.0
#: The most records that one recording deletes, so that a long backlog does not delay it.
_MOST_AT_ONCE = 20


def expire_when_due(stack: Stack) -> None:
    if time.monotonic() < stack.cache.get("next expiry", 0.0):
        return
    pause = min(stack.undo_ttl.total_seconds(), _LOOK_EVERY_SECONDS)
    stack.cache["next expiry"] = time.monotonic() + pause
    # A failed clean-up must not fail the change that triggered it.
    with suppress(VFSError):
        old = records.stored(stack.history(), older_than=_cutoff(stack))
        if _expire(stack, islice(old, _MOST_AT_ONCE)) == _MOST_AT_ONCE:
            stack.cache["next expiry"] = 0.0


def expire_all(stack: Stack) -> None:
    state = stack.history()
    _expire(stack, records.stored(state))
    for entry in storage.files_in(state, keys.DIRECTORY, details=False):
        with suppress(CorruptError):
            claim = keys.read(state, entry.name)
            if claim is not None and claim.header.expires <= clock.now():
                holder = records.read(state, claim.record_id, claim.header)
                if holder is None or holder.outcome != "open":
                    keys.release(state, claim)


def _cutoff(stack: Stack) -> int:
    return clock.now() - stack.undo_ttl // clock.MICROSECOND


def _expire(stack: Stack, stored: Iterable[tuple[str, list[str]]]) -> int:
    state, cutoff = stack.history(), _cutoff(stack)

    def remove_if_expired(found: tuple[str, list[str]]) -> str | None:
        name, parts = found
        try:
            record = records.read(state, name)
        except CorruptError:
            record = None
        if record is None:
            # The record has no readable expiry time, so use this filesystem's `undo_ttl`.
            if records.moment_of(name) > cutoff or _is_recent(state, parts):
                return None
        elif record.outcome == "open" or not record.is_expired:
            return None
        elif record.header.key is not None:
            claim = keys.read(state, record.header.key)
            if claim is not None and claim.record_id == name:
                keys.release(state, claim)
        # Delete the seal last, or a crash here would make the record look interrupted.
        end = records.part_path(name, records.END)
        storage.remove(state, (part for part in parts if part != end))
        storage.remove(state, [end])
        return name

    removed = list(filter(None, in_parallel(remove_if_expired, list(stored), readers(state))))
    # Keep the current shard, which a recording may be about to write in.
    for shard in set(map(records.shard_of, removed)) - {records.shard_of(records.new_id(None))}:
        with suppress(*ABSENT, NotEmptyError):
            state.remove_directory(shard)
    return len(removed)


def _is_recent(state: Adapter, parts: Iterable[str]) -> bool:
    """Whether a part is newer than the lease, as when a first large file is still being saved."""
    entries = filter(None, (find(state, part) for part in parts))
    return any(time.time() - (entry.mtime or 0) < liveness.LEASE_SECONDS for entry in entries)
