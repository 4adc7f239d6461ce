"""`Lease`: one process's share of a count, and the expiry of other processes' shares.

No two clocks are ever compared. A process uses its share for a few seconds after it began to write
it. Others take it back once they have watched it stay unchanged for twice as long, or at once if
they can see that its process has ended.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from vfs_core._support.concurrency import attempts
from vfs_core._support.heartbeat import process_exists
from vfs_core.errors import StorageError
from vfs_core.views.quota.amounts import NOTHING, Amount, total
from vfs_core.views.quota.count import Count, CountFile, Share

USABLE_SECONDS = 4.0
LONG_SECONDS = 60.0
#: A count that was read this recently is worth a conditional write without another read.
CACHE_SECONDS = 60.0
_CONTENTION_SECONDS = 60.0
_MAX_SHARES = 100


class Lease:
    """The last count that this process saw, and what it has changed since. Not thread-safe.

    A `file` of `None` means that there is no history, so the count exists only in this object.

    Attributes:
        added, freed, estimates: Changes that the next `save` reports.
        tenure: While this process holds the lock, a token for this one spell of holding it.
        lapses: How many times the share has been lost.
    """

    def __init__(self) -> None:
        self.id = os.urandom(8).hex()
        self.count = Count()
        self.version: str | None = None
        self.added = self.freed = NOTHING
        self.estimates = self.lapses = 0
        self.tenure: object | None = None
        self.share: Share | None = None
        self._serial = 0
        self._read_at = float("-inf")
        self._renewed_at = 0.0, 0.0
        self._first_seen: dict[tuple[str, int], float] = {}

    @property
    def age(self) -> float:
        """How much of the time for which the share may be used has passed, as a fraction."""
        if self.share is None:
            return float("inf")
        # Only the wall clock runs while the machine sleeps. A jump in it costs just a renewal.
        steady, wall = self._renewed_at
        return max(time.monotonic() - steady, abs(time.time() - wall)) / _seconds(self.share)

    @property
    def is_usable(self) -> bool:
        return self.age < 1

    @property
    def unspent(self) -> Amount:
        """What is left of the share. It is negative after a change that was not reserved."""
        return (self.share.room if self.share else NOTHING).plus(self.freed).minus(self.added)

    @property
    def is_alone(self) -> bool:
        return len(self.count.shares) == (self.id in self.count.shares)

    def read(self, file: CountFile | None, max_age: float = 0) -> None:
        """Read the count, unless that takes a request and the last one is within `max_age`."""
        if file is None or (file.is_remote and time.monotonic() - self._read_at < max_age):
            return
        count, version = file.read()
        self._read_at = time.monotonic()
        if count is self.count and version == self.version:
            return
        if self.share is not None and count.shares.get(self.id) != self.share:
            # It expired, the count was erased, or a write whose reply was lost has landed.
            self.estimates += 1
            self.lapses += 1
            self.share, self.tenure, self.freed = None, None, NOTHING
        self._adopt(count, version)

    def settled(self, expire: bool = True) -> Count:
        """Return the count with this process's changes in `used`, in place of its share.

        An expired share is taken to be wholly used, until a listing shows otherwise.
        """
        count, now = self.count, time.monotonic()
        expired = {
            each: share.room
            for each, share in count.shares.items()
            if expire
            and each != self.id
            and (
                now - self._first_seen[each, share.serial] > 2 * _seconds(share)
                or _has_ended(share)
            )
        }
        count = count.without(expired)
        return count._replace(
            used=total([count.used, self.added, *expired.values()]).beyond(self.freed),
            shares={each: share for each, share in count.shares.items() if each != self.id},
            estimates=count.estimates + self.estimates + len(expired),
        )

    def save(
        self, file: CountFile | None, edit: Callable[[Count], tuple[Count, Share | None] | None]
    ) -> bool:
        """Write what `edit` makes of the `settled` count, and return whether it made anything.

        `edit` returns the count, and this process's new share if it is to have one.
        """
        for attempt in attempts(_CONTENTION_SECONDS):
            before = self._read_at
            self.read(file, CACHE_SECONDS if self.is_alone and not attempt else 0)
            started = time.monotonic(), time.time()
            if (edited := edit(self.settled())) is None:
                if file is None or self._read_at != before:
                    return False
                continue
            count, share = self._with_share(*edited)
            version = "" if file is None else file.write(count, self.version)
            if version is not None:
                self.share, self._renewed_at, self._read_at = share, started, time.monotonic()
                self.added = self.freed = NOTHING
                self.estimates = 0
                self._adopt(count, version)
                return True
        raise StorageError("others kept changing the quota's count first", retryable=True)

    def _with_share(self, count: Count, share: Share | None) -> tuple[Count, Share | None]:
        self._serial += 1
        share = share and share._replace(
            serial=self._serial, machine=_this_machine(), pid=os.getpid()
        )
        if len(count.shares) > _MAX_SHARES:
            # Processes too short-lived to watch a share expire would grow the file without end.
            short = (each for each, other in count.shares.items() if not other.is_long)
            oldest = [each for each in short if each not in count.queue][: _MAX_SHARES // 2]
            merged = Share(total(count.shares[each].room for each in oldest))
            count = count.without(oldest)
            count = count._replace(shares={**count.shares, os.urandom(8).hex(): merged})
        if share is None:
            count = count.without([self.id])
        else:
            count = count._replace(shares={**count.shares, self.id: share})
        if count.floor is not None and count.total.is_within(count.floor):
            count = count._replace(floor=None)
        return count, share

    def _adopt(self, count: Count, version: str | None) -> None:
        self.count, self.version = count, version
        now, seen = time.monotonic(), self._first_seen
        renewals = ((each, share.serial) for each, share in count.shares.items())
        self._first_seen = {renewal: seen.get(renewal, now) for renewal in renewals}
        has_lock = self.share is not None and count.queue[:1] == (self.id,)
        self.tenure = (self.tenure or object()) if has_lock else None


def _seconds(share: Share) -> float:
    return LONG_SECONDS if share.is_long else USABLE_SECONDS


@cache
def _this_machine() -> str:
    """Return a name for this boot and PID namespace, or `""` where there is no sure one."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return ""


def _has_ended(share: Share) -> bool:
    is_local = bool(share.machine) and share.machine == _this_machine()
    return is_local and not process_exists(share.pid)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_this_machine.cache_clear)
