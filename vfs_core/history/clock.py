"""Timestamps as the history stores them: whole microseconds since the epoch."""

from __future__ import annotations

import time
from datetime import UTC, datetime, timedelta

from vfs_core._support.concurrency import new_lock

MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_lock = new_lock()
_last = 0


def now() -> int:
    """Return the time, strictly increasing within a process so that records sort in order."""
    global _last
    with _lock:
        _last = max(time.time_ns() // 1000, _last + 1)
        return _last


def to_datetime(moment: int) -> datetime:
    return _EPOCH + moment * MICROSECOND


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // MICROSECOND
