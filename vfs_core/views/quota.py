"""`Quota`: the view behind `with_quota`."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from vfs_core._support.concurrency import new_lock
from vfs_core._support.readers import metered
from vfs_core.adapter import PLAIN_WRITE, Adapter, Content, Origin, WriteOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import LimitError, StorageError, VFSError
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit, quotas

#: How often the store is measured again, to pick up changes that did not go through the view.
RECOUNT_SECONDS = 60.0


def measure(store: Adapter) -> tuple[int, int]:
    """Return the total bytes and the number of files in `store`."""
    sizes = [entry.size for entry in store.scan("") if entry.kind == "file"]
    return sum(sizes), len(sizes)


class _Charge:
    """What one change in flight has added to the count so far."""

    def __init__(self, found: Entry | None) -> None:
        self.found = found
        self.bytes = self.files = 0


class Quota(View, fast_reads=True, fast_deletes=True):
    """Refuses with `LimitError` a change that would grow the store past a limit.

    It measures the store, then counts each change that passes. `subject` names the quota in errors.
    """

    def __init__(
        self, inner: Adapter, max_bytes: int | None, max_files: int | None, subject: str = "files"
    ) -> None:
        super().__init__(inner)
        self._limits = max_bytes, max_files
        self._subject = subject
        self._lock = new_lock()
        self._path_locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._bytes = self._files = 0
        self._counted_at: float | None = None
        self._in_flight: set[_Charge] = set()

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        with self._changing(path) as charge:

            def grow_to(size: int) -> None:
                self._reserve(charge, Intent.to_write(path, charge.found, size, options))

            grow_to(len(content) if isinstance(content, bytes) else 0)
            if not isinstance(content, bytes):
                content = metered(content, grow_to)
            entry = self.inner.write(path, content, options)
            self._settle(charge, Intent(path, charge.found, "file", entry.size).growth)
            return entry

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        with self._changing(path) as charge:
            intent = Intent.to_write(path, charge.found, source.size, options)
            self._reserve(charge, intent)
            entry = self.inner.copy_from(origin, source, path, options)
            self._settle(charge, intent._replace(size=entry.size).growth if entry else (0, 0))
            return entry

    def delete(self, path: str, if_version: str | None = None) -> None:
        with self._changing(path) as charge:
            self.inner.delete(path, if_version)
            self._settle(charge, Intent(path, charge.found, None).growth)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        if not all(entry.version for entry in entries):
            return Adapter.delete_many(self, entries)
        # Each delete is conditional on the listed version, so it frees exactly the listed size.
        with self._charging(None) as charge:
            errors = self.inner.delete_many(entries)
            gone = zip(entries, errors, strict=True)
            self._settle(charge, _total(Intent(e.path, e, None) for e, error in gone if not error))
            if any(isinstance(error, StorageError) for error in errors):
                self._counted_at = None
        return errors

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        with ExitStack() as held:
            charges = {p: held.enter_context(self._changing(p)) for p in sorted((source, path))}
            if moved := self.inner.move(source, path, overwrite):
                self._settle(charges[path], Intent(path, charges[path].found, None).growth)
            return moved

    def admit(self, intents: Sequence[Intent]) -> None:
        admit(self.inner, intents)
        if refusable := [i for i in intents if not i.quota_exempt and max(i.growth) > 0]:
            staged = (intents[0].staged or {}).get(self, (0, 0))
            with self._lock:
                self._recount_if_due()
                self._require_room(_total(intents), refusable[-1].path, staged)

    def quotas(self, path: str) -> Sequence[object]:
        return (self, *quotas(self.inner, path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Quota, (self.inner, *self._limits, self._subject)

    @contextmanager
    def _changing(self, path: str) -> Iterator[_Charge]:
        """Lock `path`, so that the size it has now is the size that the change replaces."""
        with self._lock:
            path_lock = self._path_locks.setdefault(path, new_lock())
        with path_lock, self._charging(find(self.inner, path)) as charge:
            yield charge

    @contextmanager
    def _charging(self, found: Entry | None) -> Iterator[_Charge]:
        """Track one change. Refund it on failure, and recount if the outcome is unknown."""
        charge = _Charge(found)
        with self._lock:
            self._recount_if_due()
            self._in_flight.add(charge)
        try:
            yield charge
        except BaseException as error:
            self._settle(charge, (0, 0))
            if isinstance(error, StorageError):
                self._counted_at = None
            raise
        finally:
            with self._lock:
                self._in_flight.discard(charge)

    def _reserve(self, charge: _Charge, intent: Intent) -> None:
        """Count growth before it lands. Space that a change frees is counted only afterwards."""
        size, files = (max(amount, 0) for amount in intent.growth)
        with self._lock:
            if not intent.quota_exempt:
                self._require_room((size - charge.bytes, files - charge.files), intent.path)
            self._settle(charge, (size, files))

    def _settle(self, charge: _Charge, growth: tuple[int, int]) -> None:
        """Set `charge` to `growth`, and adjust the totals by the difference."""
        with self._lock:
            self._bytes += growth[0] - charge.bytes
            self._files += growth[1] - charge.files
            charge.bytes, charge.files = growth

    def _require_room(
        self, growth: tuple[int, int], path: str, staged: tuple[int, int] = (0, 0)
    ) -> None:
        used = self._bytes + staged[0], self._files + staged[1]
        for unit, limit, now, more in zip(
            ("bytes", "files"), self._limits, used, growth, strict=True
        ):
            if limit is not None and more > 0 and now + more > limit:
                reason = (
                    f"the quota for {self._subject} is {limit:,} {unit}, and this would pass it"
                )
                raise LimitError(reason, path=path)

    def _recount_if_due(self) -> None:
        # A scan may or may not see a change in flight, so put off the recount while there is one.
        due = RECOUNT_SECONDS * (5 if self._in_flight else 1)
        if self._counted_at is None or time.monotonic() - self._counted_at >= due:
            size, files = measure(self.inner)
            self._bytes = size + sum(charge.bytes for charge in self._in_flight)
            self._files = files + sum(charge.files for charge in self._in_flight)
            self._counted_at = time.monotonic()


def _total(intents: Iterable[Intent]) -> tuple[int, int]:
    growths = [intent.growth for intent in intents]
    return sum(size for size, _ in growths), sum(files for _, files in growths)
