"""Timestamps as the history stores them: whole microseconds since the epoch.

They only describe. What came first is decided by the numbers of log segments and undo records.
"""

from __future__ import annotations

import time
from datetime import UTC, datetime, timedelta

MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
#: Two clocks that differ by more than this are not just out of step: one of them is wrong.
MOST_SKEW = timedelta(minutes=15) // MICROSECOND
#: How many timestamps in a row it takes to be sure that they do not come from one wrong clock.
WITNESSES = 8


def now() -> int:
    return time.time_ns() // 1000


def after(earlier: int) -> int:
    """Return the time, or just after `earlier` if that is from a clock that is a little ahead."""
    moment = now()
    return earlier + 1 if moment <= earlier < moment + MOST_SKEW else moment


def to_datetime(moment: int) -> datetime:
    return _EPOCH + moment * MICROSECOND


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // MICROSECOND
