"""A run: its name in undo records, the changes that it has made, and those being made now."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from vfs_actions.definition.errors import ActionError

_TENANT = "tenant="


def fingerprint(*parts: object) -> str:
    """A digest of plain values that is the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def group_of(tenant: str | None, run_id: str) -> str:
    """Return the group to record. It holds the tenant, since tenants may share a filesystem."""
    if tenant is None:
        return run_id
    return f"{_TENANT}{tenant.replace('%', '%25').replace('/', '%2F')}/{run_id}"


def groups_of(tenant: str | None, run_id: str) -> tuple[str, str]:
    """Return the groups to read: today's, and the digest that version 0.1.0 recorded."""
    return group_of(tenant, run_id), fingerprint(tenant, run_id)


def run_id_in(group: str) -> str:
    """Return `group` without any tenant."""
    return group.partition("/")[2] if group.startswith(_TENANT) else group


class LedgerEntry(NamedTuple):
    """One call's change to one filesystem."""

    record_id: str
    action: str
    #: When the change had been made.
    timestamp: datetime
    #: The ids of the records that the call reversed.
    undoes: tuple[str, ...]


def standing(
    ledger: Sequence[LedgerEntry], undone_elsewhere: Iterable[str] = ()
) -> list[LedgerEntry]:
    """Return the changes that are not undos and have not been undone, newest first."""
    undone, found = set(undone_elsewhere), []
    for each in reversed(ledger):
        if each.record_id not in undone:
            undone.update(each.undoes)
            if not each.undoes:
                found.append(each)
    return found


_WAIT_SECONDS = 30.0

#: A lock that is held while each change lands, with the change's undo group and its thread.
_landing: dict[threading.Lock, tuple[str, int]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_landing.clear)


@contextmanager
def in_flight(group: str) -> Iterator[None]:
    """Mark a change of the run `group` as being made, so that `undo_all` does not miss it.

    A host may stop waiting for a call that still runs: the OpenAI Agents SDK does when its run is
    cancelled, and so does a request that misses its deadline.
    """
    lock = threading.Lock()
    with lock:
        try:
            _landing[lock] = group, threading.get_ident()
            yield
        finally:
            _landing.pop(lock, None)


def wait_for_changes(group: str) -> None:
    """Block until the changes of `group` that other threads are landing now have ended."""
    deadline = time.monotonic() + _WAIT_SECONDS
    for lock, (its_group, thread) in _landing.copy().items():
        if its_group == group and thread != threading.get_ident():
            if not lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
                message = "Nothing was undone, because a change of this run is still being made."
                raise ActionError("conflict", message)
            lock.release()
