"""`Account`: how the threads of one process reserve room in a count that all processes share.

The count is never lower than what is stored, because of two rules:

- Anyone may raise it, and does so before storing anything. A write reserves its whole size, so it
  need not know what it replaces. A busy process reserves extra, and so seldom writes the count.
- Only the holder of the count's lock may lower it, by looking up what it replaces or by listing the
  tree. So no file is subtracted twice, even on a server that ignores the condition on a delete.

Three words are used throughout. A *share* is the room that one process has reserved, under a lease.
A *charge* is one change in flight, which draws on that share. A *hold* is room for a signed upload.

A change takes the lock only when it does not fit. Nothing is read or written between changes, so an
idle process keeps what it last reserved until that expires.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from vfs_core._support import heartbeat
from vfs_core._support.concurrency import Lock
from vfs_core.errors import LimitError, VFSError
from vfs_core.views.quota import lease as leases
from vfs_core.views.quota.amounts import NOTHING, UNLIMITED, Amount, total
from vfs_core.views.quota.count import Count, CountFile, Hold, Share
from vfs_core.views.quota.lease import Lease

#: To notice outside changes, a tree is listed this often for each page of its entries.
RECOUNT_SECONDS = 60.0
_PAGE = 1000
#: A listing is worth making once it costs no more than this many entries per estimated change.
_ENTRIES_PER_ESTIMATE = 100
_LOCK_WAIT_SECONDS = 60.0
_BRIEF_WAIT_SECONDS = 2.0
#: A process is busy after this many changes in quick succession.
_BUSY = 8
#: Estimated changes after which a listing costs a busy process less than looking up each file.
_LONG_RUN = 32
#: One share with a long lease, and all of them together, are at most these parts of the limit.
_LONG_SHARE, _LONG_SHARES = 1000, 100
_DAY = 86_400
#: Each takes about 60 bytes of the count's file.
_MAX_HOLDS = 10_000
_UNITS = ("bytes", "files", "directories and links")


class Terms(NamedTuple):
    """One view's limit, and how it reaches the count and lists the tree. Views share an account."""

    file: CountFile | None
    measure: Callable[[], Amount]
    limit: Amount
    subject: str

    def refusal(self, unit: int, path: str) -> LimitError:
        limit = f"{self.limit[unit]:,} {_UNITS[unit]}"
        reason = f"the quota for {self.subject} is {limit}, and this would pass it"
        return LimitError(reason, path=path)


@dataclass(eq=False)
class Charge:
    """One change in flight. Pass it to `Account.begin` first and to `Account.end` last.

    Attributes:
        look_up: Returns what the change replaces.
        overdraft: How far it may pass the limit, because its plan goes on to delete that much.
        is_stream: Whether it reserves more as it goes.
        is_estimate: Whether it may free something. Without the lock, that is not subtracted.
        is_unsure: Whether it may have freed more than `replaced`.
        added: What it added, or `None` if that is unknown.
        replaced: What it frees. This counts only while `tenure` is the lease's.
    """

    terms: Terms
    path: str
    look_up: Callable[[], Amount] = lambda: NOTHING
    overdraft: Amount = NOTHING
    is_stream: bool = False
    is_estimate: bool = False
    is_unsure: bool = False
    added: Amount | None = None
    replaced: Amount = NOTHING
    wanted: Amount = NOTHING
    tenure: object | None = None
    lapses: int = 0
    thread: int = field(default_factory=threading.get_ident)


class Account:
    """One process's reservations in one count. Thread-safe."""

    def __init__(self) -> None:
        self._mutex = Lock()
        self._lease = Lease()
        self._charges: set[Charge] = set()
        #: The charge that holds the lock, or is queueing for it, on behalf of this process.
        self._turn: Charge | None = None
        self._streak, self._streak_total, self._last_active = 0, NOTHING, float("-inf")
        #: Changes in a row with less than a long lease between them.
        self._slow_streak = 0
        self._listing_seen: tuple[float | None, float] = None, 0.0
        #: The latest listing made for `check`, with when and in what state of the count.
        self._checked: tuple[Amount, float, object] | None = None
        self._ended = 0
        #: When this process last had to compete with another for room.
        self._crowded_at = float("-inf")
        #: The last change made under the lock, so that rewriting one file needs no lookups.
        self._last_exact: tuple[object, str, Amount] | None = None

    def check(
        self, terms: Terms, growth: Amount, staged: Amount, max_age: float = leases.USABLE_SECONDS
    ) -> int | None:
        """Return the unit in which `growth` would pass the limit, if any. Nothing is written."""

        def unit_over(used: Amount) -> int | None:
            return total([used, staged, growth]).unit_over(terms.limit, growth)

        for age in (max_age, 0):
            with self._mutex:
                self._lease.read(terms.file, age)
                count, state = self._lease.settled(), (self._lease.version, self._ended)
                if not self._is_due(count) and unit_over(count.total) is None:
                    return None
                if not age and self._is_exact(count):
                    return unit_over(count.used.plus(count.held))
            if self._checked is not None and self._checked[2] == state:
                used, when = self._checked[0].plus(count.held), self._checked[1]
                is_trusted = unit_over(used) is None or used.files + used.others > _PAGE
                if is_trusted and time.monotonic() - when < RECOUNT_SECONDS:
                    return unit_over(used)
        self._checked = (used := terms.measure()), time.monotonic(), state
        return unit_over(used.plus(count.held))

    def roughly_used(self, terms: Terms) -> Amount:
        """Return what the count says, however old it is. Nothing is written."""
        with self._mutex:
            self._lease.read(terms.file, leases.USABLE_SECONDS)
            count = self._lease.settled()
        return terms.measure() if count.listed_at is None else count.total

    def begin(self, charge: Charge) -> None:
        with self._mutex:
            pause = 0 if self._charges else time.monotonic() - self._last_active
            if pause > leases.USABLE_SECONDS:
                self._streak, self._streak_total = 0, NOTHING
            self._streak += 1
            self._slow_streak = 1 if pause > leases.LONG_SECONDS else self._slow_streak + 1
            self._charges.add(charge)
            if charge.terms.file is not None:
                heartbeat.start(self._renew)

    def reserve(self, charge: Charge, wanted: Amount) -> None:
        """Raise what `charge` may add to `wanted`, or raise `LimitError`."""
        if self.try_to_reserve(charge, wanted):
            return
        frees_nothing = not charge.is_estimate and charge.overdraft == NOTHING
        if frees_nothing and self._reserve_without_lock(charge, wanted):
            return
        self._reserve_under_lock(charge, wanted)
        if charge.is_stream and charge.replaced == NOTHING:
            self._unlock(charge)

    def try_to_reserve(self, charge: Charge, wanted: Amount) -> bool:
        """As `reserve`, but return `False` if it takes a closer look to tell whether it fits."""
        lease, file = self._lease, charge.terms.file
        for _ in _polls(file, _LOCK_WAIT_SECONDS):
            with self._mutex:
                lease.read(file, leases.CACHE_SECONDS)
                is_due = charge.wanted == NOTHING and self._is_due(lease.count)
            if is_due and self.lock(charge, wait=False):
                if self._is_due(self._snapshot()):
                    self._recount(charge)
                is_taken = self._take(charge, wanted, keep_lock=False)
                self._unlock(charge)
                return is_taken
            # Whoever has the lock will list the tree. Only the first listing has to be waited for.
            if not is_due or lease.count.listed_at is not None:
                break
        return self._take(charge, wanted)

    def has_spare_room(self) -> bool:
        """Whether this process has reserved ahead, for one more file at least."""
        with self._mutex:
            return self._lease.is_usable and self._lease.unspent.files > self._held().files

    def reserve_from_share(self, charge: Charge, wanted: Amount) -> bool:
        """As `try_to_reserve`, but only from the room that this process has reserved ahead."""
        with self._mutex:
            is_spare = self._held().plus(wanted).is_within(self._lease.unspent)
            return is_spare and self._lease.is_usable and self._take(charge, wanted)

    def reserve_regardless(self, charge: Charge, wanted: Amount) -> None:
        """As `reserve`, for a change that neither the limit nor a full disk may stop."""
        with self._mutex, suppress(VFSError):
            self._lease.read(charge.terms.file, leases.USABLE_SECONDS)
            if self._lease.count.listed_at is not None:
                self._take(charge, wanted, regardless=True)
        charge.wanted = wanted

    def lock_if_tight(self, charge: Charge) -> bool:
        """Take the lock if it is free and the quota is half full. This never waits or fails."""
        with suppress(VFSError):
            with self._mutex:
                self._lease.read(charge.terms.file, leases.CACHE_SECONDS)
                # This process's own spare room does not make it so.
                is_tight = not self._lease.settled().total.scaled(2).is_within(charge.terms.limit)
            return is_tight and self.lock(charge, wait=False)
        return False

    def lock(self, charge: Charge, wait: bool = True) -> bool:
        """Get the count's lock for `charge`, and return whether that worked."""
        for _ in _polls(charge.terms.file, _LOCK_WAIT_SECONDS if wait else 0):
            with self._mutex:
                if self._turn is None:
                    self._turn = charge
                if self._turn is charge and self._queue(charge, wait):
                    if charge.tenure is not self._lease.tenure:
                        charge.tenure, charge.replaced = self._lease.tenure, NOTHING
                    return True
                if self._turn is not charge and self._turn.thread == charge.thread:
                    # The holder is a stream whose own source is making this change.
                    break
        self._unlock(charge)
        return False

    def end(self, charge: Charge, give_back: bool = False) -> None:
        """Count what `charge` did. With `give_back`, others see that at once. This never fails."""
        lease, file = self._lease, charge.terms.file
        with self._mutex:
            self._charges.discard(charge)
            if not self._charges:
                heartbeat.stop(self._renew)
            is_exact = charge.added is not None and self._has_lock(charge)
            added = charge.wanted if charge.added is None else charge.added
            lease.added = lease.added.plus(added)
            if is_exact:
                lease.freed = lease.freed.plus(charge.replaced)
            if charge.added is None or charge.is_unsure or (charge.is_estimate and not is_exact):
                lease.estimates += 1
            if self._turn is charge:
                is_rewrite = is_exact and added.files == charge.replaced.files == 1
                written = added._replace(others=0)
                self._last_exact = (charge.tenure, charge.path, written) if is_rewrite else None
                self._turn = None
            self._ended += 1
            self._streak_total = self._streak_total.plus(added)
            self._last_active = time.monotonic()
            with suppress(VFSError):
                if lease.share is None and not (lease.estimates or is_exact or any(lease.added)):
                    return
                if give_back or self._is_in_the_way(charge):
                    self._report(file, keep_share=False)
                elif not lease.is_usable or not self._held().is_within(lease.unspent):
                    self._report(file, keep_share=self._streak > 1)

    # Holds.

    def hold(self, charge: Charge, name: str, hold: Hold) -> None:
        """Turn the room that `charge` has reserved into a hold, which outlives this process."""

        def edit(count: Count) -> tuple[Count, Share]:
            now = time.time()
            live = {each: other for each, other in count.holds.items() if other.expires > now}
            if len(live) >= _MAX_HOLDS:
                raise LimitError(f"{_MAX_HOLDS:,} signed uploads are unfinished", path=charge.path)
            others = self._held().minus(self._held_by(charge))
            return count._replace(holds=live | {name: hold}), Share(others)

        with self._mutex:
            self._lease.save(charge.terms.file, edit)
            charge.wanted = charge.added = NOTHING

    def holds(self, file: CountFile | None, name: str) -> bool:
        """Whether the hold `name` is there, and will be for long enough to hand its room over."""
        with self._mutex:
            self._lease.read(file)
            hold = self._lease.count.holds.get(name)
        return hold is not None and hold.expires > time.time() + leases.USABLE_SECONDS

    def release(self, file: CountFile | None, name: str) -> None:
        def edit(count: Count) -> tuple[Count, Share | None] | None:
            if name not in count.holds:
                return None
            rest = {each: hold for each, hold in count.holds.items() if each != name}
            return count._replace(holds=rest), Share(self._held()) if self._charges else None

        with self._mutex:
            self._lease.save(file, edit)

    # Reserving.

    def _take(
        self,
        charge: Charge,
        wanted: Amount,
        floor: Amount | None = None,
        *,
        keep_lock: bool = True,
        regardless: bool = False,
    ) -> bool:
        """Reserve `wanted` if the count has room for it, writing the count only if need be."""
        lease = self._lease

        def needs() -> tuple[Amount, Amount]:
            """Return what all the charges hold with this one raised, and its unchecked part."""
            held, before = wanted.beyond(self._credit(charge)), self._held_by(charge)
            unchecked = held.beyond(before) if charge.lapses == lease.lapses else held
            return self._held().minus(before).plus(held), unchecked

        def edit(count: Count) -> tuple[Count, Share] | None:
            held, growth = needs()
            count = count if floor is None else count._replace(floor=floor)
            ceiling, after = _ceiling(charge, count), count.total.plus(held)
            is_over = count.listed_at is None or after.unit_over(ceiling, growth) is not None
            if is_over and not regardless:
                return None
            if not keep_lock or self._turn is None:
                count = self._dequeued(count)
            return count, self._share_for(charge, wanted, count, held, ceiling.beyond(after))

        with self._mutex:
            held, growth = needs()
            ceiling = UNLIMITED if regardless else _ceiling(charge, lease.count)
            is_covered = (
                lease.is_usable
                and lease.count.listed_at is not None
                and held.is_within(lease.unspent)
                and lease.count.total.unit_over(ceiling, growth) is None
            )
            # A busy holder of the lock has already seen that the count has no room.
            is_full = lease.tenure and lease.is_usable and not edit(lease.settled())
            if is_covered or (not is_full and lease.save(charge.terms.file, edit)):
                charge.wanted, charge.lapses = wanted, lease.lapses
                return True
            return False

    def _share_for(
        self, charge: Charge, wanted: Amount, count: Count, held: Amount, free: Amount
    ) -> Share:
        """Return a share of `held` and some of what is `free`. A lone write takes nothing extra."""
        file, limit = charge.terms.file, charge.terms.limit
        if file and file.is_remote and self._streak == 1 < self._slow_streak:
            # These writes are too far apart to share a short lease.
            room = held.scaled(_LONG_RUN).at_most(limit.scaled(1, _LONG_SHARE))
            if (
                held.scaled(4).is_within(room)
                and limit.scaled(1, 8).is_within(free)
                and count.reserved_for_long.plus(room).scaled(_LONG_SHARES).is_within(limit)
                and self._lease.id not in count.queue
            ):
                return Share(room, is_long=True)
        if not (charge.is_stream and wanted.bytes) and (self._streak < 2 or self._is_crowded()):
            return Share(held)
        part = free.scaled(1, 2 if self._may_linger() else 4 if file and file.is_remote else 32)
        return Share(held.plus(self._streak_total.plus(wanted).scaled(_LONG_RUN).at_most(part)))

    def _reserve_without_lock(self, charge: Charge, wanted: Amount) -> bool:
        """Settle the common cases of a change that frees nothing. Return whether it has room."""
        limit = charge.terms.limit
        for attempt, _ in enumerate(_polls(charge.terms.file, _BRIEF_WAIT_SECONDS)):
            if attempt and self._take(charge, wanted):
                return True
            count = self._snapshot()
            if total([count.used, count.held, wanted]).unit_over(limit, wanted) is not None:
                is_cheap = count.entries <= _PAGE or self._is_exact(count)
                unit = self.check(charge.terms, wanted, NOTHING) if is_cheap else None
                if unit is not None:
                    raise charge.terms.refusal(unit, charge.path)
                break
            # If only the shares of busy processes are in the way, they will soon be reported.
            if count.estimates or not count.shares:
                break
            with self._mutex:
                if self._lease.share is not None and self._lease.share.room != self._held():
                    self._report(charge.terms.file, keep_share=bool(any(self._held())))
        return False

    def _reserve_under_lock(self, charge: Charge, wanted: Amount) -> None:
        unit = wanted.unit_over(NOTHING, wanted) or 0
        deadline = None
        while self.lock(charge):
            if not self._lease.is_alone:
                self._crowded_at = time.monotonic()
            count = self._snapshot()
            is_cheap = count.estimates * _ENTRIES_PER_ESTIMATE > count.entries
            is_cheap &= count.estimates >= _LONG_RUN or not self._may_linger()
            stored = self._recount(charge) if is_cheap or self._is_due(count) else None
            if self._take_exactly(charge, wanted):
                return
            if stored is None and not self._is_exact(self._snapshot()):
                stored = self._recount(charge)
                if self._take_exactly(charge, wanted):
                    return
            with self._mutex:
                count, level = self._lease.settled(), self._level()
            stored = count.used if stored is None else stored
            is_outdated = stored != count.used
            floor = None
            if charge.overdraft != NOTHING:
                # Start from where any earlier overdraft did, so that failed plans cannot add up.
                floor = stored.at_most(count.floor or UNLIMITED).at_least(charge.terms.limit)
                if self._take(charge, wanted, floor):
                    return
                stored = stored.at_most(floor)
            growth = wanted.beyond(charge.replaced)
            ceiling = _ceiling(charge, count._replace(floor=floor))
            least = total([stored, count.reserved_for_long, count.held, growth])
            if (over := least.unit_over(ceiling, growth)) is not None:
                raise charge.terms.refusal(over, charge.path)
            # It would fit but for others' reservations, which may yet be returned or expire.
            unit = total([*level, growth]).unit_over(ceiling, growth) or 0
            deadline = deadline or time.monotonic() + leases.USABLE_SECONDS * 2.5
            if is_outdated and time.monotonic() < deadline:
                # Others reported changes during the listing, so list again.
                continue
            if not self._wait_for_room(charge, level, deadline):
                break
        raise charge.terms.refusal(unit, charge.path)

    def _take_exactly(self, charge: Charge, wanted: Amount) -> bool:
        last = self._last_exact
        is_known = last is not None and last[:2] == (charge.tenure, charge.path)
        charge.replaced = last[2] if last and is_known else charge.look_up()
        return self._take(charge, wanted)

    def _level(self) -> tuple[Amount, Amount]:
        """Return what is used and what is reserved."""
        count = self._lease.settled()
        return count.used, total([count.reserved, count.held, self._held()])

    def _wait_for_room(
        self, charge: Charge, before: tuple[Amount, Amount], deadline: float
    ) -> bool:
        """Release the lock, and return whether the level falls from `before` by `deadline`."""
        with self._mutex:
            self._turn, charge.tenure, charge.replaced = None, None, NOTHING
            # The share stays, which tells a busy process that it is no longer alone.
            self._report(charge.terms.file, keep_share=True)
        for _ in _polls(charge.terms.file, deadline - time.monotonic()):
            with self._mutex:
                self._lease.read(charge.terms.file)
                now = self._level()
            is_lower = not all(map(Amount.is_within, before, now))
            if is_lower or self._lease.count.listed_at is None:
                return time.monotonic() < deadline
        return False

    def _recount(self, charge: Charge) -> Amount:
        """List the tree under the lock, correct the count, and return what the listing showed."""
        lease = self._lease
        with self._mutex:
            if lease.settled() != lease.settled(expire=False):
                # Until an expiry is written, the share's owner can still renew it.
                self._report(charge.terms.file, keep_share=True)
            start, charge.replaced, self._last_exact = lease.settled(expire=False), NOTHING, None
        stored = charge.terms.measure()

        def edit(count: Count) -> tuple[Count, Share] | None:
            if not self._has_lock(charge):
                return None
            # The listing may have missed what was reported meanwhile, or is still in a share.
            meanwhile = count.used.beyond(start.used)
            held = self._held()
            may_repeat = total([meanwhile, count.reserved, held]) != NOTHING
            estimates = max(count.estimates - start.estimates, may_repeat)
            used = stored.plus(meanwhile)
            count = count._replace(used=used, estimates=estimates, listed_at=time.time())
            return count, Share(held)

        with self._mutex:
            lease.save(charge.terms.file, edit)
        return stored

    def _is_due(self, count: Count) -> bool:
        """Whether it is time to list the tree for outside changes."""
        if count.listed_at is None:
            return True
        if self._listing_seen[0] != count.listed_at:
            self._listing_seen = count.listed_at, time.monotonic()
        # A time in the future is another machine's clock. Acting on it would make two machines
        # list in turns, so it counts only if it is far off.
        age = time.time() - count.listed_at
        age = max(age, time.monotonic() - self._listing_seen[1]) if age > -_DAY else -age
        return age >= RECOUNT_SECONDS * max(1, count.entries / _PAGE)

    def _is_exact(self, count: Count) -> bool:
        """Whether `count` is good enough to refuse by. A small tree is just listed again."""
        return (
            count.listed_at is not None
            and count.entries > _PAGE
            and not (count.estimates or count.shares)
            and abs(time.time() - count.listed_at) < RECOUNT_SECONDS
        )

    def _snapshot(self) -> Count:
        with self._mutex:
            return self._lease.settled()

    def _held(self) -> Amount:
        return total(map(self._held_by, self._charges))

    def _held_by(self, charge: Charge) -> Amount:
        return charge.wanted.beyond(self._credit(charge))

    def _credit(self, charge: Charge) -> Amount:
        return charge.replaced if self._has_lock(charge) else NOTHING

    # The lock, and giving back.

    def _has_lock(self, charge: Charge) -> bool:
        return charge.tenure is not None and charge.tenure is self._lease.tenure

    def _queue(self, charge: Charge, wait: bool) -> bool:
        """Join the queue for the lock, or check on it. Return whether this process holds it."""
        lease = self._lease

        def edit(count: Count) -> tuple[Count, Share] | None:
            if lease.id not in count.queue:
                joined = count._replace(queue=(*count.queue, lease.id))
                return (joined, Share(self._held())) if wait or not count.queue else None
            is_current = lease.is_usable and count.queue == lease.count.queue
            return None if is_current else (count, Share(self._held()))

        if lease.tenure is None or not lease.is_usable:
            lease.save(charge.terms.file, edit)
        return lease.tenure is not None

    def _dequeued(self, count: Count) -> Count:
        return count._replace(queue=tuple(each for each in count.queue if each != self._lease.id))

    def _unlock(self, charge: Charge) -> None:
        with self._mutex:
            if self._turn is charge:
                self._turn, charge.tenure, charge.replaced = None, None, NOTHING
                if self._lease.id in self._lease.count.queue:
                    self._report(charge.terms.file, keep_share=True)

    def _may_linger(self) -> bool:
        """Whether to keep the lock and a large share between changes, to save requests."""
        return self._streak >= _BUSY and self._lease.is_alone and not self._is_crowded()

    def _is_crowded(self) -> bool:
        return time.monotonic() - self._crowded_at < leases.USABLE_SECONDS

    def _is_in_the_way(self, charge: Charge) -> bool:
        """Whether this process's lock or unused share might soon make another process wait."""
        lease = self._lease
        if lease.share is None or self._may_linger():
            return False
        if self._turn is None and lease.id in lease.count.queue:
            return True
        free = _ceiling(charge, lease.count).beyond(lease.count.total)
        margin = 2 if charge.terms.file and charge.terms.file.is_remote else 16
        is_large = not lease.share.room.scaled(margin).is_within(free)
        return not self._charges and (is_large or self._is_crowded())

    def _report(self, file: CountFile | None, keep_share: bool) -> None:
        """Write this process's changes to the count, and return all that no charge is using."""

        def edit(count: Count) -> tuple[Count, Share | None] | None:
            if self._lease.version is None:
                # There is no count to correct. Making one could revive an erased history.
                return None
            count = count if self._turn else self._dequeued(count)
            return count, Share(self._held()) if keep_share or self._charges else None

        self._lease.save(file, edit)

    def _renew(self) -> None:
        lease = self._lease

        def edit(count: Count) -> tuple[Count, Share] | None:
            if lease.share is None:
                return None
            # A slow stream must not keep spare room from others for as long as it lasts.
            is_hoarding = count.shares and any(charge.is_stream for charge in self._charges)
            spare = NOTHING if is_hoarding else lease.unspent
            return count, lease.share._replace(room=self._held().at_least(spare))

        with self._mutex, suppress(VFSError):
            if self._charges and lease.share is not None and lease.age > 0.75:
                lease.save(next(iter(self._charges)).terms.file, edit)


def _ceiling(charge: Charge, count: Count) -> Amount:
    """Return the most that the count may be after `charge`."""
    if count.floor is None or charge.overdraft == NOTHING:
        return charge.terms.limit
    floor = count.floor.at_least(charge.terms.limit)
    return floor.plus(charge.overdraft.at_most(floor))


def _polls(file: CountFile | None, seconds: float) -> Iterator[None]:
    """Yield at once, and then at growing intervals until `seconds` have passed."""
    started = time.monotonic()
    yield
    while (waited := time.monotonic() - started) < seconds:
        is_remote = file is not None and file.is_remote
        time.sleep(min(0.05 + waited / 2, 0.25) if is_remote else min(0.002 + waited / 8, 0.05))
        yield
