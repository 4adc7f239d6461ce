"""`Quota`: the view behind `with_quota`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core._support.readers import metered
from vfs_core.adapter import (
    PLAIN_WRITE,
    Adapter,
    Content,
    Origin,
    ScanOptions,
    Write,
    WriteOptions,
    find,
    find_unless_behind_link,
    require_replaceable,
)
from vfs_core.entries import Entry, Kind
from vfs_core.errors import ABSENT, LimitError, StorageError, VFSError
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, QuotaExempt, admit, is_view, origin, quotas
from vfs_core.views.quota import lease, plans
from vfs_core.views.quota.account import Account, Charge, Terms
from vfs_core.views.quota.amounts import (
    NOTHING,
    UNLIMITED,
    Amount,
    amount_in,
    amount_in_history,
    is_bookkeeping,
    total,
)
from vfs_core.views.quota.count import CountFile, Hold, NoPlaceForCount
from vfs_core.views.quota.places import Destination, missing_parents
from vfs_core.views.quota.sharing import Key, Shared, shared_by
from vfs_core.views.rules import Rules

_HISTORY = "history"
#: Directories and links may number this many, plus the lower of two allowances: so many for each
#: file of `max_files`, and one for each disk block of `max_bytes`.
_FREE_DIRECTORIES = 64
_DIRECTORIES_PER_FILE = 4
_BLOCK_BYTES = 4096


def limit_files(
    files: Adapter,
    state: Adapter | None,
    hidden: Rules,
    max_bytes: int | None,
    max_files: int | None,
) -> Quota:
    """Return `files` under a quota, whose count is kept in the history `state`."""
    size = UNLIMITED.bytes if max_bytes is None else max_bytes
    count = UNLIMITED.files if max_files is None else max_files
    others = _FREE_DIRECTORIES + min(count * _DIRECTORIES_PER_FILE, size // _BLOCK_BYTES)
    return Quota(files, files, state, "files" + _fingerprint(hidden), Amount(size, count, others))


def limit_history(files: Adapter, state: Adapter, max_bytes: int) -> Quota:
    """Return `state`, the history of `files`, under a quota."""
    return Quota(state, files, state, _HISTORY, UNLIMITED._replace(bytes=max_bytes))


def spare_bytes(store: Adapter) -> float:
    """Return how much more `store` can take before one of its quotas is half full."""
    limits = (each for each in quotas(store, "") if isinstance(each, Quota))
    spare = (q._limit.bytes / 2 - q._shared.account.roughly_used(q._terms).bytes for q in limits)
    return min(spare, default=float("inf"))


def _fingerprint(hidden: Rules) -> str:
    """Return a suffix for the count's name, since views that hide different files count apart."""
    if not hidden:
        return ""
    from hashlib import sha256

    rules = [(rule.patterns.lines, *rule[1:]) for rule in hidden]
    return "-" + sha256(ascii(rules).encode()).hexdigest()[:16]


class _Opened(NamedTuple):
    key: Key | None
    shared: Shared
    terms: Terms


class Quota(View, fast_reads=True, fast_deletes=True):
    """Refuses with `LimitError` a change that would grow the store past `limit`.

    `inner` is either the tree `files` or its history `state`. The count is the file `name` in
    `state`. If there is no history, or `files` is a draft, it is kept in this process.
    """

    _state: Adapter | None
    _name: str
    _limit: Amount

    def __init__(
        self, inner: Adapter, files: Adapter, state: Adapter | None, name: str, limit: Amount
    ) -> None:
        if isinstance(inner, Quota) and inner._name == name:
            state, limit = inner._state, limit.at_most(inner._limit)
            inner = inner.inner
        super().__init__(inner)
        self._files, self._state, self._name, self._limit = files, state, name, limit
        self._is_history = name == _HISTORY
        self._opened: _Opened | None = None

    # Adding.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        if self._is_uncounted(path):
            return self.inner.write(path, content, options)
        size = len(content) if isinstance(content, bytes) else None
        with self._writing(path, size, options) as (grow_to, landed):
            chunks = content if isinstance(content, bytes) else _reserved_chunks(content, grow_to)
            landed(entry := self.inner.write(path, chunks, options))
            return entry

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        if self._is_uncounted(path):
            return self.inner.copy_from(origin, source, path, options)
        with self._writing(path, source.size, options) as (_, landed):
            landed(entry := self.inner.copy_from(origin, source, path, options))
            return entry

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        """Reserve room for a whole batch at once. If that fails, let each file try for itself."""
        names = {write.path for write in writes}
        is_plain = not any(self._is_uncounted(path) for path in names)
        if len(writes) < 2 or not is_plain:
            return super().write_many(writes)
        if not names.isdisjoint(paths.all_ancestors(names)):
            # One file is below another, so each must see what the earlier ones made.
            return [outcome for write in writes for outcome in self.write_many([write])]
        try:
            places = self._places_of(writes)
        except VFSError:
            return super().write_many(writes)
        missing = Amount(others=len({each for place in places for each in place.missing}))
        wanted = Amount(sum(len(write.data) for write in writes), len(writes)).plus(missing)
        is_taken = any(place.is_taken for place in places)
        is_exempt = any(isinstance(write.options, QuotaExempt) for write in writes)
        with self._charge(writes[-1].path, is_estimate=is_taken) as charge:
            if is_taken or is_exempt:
                fits = self._reserving(charge, Account.try_to_reserve, wanted)
            else:
                fits = self._reserving(charge, Account.reserve, wanted) is None
            if fits:
                outcomes = self.inner.write_many(writes)
                added = [missing]
                for write, place, outcome in zip(writes, places, outcomes, strict=True):
                    if isinstance(outcome, Entry | StorageError):
                        added.append(Amount(len(write.data), 1))
                        self._note(write.path, place)
                    charge.is_estimate |= isinstance(outcome, VFSError)
                charge.added = total(added)
                return outcomes
            charge.added, charge.is_estimate = NOTHING, False
        return super().write_many(writes)

    def append(self, path: str, data: bytes) -> Entry | None:
        if self._is_uncounted(path):
            return self.inner.append(path, data)
        if self.supports("implicit_directories", path):
            # An object store cannot append, so spare it the requests for a reservation.
            return None
        with self._charge(path) as charge:
            self._reserving(charge, Account.reserve, Amount(len(data)))
            entry = self.inner.append(path, data)
            charge.added = charge.wanted if entry else NOTHING
            return entry

    def make_directory(self, path: str, mode: int | None = None) -> None:
        if self._is_history or self._is_uncounted(path) or find(self.inner, path) is not None:
            return self.inner.make_directory(path, mode)
        with self._making(path):
            return self.inner.make_directory(path, mode)

    def make_link(self, path: str, target: str) -> Entry:
        if self._is_uncounted(path) or find(self.inner, path) is not None:
            return self.inner.make_link(path, target)
        with self._making(path):
            return self.inner.make_link(path, target)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        if self._is_uncounted(source):
            return self.inner.move(source, path, overwrite)
        if self.supports("implicit_directories", source):
            return False
        with self._charge(path, is_estimate=overwrite) as charge:
            if missing := 0 if self._is_history else len(missing_parents(self.inner, path)):
                self._reserve_directories(charge, missing)
            # A listing would miss a file that is renamed past it. So count it again, which is free
            # for a busy process, or else wait for the lock.
            if self._counts_again(charge, source):
                charge.is_estimate = True
                is_moved = self.inner.move(source, path, overwrite)
                # It may have grown since it was looked at.
                moved = Amount.of_entry(find(self.inner, path))
                charge.added = charge.wanted.at_least(moved) if is_moved else NOTHING
                return is_moved
            # A full disk cannot record the lock, and must not stop a rename.
            with suppress(LimitError, NoPlaceForCount):
                if not self._shared.account.lock(charge):
                    charge.added = NOTHING
                    return False
            is_other = overwrite and not self.is_same_name(source, path)
            replaced = Amount.of_entry(find(self.inner, path) if is_other else None)
            is_moved = self.inner.move(source, path, overwrite)
            charge.added, charge.replaced = (
                (charge.wanted, replaced) if is_moved else (NOTHING,) * 2
            )
            return is_moved

    def _counts_again(self, charge: Charge, source: str) -> bool:
        account = self._shared.account
        found = find(self.inner, source) if account.has_spare_room() else None
        if found is None or found.kind != "file":
            return False
        return account.reserve_from_share(charge, charge.wanted.plus(Amount.of_entry(found)))

    # Removing.

    def delete(self, path: str, if_version: str | None = None) -> None:
        if self._is_uncounted(path):
            return self.inner.delete(path, if_version)
        with self._removing([path]) as charge:
            found = find(self.inner, path) if charge.tenure else None
            self.inner.delete(path, if_version)
            charge.added, charge.replaced = NOTHING, Amount.of_entry(found)
            return None

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return self._remove_many(entries, self.inner.delete_many)

    def remove_directory(self, path: str) -> None:
        if self._is_history or self._is_uncounted(path):
            return self.inner.remove_directory(path)
        with self._removing([path]) as charge:
            self.inner.remove_directory(path)
            charge.added, charge.replaced = NOTHING, Amount(others=bool(path))
            return None

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        if self._is_history:
            return self.inner.remove_directories(entries)
        return self._remove_many(entries, self.inner.remove_directories)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        if self._is_uncounted(path):
            return self.inner.truncate(path, size, if_version)
        found = find(self.inner, path)
        if found is None or found.version != if_version or found.size < size:
            return None
        with self._removing([path]) as charge:
            entry = self.inner.truncate(path, size, if_version)
            charge.added, charge.replaced = NOTHING, Amount(found.size - size if entry else 0)
            return entry

    # Signed uploads.

    def hold(self, name: str, size: int, expires: int) -> None:
        """Keep room for a file of `size` until the Unix time `expires`, or raise `LimitError`."""
        with self._charge("") as charge:
            self._reserving(charge, Account.reserve, Amount(size, 1))
            self._shared.account.hold(charge, name, Hold(size, expires))

    def holds(self, name: str) -> bool:
        return self._shared.account.holds(self._terms.file, name)

    def release(self, name: str) -> None:
        self._shared.account.release(self._terms.file, name)

    # What views say to each other.

    def admit(self, intents: Sequence[Intent]) -> None:
        admit(self.inner, intents)
        arriving = [each for each in intents if each.kind and not self._is_uncounted(each.path)]
        refusable = [each for each in arriving if not each.quota_exempt]
        has_files = any(each.kind == "file" for each in arriving)
        # The undo recorder asks again about single steps of a plan, which must not replace it.
        is_repeat = all(plans.plan_for(self, each.path) for each in intents)
        if not refusable:
            if arriving and (not has_files or (len(intents) > 1 and not is_repeat)):
                plans.remember(self, plans.PlanTotals(intents))
        elif has_files or not is_repeat:
            self._require_room(plan := plans.PlanTotals(intents), intents, refusable)
            plans.remember(self, plan)

    def _require_room(
        self, plan: plans.PlanTotals, intents: Sequence[Intent], refusable: Sequence[Intent]
    ) -> None:
        growing = [each for each in refusable if max(each.growth) > 0] or refusable
        staged = Amount(*(intents[0].staged or {}).get(self, ()))
        # A single write is checked again when it lands, so an older count will do for it.
        is_single = len(intents) == 1 and staged == NOTHING
        max_age = lease.CACHE_SECONDS if is_single else lease.USABLE_SECONDS

        def unit_over(directories: int) -> int | None:
            growth = plan.growth.plus(Amount(others=directories))
            if max(growth) <= 0:
                return None
            return self._shared.account.check(self._terms, growth, staged, max_age)

        unit = unit_over(len(plan.directories))
        if unit is not None and Amount._fields[unit] == "others":
            plan.removes(self._vanishing(plan.vacated, intents))
            unit = unit_over(self._count_missing(plan.directories))
        if unit is not None:
            raise self._terms.refusal(unit, growing[-1].path)

    def quotas(self, path: str) -> Sequence[object]:
        return (self, *quotas(self.inner, path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Quota, (self.inner, self._files, self._state, self._name, self._limit)

    # Counting one change.

    def _is_uncounted(self, path: str) -> bool:
        """Whether to pass a change straight on: it is to a count, or `inner` is read-only."""
        is_count = self._is_history and is_bookkeeping(path) is not None
        return is_count or not self.inner.supports("write", path)

    @contextmanager
    def _charge(self, path: str, is_removal: bool = False, **details: Any) -> Iterator[Charge]:
        """Track one change. If it raises, count what that error says about its effect."""
        charge = Charge(self._terms, path, **details)
        is_refused = False
        try:
            self._shared.account.begin(charge)
            yield charge
        except VFSError as error:
            if not isinstance(error, StorageError):
                # Nothing changed, except that new parents may have been left behind.
                charge.added, charge.replaced = Amount(others=charge.wanted.others), NOTHING
                charge.is_estimate = charge.added != NOTHING
                is_refused = isinstance(error, LimitError)
            raise
        finally:
            self._shared.account.end(charge, is_refused or (is_removal and bool(charge.tenure)))

    def _reserving(
        self,
        charge: Charge,
        reserve: Callable[[Account, Charge, Amount], bool | None],
        wanted: Amount,
    ) -> bool | None:
        try:
            return reserve(self._shared.account, charge, wanted)
        except NoPlaceForCount:
            self._shared.account.end(charge)
            self._state = self._opened = None
            charge.terms = self._terms
            self._shared.account.begin(charge)
            return reserve(self._shared.account, charge, wanted)

    @contextmanager
    def _writing(
        self, path: str, size: int | None, options: WriteOptions
    ) -> Iterator[tuple[Callable[[int], None], Callable[[Entry | None], None]]]:
        """Reserve room for a file. Yield a function to reserve more, and one for the result."""

        def look_up() -> Amount:
            require_replaceable(self.inner, path, found := find(self.inner, path), options)
            return Amount.of_entry(found)

        def grow_to(size: int) -> None:
            self._reserving(charge, reserve, Amount(size, 1, parents))

        def landed(entry: Entry | None) -> None:
            if entry is None:
                charge.added, charge.replaced, charge.is_estimate = NOTHING, NOTHING, False
            else:
                charge.added = Amount(entry.size, 1, parents)
                self._note(path, place)

        is_exempt = isinstance(options, QuotaExempt)
        plan = plans.plan_for(self, path)
        is_put_back = is_exempt and (plan is None or plan.is_put_back)
        reserve = Account.reserve_regardless if is_put_back else Account.reserve
        place = self._place_of(path, options)
        parents = plan.made_by(path, place.missing) if plan else len(place.missing)
        with self._charge(
            path,
            look_up=look_up,
            overdraft=plan.overdraft if plan and is_exempt else NOTHING,
            is_stream=size is None,
            is_estimate=place.is_taken,
        ) as charge:
            grow_to(size or 0)
            try:
                yield grow_to, landed
            except BaseException as error:
                # The write may have happened. Mark its step as done, so that a write which puts the
                # old file back is not taken for that step.
                if isinstance(error, StorageError) or not isinstance(error, VFSError):
                    self._note(path, place)
                raise

    @contextmanager
    def _making(self, path: str) -> Iterator[None]:
        """Count a new directory or link, and its new parents."""
        place = Destination(False, missing_parents(self.inner, path))
        with self._charge(path) as charge:
            self._reserve_directories(charge, 1 + len(place.missing))
            yield
            charge.added = charge.wanted
            self._note(path, place, "directory")

    def _reserve_directories(self, charge: Charge, number: int) -> None:
        plan = plans.plan_for(self, charge.path)
        charge.overdraft = plan.overdraft if plan else NOTHING
        reserve = Account.reserve_regardless if plan and plan.is_put_back else Account.reserve
        self._reserving(charge, reserve, Amount(others=number))

    @contextmanager
    def _removing(self, removed: Sequence[str]) -> Iterator[Charge]:
        with self._charge(removed[0], is_removal=True, is_estimate=True) as charge:
            self._shared.account.lock_if_tight(charge)
            try:
                yield charge
            finally:
                for path in removed:
                    if plan := plans.plan_for(self, path):
                        plan.landed(path)

    def _remove_many(
        self,
        entries: Sequence[Entry],
        remove: Callable[[Sequence[Entry]], Sequence[VFSError | None]],
    ) -> Sequence[VFSError | None]:
        counted = {entry.path for entry in entries if not self._is_uncounted(entry.path)}
        if not counted:
            return remove(entries)
        with self._removing(list(counted)) as charge:
            errors = remove(entries)
            gone = [e for e, error in zip(entries, errors, strict=True) if not error]
            # A delete that is conditional on the listed version frees exactly the listed size.
            known = [e for e in gone if e.path in counted and (e.version or e.kind == "directory")]
            charge.added, charge.replaced = NOTHING, total(map(Amount.of_entry, known))
            is_unsure = any(isinstance(error, StorageError) for error in errors)
            charge.is_unsure = is_unsure or len(known) < len(gone)
            return errors

    def _note(self, path: str, place: Destination, kind: Kind = "file") -> None:
        """Remember that an entry has been made."""
        self._shared.places.note(path, kind, place)
        if plan := plans.plan_for(self, path):
            plan.landed(path)

    def _place_of(self, path: str, options: WriteOptions, in_batch: bool = False) -> Destination:
        if self._is_history:
            return Destination(options.overwrite)
        if options.if_version is not None:
            return Destination(True)
        return self._shared.places.look(self.inner, path, in_batch)

    def _places_of(self, writes: Sequence[Write]) -> Sequence[Destination]:
        def place_of(write: Write) -> Destination:
            return self._place_of(write.path, write.options, in_batch=True)

        # The first file goes alone, so that the others can share its listing.
        first = self._place_of(writes[0].path, writes[0].options)
        workers = self.concurrency if self.supports("remote") else 1
        return [first, *in_parallel(place_of, writes[1:], workers)]

    def _count_missing(self, directories: Iterable[str]) -> int:
        missing: set[str] = set()
        for path in sorted(directories):
            if paths.parent(path) in missing or not find_unless_behind_link(self.inner, path):
                missing.add(path)
        return len(missing)

    def _vanishing(self, vacated: Iterable[str], intents: Sequence[Intent]) -> set[str]:
        """Return what `intents` remove, with the implicit directories that will go with it."""
        gone = {each.path for each in intents if each.kind is None}
        for path in sorted(vacated, reverse=True):
            if self.supports("implicit_directories", path):
                with suppress(*ABSENT):
                    inside = self.inner.scan(path, ScanOptions(recursive=False))
                    if all(entry.path in gone for entry in inside):
                        gone.add(path)
        return gone

    # Finding the count.

    @property
    def _shared(self) -> Shared:
        return self._open().shared

    @property
    def _terms(self) -> Terms:
        return self._open().terms

    def _open(self) -> _Opened:
        """Find the count on first use, and again after a `fork`."""
        if self._opened is not None and self._opened.shared.pid == os.getpid():
            return self._opened
        key, file = None, None
        if _is_draft(self._files):
            shared = Shared()
        else:
            home = self._state or self.inner
            key = Key(tuple(home.addresses("")), self._state is not None, self._name)
            # A quota further down may have the same count, and would count each change again.
            below = [each._open().key for each in quotas(self.inner, "") if isinstance(each, Quota)]
            while key in below:
                key = key._replace(name=key.name + "+")
            shared = shared_by(key, home)
            file = None if self._state is None else CountFile(self._state, key.name)
        measure = partial(amount_in_history if self._is_history else amount_in, self.inner)
        subject = _HISTORY if self._is_history else "files"
        self._opened = _Opened(key, shared, Terms(file, measure, self._limit, subject))
        return self._opened


def _is_draft(store: Adapter) -> bool:
    """Whether `store` only stages its changes. Any other view passes them on to `inner`."""
    source = origin(store, "").adapter
    return is_view(source) and not isinstance(source, View)


def _reserved_chunks(chunks: Iterable[bytes], grow_to: Callable[[int], None]) -> Iterator[bytes]:
    size = 0
    for chunk in metered(chunks, grow_to):
        size += len(chunk)
        yield chunk
    # The source may have paused for so long that the reservation expired.
    grow_to(size)
